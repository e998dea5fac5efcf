import logging
import threading
from datetime import UTC, datetime

import httpx
import pytest

from server.issuer import Issuer
from server.sample import sample_server
from servers import started_at


@pytest.fixture
def release():
    return threading.Event()


@pytest.fixture
def url(release):
    with sample_server(release) as url:
        yield url


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def web():
    with httpx.Client(verify=False, timeout=60) as client:
        yield client


@pytest.fixture
def audit(caplog):
    """Call it for the audit's records so far, of the calls that began in this test.

    A record is written after its reply, so a shared server may still log one for the last test.
    """
    caplog.set_level(logging.INFO, "cloud_agents.audit")
    began = datetime.now(UTC)

    def records():
        logged = [r.fields for r in caplog.records if r.name == "cloud_agents.audit"]
        return sorted((each for each in logged if started_at(each) >= began), key=started_at)

    return records
