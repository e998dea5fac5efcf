"""The call log: written in batches in the background, and read by `cloud-agents audit`."""

import logging
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from cloud_agents.errors import AgentError
from cloud_agents.settings.groups import DatabaseSettings
from cloud_agents.tasks.database.connection import Transactions
from cloud_agents.tasks.database.schema import calls, existing_tables
from cloud_agents.tasks.engine import CallRecord
from cloud_agents.tasks.task import now

log = logging.getLogger(__name__)

_MAX_UNSAVED = 20_000
_BATCH = 500
# A refused caller chooses some of a record's text, and must not fill memory or disk with it.
_MAX_FIELD_CHARS = 500


class CallLog:
    def __init__(self, agent_id: str, settings: DatabaseSettings, database: Transactions) -> None:
        self._agent_id = agent_id
        self._settings = settings
        self._database = database
        self._unsaved: list[dict[str, Any]] = []
        self._dropped = 0

    def record(self, call: CallRecord) -> None:
        if len(self._unsaved) >= _MAX_UNSAVED:
            self._dropped += 1
            return
        row = {
            name: self._settings.redactor(value)[:_MAX_FIELD_CHARS]
            if isinstance(value, str)
            else value
            for name, value in call
        }
        self._unsaved.append({"id": uuid4().hex, **row})

    async def save(self) -> None:
        while batch := self._unsaved[:_BATCH]:
            await self._database.write(_insert, batch)
            del self._unsaved[: len(batch)]
        if self._dropped:
            log.error("The call log dropped %d calls because its buffer was full", self._dropped)
            self._dropped = 0

    def expire(self, connection: sa.Connection) -> None:
        oldest = now() - timedelta(days=self._settings.audit_retention_days)
        old = sa.select(calls.c.id).where(
            calls.c.agent == self._agent_id, calls.c.started_at < oldest
        )
        connection.execute(calls.delete().where(calls.c.id.in_(old.limit(_MAX_UNSAVED))))


def _insert(connection: sa.Connection, batch: list[dict[str, Any]]) -> None:
    # An earlier try that timed out may have committed.
    connection.execute(calls.delete().where(calls.c.id.in_([row["id"] for row in batch])))
    connection.execute(calls.insert(), batch)


def read_calls(
    settings: DatabaseSettings,
    *,
    limit: int,
    since: datetime | None = None,
    denied: bool = False,
    **equal: str | None,
) -> list[CallRecord]:
    """The latest calls that match, oldest first. `equal` are fields of `CallRecord`."""
    query = sa.select(calls).order_by(calls.c.started_at.desc()).limit(limit)
    query = query.filter_by(**{name: value for name, value in equal.items() if value is not None})
    if since:
        query = query.where(calls.c.started_at >= since)
    if denied:
        query = query.where(calls.c.denial.is_not(None))
    with existing_tables(settings) as connection:
        if connection is None:
            raise AgentError("no agent has served from this database yet: check DATABASE_URL")
        rows = connection.execute(query).mappings().all()
    return [CallRecord.model_validate(dict(row)) for row in reversed(rows)]
