"""Attempt: the model edits a checkout, and submits it until it is accepted or tries run out."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from cloud_agents.agents.coder.evidence import DraftReason, Evidence
from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.agents.coder.prompt import first_message, load_prompt
from cloud_agents.agents.coder.schemas import FixDetail
from cloud_agents.agents.coder.tools import CodingTools
from cloud_agents.agents.coder.verify import (
    UNFINISHED,
    VerifiedChange,
    Verifier,
    policy_violation,
    with_declarations,
)
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.worktree import Checkout, Uncommittable
from cloud_agents.errors import AgentError
from cloud_agents.llm.model import BudgetSpent, Done, Tool, ToolError
from cloud_agents.text import clip, named

_OUTPUT_CHARS = 6000


@dataclass(frozen=True)
class CodingSession:
    """What one attempt works with, in tool mode or in text mode."""

    task: PreparedTask
    verifier: Verifier
    tools: CodingTools
    submissions: "Submissions"


async def attempt(
    task: PreparedTask,
    verifier: Verifier,
    propose: Callable[[CodingSession], Awaitable[VerifiedChange]],
) -> VerifiedChange:
    """Check out the starting commit, and let `propose` drive the model on it."""
    shell = await task.testbed.open_shell(task.start)
    checkout = Checkout(task.clone, shell.folder, task.start, shell.setup_made)
    await checkout.open(task.branch.name)
    submissions, redactor = Submissions(task, checkout, verifier), task.services.settings.redactor
    tools = CodingTools(shell, task.context, task.timings, redactor, submissions.note_failure)
    return await propose(CodingSession(task, verifier, tools, submissions))


async def propose_with_tools(session: CodingSession) -> VerifiedChange:
    """The model explores and edits the checkout, and calls a tool to submit it."""
    task, tools, submissions = session.task, session.tools, session.submissions
    accepted: VerifiedChange | None = None

    async def github_open_pr(
        title: str, body: str, changed_expectations: Sequence[str] = ()
    ) -> Done:
        """Say that you are done: test, commit and push. `body` says what was wrong and why.

        `changed_expectations` has "test name: reason" for each old test that you had to change
        or remove because it expected the wrong thing.
        """
        nonlocal accepted
        with task.timings.measure(None):
            accepted = await submissions.submit(
                title, with_declarations(body, changed_expectations)
            )
        return Done("Accepted.")

    offered: list[Tool] = [tools.run_shell, tools.read_file, tools.write_file, tools.edit_file]
    chat = task.services.model.chat(
        "coder", load_prompt("instruction"), task.context, [*offered, github_open_pr]
    )
    message = await first_message(task)
    while True:
        task.context.progress("Asking the model")
        try:
            with task.timings.measure("model"):
                reply = await chat.say(message)
        except BudgetSpent as spent:
            return await submissions.submit_unfinished(spent)
        if accepted:
            return accepted
        try:
            return await submissions.submit_after_reply(str(reply))
        except SubmissionRejected as rejection:
            message = str(rejection)


class Submissions:
    """Sends the checkout to the verifier, up to MAX_GATE_TRIES times."""

    def __init__(self, task: PreparedTask, checkout: Checkout, verifier: Verifier) -> None:
        self._task = task
        self._checkout = checkout
        self._verifier = verifier
        self._submitted: list[str] = []
        self._explained: set[str] = set()
        """The tests that the model was told it may declare."""
        # A FIX that starts on top of an earlier fix of ours may find nothing left to change.
        fixed_before = task.start != task.base and any(c.trailer for c in task.branch.commits)
        self._allow_unchanged = fixed_before and task.request.closes is not None

    async def has_edits(self) -> bool:
        clone, start = self._task.clone, self._task.start
        try:
            return await clone.files(await self._checkout.snapshot()) != await clone.files(start)
        except Uncommittable:
            return True

    async def note_failure(self) -> None:
        """The model ran tests in its shell, and saw some fail."""
        with suppress(Uncommittable):
            self._verifier.saw_failure(await self._checkout.snapshot())

    async def submit(self, title: str, description: str, *, last: bool = False) -> VerifiedChange:
        """Verify the checkout. Raises `SubmissionRejected` if it has a problem and tries remain.

        Submitting the same files twice in a row makes this the last try.
        """
        task, clone = self._task, self._task.clone
        try:
            tree = await self._checkout.snapshot()
        except Uncommittable as error:
            raise _refused(str(error), last=self._count_try(str(error)) or last) from error
        last = self._count_try(tree) or last

        old, new = await clone.files(task.start), await clone.files(tree)
        if old == new and not self._allow_unchanged:
            if last:
                raise no_change_error(description)
            raise SubmissionRejected("No file has changed, other than ignored ones.")
        if violation := await policy_violation(clone, old, new, task.services.settings):
            raise _refused(violation, last=last)

        evidence = await self._verifier.verify(tree, description)
        problems = [
            reason
            for reason in evidence.draft_reasons
            if reason.retryable
            and not (reason.declarable and self._explained.issuperset(reason.names))
        ]
        if problems and not last:
            task.context.progress(f"Back to the model: {problems[0].text.lower()}")
            self._explained.update(name for p in problems if p.declarable for name in p.names)
            reason = _explanation(problems, evidence, changed_paths(old, new))
            raise SubmissionRejected(reason, evidence.failure_output)
        return VerifiedChange(tree, title, description, evidence)

    async def submit_after_reply(self, reply: str) -> VerifiedChange:
        """The model replied without submitting. The tests decide if it finished or gave up."""
        if not await self.has_edits():
            raise no_change_error(reply)
        change = await self.submit("", reply)
        if change.evidence.proof == "fails_before_passes_after":
            return change
        return replace(change, unfinished=UNFINISHED)

    async def submit_unfinished(self, spent: BudgetSpent) -> VerifiedChange:
        """The model's budget ran out. Keep any edits as a draft."""
        if not await self.has_edits():
            raise spent
        change = await self.submit("", "", last=True)
        return replace(change, unfinished=f"{UNFINISHED}: {spent}")

    def _count_try(self, submitted: str) -> bool:
        """Record a try, and return whether it is the last."""
        repeated = self._submitted[-1:] == [submitted]
        self._submitted.append(submitted)
        FixDetail(tries=len(self._submitted)).add_to(self._task.context.detail)
        return repeated or len(self._submitted) >= self._task.services.settings.max_gate_tries


class SubmissionRejected(ToolError):
    """The change goes back to the model for another try."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(f"Not pushed. {reason}\n\n{clip(output, _OUTPUT_CHARS)}".strip())
        self.reason = reason
        self.output = output


def no_change_error(explanation: str) -> AgentError:
    reason = clip(explanation.strip(), 2000)
    return AgentError(f"the model made no change: {reason or 'it gave no reason'}")


def _explanation(problems: Sequence[DraftReason], evidence: Evidence, paths: list[str]) -> str:
    lines = [f"{p.text}: {named(p.names)}." if p.names else f"{p.text}." for p in problems]
    if any(problem.declarable for problem in problems):
        lines.append(load_prompt("declare"))
    if old_failures := evidence.preexisting_failures:
        lines.append(f"These fail on the base too, and are not yours: {named(old_failures)}.")
    return "\n".join([*lines, f"Files in the change: {named(paths)}."])


def _refused(reason: str, *, last: bool) -> Exception:
    if last:
        return AgentError(f"the change was refused, and nothing was pushed: {reason}")
    return SubmissionRejected(f"The change is refused: {reason}. Undo that part.")
