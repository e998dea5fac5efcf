import json
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from cloud_agents.cli.audit import app
from cloud_agents.tasks.engine import CallRecord
from cloud_agents.tasks.task import now
from tasks.database.helpers import engine_on

SECRET = "the-github-token-of-this-test"


@pytest.fixture(autouse=True)
def leaves_logging_alone(monkeypatch):
    monkeypatch.setattr("logging.root.handlers", [])


def call(hours_ago, **fields):
    usual = {"agent": "coder", "door": "a2a", "method": "tasks/get", "outcome": "ok"}
    return CallRecord(**usual | fields, started_at=now() - timedelta(hours=hours_ago), latency_ms=2)


def audit(url, *options):
    return CliRunner().invoke(app, options, env={"DATABASE_URL": url})


@pytest.mark.slow
async def test_audit_shows_the_latest_calls_that_match(url, fake):
    calls = [
        call(30, caller="ann", workspace="acme", task_id="old"),
        call(2, caller="bob", workspace="acme", task_id="한\0\x1b[2J"),
        call(1, task_id="denied", outcome="denied", denial=f"bad token {SECRET}"),
    ]
    async with engine_on(url, fake.agent, github_token=SECRET) as engine:
        for each in calls:
            engine.record(each)

    def shown(*options):
        lines = audit(url, "--json", *options).stdout.splitlines()
        return [CallRecord(**json.loads(line)) for line in lines]

    calls[2].denial = "bad token [REDACTED]"
    assert shown() == calls
    assert shown("--limit", "2") == shown("--since", "1d") == calls[1:]
    assert shown("--since", calls[2].started_at.isoformat()) == shown("--denied") == calls[2:]
    assert shown("--workspace", "acme", "--caller", "ann") == shown("--task", "old") == calls[:1]
    assert "No calls match" in audit(url, "--agent", "reviewer").stderr

    table = audit(url).stdout.splitlines()
    assert table[1].split()[2:] == ["coder", "ann", "acme", "a2a", "tasks/get", "old", "2", "ok"]
    assert r"한\x00\x1b[2J" in table[2]
    assert table[3].endswith("denied: bad token [REDACTED]")


def test_audit_says_why_it_has_nothing_to_read(sqlite_url, tmp_path):
    assert "DATABASE_URL is not set" in str(audit(None).exception)
    assert "no agent has served" in str(audit(sqlite_url).exception)
    assert not (tmp_path / "tasks.db").exists()
    for when in ("yesterday", "0001-01-01T00:00+05:00"):
        assert "give an age" in audit(sqlite_url, "--since", when).stderr
