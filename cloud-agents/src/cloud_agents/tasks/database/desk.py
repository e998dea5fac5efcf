"""The transactions behind a caller's requests: submit, resume and cancel."""

from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from cloud_agents.settings import Settings
from cloud_agents.tasks.database.database import take_turns
from cloud_agents.tasks.database.rows import Rows, Stored, columns
from cloud_agents.tasks.database.tables import tasks
from cloud_agents.tasks.engine import MAX_AWAITING_INPUT, QueueFull, TaskConflict, TaskNotFound
from cloud_agents.tasks.execution import CANCELED
from cloud_agents.tasks.task import ParsedRequest, State, Task, now

_RETRY_AFTER_SECONDS = 30


class Desk:
    def __init__(self, rows: Rows, settings: Settings) -> None:
        self._rows = rows
        self._settings = settings

    def get(
        self, connection: sa.Connection, owner: str, task_id: str, *, to_change: bool = False
    ) -> Stored:
        if stored := self._rows.find(connection, self._key(owner, task_id), to_change=to_change):
            return stored
        raise TaskNotFound(f"task {task_id} was not found")

    def check_new(self, connection: sa.Connection, task: Task) -> Task | None:
        """The task that this is a resend of, or None if it is new and there is room for it."""
        if known := self._rows.find(connection, self._key(task.owner, task.id)):
            if known.task.request.fingerprint != task.request.fingerprint:
                raise TaskConflict(f"task {task.id} exists with other input: use a new id")
            return known.task
        self._require_room(connection, task.owner, task.request)
        return None

    def submit(self, connection: sa.Connection, task: Task, lock: str | None) -> Task:
        """The row and its place in the queue commit together, so neither is ever alone."""
        take_turns(connection, task.owner)
        if known := self.check_new(connection, task):
            return known
        task, values = self._accept(connection, task, lock)
        key = self._key(task.owner, task.id)
        connection.execute(tasks.insert(), {"key": key, "agent": self._rows.agent_id, **values})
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
        take_turns(connection, task.owner)
        self.get(connection, task.owner, task.id, to_change=True)
        self.check_resumable(connection, task.owner, task.id, task.request)
        task, values = self._accept(connection, task, lock)
        self._rows.update(connection, tasks.c.key == self._key(task.owner, task.id), **values)
        return task

    def cancel(self, connection: sa.Connection, owner: str, task_id: str) -> Stored:
        """End a task that nothing runs, or ask its run to. Returns the task as it then is."""
        stored = self.get(connection, owner, task_id, to_change=True)
        this = tasks.c.key == self._key(owner, task_id)
        if stored.task.state.finished or stored.past_return:
            return stored
        if stored.run_id is None:
            self._rows.end(connection, this, state=State.CANCELED, error=CANCELED)
        elif not stored.cancel_requested:
            self._rows.update(connection, this, cancel_requested=True)
        return self.get(connection, owner, task_id)

    def _key(self, owner: str, task_id: str) -> str:
        return self._rows.key(owner, task_id)

    def _having(self, owner: str, state: State) -> sa.ColumnElement[bool]:
        return self._rows.ours & (tasks.c.owner == owner) & (tasks.c.state == state.value)

    def _require_room(self, connection: sa.Connection, owner: str, request: ParsedRequest) -> None:
        if request.problem is not None:
            return
        most = self._settings.max_waiting_tasks
        if self._rows.count(connection, self._having(owner, State.SUBMITTED)) >= most:
            raise QueueFull(
                f"{most} tasks are waiting already (MAX_WAITING_TASKS): try again later",
                _RETRY_AFTER_SECONDS,
            )

    def _accept(
        self, connection: sa.Connection, task: Task, lock: str | None
    ) -> tuple[Task, dict[str, Any]]:
        if problem := task.request.problem:
            request = task.request.model_copy(update={"problem": self._settings.redactor(problem)})
            task = task.changed(request=request)
        task = task.accepted()
        if task.state.finished:
            return task, columns(task) | self._rows.finished()
        values = columns(task)
        if task.state is State.INPUT_REQUIRED:
            self._make_room_to_await_input(connection, task)
            patience = self._settings.input_timeout_seconds
        else:
            values |= self._rows.enqueue(connection, self._key(task.owner, task.id), lock)
            patience = self._settings.queue_timeout_seconds
        return task, values | {"expires_at": now() + timedelta(seconds=patience)}

    def _make_room_to_await_input(self, connection: sa.Connection, task: Task) -> None:
        others = self._having(task.owner, State.INPUT_REQUIRED) & (tasks.c.id != task.id)
        newest_first = sa.select(tasks.c.key).where(others).order_by(tasks.c.updated_at.desc())
        oldest = connection.scalars(newest_first.offset(MAX_AWAITING_INPUT - 1)).all()
        reason = "too many newer tasks are waiting for input"
        self._rows.end(
            connection, others, tasks.c.key.in_(oldest), state=State.FAILED, error=reason
        )
