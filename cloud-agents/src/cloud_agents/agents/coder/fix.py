"""FIX turns an issue into a tested pull request, and REVISE adds a tested commit to one.

Each reads its input from the forge into a `ChangeRequest`. The steps after that are the same:
prepare, attempt, verify, publish.
"""

from contextlib import suppress
from dataclasses import replace

from cloud_agents.agents.coder.branch import choose_branch
from cloud_agents.agents.coder.discussion import comments_section, read_feedback, section
from cloud_agents.agents.coder.evidence_marker import read_evidence
from cloud_agents.agents.coder.prepare import ChangeRequest, Services, prepare
from cloud_agents.agents.coder.publish import publish
from cloud_agents.agents.coder.pull_request_text import without_evidence
from cloud_agents.agents.coder.replies import posting_question
from cloud_agents.agents.coder.resume import merged_result
from cloud_agents.agents.coder.saved_work import keeping_work
from cloud_agents.agents.coder.schemas import FixRequest, FixResult, ReviseRequest, require_attempts
from cloud_agents.agents.coder.selection import best_attempt
from cloud_agents.agents.coder.verify import Verifier
from cloud_agents.errors import AgentError
from cloud_agents.forge.hidden_text import visible
from cloud_agents.forge.protocol import ForgeError, Repository
from cloud_agents.forge.records import Comment, Image, Issue, PullRequest
from cloud_agents.forge.references import linked_issues
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import clip

_ISSUE_CHARS = 30_000
_DESCRIPTION_CHARS = 6000


async def fix(request: FixRequest, context: TaskContext, services: Services) -> FixResult:
    await services.model.check()
    require_attempts(request.attempts, services.settings.max_attempts)
    async with services.forge.open(request.repo_name) as repository:
        context.progress(f"Reading issue #{request.issue_number}")
        remote = await repository.remote()
        branch = await choose_branch(remote, request)
        pull = await repository.find_pull_request(branch)
        if request.resume and pull and not _is_unfinished(pull):
            context.set_title(pull.title)
            return await _make_change(
                _verify_only_request(request, pull), repository, context, services
            )
        issue, comments = await _read_issue(request, repository)
        context.set_title(request.issue_title or issue.title)
        if request.resume and (merged := await merged_result(repository, issue, branch)):
            return merged
        if request.resume and not issue.open:
            raise AgentError(f"{issue.url} is closed: for more work, reopen it or file another")
        if request.trusted_comments_only:
            issue, comments = _as_given(issue, request), [c for c in comments if c.trusted]
        title, body = request.issue_title or issue.title, visible(request.issue_body or issue.body)
        problem = clip(f"{title}\n\n{body}".strip(), _ISSUE_CHARS)
        advice = [request.strategy] if request.strategy else []
        change = ChangeRequest(
            input_json=request.model_dump_json(),
            branch=branch,
            target=pull.base_branch if pull else remote.default_branch,
            closes=request.issue_number,
            number=request.issue_number,
            has_pull=pull is not None,
            issue_closed=not issue.open,
            title=title.strip() or f"Fix issue {request.issue_number}",
            instructions=(
                f"# Fix issue #{request.issue_number} of {repository.name}\n{problem}"
                + comments_section(comments)
                + section("Advice from the caller", advice)
            ),
            problem="\n".join([body if body.startswith(title) else problem, *advice]),
            said=[problem, *advice, *(comment.body for comment in comments if not comment.key)],
            images=await _images(repository, issue, services),
            attempts=request.attempts,
            attempts_as_needed=request.attempts_as_needed,
        )
        return await _make_change(change, repository, context, services)


async def revise(request: ReviseRequest, context: TaskContext, services: Services) -> FixResult:
    await services.model.check()
    async with services.forge.open(request.repo_name) as repository:
        context.progress(f"Reading pull request #{request.pr_number} and its reviews")
        pull = await repository.pull_request(request.pr_number)
        context.set_title(pull.title)
        if reason := _why_not_revisable(pull, (await repository.remote()).default_branch):
            raise AgentError(f"cannot revise {repository.name}#{pull.number}: {reason}")
        feedback = await read_feedback(repository, pull)
        asked = feedback.text + section("Findings", request.findings)
        description = clip(visible(without_evidence(pull.body)).strip(), _DESCRIPTION_CHARS)
        issue, images = await _linked_issue(request, repository, pull, services)
        change = ChangeRequest(
            input_json=request.model_dump_json(),
            branch=pull.head_branch,
            target=pull.base_branch,
            closes=None,
            number=pull.number,
            title=f"Answer the review of #{pull.number}",
            instructions=(
                f"# Revise pull request #{pull.number} of {repository.name}\n"
                "Its branch is checked out. Fix what the feedback below asks for, and any test "
                "that it breaks. If it only asks questions, answer them, edit nothing, and call "
                f"github_open_pr.\n\n{pull.title}\n\n{description}{issue}{asked}"
            ),
            problem="\n".join(request.findings) or asked.strip() or pull.title,
            said=[pull.head_sha, *request.findings, *feedback.said],
            images=images,
            threads=feedback.threads,
            merge_target=feedback.has_failed_checks,
        )
        return await _make_change(change, repository, context, services)


async def _make_change(
    request: ChangeRequest, repository: Repository, context: TaskContext, services: Services
) -> FixResult:
    async with (
        prepare(request, repository, context, services) as task,
        posting_question(task),
        keeping_work(task) as work,
    ):
        if task.pushed:
            change = await Verifier(task).verify_pushed(task.pushed)
        else:
            change = await best_attempt(task, work)
        return await publish(task, change, work.chosen_answers)


def _is_unfinished(pull: PullRequest) -> bool:
    evidence = read_evidence(pull.body)
    return bool(evidence and evidence.unfinished and evidence.names(pull.head_sha))


def _verify_only_request(request: FixRequest, pull: PullRequest) -> ChangeRequest:
    return ChangeRequest(
        input_json=request.model_dump_json(),
        branch=pull.head_branch,
        target=pull.base_branch,
        closes=None,
        number=pull.number,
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


async def _linked_issue(
    request: ReviseRequest, repository: Repository, pull: PullRequest, services: Services
) -> tuple[str, list[Image]]:
    """A section with the issue that the pull request is for, if it has one that we may read."""
    for number in linked_issues(pull, repository.name)[:1]:
        with suppress(ForgeError):
            issue = _as_given(await repository.issue(number), request)
            comments = [c for c in await repository.comments(issue.number) if c.trusted]
            text = clip(f"{issue.title}\n\n{visible(issue.body)}".strip(), _ISSUE_CHARS)
            text = (
                f"\n\n## Issue #{issue.number}, which it fixes\n{text}{comments_section(comments)}"
            )
            return text, await _images(repository, issue, services)
    return "", []


def _as_given(issue: Issue, request: FixRequest | ReviseRequest) -> Issue:
    title, body = request.issue_title or issue.title, request.issue_body or issue.body
    return replace(issue, title=title, body=body)


async def _images(repository: Repository, issue: Issue, services: Services) -> list[Image]:
    with suppress(ForgeError):
        if services.model.supports_images and services.model.supports_tools:
            return await repository.images(issue)
    return []


def _why_not_revisable(pull: PullRequest, default_branch: str) -> str | None:
    if pull.state != "open":
        return f"it is {pull.state}, and only an open pull request can be revised"
    if pull.from_fork:
        return "it comes from a fork, and the Coder pushes only to the repository itself"
    if pull.head_branch == default_branch:
        return f"its head is {default_branch}, and the Coder never pushes to the default branch"
    return None
