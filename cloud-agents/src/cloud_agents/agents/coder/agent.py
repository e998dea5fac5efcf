"""The Coder's skills: FIX and REVISE (fix.py), and CHECK and MERGE (merge.py)."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from cloud_agents.agents.coder.merge import check, merge
from cloud_agents.agents.coder.schemas import (
    CheckRequest,
    CheckResult,
    FixRequest,
    FixResult,
    MergeRequest,
    MergeResult,
    ReviseRequest,
)
from cloud_agents.conventions.datastore import DataStore
from cloud_agents.forge.protocol import Forge, ForgeError
from cloud_agents.forge.records import Site
from cloud_agents.forge.references import LinkKind, find_link
from cloud_agents.lazy import preload
from cloud_agents.llm.model import Model
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings.groups import CoderSettings, MergeSettings
from cloud_agents.tasks.skill import Agent, Skill, TaskContext


def build_coder(
    forge: Forge,
    model: Model,
    sandbox: Sandbox,
    store: DataStore | None,
    *,
    settings: CoderSettings,
    merge_settings: MergeSettings,
) -> Agent:
    async def run_fix_or_revise(
        request: FixRequest | ReviseRequest, context: TaskContext
    ) -> FixResult:
        # Imported on first use, to keep the checkout and test machinery out of start-up.
        await preload("cloud_agents.agents.coder.fix")
        from cloud_agents.agents.coder.fix import fix, revise
        from cloud_agents.agents.coder.prepare import Services

        services = Services(settings, forge, model, sandbox, store)
        if isinstance(request, FixRequest):
            return await fix(request, context, services)
        return await revise(request, context, services)

    fix_skill = Skill(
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
        run=run_fix_or_revise,
        uses_model=True,
        resource=attrgetter("repo_name"),
        number=attrgetter("issue_number"),
        lock=_issue_lock,
        from_prose=_from_link("issues", "issue_number", forge.site),
    )
    merge_skill = Skill(
        id="coder-merge-pr",
        name="Merge a pull request",
        description=(
            "Merges a pull request if nothing blocks it, then comments on its issue and closes it."
        ),
        tags=("github", "merge", "pull-request"),
        examples=(
            '{"action": "merge", "repo_name": "acme/api", "pr_number": 7, "issue_number": 42}',
        ),
        action="merge",
        input=MergeRequest,
        output=MergeResult,
        run=partial(merge, forge=forge, settings=merge_settings),
        uses_model=False,
        resource=attrgetter("repo_name"),
        number=attrgetter("pr_number"),
        lock=partial(_pull_lock, forge),
        irreversible=True,
    )
    revise_skill = Skill(
        id="coder-revise-pr",
        name="Revise a pull request",
        description=(
            "Adds a tested commit to a pull request that addresses the given findings, its review "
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
        run=run_fix_or_revise,
        uses_model=True,
        resource=attrgetter("repo_name"),
        number=attrgetter("pr_number"),
        lock=partial(_pull_lock, forge),
        from_prose=_from_link("pull", "pr_number", forge.site),
    )
    check_skill = Skill(
        id="coder-check-pr",
        name="Check a pull request",
        description="Waits for a pull request's checks, and says what stands against a merge.",
        tags=("github", "checks", "pull-request"),
        examples=('{"action": "check", "repo_name": "acme/api", "pr_number": 7}',),
        action="check",
        input=CheckRequest,
        output=CheckResult,
        run=partial(check, forge=forge, settings=merge_settings),
        uses_model=False,
        resource=attrgetter("repo_name"),
        number=attrgetter("pr_number"),
        lock=partial(_pull_lock, forge),
    )
    return Agent(
        id="coder",
        name="Revka Coder Agent",
        description="Turns a GitHub issue into a tested pull request, revises it, and merges it.",
        skills=(fix_skill, merge_skill, revise_skill, check_skill),
        concurrency=2,
        facts={"sandbox": sandbox.kind},
        validation_context=forge.site,
    )


async def _issue_lock(request: FixRequest) -> str:
    return _lock(request.repo_name, request.branch)


async def _pull_lock(forge: Forge, request: ReviseRequest | MergeRequest | CheckRequest) -> str:
    try:
        async with forge.open(request.repo_name) as repository:
            pull = await repository.pull_request(request.pr_number)
    except ForgeError:
        # The skill reads the pull request again, and reports the error itself.
        return _lock(request.repo_name, f"#{request.pr_number}")
    return _lock(request.repo_name, pull.head_branch)


def _lock(repo_name: str, branch: str) -> str:
    return f"{repo_name.lower()}:{branch}"


def _from_link(kind: LinkKind, field: str, site: Site) -> Callable[[str], dict[str, Any] | None]:
    def read(prose: str) -> dict[str, Any] | None:
        link = find_link(prose, kind, site)
        return {"repo_name": link.repo_name, field: link.number} if link else None

    return read
