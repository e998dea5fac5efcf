"""The interface through which every protocol submits, reads and cancels tasks."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from pydantic import BaseModel

from cloud_agents.errors import AgentError
from cloud_agents.tasks.task import ParsedRequest, State, Task

# Tasks that one owner may have waiting for input. One more fails the oldest.
MAX_AWAITING_INPUT = 20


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
    state: State | None = None
    updated_since: datetime | None = None
    before: tuple[datetime, str] | None = None
    """The `(created_at, id)` of the previous page's last task."""


@dataclass(frozen=True)
class TaskPage:
    tasks: list[Task]
    """Newest first, by `(created_at, id)`."""
    total: int
    """Matches on all pages."""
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

    async def list(self, owner: str, query: TaskQuery) -> TaskPage: ...

    async def cancel(self, owner: str, task_id: str) -> Task:
        """Stop a task and return it finished. Past its point of no return, it runs to its end.

        Canceling a canceled task returns it; one that ended otherwise raises `TaskFinished`.
        """

    def watch(self, owner: str, task_id: str) -> AsyncGenerator[Task, None]:
        """The task now, then as it changes, until it is settled. Changes may be merged."""

    def record(self, call: CallRecord) -> None:
        """Keep an audit record, if this engine stores them. Never blocks or raises."""


async def settle(engine: Engine, task: Task, on_step: OnStep | None = None) -> Task:
    """Wait until a task is settled, passing on each line of its progress."""
    seen = 0
    async with aclosing(engine.watch(task.owner, task.id)) as changes:
        async for task in changes:
            if on_step:
                for step in task.steps_after(seen):
                    await on_step(step)
            seen = task.step_count
    return task
