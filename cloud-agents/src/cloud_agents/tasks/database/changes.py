"""Wakes waiters when a task changes on any instance. One polling query serves all of them."""

import asyncio
from dataclasses import dataclass, field

import sqlalchemy as sa

from cloud_agents.tasks.database.connection import Transactions
from cloud_agents.tasks.database.schema import tasks

_KEYS_PER_QUERY = 5000


@dataclass(frozen=True)
class _Waiter:
    key: str
    revision: int
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class ChangeNotifier:
    def __init__(self, database: Transactions) -> None:
        self._database = database
        self._waiters: dict[str, set[_Waiter]] = {}
        self._closed = False

    async def after(self, key: str, revision: int) -> None:
        """Wait until the task may have changed since this revision, through an outage too."""
        if self._closed:
            return
        waiter = _Waiter(key, revision)
        self._waiters.setdefault(key, set()).add(waiter)
        try:
            await waiter.changed.wait()
        finally:
            self._waiters[key].remove(waiter)
            if not self._waiters[key]:
                del self._waiters[key]

    def announce(self, key: str) -> None:
        """Wake this instance's waiters now, without waiting for the next poll."""
        for waiter in self._waiters.get(key, ()):
            waiter.changed.set()

    def close(self) -> None:
        """Wake every waiter. Their next read tells them that the instance has stopped."""
        self._closed = True
        for key in self._waiters:
            self.announce(key)

    async def poll(self) -> None:
        waiters = [waiter for waiters in self._waiters.values() for waiter in waiters]
        for start in range(0, len(waiters), _KEYS_PER_QUERY):
            batch = waiters[start : start + _KEYS_PER_QUERY]
            revisions = await self._database.read(_revisions, {waiter.key for waiter in batch})
            for waiter in batch:
                if revisions.get(waiter.key) != waiter.revision:
                    waiter.changed.set()


def _revisions(connection: sa.Connection, keys: set[str]) -> dict[str, int]:
    query = sa.select(tasks.c.key, tasks.c.revision).where(tasks.c.key.in_(keys))
    return {row.key: row.revision for row in connection.execute(query)}
