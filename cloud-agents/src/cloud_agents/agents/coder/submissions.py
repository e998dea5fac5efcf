"""What happens when the model says that it is done: format, lint, verify, and perhaps hand back."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from cloud_agents.agents.coder.evidence import DraftReason, Evidence
from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.agents.coder.prompt import load_prompt
from cloud_agents.agents.coder.replies import NoChange
from cloud_agents.agents.coder.saved_work import AttemptState, Submission, as_patch
from cloud_agents.agents.coder.schemas import FixDetail
from cloud_agents.agents.coder.verify import (
    UNFINISHED,
    ChangeRefused,
    VerifiedChange,
    Verifier,
    policy_violation,
)
from cloud_agents.agents.coder.verify.conflicts import with_markers
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.linting import LintResult
from cloud_agents.checkout.worktree import Checkout, Uncommittable
from cloud_agents.errors import AgentError
from cloud_agents.llm.model import ToolError
from cloud_agents.tasks.events import Decision
from cloud_agents.text import clip, named

_OUTPUT_CHARS = 6000
_SHOWN_COMPLAINTS = 30
_MAX_REMINDERS = 2


class SubmissionRejected(ToolError):
    """The change goes back to the model for another try."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(f"Not pushed. {reason}\n\n{clip(output, _OUTPUT_CHARS)}".strip())
        self.reason = reason
        self.output = output


