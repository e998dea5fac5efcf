"""A commit's checks on GitHub, from whichever of three sources the token may read."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from cloud_agents.forge.github.api import GitHubApi, RequestRejected
from cloud_agents.forge.github.transport import download
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.records import Check
from cloud_agents.text import truncate, without_colour

_CHECKS, _STATUSES, _ACTIONS = "Checks: read", "Commit statuses: read", "Actions: read"
_MAX_SUMMARY = 4000
_MAX_ANNOTATIONS, _ANNOTATION_CHARS = 10, 400
_MAX_LOG_BYTES = 64 << 20
_END_LINES, _END_BYTES = 80, 12_000
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ")


class CheckReader:
    """A fine-grained token cannot be given Checks, but it can read the jobs of Actions."""

    def __init__(self, api: GitHubApi, repo_name: str) -> None:
        self._api = api
        self._path = f"/repos/{repo_name}"
        self.denied: list[str] = []
        """The permissions that a request has turned out to lack."""

    @property
    def sees_all(self) -> bool:
        return _CHECKS not in self.denied and _STATUSES not in self.denied

    async def read(self, sha: str) -> list[Check]:
        commit = f"commits/{quote(sha, safe='')}"
        # Workflows first: one that has ended by now has registered all of its jobs.
        runs = await self._list("actions/runs", "workflow_runs", _ACTIONS, head_sha=sha)
        workflows = _latest_workflow_runs(runs)
        jobs = await self._list(f"{commit}/check-runs", "check_runs", _CHECKS)
        if _CHECKS in self.denied:
            for run in workflows:
                jobs += await self._list(f"actions/runs/{run['id']}/jobs", "jobs", _ACTIONS)
        statuses = await self._list(f"{commit}/status", "statuses", _STATUSES)
        checks = _check_runs(jobs)
        if all(check.state != "failed" for check in checks):
            checks += filter(None, map(_failed_workflow, workflows))
        return [
            *checks,
            *map(_commit_status, statuses),
            *filter(None, map(_unregistered_jobs, workflows)),
        ]

    async def failure_log(self, check: Check) -> str:
        """A job of Actions has the id of its check run. Other Apps keep their logs elsewhere."""
        if check.id is None:
            return ""
        parts: list[str] = []
        with suppress(ForgeError):
            notes = await self._api.get(
                f"{self._path}/check-runs/{check.id}/annotations", needs=_CHECKS, per_page=100
            )
            notes.sort(key=lambda note: note["annotation_level"] != "failure")
            parts += map(_annotation, notes[:_MAX_ANNOTATIONS])
        with suppress(ForgeError):
            path = f"{self._path}/actions/jobs/{check.id}/logs"
            response = await self._api.send_idempotent("GET", path, needs=_ACTIONS)
            if log := await download(response.headers.get("location", ""), _MAX_LOG_BYTES):
                end = await asyncio.to_thread(_end_of_log, log[1])
                parts.append(f"The end of its log:\n{end}")
        return "\n".join(parts)

    async def _list(self, path: str, key: str, needs: str, **query: Any) -> list[Any]:
        if needs in self.denied:
            return []
        try:
            return await self._api.pages(f"{self._path}/{path}", needs=needs, key=key, **query)
        except RequestRejected as error:
            actions_are_off = needs == _ACTIONS and error.status == 404
            if error.status != 403 and not actions_are_off:
                raise
            self.denied.append(needs)
            return []


def _annotation(note: Any) -> str:
    text = ": ".join(filter(None, [note["title"], note["message"]]))
    return f"{note['path']}:{note['start_line']}: {truncate(text, _ANNOTATION_CHARS)}"


def _end_of_log(log: bytes) -> str:
    """Up to the last step that failed, since the runner's clean-up follows it."""
    if (error := log.rfind(b"##[error]")) >= 0:
        log = log[:error] + log[error:].partition(b"\n")[0]
    lines = log[-_END_BYTES:].decode("utf-8-sig", "replace").splitlines()[len(log) > _END_BYTES :]
    return without_colour("\n".join(_TIMESTAMP.sub("", line) for line in lines[-_END_LINES:]))


def _latest_workflow_runs(runs: Sequence[Any]) -> list[Any]:
    by_age = sorted(runs, key=lambda run: run["id"])
    return list({(run["workflow_id"], run["event"]): run for run in by_age}.values())


def _unregistered_jobs(run: Any) -> Check | None:
    """A job with `needs:` has no check until those before it end, so its workflow stands for it."""
    name = _workflow_name(run)
    if run["conclusion"] == "action_required":
        return Check(f"{name} (a maintainer must approve its run)", "pending")
    return None if run["status"] == "completed" else Check(name, "pending")


def _failed_workflow(run: Any) -> Check | None:
    """One that could not start has no job to show it."""
    if run["conclusion"] not in ("failure", "timed_out", "startup_failure"):
        return None
    return Check(_workflow_name(run), "failed", f"It ended with {run['conclusion']}.")


def _workflow_name(run: Any) -> str:
    return f"workflow {run.get('name') or run['path']}"


def _check_runs(runs: Sequence[Any]) -> list[Check]:
    """Two workflows may each have a job of one name, so only cancelled runs are superseded."""
    newest = {run["name"]: run for run in sorted(runs, key=lambda run: run["id"])}
    return [
        _check_run(run)
        for run in runs
        if run["conclusion"] not in ("cancelled", "stale") or run is newest[run["name"]]
    ]


def _check_run(run: Any) -> Check:
    """A job of Actions has the same fields, except for `output`."""
    if run["status"] != "completed":
        return Check(run["name"], "pending")
    output = run.get("output", {})
    summary = "\n".join(filter(None, map(output.get, ("title", "summary", "text"))))
    passed = run["conclusion"] in ("success", "neutral", "skipped")
    return Check(run["name"], "passed" if passed else "failed", summary[:_MAX_SUMMARY], run["id"])


def _commit_status(status: Any) -> Check:
    name, summary = status["context"], status["description"] or ""
    if status["state"] == "pending":
        return Check(name, "pending", summary)
    return Check(name, "passed" if status["state"] == "success" else "failed", summary)
