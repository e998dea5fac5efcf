"""A MERGE with a misspelt field is refused, since to ignore it would unpin the merge."""

import httpx
import pytest

from cloud_agents.factory import build_agent
from cloud_agents.settings import Settings
from cloud_agents.tasks.intake import parse_request
from forge.hosts import NAME
from server import calls
from servers import serving

MERGE = {"action": "merge", "repo_name": NAME, "pr_number": 2}


def problem(**fields):
    return parse_request(build_agent("coder", Settings()), [MERGE | fields]).problem


@pytest.mark.parametrize(
    ("meant", "names"),
    [
        ("head_sha", ["headSha", "HEAD-SHA", "head_sha ", "haed_sha", "sha", "expected_head_sha"]),
        ("head_sha", ["commit", "commit_id", "expectedHeadOid", "head"]),
        ("base_sha", ["baseSha", "base_commit"]),
        ("issue_number", ["issueNumber", "issue", "issue_numbr"]),
        ("run_id", ["runId"]),
    ],
)
def test_a_near_miss_is_refused_with_the_name_that_was_meant(meant, names):
    for name in names:
        assert f"rename it to {meant}" in problem(**{name: "abcdef0"})


def test_other_unknown_fields_are_ignored():
    names = "pr_url branch summary test_status issue_title issue_body commit_message run_number"
    assert problem(**dict.fromkeys(names.split(), "1")) is None
    assert problem(head_sha="abcdef0", sha="1234567") is None


@pytest.mark.slow
def test_every_protocol_refuses_it(github, pull, monkeypatch):
    monkeypatch.setattr(calls, "skill", lambda task: "coder-merge-pr")
    settings = Settings()
    with serving(build_agent("coder", settings), settings) as url:
        for protocol, start in calls.STARTS.items():
            method, path, body, headers = start(MERGE | {"headSha": "abcdef0"})
            reply = httpx.request(method, url + path, json=body, headers=headers, timeout=60)
            assert "rename it to head_sha" in reply.text, protocol
    assert github.requests == []
