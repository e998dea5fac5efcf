"""FIX turns an issue into a tested pull request, and REVISE adds a tested commit to one.

Each reads its input from the forge into a `ChangeRequest`. The steps after that are the same:
prepare, attempt, verify, publish.
"""

import asyncio
from collections.abc import Iterable

from cloud_agents.agents.coder.attempt import attempt, propose_with_tools
from cloud_agents.agents.coder.branch import choose_branch
from cloud_agents.agents.coder.prepare import ChangeRequest, Services, prepare
from cloud_agents.agents.coder.publish import publish
from cloud_agents.agents.coder.pull_request_text import without_evidence
from cloud_agents.agents.coder.resume import merged_result
from cloud_agents.agents.coder.schemas import FixRequest, FixResult, ReviseRequest
from cloud_agents.agents.coder.text_mode.propose import propose_in_text
from cloud_agents.agents.coder.verify import Verifier
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import ForgeError, Repository
from cloud_agents.forge.records import Comment, Issue, PullRequest
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import clip

_ISSUE_CHARS = 30_000
_DESCRIPTION_CHARS = 6000
_ITEM_CHARS = 3000
_SECTION_CHARS = 16_000


async def fix(request: FixRequest, context: TaskContext, services: Services) -> FixResult:
    await services.model.check()
    async with services.forge.open(request.repo_name) as repository:
        context.progress(f"Reading issue #{request.issue_number}")
        remote = await repository.remote()
        branch = await choose_branch(remote, request)
        pull = await repository.find_pull_request(branch)
        if request.resume and pull:
            return await _make_change(
                _verify_only_request(request, pull), repository, context, services
            )
        issue, comments = await _read_issue(request, repository)
        if request.resume and (merged := await merged_result(repository, issue, branch)):
            return merged
        if request.resume and not issue.open:
            raise AgentError(f"{issue.url} is closed: for more work, reopen it or file another")
        title, body = request.issue_title or issue.title, request.issue_body or issue.body
        problem = clip(f"{title}\n\n{body}".strip(), _ISSUE_CHARS)
        advice = [request.strategy] if request.strategy else []
        change = ChangeRequest(
            input_json=request.model_dump_json(),
            branch=branch,
            target=pull.base_branch if pull else remote.default_branch,
            closes=request.issue_number,
            has_pull=pull is not None,
            issue_closed=not issue.open,
            title=title.strip() or f"Fix issue {request.issue_number}",
            instructions=(
                f"# Fix issue #{request.issue_number} of {repository.name}\n{problem}"
                + _section("Comments", map(_format_comment, comments))
                + _section("Advice from the caller", advice)
            ),
            problem="\n".join([body if body.startswith(title) else problem, *advice]),
        )
        return await _make_change(change, repository, context, services)


async def revise(request: ReviseRequest, context: TaskContext, services: Services) -> FixResult:
    await services.model.check()
    async with services.forge.open(request.repo_name) as repository:
        context.progress(f"Reading pull request #{request.pr_number} and its reviews")
        pull = await repository.pull_request(request.pr_number)
        if reason := _why_not_revisable(pull, (await repository.remote()).default_branch):
            raise AgentError(f"cannot revise {repository.name}#{pull.number}: {reason}")
        feedback = await _feedback(repository, pull) + _section("Findings", request.findings)
        description = clip(without_evidence(pull.body), _DESCRIPTION_CHARS)
        change = ChangeRequest(
            input_json=request.model_dump_json(),
            branch=pull.head_branch,
            target=pull.base_branch,
            closes=None,
            title=f"Answer the review of #{pull.number}",
            instructions=(
                f"# Revise pull request #{pull.number} of {repository.name}\n"
                f"Its branch is checked out. Fix what the feedback below asks for, and any test "
                f"that it breaks.\n\n{pull.title}\n\n{description}{feedback}"
            ),
            problem="\n".join(request.findings) or feedback.strip() or pull.title,
        )
        return await _make_change(change, repository, context, services)


async def _make_change(
    request: ChangeRequest, repository: Repository, context: TaskContext, services: Services
) -> FixResult:
    async with prepare(request, repository, context, services) as task:
        verifier = Verifier(task)
        if task.pushed:
            change = await verifier.verify_pushed(task.pushed)
        else:
            propose = propose_with_tools if services.model.supports_tools else propose_in_text
            change = await attempt(task, verifier, propose)
        return await publish(task, change)


def _verify_only_request(request: FixRequest, pull: PullRequest) -> ChangeRequest:
    return ChangeRequest(
        input_json=request.model_dump_json(),
        branch=pull.head_branch,
        target=pull.base_branch,
        closes=None,
        title=pull.title,
        verify_only=True,
        test_merge=request.test_merge,
    )


async def _read_issue(request: FixRequest, repository: Repository) -> tuple[Issue, list[Comment]]:
    number, title, body = request.issue_number, request.issue_title, request.issue_body
    try:
        return await repository.issue(number), await repository.comments(number)
    except ForgeError:
        if title is None or body is None:
            raise
        # The caller gave all that is needed, so the token need not be able to read issues.
        return Issue(number, title, body, open=True, url=""), []


def _why_not_revisable(pull: PullRequest, default_branch: str) -> str | None:
    if pull.state != "open":
        return f"it is {pull.state}, and only an open pull request can be revised"
    if pull.from_fork:
        return "it comes from a fork, and the Coder pushes only to the repository itself"
    if pull.head_branch == default_branch:
        return f"its head is {default_branch}, and the Coder never pushes to the default branch"
    return None


async def _feedback(repository: Repository, pull: PullRequest) -> str:
    """Only people with write access may steer a commit to the repository."""
    reviews, inline, comments, checks = await asyncio.gather(
        repository.reviews(pull.number),
        repository.review_comments(pull.number),
        repository.comments(pull.number),
        repository.checks(pull.head_sha),
    )
    verdicts = [
        f"{review.author} ({review.state}"
        f"{'' if review.commit == pull.head_sha else ', of an earlier commit'}): {review.body}"
        for review in reviews
        if review.trusted and review.state != "dismissed" and review.body.strip()
    ]
    failures = [f"{check.name}: {check.summary}" for check in checks if check.state == "failed"]
    return (
        _section("Reviews", verdicts)
        + _section(
            "Review comments", (_format_comment(comment) for comment in inline if comment.trusted)
        )
        + _section(
            "Comments", (_format_comment(comment) for comment in comments if comment.trusted)
        )
        + _section("Failed checks", failures)
    )


def _section(heading: str, items: Iterable[str]) -> str:
    """A list under a heading. Where not all of it fits, the latest entries are kept."""
    entries = [f"- {clip(item.strip(), _ITEM_CHARS)}".replace("\n", "\n  ") for item in items]
    kept: list[str] = []
    room = _SECTION_CHARS
    for entry in reversed(entries):
        if (room := room - len(entry)) < 0:
            kept.append(f"[{len(entries) - len(kept)} earlier ones left out]")
            break
        kept.append(entry)
    return "\n".join([f"\n\n## {heading}", *reversed(kept)]) if kept else ""


def _format_comment(comment: Comment) -> str:
    access = "" if comment.trusted else " (no write access)"
    location = ":".join(str(part) for part in (comment.path, comment.line) if part)
    return f"{comment.author}{access}{f' on {location}' if location else ''}: {comment.body}"
