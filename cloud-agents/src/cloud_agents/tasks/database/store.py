"""Tasks as database rows: submitting, reading, canceling and expiring them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any

import sqlalchemy as sa

from cloud_agents.settings.groups import DatabaseSettings, TaskSettings
from cloud_agents.tasks.database.connection import advisory_lock
from cloud_agents.tasks.database.queue import Queue
from cloud_agents.tasks.database.schema import digest, tasks
from cloud_agents.tasks.database.transcripts import delete_events, read_events, steps_as_events
from cloud_agents.tasks.engine import (
    MAX_AWAITING_INPUT,
    EventQuery,
    QueueFull,
    TaskConflict,
    TaskNotFound,
    TaskPage,
    TaskQuery,
)
from cloud_agents.tasks.events import Event
from cloud_agents.tasks.execution import (
    CANCELED,
    TOO_MANY_AWAITING_INPUT,
    input_timeout,
    queue_timeout,
)
from cloud_agents.tasks.task import ParsedRequest, State, Task, now

NO_RUN: dict[str, Any] = {"run_id": None, "instance_id": None}
_RETRY_AFTER_SECONDS = 30
# Keeps each clean-up transaction short. The next one takes what is left.
_BATCH = 2000
_BATCH_EVENTS = 20_000
_SELECT = sa.select(*(column for column in tasks.c if column is not tasks.c.checkpoint))


@dataclass(frozen=True)
class StoredTask:
    """A task, and what the engine knows of its runs. schema.py explains the fields."""

    task: Task
    expires_at: datetime | None
    revision: int
    lock: str | None
    workflow_id: str | None
    run_id: str | None
    tries: int
    cancel_requested: bool
    past_return: bool

    @property
    def overdue(self) -> bool:
        return self.expires_at is not None and self.expires_at <= now()


class TaskStore:
    """One agent's tasks. Each method runs inside the transaction of the connection it is given."""

    def __init__(
        self, agent_id: str, limits: TaskSettings, settings: DatabaseSettings, queue: Queue
    ) -> None:
        self.agent_id = agent_id
        self.limits = limits
        self.settings = settings
        self.queue = queue
        self._ours = tasks.c.agent == agent_id
        self._queued = _in(State.SUBMITTED, State.WORKING)

    # Callers' operations

    def get(
        self, connection: sa.Connection, owner: str, task_id: str, *, for_update: bool = False
    ) -> StoredTask:
        if stored := self.find(connection, self.key(owner, task_id), for_update=for_update):
            return stored
        raise TaskNotFound(f"task {task_id} was not found")

    def check_new(self, connection: sa.Connection, task: Task) -> Task | None:
        """The task that this is a resend of, or None if it is new and there is room for it."""
        if known := self.find(connection, self.key(task.owner, task.id)):
            if known.task.request.fingerprint != task.request.fingerprint:
                raise TaskConflict(f"task {task.id} exists with other input: use a new id")
            return known.task
        self._require_room(connection, task.owner, task.request)
        return None

    def submit(self, connection: sa.Connection, task: Task, lock: str | None) -> Task:
        """The row and its queue entry commit together, so neither exists without the other."""
        advisory_lock(connection, task.owner)
        if known := self.check_new(connection, task):
            return known
        task, values = self._accept(connection, task, lock)
        key = self.key(task.owner, task.id)
        # An earlier release deletes an expired task, and leaves its events.
        delete_events(connection, [key])
        connection.execute(tasks.insert(), {"key": key, "agent": self.agent_id, **values})
        return task

    def check_resumable(
        self, connection: sa.Connection, owner: str, task_id: str, request: ParsedRequest
    ) -> Task:
        task = self.get(connection, owner, task_id).task
        if task.state is not State.INPUT_REQUIRED:
            raise TaskConflict(f"task {task.id} is {task.state}, and takes no more input")
        self._require_room(connection, owner, request)
        return task

    def resume(self, connection: sa.Connection, task: Task, lock: str | None) -> Task:
        advisory_lock(connection, task.owner)
        self.get(connection, task.owner, task.id, for_update=True)
        self.check_resumable(connection, task.owner, task.id, task.request)
        task, values = self._accept(connection, task, lock)
        self.update(connection, tasks.c.key == self.key(task.owner, task.id), **values)
        return task

    def cancel(self, connection: sa.Connection, owner: str, task_id: str) -> StoredTask:
        """End a task that nothing runs, or ask its run to. Returns the task as it then is."""
        stored = self.get(connection, owner, task_id, for_update=True)
        this = tasks.c.key == self.key(owner, task_id)
        if stored.task.state.finished or stored.past_return:
            return stored
        if stored.run_id is None:
            self.end(connection, this, state=State.CANCELED, error=CANCELED)
        elif not stored.cancel_requested:
            self.update(connection, this, cancel_requested=True)
        return self.get(connection, owner, task_id)

    def page(self, connection: sa.Connection, owner: str, query: TaskQuery) -> TaskPage:
        matches = [self._ours, tasks.c.owner == owner, *_filters(query)]
        # A query for each state, since an index has the tasks in order only within one.
        parts = [[*matches, tasks.c.state == state.value] for state in set(query.states)]
        parts = parts or [matches]
        newest = _SELECT.order_by(tasks.c.created_at.desc(), tasks.c.id.desc())
        newest = newest.limit(min(query.limit, 2**31) + 1)
        if query.before is not None:
            newest = newest.where(
                tasks.c.created_at <= query.before[0],  # the part that an index serves
                sa.tuple_(tasks.c.created_at, tasks.c.id) < query.before,
            )
        rows = [row for part in parts for row in connection.execute(newest.where(*part))]
        if len(parts) > 1:
            rows.sort(key=lambda row: (row.created_at, row.id), reverse=True)
        total = sum(self._count(connection, *part) for part in parts) if query.count else None
        found = [_stored(row._mapping).task for row in rows[: query.limit]]
        return TaskPage(found, total=total, more=len(rows) > query.limit)

    def events(
        self, connection: sa.Connection, owner: str, task_id: str, query: EventQuery
    ) -> list[Event]:
        if found := read_events(connection, self.key(owner, task_id), query):
            return found
        task = self.get(connection, owner, task_id).task
        older = [] if task.event_count else steps_as_events(task)
        return list(filter(query.matches, older))[: query.limit]

    # Periodic clean-up. Every instance runs it, and it is safe to run concurrently.

    def fail_overdue(self, connection: sa.Connection) -> None:
        reasons = {
            State.SUBMITTED: queue_timeout(self.limits),
            State.INPUT_REQUIRED: input_timeout(self.limits),
        }
        for state, reason in reasons.items():
            overdue = tasks.c.key.in_(self._batch(_in(state), tasks.c.expires_at <= now()))
            self.end(connection, overdue, state=State.FAILED, error=reason)

    def requeue_abandoned(self, connection: sa.Connection) -> None:
        """A task whose workflow ended without finishing it gets a new one."""
        abandoned = self._batch(self._queued, ~self.queue.is_live(tasks.c.workflow_id))
        for key, lock in connection.execute(abandoned.add_columns(tasks.c.lock).limit(50)).all():
            queued = self.enqueue(connection, key, lock)
            self.update(connection, tasks.c.key == key, **queued)

    def delete_expired(self, connection: sa.Connection) -> None:
        finished = _in(*(state for state in State if state.finished))
        expired = self._batch(finished, tasks.c.expires_at <= now())
        rows = connection.execute(expired.add_columns(tasks.c.event_count)).all()
        events_before = accumulate((count for _, count in rows), initial=0)
        keys = [key for (key, _), n in zip(rows, events_before, strict=False) if n < _BATCH_EVENTS]
        delete_events(connection, keys)
        connection.execute(tasks.delete().where(tasks.c.key.in_(keys)))

    def delete_workflows(self, pool: sa.Engine) -> None:
        in_use = sa.select(tasks.c.workflow_id).where(self._ours, self._queued)
        self.queue.delete_unused(in_use, pool)

    # Single reads and writes, which the worker and the heartbeat use too

    def key(self, owner: str, task_id: str) -> str:
        return task_key(self.agent_id, owner, task_id)

    def find(
        self, connection: sa.Connection, key: str, *, for_update: bool = False
    ) -> StoredTask | None:
        query = _SELECT.where(tasks.c.key == key)
        row = connection.execute(query.with_for_update() if for_update else query).first()
        return None if row is None else _stored(row._mapping)

    def update(
        self, connection: sa.Connection, /, *matches: sa.ColumnElement[bool], **values: Any
    ) -> None:
        change = tasks.update().where(self._ours, *matches)
        connection.execute(change.values(revision=tasks.c.revision + 1, **values))

    def end(
        self, connection: sa.Connection, *matches: sa.ColumnElement[bool], state: State, error: str
    ) -> None:
        """Finish tasks that no run is going to finish."""
        values = {
            "state": state.value,
            "error": error,
            "updated_at": now(),
            **self.finished_columns(),
        }
        self.update(connection, *matches, **values)

    def finished_columns(self) -> dict[str, Any]:
        retention = timedelta(days=self.settings.task_retention_days)
        return {"expires_at": now() + retention, "workflow_id": None, "checkpoint": None, **NO_RUN}

    def await_input(self, connection: sa.Connection, task: Task) -> dict[str, Any]:
        """Make room for a task that waits for its caller, and return the columns to save."""
        self._make_room_to_await_input(connection, task)
        expires_at = now() + timedelta(seconds=self.limits.input_timeout_seconds)
        anew = {"tries": 0, "past_return": False, "cancel_requested": False}
        return {"expires_at": expires_at, "workflow_id": None, **NO_RUN, **anew}

    def enqueue(self, connection: sa.Connection, key: str, lock: str | None) -> dict[str, Any]:
        """Queue a task, and return the columns to save. With no lock yet, it waits for no other."""
        workflow_id = self.queue.enqueue(connection, key, lock or key)
        return {"workflow_id": workflow_id, "lock": lock, **NO_RUN}

    def _count(self, connection: sa.Connection, *matches: sa.ColumnElement[bool]) -> int:
        return connection.execute(sa.select(sa.func.count()).where(*matches)).scalar_one()

    def _owned_in_state(self, owner: str, state: State) -> sa.ColumnElement[bool]:
        return self._ours & (tasks.c.owner == owner) & (tasks.c.state == state.value)

    def _require_room(self, connection: sa.Connection, owner: str, request: ParsedRequest) -> None:
        if request.problem is not None:
            return
        limit = self.settings.max_waiting_tasks
        if self._count(connection, self._owned_in_state(owner, State.SUBMITTED)) >= limit:
            raise QueueFull(
                f"{limit} tasks are waiting already (MAX_WAITING_TASKS): try again later",
                _RETRY_AFTER_SECONDS,
            )

    def _accept(
        self, connection: sa.Connection, task: Task, lock: str | None
    ) -> tuple[Task, dict[str, Any]]:
        task = task.accepted(self.settings.redactor)
        if task.state.finished:
            return task, _all_columns(task) | self.finished_columns()
        values = _all_columns(task)
        if task.state is State.INPUT_REQUIRED:
            return task, values | self.await_input(connection, task)
        values |= self.enqueue(connection, self.key(task.owner, task.id), lock)
        timeout = timedelta(seconds=self.limits.queue_timeout_seconds)
        return task, values | {"expires_at": now() + timeout}

    def _make_room_to_await_input(self, connection: sa.Connection, task: Task) -> None:
        others = self._owned_in_state(task.owner, State.INPUT_REQUIRED) & (tasks.c.id != task.id)
        newest_first = sa.select(tasks.c.key).where(others).order_by(tasks.c.updated_at.desc())
        oldest = connection.scalars(newest_first.offset(MAX_AWAITING_INPUT - 1)).all()
        self.end(
            connection,
            others,
            tasks.c.key.in_(oldest),
            state=State.FAILED,
            error=TOO_MANY_AWAITING_INPUT,
        )

    def _batch(self, *matches: sa.ColumnElement[bool]) -> sa.Select[str]:
        keys = sa.select(tasks.c.key).where(self._ours, *matches)
        return keys.limit(_BATCH).with_for_update(skip_locked=True, of=tasks)


