"""The Reviewer and its one skill."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

from cloud_agents.agents.reviewer.schemas import ReviewRequest, ReviewResult
from cloud_agents.conventions.datastore import DataStore
from cloud_agents.forge.protocol import Forge
from cloud_agents.forge.records import Site
from cloud_agents.forge.references import find_link
from cloud_agents.lazy import preload
from cloud_agents.llm.model import Model
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings.groups import ReviewerSettings
from cloud_agents.tasks.skill import Agent, Skill, TaskContext


def build_reviewer(
    settings: ReviewerSettings,
    forge: Forge,
    model: Model,
    store: DataStore | None,
    open_sandbox: Callable[[], Sandbox],
    model_name: str | None = None,
) -> Agent:
    async def run(request: ReviewRequest, context: TaskContext) -> ReviewResult:
        await model.check()
        await preload("cloud_agents.agents.reviewer.review")
        from cloud_agents.agents.reviewer.review import Services, review

        async with forge.open(request.repo_name) as repo:
            services = Services(settings, forge, model, store, open_sandbox)
            result = await review(request, context, repo, services)
        # A later review may have nothing new to read, and callers still expect the name.
        context.usage.model = context.usage.model or model_name
        return result

    skill = Skill(
        id="reviewer-review-pr",
        name="Review a pull request",
        description=(
            "Reads a pull request's whole diff and judges its correctness, safety and tests "
            "against numbered conventions. Only reads, unless `post` is set."
        ),
        tags=("github", "code-review", "conventions"),
        examples=('{"repo_name": "acme/api", "pr_number": 57}',),
        action="review",
        input=ReviewRequest,
        output=ReviewResult,
        run=run,
        uses_model=True,
        resource=lambda request: request.repo_name,
        number=lambda request: request.pr_number,
        lock=_lock,
        from_prose=partial(_from_link, site=forge.site),
    )
    return Agent(
        id="reviewer",
        name="Revka Reviewer Agent",
        description="Judges a pull request against numbered conventions, with checked findings.",
        skills=(skill,),
        concurrency=16,
        validation_context=forge.site,
    )


async def _lock(request: ReviewRequest) -> str:
    """Reviews that post run one at a time, so that each sees the previous one."""
    if request.post:
        return f"review:{request.repo_name.lower()}#{request.pr_number}"
    return f"review:{uuid4()}"


def _from_link(text: str, site: Site) -> dict[str, Any] | None:
    link = find_link(text, "pull", site)
    return {"repo_name": link.repo_name, "pr_number": link.number} if link else None
