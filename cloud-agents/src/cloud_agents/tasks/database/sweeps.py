"""What time does to tasks. Every instance sweeps, and it does no harm that others do too."""

import sqlalchemy as sa

from cloud_agents.settings import Settings
from cloud_agents.tasks.database.queue import Queue
from cloud_agents.tasks.database.rows import Rows
from cloud_agents.tasks.database.tables import tasks
from cloud_agents.tasks.execution import input_timeout, queue_timeout
from cloud_agents.tasks.task import State, now

# Keeps each transaction short. What is left goes at the next sweep.
_BATCH = 2000


class Sweeps:
    def __init__(self, rows: Rows, queue: Queue, settings: Settings) -> None:
        self._rows = rows
        self._queue = queue
        self._reasons = {
            State.SUBMITTED: queue_timeout(settings),
            State.INPUT_REQUIRED: input_timeout(settings),
        }
        self._queued = _in(State.SUBMITTED, State.WORKING)

    def fail_overdue(self, connection: sa.Connection) -> None:
        for state, reason in self._reasons.items():
            overdue = tasks.c.key.in_(self._some(_in(state), tasks.c.expires_at <= now()))
            self._rows.end(connection, overdue, state=State.FAILED, error=reason)

    def requeue_abandoned(self, connection: sa.Connection) -> None:
        """A task whose workflow ended without finishing it gets a new one."""
        abandoned = self._some(self._queued, ~self._queue.is_live(tasks.c.workflow_id))
        for key, lock in connection.execute(abandoned.add_columns(tasks.c.lock).limit(50)).all():
            queued = self._rows.enqueue(connection, key, lock)
            self._rows.update(connection, tasks.c.key == key, **queued)

    def delete_expired(self, connection: sa.Connection) -> None:
        finished = _in(*(state for state in State if state.finished))
        expired = self._some(finished, tasks.c.expires_at <= now())
        connection.execute(tasks.delete().where(tasks.c.key.in_(expired)))

    def delete_workflows(self, pool: sa.Engine) -> None:
        wanted = sa.select(tasks.c.workflow_id).where(self._rows.ours, self._queued)
        self._queue.delete_unwanted(wanted, pool)

    def _some(self, *matches: sa.ColumnElement[bool]) -> sa.Select[str]:
        keys = sa.select(tasks.c.key).where(self._rows.ours, *matches)
        return keys.limit(_BATCH).with_for_update(skip_locked=True, of=tasks)


def _in(*states: State) -> sa.ColumnElement[bool]:
    return tasks.c.state.in_([state.value for state in states])
