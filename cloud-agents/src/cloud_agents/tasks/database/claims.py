"""The transactions of a run. Only the run that last claimed a task can write it."""

from dataclasses import dataclass, field
from uuid import uuid4

import sqlalchemy as sa

from cloud_agents.settings import Settings
from cloud_agents.tasks.database.queue import Queue
from cloud_agents.tasks.database.rows import Rows, Stored, report
from cloud_agents.tasks.database.tables import tasks
from cloud_agents.tasks.execution import CANCELED, queue_timeout
from cloud_agents.tasks.task import State, Task

STARTING_AGAIN = "Starting again: the last run was interrupted"


@dataclass(frozen=True)
class Claim:
    """One run's hold on the task that DBOS has given it."""

    rows: Rows
    queue: Queue
    settings: Settings
    key: str
    workflow_id: str
    run_id: str = field(default_factory=lambda: uuid4().hex)

    def read(self, connection: sa.Connection, *, to_change: bool = False) -> Stored | None:
        """None once the task is finished, or has moved on to another workflow."""
        stored = self.rows.find(connection, self.key, to_change=to_change)
        return stored if stored and stored.workflow_id == self.workflow_id else None

    def queue_behind(self, connection: sa.Connection, lock: str) -> None:
        if self.read(connection, to_change=True):
            queued = self.rows.enqueue(connection, self.key, lock)
            self.rows.update(connection, self._queued, **queued)

    def end(self, connection: sa.Connection, state: State, error: str) -> None:
        self.rows.end(connection, self._queued, state=state, error=error)

    def take(self, connection: sa.Connection) -> Stored | None:
        """The task, now this run's, or None if it is not to run here."""
        stored = self.read(connection, to_change=True)
        if stored is None or stored.run_id == self.run_id:
            return stored
        # This instance may have been frozen, and taken for dead, since DBOS gave it the task.
        if self.queue.holder(connection, self.workflow_id) != self.queue.instance_id:
            return None
        if ending := self._ending(stored):
            self.end(connection, *ending)
            return None
        task = stored.task.changed(state=State.WORKING)
        if stored.task.state is State.WORKING:
            task = task.with_step(STARTING_AGAIN)
        self.rows.update(
            connection,
            self._queued,
            run_id=self.run_id,
            instance_id=self.queue.instance_id,
            tries=stored.tries + 1,
            expires_at=None,
            **report(task),
        )
        return self.read(connection)

    def save(self, connection: sa.Connection, task: Task, past_return: bool) -> None:
        values = report(task) | (self.rows.finished() if task.state.finished else {})
        if past_return:
            values["past_return"] = True
        mine = (tasks.c.key == self.key) & (tasks.c.run_id == self.run_id)
        self.rows.update(connection, mine, **values)

    @property
    def _queued(self) -> sa.ColumnElement[bool]:
        return (tasks.c.key == self.key) & (tasks.c.workflow_id == self.workflow_id)

    def _ending(self, stored: Stored) -> tuple[State, str] | None:
        if stored.cancel_requested and not stored.past_return:
            return State.CANCELED, CANCELED
        if stored.overdue:
            return State.FAILED, queue_timeout(self.settings)
        if stored.tries >= self.settings.max_task_tries:
            return State.FAILED, (
                f"the task was started {stored.tries} times (MAX_TASK_TRIES), and each time its "
                "instance died or lost the database: it may need more memory than an instance has"
            )
        return None
