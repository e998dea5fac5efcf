"""Reads from GitHub's webhook deliveries what may have changed, and nothing else."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qs

from pydantic import TypeAdapter
from pydantic_core import from_json

from cloud_agents.forge.references import Number, RepoName, Sha
from cloud_agents.forge.tracker import STATUS_PREFIX, Hint

_ABOUT_ITEMS = {
    "issues": "issue",
    "issue_comment": "issue",
    "pull_request": "pull_request",
    "pull_request_review": "pull_request",
    "pull_request_review_comment": "pull_request",
}
_ABOUT_RUNS = ("check_run", "check_suite", "workflow_run")
EVENTS = (*_ABOUT_ITEMS, *_ABOUT_RUNS, "status", "push")

_FIELDS = TypeAdapter(tuple[RepoName, tuple[Number, ...], Sha | None])


def read_delivery(headers: Mapping[str, str], body: bytes) -> Hint | None:
    event = headers.get("x-github-event", "")
    if event not in EVENTS:
        return None
    try:
        # A repository's own webhook sends a form, unless it is told to send JSON.
        payload = from_json(
            parse_qs(body.decode())["payload"][0] if body.startswith(b"payload=") else body
        )
        if (subject := _subject(event, payload)) is None:
            return None
        name, numbers, commit = _FIELDS.validate_python(
            (payload["repository"]["full_name"], *subject)
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return Hint(name, numbers, commit or "")


def _subject(event: str, payload: Any) -> tuple[list[object], object] | None:
    """The numbers and the commit. A check is of interest once it has ended."""
    repository = payload["repository"]
    if event in _ABOUT_ITEMS:
        return [payload[_ABOUT_ITEMS[event]]["number"]], None
    if event == "push":
        is_default = payload["ref"] == f"refs/heads/{repository['default_branch']}"
        return ([], None) if is_default else None
    if event == "status":
        is_ours = payload["context"].startswith(STATUS_PREFIX)
        return None if is_ours or payload["state"] == "pending" else ([], payload["sha"])
    if payload["action"] != "completed":
        return None
    run = payload[event]
    # The list has pull requests from this repository to others, and none from forks.
    numbers = [
        pull["number"]
        for pull in run["pull_requests"]
        if pull and pull["base"]["repo"]["id"] == repository["id"]
    ]
    return numbers, run["head_sha"]
