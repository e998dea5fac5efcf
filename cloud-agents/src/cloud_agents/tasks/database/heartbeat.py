"""Heartbeats, which DBOS lacks: live instances take over the tasks of those that stop beating."""

import asyncio
import logging
import time
from functools import partial

import sqlalchemy as sa

from cloud_agents.settings.groups import DatabaseSettings
from cloud_agents.tasks.database.connection import Transactions
from cloud_agents.tasks.database.schema import instances, tasks
from cloud_agents.tasks.database.store import NO_RUN, TaskStore
from cloud_agents.tasks.engine import EngineUnavailable

log = logging.getLogger(__name__)

# The rest of TAKEOVER_SECONDS is for an external write to complete before anyone can repeat it.
_TRUSTED_SHARE = 2 / 3
# How much longer a write that a shutdown cut short may take, if its API times out after 10 s.
_PENDING_WRITE_SECONDS = 5


class Heartbeat:
    """A beat is a counter, timed by whoever watches it, so clocks need not agree."""

    def __init__(
        self, store: TaskStore, settings: DatabaseSettings, database: Transactions
    ) -> None:
        self._store = store
        self._queue = store.queue
        self._database = database
        self._takeover_seconds = settings.takeover_seconds
        self._me = instances.c.id == store.queue.instance_id
        self._trusted_until = 0.0
        self._left = False
        self._beaten = asyncio.Event()
        self._first_seen: dict[tuple[str, int], float] = {}
        self.interval = settings.takeover_seconds / 10

    @property
    def trusted(self) -> bool:
        """No other instance can have declared this one dead, or will in the next moments."""
        return time.monotonic() < self._trusted_until

    async def until_trusted(self) -> None:
        while not self.trusted:
            self._beaten.clear()
            await self._beaten.wait()

    async def beat(self) -> None:
        began = time.monotonic()
        if await self._database.write(self._beat):
            self._trusted_until = began + self._takeover_seconds * _TRUSTED_SHARE
            self._beaten.set()
            return
        # Trusted again only at the next beat, when its runs have seen who now owns their tasks.
        self._trusted_until = 0
        log.warning("This instance was declared dead: others have taken over its tasks")

    def join(self, connection: sa.Connection) -> None:
        connection.execute(
            instances.insert().values(
                id=self._queue.instance_id,
                agent=self._store.agent_id,
                beats=0,
                takeover_seconds=self._takeover_seconds,
            )
        )

    def leave(self, connection: sa.Connection, cut_short: bool) -> None:
        """Release the tasks to other instances: at once, unless a write was cut short."""
        self._left = True
        mine = tasks.c.instance_id == self._queue.instance_id
        self._store.update(connection, _working(), mine, tries=tasks.c.tries - 1, **NO_RUN)
        if cut_short:
            last_beat = {"beats": instances.c.beats + 1, "takeover_seconds": _PENDING_WRITE_SECONDS}
            connection.execute(instances.update().where(self._me).values(last_beat))
        else:
            connection.execute(instances.delete().where(self._me))

    async def take_over(self) -> None:
        try:
            for instance_id, beats in await self._silent():
                await self._database.write(_declare_dead, instance_id, beats)
            for instance_id in await self._database.read(self._dead_holders):
                log.info("Taking over the tasks of instance %s", instance_id)
                await self._database.call(partial(self._queue.recover, instance_id))
                theirs = tasks.c.instance_id == instance_id
                await self._database.write(self._store.update, _working(), theirs, **NO_RUN)
                self._queue.wake()
        except EngineUnavailable:
            self._first_seen = {}
            raise

    async def _silent(self) -> list[tuple[str, int]]:
        # Nobody could beat during an outage, so silence counts only while this instance can.
        if not self.trusted:
            self._first_seen = {}
        asked = time.monotonic()
        timeouts = await self._database.read(self._others)
        answered = time.monotonic()
        self._first_seen = {beat: self._first_seen.get(beat, answered) for beat in timeouts}
        return [beat for beat, since in self._first_seen.items() if asked - since > timeouts[beat]]

    def _beat(self, connection: sa.Connection) -> bool:
        beat = instances.update().where(self._me).values(beats=instances.c.beats + 1)
        if connection.execute(beat).rowcount:
            return True
        if not self._left:  # A beat that was under way can come after the leave.
            self.join(connection)
        return False

    def _others(self, connection: sa.Connection) -> dict[tuple[str, int], float]:
        others = sa.select(instances).where(instances.c.agent == self._store.agent_id, ~self._me)
        return {(row.id, row.beats): row.takeover_seconds for row in connection.execute(others)}

    def _dead_holders(self, connection: sa.Connection) -> set[str]:
        # In this order: an instance joins before it takes work.
        holders = self._queue.holders(connection)
        return holders - set(connection.scalars(sa.select(instances.c.id)))


def _declare_dead(connection: sa.Connection, instance_id: str, beats: int) -> None:
    if connection.execute(instances.delete().filter_by(id=instance_id, beats=beats)).rowcount:
        log.warning("Instance %s stopped sending heartbeats, and is declared dead", instance_id)


def _working() -> sa.ColumnElement[bool]:
    return tasks.c.state == "working"
