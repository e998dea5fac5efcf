"""REVISE: one more tested commit on a pull request, in answer to its review and its checks."""

import asyncio

from cloud_agents.agents.coder.assignment import Assignment, remark, section
from cloud_agents.agents.coder.report import without_evidence
from cloud_agents.agents.coder.schemas import FixResult, ReviseRequest
from cloud_agents.agents.coder.services import Services
from cloud_agents.agents.coder.work import carry_out
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import Repository
from cloud_agents.forge.records import PullRequest
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import clip

_DESCRIPTION_CHARS = 6000


async def revise(request: ReviseRequest, context: TaskContext, services: Services) -> FixResult:
    await services.model.check()
    async with services.forge.open(request.repo_name) as repository:
        context.progress(f"Reading pull request #{request.pr_number} and its reviews")
        pull = await repository.pull_request(request.pr_number)
        if obstacle := _obstacle(pull, (await repository.remote()).default_branch):
            raise AgentError(f"cannot revise {repository.name}#{pull.number}: {obstacle}")
        feedback = await _feedback(repository, pull) + section("Findings", request.findings)
        description = clip(without_evidence(pull.body), _DESCRIPTION_CHARS)
        assignment = Assignment(
            request=request.model_dump_json(),
            branch=pull.head_branch,
            target=pull.base_branch,
            closes=None,
            title=f"Answer the review of #{pull.number}",
            text=(
                f"# Revise pull request #{pull.number} of {repository.name}\n"
                f"Its branch is checked out. Mend what the feedback below asks for, and any test "
                f"that it breaks.\n\n{pull.title}\n\n{description}{feedback}"
            ),
            gist="\n".join(request.findings) or feedback.strip() or pull.title,
        )
        return await carry_out(assignment, repository, context, services)


def _obstacle(pull: PullRequest, default_branch: str) -> str | None:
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
        section("Reviews", verdicts)
        + section("Review comments", (remark(comment) for comment in inline if comment.trusted))
        + section("Comments", (remark(comment) for comment in comments if comment.trusted))
        + section("Failed checks", failures)
    )