class Submissions:
    """Sends one attempt's checkout to the verifier, up to MAX_GATE_TRIES times."""

    def __init__(
        self,
        task: PreparedTask,
        checkout: Checkout,
        state: AttemptState,
        checkpoint: Callable[[], Awaitable[None]],
        uninterrupted: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._task = task
        self._checkout = checkout
        self._state = state
        self._checkpoint = checkpoint
        self._uninterrupted = uninterrupted
        self._verifier = Verifier(task)
        self._explained: set[str] = set()
        """The tests that the model was told it may declare."""
        self._reminders: list[str] = []
        self._reminded_of: tuple[str, Submission] | None = None
        self._latest: VerifiedChange | None = None
        self._patches: dict[str, bytes | None] = {}

    async def restore(self) -> bool:
        """Put the state's edits in the checkout. False if they no longer fit the code."""
        clone, start = self._task.clone, self._task.start
        if not (tree := await clone.patched(start, self._state.patch)):
            return False
        if self._state.patch:
            await self._checkout.restore(tree)
        for patch, was_submitted in self._state.failing:
            if failing := await clone.patched(start, patch):
                self._verifier.saw_failure(failing, was_submitted=was_submitted)
        return True

    async def update_state(self) -> None:
        """While the checkout holds what cannot be stored, the last patch stays."""
        with suppress(Uncommittable):
            if (patch := await self._patch(await self._checkout.snapshot())) is not None:
                self._state.patch = patch
        self._state.failing = [
            (patch, earlier.was_submitted)
            for earlier in self._verifier.failing_trees
            if (patch := await self._patch(earlier.tree))
        ]

    async def has_edits(self) -> bool:
        clone, start = self._task.clone, self._task.start
        try:
            return await clone.files(await self._checkout.snapshot()) != await clone.files(start)
        except Uncommittable:
            return True

    async def note_failure(self) -> None:
        """The model ran tests, and saw some fail."""
        with suppress(Uncommittable):
            self._verifier.saw_failure(await self._checkout.snapshot())

    async def submit(self, title: str, description: str, *, last: bool = False) -> VerifiedChange:
        """Verify the checkout. Raises `SubmissionRejected` if it has a problem and tries remain.

        Submitting the same files twice in a row makes this the last try.
        """
        redact = self._task.services.settings.redactor  # since it may be stored
        submission = Submission(title=redact(title), description=redact(description))
        self._state.submission = submission
        with self._uninterrupted():
            await self._checkpoint()
            try:
                return await self._verified(submission, last=last)
            except (SubmissionRejected, ChangeRefused):
                self._state.submission = None
                raise

    async def submit_after_reply(self, reply: str) -> VerifiedChange:
        """The model will not call a tool. The tests decide if it finished or gave up."""
        if not (await self.has_edits() or self._state.thread_answers):
            raise NoChange(reply)
        if finished := await self._as_reminded():
            return finished
        with self._uninterrupted():
            change = await self._verified(Submission(title="", description=reply), last=False)
        # On a branch with earlier work, the proof may be that work's.
        is_first = self._task.start == self._task.base
        if is_first and change.evidence.proof == "fails_before_passes_after":
            return change
        return replace(change, unfinished=UNFINISHED)

    async def submit_unfinished(self, stop: AgentError) -> VerifiedChange:
        """The model cannot go on. Any edits become a draft, from which the next run starts."""
        if not await self.has_edits():
            raise stop
        self._task.context.progress(f"Keeping the edits so far: {stop}")
        try:
            change = await self._as_reminded()
            if change:
                return change
            change, tree = self._latest, await self._checkout.snapshot()
            if not (change and change.tree == tree):
                change = await self._verified(Submission(title="", description=""), last=True)
        except (ChangeRefused, Uncommittable) as refusal:
            raise AgentError(f"{stop}. Its edits cannot be pushed: {refusal}") from refusal
        return replace(change, unfinished=f"{UNFINISHED}: {stop}")

    async def _as_reminded(self) -> VerifiedChange | None:
        """A change that the model had finished, if it did nothing about a reminder."""
        with suppress(Uncommittable):
            if self._reminded_of and self._reminded_of[0] == await self._checkout.snapshot():
                finished, self._reminded_of = self._reminded_of[1], None
                return await self.submit(finished.title, finished.description, last=True)
        return None

    async def _verified(self, submission: Submission, *, last: bool) -> VerifiedChange:
        record = self._task.context.record
        try:
            return await self._verify(submission, last=last)
        except SubmissionRejected as rejection:
            record(Decision(outcome="handed_back", reasons=rejection.reason.splitlines()))
            raise
        except ChangeRefused as refusal:
            record(Decision(outcome="refused", reasons=[str(refusal)]))
            raise

    async def _verify(self, submission: Submission, *, last: bool) -> VerifiedChange:
        task, clone = self._task, self._task.clone
        try:
            tree = await self._checkout.snapshot()
        except Uncommittable as error:
            raise _refused(str(error), last=self._count_try(str(error)) or last) from error
        old, new = await clone.files(task.start), await clone.files(tree)
        folders = task.repository.workflow_folders
        violation = await policy_violation(clone, old, new, folders, task.services.settings)
        if unresolved := await with_markers(task, tree):
            violation = f"conflict markers remain in {named(unresolved)}"
        if violation:
            raise _refused(violation, last=self._count_try(tree) or last)

        lint = await task.testbed.lint(tree, since=task.start)
        await self._checkout.write(lint.formatted)
        tree = await self._checkout.snapshot() if lint.formatted else tree
        changed = changed_paths(old, await clone.files(tree))
        if not (changed or self._may_change_nothing):
            if self._count_try(tree) or last:
                raise NoChange(submission.description)
            raise SubmissionRejected(
                "No file has changed, other than ignored ones. Edit the code first."
            )
        if not last:
            self._remind(lint, changed, tree, submission)
        last = self._count_try(tree) or last
        evidence = await self._verifier.verify(tree, submission.description)
        unfinished = UNFINISHED if self._leaves_unfinished(changed) else None
        self._latest = VerifiedChange(
            tree, submission.title, submission.description, evidence, unfinished, lint
        )
        problems = [
            reason
            for reason in evidence.draft_reasons
            if reason.retryable
            and not (reason.declarable and self._explained.issuperset(reason.names))
        ]
        if problems and not last and (changed or not self._state.thread_answers):
            task.context.progress(f"Back to the model: {problems[0].text.lower()}")
            self._explained.update(name for p in problems if p.declarable for name in p.names)
            reason = _explanation(problems, evidence, changed)
            raise SubmissionRejected(reason + _reformatted(lint), evidence.failure_output)
        return self._latest

    @property
    def _may_change_nothing(self) -> bool:
        """A question needs no commit, and an earlier fix of ours may leave nothing to change."""
        task = self._task
        fixed_before = task.start != task.base and any(c.trailer for c in task.branch.commits)
        return bool(
            self._state.thread_answers or task.merge or (fixed_before and task.request.closes)
        )

    def _leaves_unfinished(self, changed: Sequence[str]) -> bool:
        """Neither an answer nor a merge finishes what an earlier run left."""
        task = self._task
        if task.request.closes or set(changed) - set(task.merge.conflicts if task.merge else ()):
            return False
        return any(commit.is_unfinished for commit in task.branch.commits[:1])

    def _remind(
        self, lint: LintResult, changed: Sequence[str], tree: str, submission: Submission
    ) -> None:
        """Of what never makes a draft. It costs no try, and the same is never said twice."""
        parts = []
        if lint.complaints:
            listed = "\n".join(lint.complaints[:_SHOWN_COMPLAINTS])
            parts.append(f"The linter has new complaints. Fix them, then submit again:\n{listed}")
        if ignored := [
            str(number)
            for number, thread in self._task.request.threads.items()
            if thread and number not in self._state.thread_answers and thread.path not in changed
        ]:
            parts.append(f"Say with answer_thread why you left these threads: {named(ignored)}.")
        reminder = "\n".join(parts)
        can_act = self._task.services.model.supports_tools and len(self._reminders) < _MAX_REMINDERS
        if reminder and can_act and reminder not in self._reminders:
            self._reminders.append(reminder)
            self._reminded_of = tree, submission
            self._task.context.progress(f"Back to the model: {reminder.partition('.')[0].lower()}")
            raise SubmissionRejected(reminder + _reformatted(lint))
        self._reminded_of = None

    async def _patch(self, tree: str) -> bytes | None:
        if tree not in self._patches:
            self._patches[tree] = await as_patch(self._task, tree)
        return self._patches[tree]

    def _count_try(self, submitted: str) -> bool:
        """Record a try, and return whether it is the last."""
        tries = self._state.tries
        repeated = tries[-1:] == [submitted]
        tries.append(submitted)
        FixDetail(tries=len(tries)).add_to(self._task.context.detail)
        return repeated or len(tries) >= self._task.services.settings.max_gate_tries


def _explanation(problems: Sequence[DraftReason], evidence: Evidence, paths: list[str]) -> str:
    lines = [f"{p.text}: {named(p.names)}." if p.names else f"{p.text}." for p in problems]
    if any(problem.declarable for problem in problems):
        lines.append(load_prompt("declare"))
    if old_failures := evidence.preexisting_failures:
        lines.append(f"These fail on the base too, and are not yours: {named(old_failures)}.")
    return "\n".join([*lines, f"Files in the change: {named(paths)}."])


def _reformatted(lint: LintResult) -> str:
    return f"\nThe formatter changed: {named(list(lint.formatted))}." if lint.formatted else ""


def _refused(reason: str, *, last: bool) -> Exception:
    if last:
        return ChangeRefused(f"the change was refused, and nothing was pushed: {reason}")
    return SubmissionRejected(f"The change is refused: {reason}. Correct that part.")
