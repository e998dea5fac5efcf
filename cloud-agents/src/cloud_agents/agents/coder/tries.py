"""The model's bounded tries at the gate. Both ways of proposing a change go through here."""

from dataclasses import dataclass

from cloud_agents.agents.coder.evidence import Concern, Evidence
from cloud_agents.agents.coder.gate import Gate
from cloud_agents.agents.coder.schemas import FixDetail
from cloud_agents.checkout.changes import changed_paths, refusal
from cloud_agents.checkout.worktree import Checkout, Uncommittable
from cloud_agents.errors import AgentError
from cloud_agents.llm.model import ToolError
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import clip, named

UNFINISHED = "The model stopped without saying that it was done"

_OUTPUT_CHARS = 6000


@dataclass(frozen=True)
class Proposal:
    """A change that has been through the gate, with what the model says of it."""

    tree: str
    title: str
    description: str
    evidence: Evidence
    unfinished: str | None = None
    """Why the model's work may be incomplete."""

    @property
    def concerns(self) -> list[Concern]:
        cut_short = [Concern("unfinished", self.unfinished)] if self.unfinished else []
        return [*self.evidence.concerns, *cut_short]


class Rejected(ToolError):
    """The change goes back to the model."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(f"Not pushed. {reason}\n\n{clip(output, _OUTPUT_CHARS)}".strip())
        self.reason = reason
        self.output = output


class Tries:
    def __init__(
        self,
        checkout: Checkout,
        gate: Gate,
        settings: Settings,
        context: TaskContext,
        *,
        may_stand: bool,
    ) -> None:
        """`may_stand`: the start holds an earlier fix of ours, which need not be changed."""
        self._checkout = checkout
        self._gate = gate
        self._settings = settings
        self._context = context
        self._may_stand = may_stand
        self._tried: list[str] = []

    async def edited(self) -> bool:
        clone, start = self._checkout.clone, self._checkout.start
        try:
            return await clone.files(await self._checkout.snapshot()) != await clone.files(start)
        except Uncommittable:
            return True

    async def submit(self, title: str, description: str, *, last: bool = False) -> Proposal:
        """Measure the work tree. Raises `Rejected` while there is a fault and a try left.

        To submit the same files twice running is to insist on them, and makes this the last try.
        """
        try:
            clone, tree = self._checkout.clone, await self._checkout.snapshot()
        except Uncommittable as error:
            raise _refused(str(error), last=self._count(str(error)) or last) from error
        last = self._count(tree) or last

        old, new = await clone.files(self._checkout.start), await clone.files(tree)
        if old == new and not self._may_stand:
            if last:
                raise no_change(description)
            raise Rejected("No file has changed, other than ignored ones.")
        if reason := await refusal(clone, old, new, self._settings):
            raise _refused(reason, last=last)

        evidence = await self._gate.measure(tree)
        faults = [concern for concern in evidence.concerns if concern.mendable]
        if faults and not last:
            self._context.progress(f"Back to the model: {faults[0].text.lower()}")
            lines = [f"{f.text}: {named(f.names)}." if f.names else f"{f.text}." for f in faults]
            if old_failures := evidence.preexisting_failures:
                lines.append(f"These failed before too: {named(old_failures)}.")
            lines.append(f"Files in the change: {named(changed_paths(old, new))}.")
            raise Rejected("\n".join(lines), evidence.failure_output)
        return Proposal(tree, title, description, evidence)

    def _count(self, submitted: str) -> bool:
        """Whether this try is the last."""
        insists = self._tried[-1:] == [submitted]
        self._tried.append(submitted)
        FixDetail(tries=len(self._tried)).add_to(self._context.detail)
        return insists or len(self._tried) >= self._settings.max_gate_tries


def _refused(reason: str, *, last: bool) -> Exception:
    if last:
        return AgentError(f"the change was refused, and nothing was pushed: {reason}")
    return Rejected(f"The change is refused: {reason}. Undo that part.")


def no_change(explanation: str) -> AgentError:
    said = clip(explanation.strip(), 2000)
    return AgentError(f"the model made no change: {said or 'it gave no reason'}")
