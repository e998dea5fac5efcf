"""MERGE: check a pull request, squash-merge it, and close its issue. No model is involved."""

import asyncio
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from cloud_agents.agents.coder.schemas import MergeRequest, MergeResult
from cloud_agents.errors import AgentError
from cloud_agents.forge.markers import DRAFT_PREFIX, marked_verdict
from cloud_agents.forge.protocol import Forge, MergeRefused, Repository
from cloud_agents.forge.records import Check, PullRequest, Review
from cloud_agents.settings.groups import MergeSettings
from cloud_agents.tasks.skill import TaskContext

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10
_MAX_RUN_ID = 200
_MAX_NAMES = 5


@dataclass(frozen=True)
class _Readiness:
    pull: PullRequest
    checks: list[Check]
    refusal: str | None = None


async def merge(
    request: MergeRequest, context: TaskContext, *, forge: Forge, settings: MergeSettings
) -> MergeResult:
    async with forge.open(request.repo_name) as repository:
        context.progress(f"Checking pull request #{request.pr_number}")
        found = await _wait_until_ready(repository, request, context, settings)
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


async def _wait_until_ready(
    repository: Repository, request: MergeRequest, context: TaskContext, settings: MergeSettings
) -> _Readiness:
    """Poll until the pull request is ready or blocked. Each poll checks everything again."""
    started, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
    pull = await repository.pull_request(request.pr_number)
    # A push while we wait is a change that the caller never saw.
    expected_head = request.head_sha or pull.head_sha
    grace = _grace_seconds(pull, settings)
    announced = None
    while pull.state != "merged":
        if refusal := _blocking_state(pull, expected_head):
            return _Readiness(pull, [], refusal)
        waited = time.monotonic() - started
        checks = await repository.checks(pull.head_sha)
        refusal = _failing_checks(checks) or _requested_changes(
            await repository.reviews(pull.number), pull
        )
        awaited = _waiting_for(pull, checks, fresh=waited < grace)
        if refusal or not awaited:
            return _Readiness(pull, checks, refusal)
        if waited >= settings.merge_wait_seconds:
            refusal = (
                f"after {waited:.0f} s it was still waiting for {awaited}; "
                "send the task again, or raise MERGE_WAIT_SECONDS"
            )
            return _Readiness(pull, checks, refusal)
        if awaited != announced:
            context.progress(f"Waiting for {(announced := awaited)}")
        until = grace if waited < grace else settings.merge_wait_seconds
        await asyncio.sleep(min(pause, until - waited))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        pull = await repository.pull_request(request.pr_number)
    return _Readiness(pull, [])


def _blocking_state(pull: PullRequest, expected_head: str) -> str | None:
    if pull.state == "closed":
        return "it was closed without being merged; reopen it first"
    if pull.draft:
        return "it is a draft; revise it, or mark it ready for review"
    if pull.title.lstrip().lower().startswith(DRAFT_PREFIX.lower()):
        return f"its title marks it as a draft; revise it, or remove {DRAFT_PREFIX}"
    if not pull.head_sha.startswith(expected_head):
        return (
            f"its head is {pull.head_sha[:12]}, not the expected head_sha {expected_head[:12]}; "
            "review the new commit first"
        )
    if pull.mergeable is False:
        return f"it conflicts with {pull.base_branch}; resolve the conflicts first"
    return None


def _failing_checks(checks: Sequence[Check]) -> str | None:
    failed = [check.name for check in checks if check.state == "failed"]
    return f"it has failing checks: {_list_names(failed)}" if failed else None


def _requested_changes(reviews: Sequence[Review], pull: PullRequest) -> str | None:
    """As on GitHub, a request for changes applies until its author approves or it is dismissed.

    Anyone can review a public repository, so a stranger's does not count. A bot's does: only
    one that was installed can review, and it may be our Reviewer under an account of its own.
    """
    states, verdicts = {}, []
    for review in reviews:
        if review.state != "commented" and (review.trusted or review.author.endswith("[bot]")):
            states[review.author] = review.state
        counts = review.commit == pull.head_sha and review.state != "dismissed"
        if counts and (verdict := marked_verdict(review)):
            verdicts.append(verdict)
            # A workflow's token may request changes, but can approve only in a comment.
            if verdict == "approved":
                states[review.author] = "approved"
    if verdicts[-1:] == ["needs_changes"]:
        return (
            "it has changes requested: the Reviewer's verdict at this commit is needs_changes; "
            "revise it, and post a new review"
        )
    if authors := [author for author, state in states.items() if state == "changes_requested"]:
        return (
            f"it has changes requested by {_list_names(authors)}; they must post an approval first"
        )
    return None


def _grace_seconds(pull: PullRequest, settings: MergeSettings) -> float:
    """How much longer to wait for the last push's checks to register."""
    if pull.updated_at is None:
        return 0
    age = max(0, time.time() - pull.updated_at)
    return min(settings.merge_checks_grace_seconds - age, settings.merge_wait_seconds)


def _waiting_for(pull: PullRequest, checks: list[Check], *, fresh: bool) -> str | None:
    if pending := [check.name for check in checks if check.state == "pending"]:
        return f"pending checks: {_list_names(pending)}"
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


def _list_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more


def _code_span(text: str) -> str:
    """A Markdown code span, so that the text cannot mention anyone or embed anything."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{' '.join(text.split())}{padding}{fence}"
