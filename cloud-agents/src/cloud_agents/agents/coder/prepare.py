"""Prepare: fetch the repository, choose the base commit, and install its dependencies."""

import hashlib
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from cloud_agents.agents.coder.branch import (
    Branch,
    BranchCommit,
    fetch_branch,
    require_usable,
    was_merged,
)
from cloud_agents.agents.coder.recipe_proposal import RecipeProposer
from cloud_agents.agents.coder.resume import with_target_merged
from cloud_agents.agents.coder.schemas import FixDetail
from cloud_agents.checkout.cache import Cache
from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.contents import ContentFetcher
from cloud_agents.checkout.mirror import list_refs, open_clone
from cloud_agents.checkout.submodules import Source
from cloud_agents.checkout.testbed import Testbed, open_testbed
from cloud_agents.checkout.timings import Timings
from cloud_agents.conventions.datastore import DataStore
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import Forge, MergeRefused, Repository
from cloud_agents.forge.records import Image, ReviewThread
from cloud_agents.forge.trees import Merge, merge_commits
from cloud_agents.llm.model import Model
from cloud_agents.sandbox.folders import temporary_folder
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings.groups import CoderSettings
from cloud_agents.tasks.skill import TaskContext


@dataclass(frozen=True)
class Services:
    """What all of an agent's FIX and REVISE tasks share."""

    settings: CoderSettings
    forge: Forge
    model: Model
    sandbox: Sandbox
    store: DataStore | None


@dataclass(frozen=True, kw_only=True)
class ChangeRequest:
    """The change that a FIX or a REVISE asks for."""

    input_json: str
    """The task's input."""
    branch: str
    target: str
    """The branch that the pull request is against."""
    closes: int | None
    """The issue of a FIX. None when continuing an existing pull request."""
    number: int
    """The issue or the pull request on which to comment."""
    has_pull: bool = True
    """The branch had an open pull request when the task began."""
    issue_closed: bool = False
    title: str
    """For the commit and the pull request, if the model gives none."""
    instructions: str = ""
    """The full description of the job, for the model."""
    problem: str = ""
    """Only what is wrong, for a model with a small context."""
    said: Sequence[str] = ()
    """What people have asked for. While it stays the same, so does the job."""
    images: Sequence[Image] = ()
    threads: Mapping[int, ReviewThread | None] = field(default_factory=dict)
    """What awaits an answer, by number. None is a comment in the conversation."""
    merge_target: bool = False
    """Merge a target that has moved even if nothing conflicts, since CI tests that merge."""
    attempts: int = 1
    attempts_as_needed: bool = False
    verify_only: bool = False
    """Test the branch as it is, without calling the model."""
    test_merge: bool = False
    """With `verify_only`: test the branch merged into its target."""


@dataclass(frozen=True, kw_only=True)
class PreparedTask:
    """What the attempt, verify and publish steps work from."""

    request: ChangeRequest
    repository: Repository
    context: TaskContext
    services: Services
    remote_url: str
    clone: Clone
    branch: Branch
    base: str
    """The commit that the change is measured against."""
    start: str
    """The commit that the model starts from."""
    merge: Merge | None
    """Set if the target is merged into the branch. `start` is then the merge, unresolved."""
    digest: str
    """Identifies this task in its commit's trailer."""
    pushed: BranchCommit | None
    """Set if the work is on the branch already, and only needs verifying again."""
    testbed: Testbed
    timings: Timings


@asynccontextmanager
async def prepare(
    request: ChangeRequest, repository: Repository, context: TaskContext, services: Services
) -> AsyncIterator[PreparedTask]:
    """Leaving the context removes the task's folders."""
    sandbox, timings = services.sandbox, Timings()
    FixDetail(sandbox=sandbox.kind).add_to(context.detail)
    # The live dict, not a copy, so that a task that fails or is canceled has its timings too.
    context.detail["timings"] = timings.seconds
    digest = _task_digest(request, context)
    async with AsyncExitStack() as stack:
        context.progress(f"Cloning {repository.name}")
        scratch = await stack.enter_async_context(temporary_folder(sandbox.settings.workspace_root))
        remote = await repository.remote()
        refs = await list_refs(remote)
        require_usable(refs, request.branch, request.target)
        cache = Cache.of(sandbox.settings)
        clone = await open_clone(scratch / "git", remote, refs, cache, context.owner, stack)
        branch = await fetch_branch(clone, remote, refs, request.branch, request.target)
        if request.test_merge:
            branch = await with_target_merged(clone, branch)
        pushed = _already_pushed(request, branch, digest)
        if not request.has_pull and (
            (pushed and request.issue_closed) or await was_merged(clone, branch, digest)
        ):
            raise AgentError(
                f"this task pushed {branch.name} before it was interrupted, and that change was "
                "merged or its issue closed since: send a new task if there is more to do"
            )
        base, start = _base_and_start(request, branch, resumed=pushed is not None)
        merge = None if pushed else await _merge(clone, branch, start, request.merge_target)
        if merge:
            context.progress(f"Merging {request.target} into the branch")
            base = branch.target
            start = await clone.commit(merge.tree, [start, base], f"Merge {request.target}")
        contents = ContentFetcher(
            cache, context.owner, stack, sandbox.settings.workspace_max_mb << 20
        )
        await contents.fetch(clone, Source(remote, services.forge), [base, start])
        for line in clone.not_fetched:
            context.progress(line)
        propose = RecipeProposer(services.model, context, timings)
        testbed = await stack.enter_async_context(
            open_testbed(
                sandbox,
                clone,
                base,
                repository.name,
                context,
                start=None if pushed else start,
                timings=timings,
                propose=propose,
            )
        )
        if not pushed:
            await testbed.likely_suites(request.instructions)
        yield PreparedTask(
            request=request,
            repository=repository,
            context=context,
            services=services,
            remote_url=remote.url,
            clone=clone,
            branch=branch,
            base=base,
            start=start,
            merge=merge,
            digest=digest,
            pushed=pushed,
            testbed=testbed,
            timings=timings,
        )


def _task_digest(request: ChangeRequest, context: TaskContext) -> str:
    """Includes the input, because a server that keeps tasks in memory can see an id twice."""
    identity = json.dumps([context.owner, context.task_id, request.input_json])
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


def _already_pushed(request: ChangeRequest, branch: Branch, digest: str) -> BranchCommit | None:
    if not request.verify_only:
        return next((c for c in branch.commits if c.trailer and c.trailer.digest == digest), None)
    if not branch.commits:
        raise AgentError(f"{branch.name} has no commit that {request.target} lacks")
    return branch.commits[0]


def _base_and_start(request: ChangeRequest, branch: Branch, *, resumed: bool) -> tuple[str, str]:
    """A second FIX starts over, unless the first is unfinished or a person has added to it."""
    goes_on = resumed or any(commit.is_unfinished for commit in branch.commits[:1])
    start_over = request.closes and not goes_on and all(c.trailer for c in branch.commits)
    if branch.tip is None or not branch.commits or start_over:
        return branch.target, branch.target
    return branch.merge_base, branch.tip


async def _merge(clone: Clone, branch: Branch, start: str, even_if_clean: bool) -> Merge | None:
    if start == branch.target or branch.merge_base == branch.target:
        return None
    try:
        merge = await merge_commits(clone.git, start, branch.target)
    except MergeRefused:  # this git cannot tell, and the forge will
        return None
    return merge if even_if_clean or not merge.is_clean else None