def _in(*states: State) -> sa.ColumnElement[bool]:
    return tasks.c.state.in_([state.value for state in states])


def task_key(agent_id: str, owner: str, task_id: str) -> str:
    return digest(agent_id, owner, task_id)


def _filters(query: TaskQuery) -> list[sa.ColumnElement[bool]]:
    equal = {
        "context_id": query.context_id,
        "skill_id": query.skill_id,
        "repository": query.repository and query.repository.lower(),
        "number": query.number,
    }
    filters = [tasks.c[name] == value for name, value in equal.items() if value is not None]
    if query.updated_since is not None:
        filters.append(tasks.c.updated_at >= query.updated_since)
    return filters + [tasks.c.search.contains(word, autoescape=True) for word in query.words]


def _all_columns(task: Task) -> dict[str, Any]:
    return (
        {name: value for name, value in task if name != "request"}
        | dict(task.request)
        | run_columns(task)
    )


def run_columns(task: Task) -> dict[str, Any]:
    """The columns that a run changes."""
    changing = ["updated_at", "steps", "step_count", "result", "error", "detail"]
    changing += ["title", "cost_usd", "event_count"]
    values = {name: getattr(task, name) for name in changing}
    return values | {"state": task.state.value, "search": task.search_text}


def _stored(row: sa.RowMapping) -> StoredTask:
    request = ParsedRequest(**{name: row[name] for name in ParsedRequest.model_fields})
    task = Task(
        request=request, **{name: row[name] for name in Task.model_fields if name != "request"}
    )
    return StoredTask(
        task, **{name: row[name] for name in StoredTask.__annotations__ if name != "task"}
    )
