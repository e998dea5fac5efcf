"""The work that FIX and REVISE share: clone, set up, let the model propose, measure, publish."""

import hashlib
import json
from contextlib import AsyncExitStack
from pathlib import Path

from cloud_agents.agents.coder import report
from cloud_agents.agents.coder.assignment import Assignment
from cloud_agents.agents.coder.bench import Bench
from cloud_agents.agents.coder.branch import Branch, Commit, fetch_branch, was_merged
from cloud_agents.agents.coder.gate import Gate
from cloud_agents.agents.coder.publish import Publisher
from cloud_agents.agents.coder.schemas import FixResult
from cloud_agents.agents.coder.services import Services
from cloud_agents.agents.coder.stopwatch import Stopwatch
from cloud_agents.agents.coder.text_mode.propose import propose_in_text
from cloud_agents.agents.coder.tool_mode import propose_with_tools
from cloud_agents.agents.coder.tools import Tools
from cloud_agents.agents.coder.tries import UNFINISHED, Proposal, Tries
from cloud_agents.checkout.changes import MAX_FILES, changed_paths
from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.testbed import open_testbed
from cloud_agents.checkout.worktree import Checkout
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import Repository
from cloud_agents.sandbox.folders import temporary_folder
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import clip, printable

_DIFF_CHARS = 20_000


async def carry_out(
    assignment: Assignment, repository: Repository, context: TaskContext, services: Services
) -> FixResult:
    settings, watch = services.settings, Stopwatch()
    context.detail.update(sandbox=services.sandbox.kind, timings=watch.seconds)
    digest = _digest(assignment, context)
    async with AsyncExitStack() as stack:
        context.progress(f"Cloning {repository.name}")
        # The testbed's own folders come only once it has the base's files, which need the clone.
        scratch = await stack.enter_async_context(temporary_folder(settings.workspace_root))
        clone = await Clone.create(scratch / "git")
        remote = await repository.remote()
        branch = await fetch_branch(
            clone, remote, assignment.branch, assignment.target, history=assignment.issue_closed
        )
        pushed = _already_pushed(assignment, branch, digest)
        if not assignment.has_pull and (
            (pushed and assignment.issue_closed) or await was_merged(clone, branch, digest)
        ):
            raise AgentError(
                f"this task pushed {branch.name} before it was interrupted, and that change was "
                "merged or its issue closed since: send a new task if there is more to do"
            )
        base, start = _starting_point(assignment, branch, resumed=pushed is not None)

        async def export_base(into: Path) -> None:
            with watch.timing(None):
                await clone.export(base, into)

        with watch.timing("setup"):
            testbed = await stack.enter_async_context(
                open_testbed(services.sandbox, settings, repository.name, export_base, context)
            )
        await clone.move_into(testbed.private)
        gate = Gate(clone, base, testbed, context, watch)

        if pushed:
            proposal = await _measured_again(pushed, branch, gate, context)
        else:
            checkout = Checkout(clone, testbed.repo, start, testbed.setup_made)
            await checkout.prepare(base, branch.name)
            fixed_before = start != base and any(commit.mark for commit in branch.commits)
            may_stand = fixed_before and assignment.closes is not None
            bench = Bench(
                assignment=assignment,
                base=base,
                checkout=checkout,
                testbed=testbed,
                tools=Tools(testbed, context, watch, settings.redactor),
                gate=gate,
                tries=Tries(checkout, gate, settings, context, may_stand=may_stand),
                model=services.model,
                settings=settings,
                context=context,
                watch=watch,
            )
            propose = propose_with_tools if settings.model_tools else propose_in_text
            proposal = await propose(bench)

        paths = changed_paths(await clone.files(base), await clone.files(proposal.tree))
        report.detail(
            proposal,
            files=[printable(path) for path in paths[:MAX_FILES]],
            diff=clip(settings.redactor(await clone.diff(base, proposal.tree)), _DIFF_CHARS),
        ).add_to(context.detail)
        publisher = Publisher(
            repository=repository,
            assignment=assignment,
            clone=clone,
            branch=branch,
            base=base,
            digest=digest,
            context=context,
            redact=settings.redactor,
        )
        return await publisher.publish(proposal)


def _already_pushed(assignment: Assignment, branch: Branch, digest: str) -> Commit | None:
    if not assignment.measure_only:
        return next((c for c in branch.commits if c.mark and c.mark.digest == digest), None)
    if not branch.commits:
        raise AgentError(f"{branch.name} has no commit that {assignment.target} lacks")
    return branch.commits[0]


async def _measured_again(
    pushed: Commit, branch: Branch, gate: Gate, context: TaskContext
) -> Proposal:
    context.progress("The work is already pushed: measuring the branch again")
    tree = branch.commits[0].tree
    unfinished = UNFINISHED if pushed.mark and pushed.mark.unfinished else None
    return Proposal(tree, pushed.title, pushed.description, await gate.measure(tree), unfinished)


def _starting_point(assignment: Assignment, branch: Branch, *, resumed: bool) -> tuple[str, str]:
    """The commit that the change is measured against, and the one that the model starts from.

    A second FIX starts afresh, unless a person has added to the first.
    """
    afresh = assignment.closes and not resumed and all(commit.mark for commit in branch.commits)
    if branch.tip is None or not branch.commits or afresh:
        return branch.target, branch.target
    return branch.merge_base, branch.tip


def _digest(assignment: Assignment, context: TaskContext) -> str:
    """With the input, since a server that keeps tasks in memory forgets which ids it has seen."""
    identity = json.dumps([context.owner, context.task_id, assignment.request])
    return hashlib.sha256(identity.encode()).hexdigest()[:32]
