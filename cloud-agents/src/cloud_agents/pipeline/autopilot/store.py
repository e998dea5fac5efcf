"""Items, repositories and deliveries as rows. Each method runs in the transaction it is given."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import uuid4

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from cloud_agents.forge.tracker import Hint
from cloud_agents.pipeline.autopilot.agents import AGENT_ID, OWNER
from cloud_agents.pipeline.autopilot.state import Command, ItemState, Phase, TaskRecord, Wait
from cloud_agents.tasks.database.connection import advisory_lock
from cloud_agents.tasks.database.queue import Queue
from cloud_agents.tasks.database.schema import deliveries, items, repositories, tasks
from cloud_agents.tasks.database.store import task_key
from cloud_agents.tasks.task import State, now

# When the base moves, these may conflict with it, or its configuration may let them go on.
_FOLLOW_BASE: Sequence[Phase] = ("waiting", "needs_approval", "needs_person")
_BATCH = 200
_TRIES_IF_MISSING = 12  # about an hour


@dataclass
class StoredItem:
    key: str
    revision: int
    state: ItemState
    first_seen_at: float
    """When the autopilot first heard of its repository."""


class Superseded(Exception):
    """The item changed while a step worked on it, so the step must be taken again."""


def item_key(repo_name: str, number: int) -> str:
    return f"{repo_name.lower()}#{number}"


class ItemStore:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    # Steps

    def claim(self, connection: sa.Connection, key: str, workflow_id: str) -> StoredItem | None:
        """None for a workflow whose place an earlier one has taken."""
        row = self._row(connection, key)
        if not row or workflow_id not in (row.wake_id, row.running_id):
            return None
        if workflow_id == row.wake_id:
            self._update(connection, key, wake_id=None, due_at=None, running_id=workflow_id)
        first_seen_at = connection.execute(
            sa.select(repositories.c.first_seen_at).where(repositories.c.name == row.repo)
        ).scalar_one()
        state = ItemState.model_validate(row.state)
        if workflow_id != row.wake_id:
            # The step before may have been cut short between writing to the forge and saving.
            state.reported = dict.fromkeys(state.reported, "")
        return StoredItem(key, row.revision, state, first_seen_at.timestamp())

    def save(self, connection: sa.Connection, item: StoredItem, wake_in: float | None) -> None:
        state, repo = item.state, item.state.repo_name.lower()
        advisory_lock(connection, repo)
        row = self._row(connection, item.key)
        if not row or row.revision != item.revision:
            raise Superseded
        columns = _columns(state)
        if columns["state"] != row.state:
            columns["updated_at"] = now()
        self._update(connection, item.key, revision=item.revision + 1, **columns)
        if wake_in is not None:
            self._wake(connection, row, wake_in)
        progress = state.progress
        if not (state.task and progress and progress.step in ("merge", "retest")):
            self._end_turn(connection, repo, item.key)

    def save_error(
        self, connection: sa.Connection, key: str, error: str, *, is_missing: bool
    ) -> None:
        """The failed step is taken again, later each time. What stays missing is given up."""
        advisory_lock(connection, repo := key.partition("#")[0])
        if not (row := self._row(connection, key)):
            return
        state = ItemState.model_validate(row.state)
        state.errors, state.error = state.errors + 1, error
        if state.phase == "in_line":
            state.enter(Wait("waiting"))
        # One that was never found is a mistyped number, and waiting will not mend that.
        if is_missing and (state.errors >= _TRIES_IF_MISSING or not state.url):
            state.enter(Wait("closed" if state.history or state.commands else "idle", error))
            state.commands, state.error = [], ""
        else:
            self._wake(connection, row, retry_seconds(state.errors))
        self._update(connection, key, **_columns(state))
        self._end_turn(connection, repo, key)

    def take_turn(self, connection: sa.Connection, key: str, repo_name: str) -> bool:
        """One at a time, or each merge would outdate the tests of all the others."""
        repo = repo_name.lower()
        advisory_lock(connection, repo)
        is_free = repositories.c.merging.is_(None) | (repositories.c.merging == key)
        return self._set_turn(connection, repo, key, is_free)

    def hand_to_issue(self, connection: sa.Connection, item: StoredItem, issue: int) -> bool:
        """Drop a pull request's own row if it belongs to an issue that we work on."""
        state = item.state
        advisory_lock(connection, state.repo_name.lower())
        row = self._row(connection, item_key(state.repo_name, issue))
        if not row or not (row.phase == "working" or row.pr_number == state.number):
            return False
        connection.execute(items.delete().where(items.c.key == item.key))
        self._wake(connection, row, 0)
        return True

    # Waking

    def add_deliveries(self, connection: sa.Connection, hints: Collection[Hint]) -> None:
        rows = [
            {"id": uuid4().hex, "repo": h.repo_name, "numbers": h.numbers, "commit": h.commit}
            for h in hints
        ]
        connection.execute(deliveries.insert(), rows)

    def has_deliveries(self, connection: sa.Connection) -> bool:
        return bool(connection.scalar(sa.select(deliveries.c.id).limit(1)))

    def deliver(self, connection: sa.Connection, base_delay: float) -> bool:
        """Wake the items of some stored deliveries. False if there were none."""
        batch = sa.select(deliveries).limit(_BATCH).with_for_update(skip_locked=True)
        rows = connection.execute(batch).all()
        hints = {Hint(row.repo, tuple(row.numbers), row.commit) for row in rows}
        for hint in sorted(hints, key=lambda hint: hint.repo_name.lower()):
            self.wake(connection, hint, base_delay)
        connection.execute(deliveries.delete().where(deliveries.c.id.in_([r.id for r in rows])))
        return bool(rows)

    def wake(self, connection: sa.Connection, hint: Hint, base_delay: float = 0) -> None:
        """A hint that names nothing says that the default branch has moved."""
        repo = self._lock_repository(connection, hint.repo_name)
        for number in hint.numbers:
            self._wake(connection, self._find_or_add(connection, hint.repo_name, number), 0)
        if hint.numbers and not hint.commit:
            return
        match = items.c.head_sha == hint.commit if hint.commit else items.c.phase.in_(_FOLLOW_BASE)
        for row in self._waking(connection, items.c.repo == repo, match):
            self._wake(connection, row, 0 if hint.commit else base_delay)

    def add_command(
        self, connection: sa.Connection, repo_name: str, number: int, command: Command
    ) -> int:
        """Returns the number of the item that takes it: for our own pull request, its issue."""
        self._lock_repository(connection, repo_name)
        row = self._find_or_add(connection, repo_name, number)
        state = ItemState.model_validate(row.state)
        if all(other.id != command.id for other in state.commands):
            state.commands.append(command)
        self._update(
            connection, row.key, state=state.model_dump(mode="json"), revision=row.revision + 1
        )
        self._wake(connection, row, 0)
        return state.number

    def with_ended_tasks(self, connection: sa.Connection) -> list[tuple[str, str]]:
        """The key and the repository of each item whose task in this database has ended."""
        ended = tasks.c.state.in_([state.value for state in State if state.settled])
        has_ended = sa.exists().where(tasks.c.key == items.c.task_id, ended)
        query = sa.select(items.c.key, items.c.repo).where(items.c.task_id > "", has_ended)
        return list(connection.execute(query.limit(_BATCH)).tuples())

    def running_tasks(self, connection: sa.Connection) -> dict[tuple[str, str], TaskRecord]:
        query = sa.select(items.c.key, items.c.repo, items.c.state)
        rows = connection.execute(query.where(items.c.task_id > ""))
        return {(key, repo): TaskRecord.model_validate(state["task"]) for key, repo, state in rows}

    def wake_for_tasks(self, connection: sa.Connection, found: Sequence[tuple[str, str]]) -> None:
        for key, repo in sorted(found, key=lambda each: each[1]):
            advisory_lock(connection, repo)
            if row := self._row(connection, key):
                self._update(connection, key, task_id=None)
                self._wake(connection, row, 0)

    # Sweeps

    def claim_sweep(
        self, connection: sa.Connection, repo_name: str, seconds: float
    ) -> tuple[Any, float] | None:
        """What the last sweep saved and when the first began. None if one has just been made."""
        repo = self._lock_repository(connection, repo_name)
        this = repositories.c.name == repo
        row = connection.execute(sa.select(repositories).where(this)).one()
        if row.swept_at and timedelta(0) <= now() - row.swept_at < timedelta(seconds=seconds):
            return None
        connection.execute(repositories.update().where(this).values(swept_at=now()))
        self._call_next(connection, repo)
        return row.sweep, row.first_seen_at.timestamp()

    def save_sweep(self, connection: sa.Connection, repo_name: str, sweep: Any) -> None:
        this = repositories.c.name == repo_name.lower()
        connection.execute(repositories.update().where(this).values(sweep=sweep))

    # Rows. A transaction that changes several of a repository's takes its advisory lock first.

    def _lock_repository(self, connection: sa.Connection, repo_name: str) -> str:
        advisory_lock(connection, repo := repo_name.lower())
        dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
        row = dialect.insert(repositories).values(name=repo, first_seen_at=now(), sweep={})
        connection.execute(row.on_conflict_do_nothing())
        return repo

    def _row(self, connection: sa.Connection, key: str) -> sa.Row[Any] | None:
        query = sa.select(items).where(items.c.key == key)
        return connection.execute(query.with_for_update()).first()

    def _waking(
        self, connection: sa.Connection, *matches: sa.ColumnElement[bool]
    ) -> Sequence[sa.Row[Any, Any]]:
        query = sa.select(items.c.key, items.c.due_at).where(*matches)
        return connection.execute(query.with_for_update()).all()

    def _find_or_add(self, connection: sa.Connection, repo_name: str, number: int) -> sa.Row[Any]:
        repo, key = repo_name.lower(), item_key(repo_name, number)
        covering = sa.select(items.c.key).where(items.c.repo == repo, items.c.pr_number == number)
        if row := self._row(
            connection, connection.scalar(covering.order_by(items.c.number)) or key
        ):
            return row
        columns = _columns(ItemState(repo_name=repo_name, number=number))
        new = items.insert().values(key=key, repo=repo, number=number, revision=0, updated_at=now())
        return connection.execute(new.values(**columns).returning(items)).one()

    def _wake(
        self, connection: sa.Connection, row: sa.Row[*tuple[Any, ...]], seconds: float
    ) -> None:
        """An item has one wake that counts, the earliest. So a burst of events costs one step."""
        due_at = now() + timedelta(seconds=seconds)
        if row.due_at is None or due_at < row.due_at:
            wake_id = self._queue.enqueue_steps(connection, row.key, seconds)
            self._update(connection, row.key, wake_id=wake_id, due_at=due_at)

    def _end_turn(self, connection: sa.Connection, repo: str, key: str) -> None:
        self._set_turn(connection, repo, None, repositories.c.merging == key)
        self._call_next(connection, repo)

    def _call_next(self, connection: sa.Connection, repo: str) -> None:
        if connection.scalar(sa.select(repositories.c.merging).where(repositories.c.name == repo)):
            return
        line = sa.select(items.c.key).where(items.c.repo == repo, items.c.phase == "in_line")
        key = connection.scalar(line.order_by(items.c.number).limit(1))
        if key and (row := self._row(connection, key)):
            self._wake(connection, row, 0)

    def _set_turn(
        self, connection: sa.Connection, repo: str, key: str | None, only_if: sa.ColumnElement[bool]
    ) -> bool:
        change = repositories.update().where(repositories.c.name == repo, only_if)
        return connection.execute(change.values(merging=key)).rowcount > 0

    def _update(self, connection: sa.Connection, key: str, **values: Any) -> None:
        connection.execute(items.update().where(items.c.key == key).values(**values))


def retry_seconds(errors: int) -> float:
    return min(2.0 ** min(errors, 10), 900)


def _columns(state: ItemState) -> dict[str, Any]:
    is_sent = state.retry_at <= now().timestamp() and not state.errors
    return {
        "state": state.model_dump(mode="json"),
        "phase": state.phase,
        "pr_number": state.pr_number,
        "head_sha": state.head or None,
        "task_id": task_key(AGENT_ID, OWNER, state.task.id) if is_sent and state.task else None,
    }
