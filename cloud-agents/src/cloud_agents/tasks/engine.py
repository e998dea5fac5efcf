"""The interface through which every protocol submits, reads and cancels tasks."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from pydantic import BaseModel

from cloud_agents.errors import AgentError
from cloud_agents.tasks.costs import CostQuery, CostTotal
from cloud_agents.tasks.events import Event, Step
from cloud_agents.tasks.task import ParsedRequest, State, Task

# Tasks that one owner may have waiting for input. One more fails the oldest.
MAX_AWAITING_INPUT = 20
_MAX_SEARCHED_WORDS = 10


class TaskNotFound(AgentError):
    """The owner has no such task, or it has expired."""


class TaskConflict(AgentError):
    """The id is taken: by other input, by a task that is gone, or by one that needs no input."""


class TaskFinished(AgentError):
    """The task ended before it could be canceled."""


class QueueFull(AgentError):
    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class EngineUnavailable(AgentError):
    """The database is down, or the instance is stopping. Nothing was accepted."""


class CallRecord(BaseModel):
    """The audit record of one call, allowed or not."""

    agent: str
    door: str
    """The protocol that the call used."""
    method: str
    caller: str | None = None
    workspace: str | None = None
    skill: str | None = None
    task_id: str | None = None
    started_at: datetime
    latency_ms: float
    outcome: str
    denial: str | None = None


@dataclass(frozen=True, kw_only=True)
class TaskQuery:
    limit: int = 50
    context_id: str | None = None
    states: Collection[State] = ()
    """Any of these. None: every state."""
    skill_id: str | None = None
    repository: str | None = None
    number: int | None = None
    search: str = ""
    """Words that must all be in the repository, `#number`, id or title, in any case."""
    count: bool = False
    """Also count the matches on all pages, which takes longer the more there are."""
    updated_since: datetime | None = None
    before: tuple[datetime, str] | None = None
    """The `(created_at, id)` of the previous page's last task."""

    @property
    def words(self) -> list[str]:
        return self.search.casefold().split()[:_MAX_SEARCHED_WORDS]


@dataclass(frozen=True, kw_only=True)
class EventQuery:
    after: int = 0
    """The `seq` of the last event that the reader has."""
    limit: int = 200
    kinds: Collection[str] = ()
    """Any of these. None: every kind."""

    def matches(self, event: Event) -> bool:
        return event.seq > self.after and (not self.kinds or event.kind in self.kinds)


@dataclass(frozen=True)
class TaskPage:
    tasks: list[Task]
    """Newest first, by `(created_at, id)`."""
    total: int | None
    """Matches on all pages, if the query asked for a `count`."""
    more: bool


OnStep = Callable[[str], Awaitable[None]]
Admission = Callable[[], Awaitable[None]]
"""Checks quotas, and raises to refuse. Awaited only for a new task that there is room for."""


class Engine(Protocol):
    async def submit(self, task: Task, admit: Admission | None = None) -> Task:
        """Accept a task and return at once. A resent id returns the existing task."""

    async def resume(
        self,
        owner: str,
        task_id: str,
        request: ParsedRequest,
        origin: dict[str, Any],
        admit: Admission | None = None,
    ) -> Task:
        """Give a task that is `input-required` a new request, or its own with an answer."""

    async def get(self, owner: str, task_id: str) -> Task: ...

    async def events(self, owner: str, task_id: str, query: EventQuery) -> list[Event]:
        """A page of a task's transcript, in order. A page that is not full is the last so far."""

    async def costs(self, owner: str, query: CostQuery) -> list[CostTotal]:
        """What the owner's tasks have cost, those that are no longer kept included."""

    async def list(self, owner: str, query: TaskQuery) -> TaskPage: ...

    async def cancel(self, owner: str, task_id: str) -> Task:
        """Stop a task and return it finished. Past its point of no return, it runs to its end.

        Canceling a canceled task returns it; one that ended otherwise raises `TaskFinished`.
        """

    def watch(self, owner: str, task_id: str) -> AsyncGenerator[Task, None]:
        """The task now, then as it changes, until it is settled. Changes may be merged."""

    def record(self, call: CallRecord) -> None:
        """Keep an audit record, if this engine stores them. Never blocks or raises."""


async def follow(
    engine: Engine, task: Task, after: int = 0, kinds: Collection[str] = ()
) -> AsyncGenerator[Event | Task, None]:
    """The events after a `seq` as they happen, each batch followed by the task as it then is.

    The last item is the settled task.
    """
    async with aclosing(engine.watch(task.owner, task.id)) as changes:
        async for task in changes:
            # A slow reader may find a finished task's transcript gone, and still gets the task.
            with suppress(TaskNotFound):
                # A task from a release that kept no events has only its steps.
                while after < (last := task.event_count or task.step_count):
                    query = EventQuery(after=after, kinds=kinds)
                    page = await engine.events(task.owner, task.id, query)
                    for event in page:
                        if event.seq <= last:
                            yield event
                    after = min(page[-1].seq, last) if len(page) == query.limit else last
            yield task


async def settle(engine: Engine, task: Task, on_step: OnStep | None = None) -> Task:
    """Wait until a task is settled, passing on each line of its progress."""
    stream = follow(engine, task, kinds=["step"]) if on_step else engine.watch(task.owner, task.id)
    async with aclosing(stream):
        async for item in stream:
            if isinstance(item, Task):
                task = item
            elif on_step and isinstance(item, Step):
                await on_step(item.text)
    return task
