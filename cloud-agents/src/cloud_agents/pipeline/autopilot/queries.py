"""Reads of the items for people to look at. Each function runs in the transaction it is given."""

from datetime import UTC, date, datetime, time
from typing import Any, NamedTuple

import sqlalchemy as sa

from cloud_agents.pipeline.autopilot.state import ItemState, TaskRecord
from cloud_agents.pipeline.autopilot.store import item_key
from cloud_agents.pipeline.board import ItemQuery
from cloud_agents.tasks.database.schema import items

_MAX_SEARCHED_WORDS = 10
_ROWS = sa.select(items.c.key, items.c.updated_at, items.c.state)


class ItemRow(NamedTuple):
    key: str
    updated_at: datetime
    state: ItemState


def page(connection: sa.Connection, query: ItemQuery) -> list[ItemRow]:
    """One row more than the limit, if there is one."""
    found = _ROWS.where(items.c.phase.in_(query.phases) if query.phases else _was_worked_on())
    if query.repository:
        found = found.where(items.c.repo == query.repository.lower())
    pull = items.c.repo + "#" + sa.func.coalesce(sa.cast(items.c.pr_number, sa.Text), "")
    text = items.c.key + " " + pull + " " + _state(connection)["title"].as_string()
    for word in query.search.replace('"', " ").split()[:_MAX_SEARCHED_WORDS]:
        found = found.where(text.icontains(word, autoescape=True))
    if query.before:
        found = found.where(
            items.c.updated_at <= query.before[0],  # the part that an index serves
            sa.tuple_(items.c.updated_at, items.c.key) < query.before,
        )
    newest = found.order_by(items.c.updated_at.desc(), items.c.key.desc())
    return _rows(connection, newest.limit(query.limit + 1))


def find(connection: sa.Connection, repo_name: str, number: int) -> ItemRow | None:
    covering = _ROWS.where(items.c.repo == repo_name.lower(), items.c.pr_number == number)
    own = _ROWS.where(items.c.key == item_key(repo_name, number))
    rows = _rows(connection, covering.order_by(items.c.number)) or _rows(connection, own)
    return rows[0] if rows else None


def issue_phases(connection: sa.Connection, since: date) -> list[tuple[date, str]]:
    state = _state(connection)
    query = sa.select(state["phase_since"].as_float(), items.c.phase).where(
        _changed_since(since), _was_worked_on(), ~state["is_pull"].as_boolean()
    )
    days = (
        (datetime.fromtimestamp(at, UTC).date(), phase) for at, phase in connection.execute(query)
    )
    return [(day, phase) for day, phase in days if day >= since]


def ended_tasks(connection: sa.Connection, since: date) -> list[tuple[str, TaskRecord]]:
    """With their repository. Some may be older than `since`."""
    query = sa.select(items.c.repo, _state(connection)["history"]).where(_changed_since(since))
    return [
        (repo, TaskRecord.model_validate(task))
        for repo, history in connection.execute(query)
        for task in history
    ]


def _rows(connection: sa.Connection, query: sa.Executable) -> list[ItemRow]:
    return [
        ItemRow(key, updated_at, ItemState.model_validate(state))
        for key, updated_at, state in connection.execute(query)
    ]


def _state(connection: sa.Connection) -> sa.ColumnElement[Any]:
    """PostgreSQL reads no field of JSON that has a NUL anywhere, as a model's text may."""
    if connection.dialect.name == "sqlite":
        return items.c.state
    return sa.cast(sa.func.replace(sa.cast(items.c.state, sa.Text), r"\u0000", r"\ufffd"), sa.JSON)


def _was_worked_on() -> sa.ColumnElement[bool]:
    return items.c.phase != "idle"


def _changed_since(day: date) -> sa.ColumnElement[bool]:
    return items.c.updated_at >= datetime.combine(day, time.min, UTC)
