"""MERGE: every step has one right answer, so no model is asked."""

import asyncio
import re
import time
from dataclasses import dataclass

from cloud_agents.agents.coder.merge_rules import blocker, failing_checks, listed, objection
from cloud_agents.agents.coder.schemas import MergeRequest, MergeResult
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import Forge, MergeRefused, Repository
from cloud_agents.forge.records import Check, PullRequest
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10
_MAX_RUN_ID = 200


@dataclass(frozen=True)
class _Inspection:
    pull: PullRequest
    checks: list[Check]
    refusal: str | None = None


async def merge(
    request: MergeRequest, context: TaskContext, *, forge: Forge, settings: Settings
) -> MergeResult:
    async with forge.open(request.repo_name) as repository:
        context.progress(f"Checking pull request #{request.pr_number}")
        found = await _inspect(repository, request, context, settings)
        pull = found.pull
        context.detail["merge"] = {
            "pr_url": pull.url,
            "head_sha": pull.head_sha,
            "checks": [{"name": check.name, "state": check.state} for check in found.checks],
        }
        if found.refusal:
            return _refused(pull, found.refusal)

        await context.point_of_no_return()
        if pull.state == "merged":
            audit = [_already_merged(pull, request.head_sha)]
        else:
            context.progress(f"Merging {pull.head_sha[:7]} into {pull.base_branch}")
            try:
                await github_merge_pr(repository, pull)
            except MergeRefused as refusal:
                return _refused(pull, str(refusal))
            audit = [
                f"Squash-merged #{pull.number} at {pull.head_sha[:7]} into {pull.base_branch}.",
                f"Checks passed: {len(found.checks)}." if found.checks else "It had no checks.",
            ]

        issue_closed = False
        if request.issue_number:
            context.progress(f"Closing issue #{request.issue_number}")
            issue_closed, outcome = await github_comment_and_close_issue(
                repository, request.issue_number, pull, request.run_id
            )
            audit.append(outcome)
        return MergeResult(
            merge_status="merged",
            issue_closed=issue_closed,
            merged_pr_url=pull.url,
            audit_summary=" ".join(audit),
        )


async def github_merge_pr(repository: Repository, pull: PullRequest) -> None:
    """Squash-merge the commit that was checked: the forge refuses if the branch has moved."""
    await repository.merge(pull)


async def github_comment_and_close_issue(
    repository: Repository, number: int, pull: PullRequest, run_id: str | None
) -> tuple[bool, str]:
    """Whether the issue is closed, and what was done. No failure here may hide the merge."""
    try:
        issue = await repository.issue(number)
    except AgentError as error:
        return False, f"Issue #{number} was not commented on or closed: {error}."
    body = f"Fixed by {pull.url}, merged at {pull.head_sha}."
    if run_id:
        body += f" Run: {_code_span(run_id[:_MAX_RUN_ID])}"
    try:
        await repository.comment_once(number, body, key=f"merged-{pull.number}")
        commented = f"Issue #{number} has its comment."
    except AgentError as error:
        commented = f"Could not comment on issue #{number}: {error}."
    try:
        if issue.open:
            await repository.close_issue(number)
    except AgentError as error:
        return False, f"{commented} Could not close it: {error}."
    return True, f"{commented} It is closed."


async def _inspect(
    repository: Repository, request: MergeRequest, context: TaskContext, settings: Settings
) -> _Inspection:
    """Look until the pull request is ready or refused. Each look starts afresh."""
    started, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
    pull = await repository.pull_request(request.pr_number)
    # A push while we wait is a change that the caller never saw.
    expected_head = request.head_sha or pull.head_sha
    grace = _grace(pull, settings)
    announced = None
    while pull.state != "merged":
        if refusal := blocker(pull, expected_head):
            return _Inspection(pull, [], refusal)
        waited = time.monotonic() - started
        checks = await repository.checks(pull.head_sha)
        refusal = failing_checks(checks) or objection(await repository.reviews(pull.number), pull)
        awaited = _awaited(pull, checks, fresh=waited < grace)
        if refusal or not awaited:
            return _Inspection(pull, checks, refusal)
        if waited >= settings.merge_wait_seconds:
            refusal = (
                f"after {waited:.0f} s it was still waiting for {awaited}; "
                "send the task again, or raise MERGE_WAIT_SECONDS"
            )
            return _Inspection(pull, checks, refusal)
        if awaited != announced:
            context.progress(f"Waiting for {(announced := awaited)}")
        until = grace if waited < grace else settings.merge_wait_seconds
        await asyncio.sleep(min(pause, until - waited))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        pull = await repository.pull_request(request.pr_number)
    return _Inspection(pull, [])


def _grace(pull: PullRequest, settings: Settings) -> float:
    """What is left of the time that a push has to register its checks."""
    if pull.updated_at is None:
        return 0
    age = max(0, time.time() - pull.updated_at)
    return min(settings.merge_checks_grace_seconds - age, settings.merge_wait_seconds)


def _awaited(pull: PullRequest, checks: list[Check], *, fresh: bool) -> str | None:
    if pending := [check.name for check in checks if check.state == "pending"]:
        return f"pending checks: {listed(pending)}"
    if pull.mergeable is None:
        return "GitHub to look for conflicts"
    return "checks to register" if fresh and not checks else None


def _already_merged(pull: PullRequest, expected_head: str | None) -> str:
    audit = f"#{pull.number} was already merged, at {pull.head_sha[:7]}"
    if expected_head and not pull.head_sha.startswith(expected_head):
        return f"{audit}, which is not the given head_sha {expected_head[:7]}."
    return f"{audit}."


def _refused(pull: PullRequest, reason: str) -> MergeResult:
    return MergeResult(
        merge_status="failed",
        issue_closed=False,
        merged_pr_url="",
        audit_summary=f"Did not merge #{pull.number}: {reason}.",
    )


def _code_span(text: str) -> str:
    """As Markdown that shows the text, and pings or embeds nothing."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{' '.join(text.split())}{padding}{fence}"
