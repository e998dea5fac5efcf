"""FIX: from an issue to a tested pull request."""

from cloud_agents.agents.coder.assignment import Assignment, remark, section
from cloud_agents.agents.coder.schemas import FixRequest, FixResult
from cloud_agents.agents.coder.services import Services
from cloud_agents.agents.coder.work import carry_out
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import ForgeError, Repository
from cloud_agents.forge.records import Comment, Issue, PullRequest
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import clip

_ISSUE_CHARS = 30_000


async def fix(request: FixRequest, context: TaskContext, services: Services) -> FixResult:
    await services.model.check()
    async with services.forge.open(request.repo_name) as repository:
        context.progress(f"Reading issue #{request.issue_number}")
        pull = await repository.find_pull_request(request.branch)
        if request.resume and pull:
            return await carry_out(_as_it_stands(request, pull), repository, context, services)
        issue, comments = await _read_issue(request, repository)
        if request.resume and not issue.open:
            raise AgentError(f"{issue.url} is closed: for more work, reopen it or file another")
        title, body = request.issue_title or issue.title, request.issue_body or issue.body
        problem = clip(f"{title}\n\n{body}".strip(), _ISSUE_CHARS)
        advice = [request.strategy] if request.strategy else []
        assignment = Assignment(
            request=request.model_dump_json(),
            branch=request.branch,
            target=pull.base_branch if pull else (await repository.remote()).default_branch,
            closes=request.issue_number,
            has_pull=pull is not None,
            issue_closed=not issue.open,
            title=title.strip() or f"Fix issue {request.issue_number}",
            text=(
                f"# Fix issue #{request.issue_number} of {repository.name}\n{problem}"
                + section("Comments", map(remark, comments))
                + section("Advice from the caller", advice)
            ),
            gist="\n".join([body if body.startswith(title) else problem, *advice]),
        )
        return await carry_out(assignment, repository, context, services)


def _as_it_stands(request: FixRequest, pull: PullRequest) -> Assignment:
    return Assignment(
        request=request.model_dump_json(),
        branch=request.branch,
        target=pull.base_branch,
        closes=None,
        title=pull.title,
        measure_only=True,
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
