"""CHECK and MERGE: check a pull request, merge it, and close its issue. No model is involved."""

import asyncio
import re
import time

from cloud_agents.agents.coder.merge_readiness import (
    FIRST_PAUSE_SECONDS,
    LONGEST_PAUSE_SECONDS,
    Readiness,
    wait_until_ready,
)
from cloud_agents.agents.coder.schemas import CheckRequest, CheckResult, MergeRequest, MergeResult
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import BaseMoved, BranchBehind, Forge, MergeRefused, Repository
from cloud_agents.forge.records import PullRequest
from cloud_agents.settings.groups import MergeSettings
from cloud_agents.tasks.events import Decision
from cloud_agents.tasks.skill import TaskContext

_MAX_RUN_ID = 200
_VERBS = {"squash": "Squash-merged", "merge": "Merged", "rebase": "Rebased and merged"}


class _StillQueued(MergeRefused):
    pass


async def merge(
    request: MergeRequest, context: TaskContext, *, forge: Forge, settings: MergeSettings
) -> MergeResult:
    result = await _merge(request, context, forge, settings)
    outcome = "merged" if result.merge_status == "merged" else "not_merged"
    context.record(Decision(outcome=outcome, reasons=[result.audit_summary]))
    return result


async def _merge(
    request: MergeRequest, context: TaskContext, forge: Forge, settings: MergeSettings
) -> MergeResult:
    deadline = time.monotonic() + settings.merge_wait_seconds
    async with forge.open(request.repo_name) as repository:
        context.progress(f"Checking pull request #{request.pr_number}")
        found = await wait_until_ready(
            repository, request.pr_number, request.head_sha, context, settings
        )
        pull = found.pull
        context.set_title(pull.title)
        context.detail["merge"] = {
            "pr_url": pull.url,
            "head_sha": pull.head_sha,
            "checks": [{"name": check.name, "state": check.state} for check in found.checks],
        }
        if found.refusal:
            causes = {"failed_checks": found.failed_checks, "conflicts": found.conflicts}
            return _refused(pull, MergeRefused(found.refusal)).model_copy(update=causes)

        await context.point_of_no_return()
        if pull.state == "merged":
            audit = [_already_merged(pull, request.head_sha)]
        else:
            context.progress(f"Merging {pull.head_sha[:7]} into {pull.base_branch}")
            try:
                base_sha = _pinned_base(request, found)
                done = await github_merge_pr(repository, found, base_sha, context, deadline)
            except MergeRefused as refusal:
                return _refused(pull, refusal)
            audit = [done, _checks_seen(repository, found)]
            if found.base_untested and not base_sha:
                audit.append(f"{pull.base_branch} had moved since the Coder tested the change.")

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


async def check(
    request: CheckRequest, context: TaskContext, *, forge: Forge, settings: MergeSettings
) -> CheckResult:
    """MERGE's wait and its checks, with no merge."""
    async with forge.open(request.repo_name) as repository:
        context.progress(f"Checking pull request #{request.pr_number}")
        found = await wait_until_ready(repository, request.pr_number, None, context, settings)
        context.set_title(found.pull.title)
        obstacle = f"#{request.pr_number} is not ready: {found.refusal}."
        return CheckResult(
            ready=not found.refusal,
            summary=obstacle if found.refusal else _checks_seen(repository, found),
            head_sha=found.pull.head_sha,
            failed_checks=found.failed_checks,
            conflicts=found.conflicts,
        )


async def github_merge_pr(
    repository: Repository,
    found: Readiness,
    base_sha: str | None,
    context: TaskContext,
    deadline: float,
) -> str:
    """Merge the commit that was checked, and say how. The forge refuses if the branch has moved."""
    pull = found.pull
    what = f"#{pull.number} at {pull.head_sha[:7]} into {pull.base_branch}"
    if not found.rules.queue:
        method = found.rules.methods[0]
        await repository.merge(pull, method, base_sha)
        return f"{_VERBS[method]} {what}."
    await repository.enqueue(pull, base_sha)
    context.progress("Waiting for the merge queue")
    await _wait_for_queue(repository, pull, deadline)
    return f"The merge queue merged {what}."


async def _wait_for_queue(repository: Repository, pull: PullRequest, deadline: float) -> None:
    pause = FIRST_PAUSE_SECONDS
    while True:
        # In this order, so that a merge between the two reads is not taken for a removal.
        queued = await repository.is_queued(pull)
        now = await repository.pull_request(pull.number)
        if now.head_sha != pull.head_sha:
            raise MergeRefused(f"its branch moved to {now.head_sha[:7]} while it was queued")
        if now.state == "merged":
            return
        if not queued:
            raise MergeRefused("the merge queue removed it; the pull request's page says why")
        if (left := deadline - time.monotonic()) <= 0:
            raise _StillQueued(
                "it is still in the merge queue, which will merge it if its checks pass; "
                "send the task again to follow it and close the issue"
            )
        await asyncio.sleep(min(pause, left))
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def _pinned_base(request: MergeRequest, found: Readiness) -> str | None:
    """The caller's `base_sha` cannot replace the base that the repository's proof needs."""
    asked, proven = request.base_sha, found.proven_base
    if asked and proven and not proven.startswith(asked):
        raise BaseMoved(found.pull.base_branch, asked, proven)
    return proven or asked


def _checks_seen(repository: Repository, found: Readiness) -> str:
    if not repository.sees_all_checks:
        return (
            f"Checks passed: {len(found.checks)} that the token can read, and GitHub reported "
            "no other as pending or failing."
        )
    return f"Checks passed: {len(found.checks)}." if found.checks else "It had no checks."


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


def _already_merged(pull: PullRequest, expected_head: str | None) -> str:
    audit = f"#{pull.number} was already merged, at {pull.head_sha[:7]}"
    if expected_head and not pull.head_sha.startswith(expected_head):
        return f"{audit}, which is not the given head_sha {expected_head[:7]}."
    return f"{audit}."


def _refused(pull: PullRequest, refusal: MergeRefused) -> MergeResult:
    return MergeResult(
        merge_status="failed",
        issue_closed=False,
        merged_pr_url="",
        audit_summary=f"Did not merge #{pull.number}: {str(refusal).removesuffix('.')}.",
        base_moved=isinstance(refusal, BaseMoved),
        behind=isinstance(refusal, BranchBehind) or pull.merge_state == "behind",
        queued=isinstance(refusal, _StillQueued),
    )


def _code_span(text: str) -> str:
    """A Markdown code span, so that the text cannot mention anyone or embed anything."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{' '.join(text.split())}{padding}{fence}"
