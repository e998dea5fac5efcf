"""The Coder: its three skills. The code that does their work is imported on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from cloud_agents.agents.coder.schemas import (
    FixRequest,
    FixResult,
    MergeRequest,
    MergeResult,
    ReviseRequest,
)
from cloud_agents.agents.coder.services import Services
from cloud_agents.forge.protocol import Forge, ForgeError
from cloud_agents.forge.references import find_link
from cloud_agents.lazy import preload
from cloud_agents.llm.model import Model
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import Agent, Skill, TaskContext


def build_coder(settings: Settings, forge: Forge, model: Model, sandbox: Sandbox) -> Agent:
    services = Services(settings, forge, model, sandbox)
    coder = _Coder(services)
    fix = Skill(
        id="coder-implement-fix",
        name="Fix an issue",
        description=(
            "Turns an issue into a pull request. Code runs the tests before and after the change, "
            "and reports what it measured."
        ),
        tags=("github", "fix", "pull-request", "tests"),
        examples=('{"repo_name": "acme/api", "issue_number": 42}',),
        action="fix",
        input=FixRequest,
        output=FixResult,
        run=coder.fix,
        uses_model=True,
        resource=attrgetter("repo_name"),
        lock=coder.issue_lock,
        from_prose=_from_link("issues", "issue_number", settings.github_host),
    )
    merge = Skill(
        id="coder-merge-pr",
        name="Merge a pull request",
        description=(
            "Squash-merges a pull request if nothing stands against it, then comments on its "
            "issue and closes it."
        ),
        tags=("github", "merge", "pull-request"),
        examples=(
            '{"action": "merge", "repo_name": "acme/api", "pr_number": 7, "issue_number": 42}',
        ),
        action="merge",
        input=MergeRequest,
        output=MergeResult,
        run=coder.merge,
        uses_model=False,
        resource=attrgetter("repo_name"),
        lock=coder.pull_lock,
        irreversible=True,
    )
    revise = Skill(
        id="coder-revise-pr",
        name="Revise a pull request",
        description=(
            "Adds a tested commit to a pull request that answers the given findings, its review "
            "comments and its failed checks."
        ),
        tags=("github", "revise", "pull-request", "tests"),
        examples=(
            '{"action": "revise", "repo_name": "acme/api", "pr_number": 7, '
            '"findings": ["Keep money as integer cents"]}',
        ),
        action="revise",
        input=ReviseRequest,
        output=FixResult,
        run=coder.revise,
        uses_model=True,
        resource=attrgetter("repo_name"),
        lock=coder.pull_lock,
        from_prose=_from_link("pull", "pr_number", settings.github_host),
    )
    return Agent(
        id="coder",
        name="Revka Coder Agent",
        description="Turns a GitHub issue into a tested pull request, revises it, and merges it.",
        skills=(fix, merge, revise),
        concurrency=2,
        facts={"sandbox": services.sandbox.kind},
        validation_context=settings.github_host,
    )


@dataclass(frozen=True)
class _Coder:
    services: Services

    async def fix(self, request: FixRequest, context: TaskContext) -> FixResult:
        await preload("cloud_agents.agents.coder.fix")
        from cloud_agents.agents.coder.fix import fix

        return await fix(request, context, self.services)

    async def revise(self, request: ReviseRequest, context: TaskContext) -> FixResult:
        await preload("cloud_agents.agents.coder.revise")
        from cloud_agents.agents.coder.revise import revise

        return await revise(request, context, self.services)

    async def merge(self, request: MergeRequest, context: TaskContext) -> MergeResult:
        await preload("cloud_agents.agents.coder.merge")
        from cloud_agents.agents.coder.merge import merge

        services = self.services
        return await merge(request, context, forge=services.forge, settings=services.settings)

    async def issue_lock(self, request: FixRequest) -> str:
        return _lock(request.repo_name, request.branch)

    async def pull_lock(self, request: ReviseRequest | MergeRequest) -> str:
        try:
            async with self.services.forge.open(request.repo_name) as repository:
                pull = await repository.pull_request(request.pr_number)
        except ForgeError:
            # The skill asks for the pull request again, and reports the cause in its own way.
            return _lock(request.repo_name, f"#{request.pr_number}")
        return _lock(request.repo_name, pull.head_branch)


def _lock(repo_name: str, branch: str) -> str:
    return f"{repo_name.lower()}:{branch}"


def _from_link(
    kind: Literal["issues", "pull"], field: str, host: str | None
) -> Callable[[str], dict[str, Any] | None]:
    def read(prose: str) -> dict[str, Any] | None:
        link = find_link(prose, kind, host)
        return {"repo_name": link.repo_name, field: link.number} if link else None

    return read
