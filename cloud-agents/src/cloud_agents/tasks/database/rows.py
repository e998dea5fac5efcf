"""Tasks as rows, and the reads and writes that every change of a task is made of."""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from cloud_agents.settings import Settings
from cloud_agents.tasks.database.queue import Queue
from cloud_agents.tasks.database.tables import tasks
from cloud_agents.tasks.engine import TaskPage, TaskQuery
from cloud_agents.tasks.task import ParsedRequest, State, Task, now

NO_RUN: dict[str, Any] = {"run_id": None, "instance_id": None}


@dataclass(frozen=True)
class Stored:
    """A task, and what the engine knows of its runs. tables.py explains the fields."""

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


class Rows:
    """One agent's rows."""

    def __init__(self, agent_id: str, settings: Settings, queue: Queue) -> None:
        self.agent_id = agent_id
        self.ours = tasks.c.agent == agent_id
        self._retention = timedelta(days=settings.task_retention_days)
        self._queue = queue

    def key(self, owner: str, task_id: str) -> str:
        return digest(self.agent_id, owner, task_id)

    def find(
        self, connection: sa.Connection, key: str, *, to_change: bool = False
    ) -> Stored | None:
        query = sa.select(tasks).filter_by(key=key)
        row = connection.execute(query.with_for_update() if to_change else query).first()
        return None if row is None else _stored(row._mapping)

    def page(self, connection: sa.Connection, owner: str, query: TaskQuery) -> TaskPage:
        matches = [self.ours, tasks.c.owner == owner]
        if query.context_id is not None:
            matches.append(tasks.c.context_id == query.context_id)
        if query.state is not None:
            matches.append(tasks.c.state == query.state.value)
        if query.updated_since is not None:
            matches.append(tasks.c.updated_at >= query.updated_since)
        total = self.count(connection, *matches)
        if query.before is not None:
            matches.append(sa.tuple_(tasks.c.created_at, tasks.c.id) < query.before)
        newest = sa.select(tasks).order_by(tasks.c.created_at.desc(), tasks.c.id.desc())
        rows = connection.execute(newest.where(*matches).limit(min(query.limit, total) + 1))
        found = [_stored(row).task for row in rows.mappings()]
        return TaskPage(found[: query.limit], total=total, more=len(found) > query.limit)

    def count(self, connection: sa.Connection, *matches: sa.ColumnElement[bool]) -> int:
        return connection.execute(sa.select(sa.func.count()).where(*matches)).scalar_one()

    def update(
        self, connection: sa.Connection, /, *matches: sa.ColumnElement[bool], **values: Any
    ) -> None:
        change = tasks.update().where(self.ours, *matches)
        connection.execute(change.values(revision=tasks.c.revision + 1, **values))

    def end(
        self, connection: sa.Connection, *matches: sa.ColumnElement[bool], state: State, error: str
    ) -> None:
        """Finish tasks that no run is going to finish."""
        values = {"state": state.value, "error": error, "updated_at": now(), **self.finished()}
        self.update(connection, *matches, **values)

    def finished(self) -> dict[str, Any]:
        return {"expires_at": now() + self._retention, "workflow_id": None, **NO_RUN}

    def enqueue(self, connection: sa.Connection, key: str, lock: str | None) -> dict[str, Any]:
        """Queue a task, and return the columns that say so. With no lock yet, it waits for none."""
        workflow_id = self._queue.enqueue(connection, key, lock or key)
        return {"workflow_id": workflow_id, "lock": lock, **NO_RUN}


def digest(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


def columns(task: Task) -> dict[str, Any]:
    return (
        {name: value for name, value in task if name != "request"}
        | dict(task.request)
        | report(task)
    )


def report(task: Task) -> dict[str, Any]:
    """The columns that a run changes."""
    changing = ("updated_at", "steps", "step_count", "result", "error", "detail")
    return {"state": task.state.value} | {name: getattr(task, name) for name in changing}


def _stored(row: sa.RowMapping) -> Stored:
    request = ParsedRequest(**{name: row[name] for name in ParsedRequest.model_fields})
    task = Task(
        request=request, **{name: row[name] for name in Task.model_fields if name != "request"}
    )
    return Stored(task, **{name: row[name] for name in Stored.__annotations__ if name != "task"})
