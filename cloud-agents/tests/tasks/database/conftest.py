from contextlib import ExitStack

import pytest

from databases import Postgres
from tasks.fake_agent import FakeAgent


@pytest.fixture(autouse=True)
def needs_the_durable_extra():
    pytest.importorskip("dbos")


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/tasks.db"


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def fake(tmp_path):
    return FakeAgent(tmp_path)


@pytest.fixture
def stack():
    """Holds a test's server processes."""
    with ExitStack() as stack:
        yield stack
