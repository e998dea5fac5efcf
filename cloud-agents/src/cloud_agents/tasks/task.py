"""A task: its request, its state and its result."""

from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Self, TypeVar, cast
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field

from cloud_agents.tasks.events import Event, ModelReply, Step

KEPT_STEPS = 200
_SEARCHED_BYTES = 500

View = TypeVar("View")


def now() -> datetime:
    return datetime.now(UTC)


def add_cost(first: float | None, second: float | None) -> float | None:
    """Unknown if either is."""
    return None if first is None or second is None else round(first + second, 10)


class State(StrEnum):
    SUBMITTED = "submitted"
    INPUT_REQUIRED = "input-required"
    WORKING = "working"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"

    @property
    def finished(self) -> bool:
        return self in (State.COMPLETED, State.FAILED, State.CANCELED)

    @property
    def settled(self) -> bool:
        """Nothing more happens unless the caller acts."""
        return self.finished or self is State.INPUT_REQUIRED


class ParsedRequest(BaseModel):
    """A caller's input, parsed: a skill and its valid parameters, or why it is invalid."""

    model_config = ConfigDict(frozen=True)

    fingerprint: str
    """A digest of the input: equal for a resend, different for other input."""
    skill_id: str | None = None
    params: dict[str, Any] = {}
    repository: str | None = None
    """What the input asks to work on, in lower case."""
    number: int | None = None
    """The issue or pull request in it."""
    problem: str | None = None
    """Why nothing can run. The task then starts as `failed`, with this as its error."""
    needs_input: bool = False
    """With a problem: the task starts as `input-required` instead."""
    can_answer: bool = False
    """The caller's protocol lets it answer a question. Otherwise a question fails the task."""
    answers: tuple[str, ...] = ()


class Task(BaseModel):
    """An immutable snapshot. Its key is (owner, id), and what it reports is already redacted."""

    model_config = ConfigDict(frozen=True)

    owner: str
    id: str = Field(default_factory=lambda: f"task-{uuid4()}")
    context_id: str = Field(default_factory=lambda: f"ctx-{uuid4()}")
    request: ParsedRequest
    origin: dict[str, Any] = {}
    """JSON that the protocol needs later, such as its dialect. Engines only store it."""
    state: State = State.SUBMITTED
    created_at: datetime = Field(default_factory=now)
    updated_at: datetime = Field(default_factory=now)
    steps: tuple[str, ...] = ()
    """The last `KEPT_STEPS` lines of progress."""
    step_count: int = 0
    """Lines of progress so far, including those no longer kept."""
    result: dict[str, Any] | None = None
    error: str | None = None
    """Why the task failed or was canceled, or what input it needs."""
    detail: dict[str, Any] = {}
    """What the skill recorded, with `usage` and `seconds`."""
    title: str = ""
    """That of its issue or pull request, once the skill has read it."""
    cost_usd: float | None = 0.0
    """What the model has cost so far, over all runs. None if a price is unknown."""
    event_count: int = 0
    """The `seq` of the last event in its transcript."""

    @property
    def search_text(self) -> str:
        """What a search looks in. Short, since a database index holds it."""
        place = f"{self.request.repository or ''}#{self.request.number or ''}"
        text = f"{place} {self.id[:100]} {self.title}".casefold()
        return text.encode(errors="replace")[:_SEARCHED_BYTES].decode(errors="ignore")

    def changed(self, **fields: object) -> Self:
        task = self.model_copy(update={**fields, "updated_at": now()})
        task.__dict__.pop("views", None)
        return task

    def viewed(self, view: Callable[["Task"], View]) -> View:
        """`view(self)`, computed once. The snapshot caches it, so both are freed together."""
        views = self.__dict__.setdefault("views", {})
        if view not in views:
            views[view] = view(self)
        return cast(View, views[view])

    def accepted(self, redact: Callable[[str], str]) -> Self:
        """The task in its first state, which depends on whether its request is valid."""
        if self.request.problem is None:
            return self.changed(state=State.SUBMITTED, error=None)
        problem = redact(self.request.problem)
        request = self.request.model_copy(update={"problem": problem})
        state = State.INPUT_REQUIRED if request.needs_input else State.FAILED
        return self.changed(request=request, state=state, error=problem)

    def with_event(self, event: Event) -> Self:
        fields: dict[str, object] = {"event_count": event.seq}
        if isinstance(event, Step):
            fields["steps"] = (*self.steps, event.text)[-KEPT_STEPS:]
            fields["step_count"] = self.step_count + 1
        elif isinstance(event, ModelReply):
            fields["cost_usd"] = add_cost(self.cost_usd, event.cost_usd)
        return self.changed(**fields)
