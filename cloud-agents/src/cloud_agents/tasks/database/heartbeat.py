"""What DBOS lacks: instances show that they live, and take over from those that do not."""

import asyncio
import logging
import time
from functools import partial

import sqlalchemy as sa

from cloud_agents.settings import Settings
from cloud_agents.tasks.database.database import Transactions
from cloud_agents.tasks.database.queue import Queue
from cloud_agents.tasks.database.rows import NO_RUN, Rows
from cloud_agents.tasks.database.tables import instances, tasks
from cloud_agents.tasks.engine import EngineUnavailable

log = logging.getLogger(__name__)

# The rest of TAKEOVER_SECONDS is for a write to the forge to land before anyone can repeat it.
_TRUSTED_SHARE = 2 / 3
# How much longer a write may take to land that a stop has given up on. GitHub ends one after 10 s.
_LANDING_SECONDS = 5


class Heartbeat:
    """A beat is a counter, timed by whoever watches it, so clocks need not agree."""

    def __init__(
        self, rows: Rows, queue: Queue, settings: Settings, database: Transactions
    ) -> None:
        self._rows = rows
        self._queue = queue
        self._database = database
        self._takeover_seconds = settings.takeover_seconds
        self._me = instances.c.id == queue.instance_id
        self._trusted_until = 0.0
        self._left = False
        self._beaten = asyncio.Event()
        self._first_seen: dict[tuple[str, int], float] = {}
        self.interval = settings.takeover_seconds / 10

    @property
    def trusted(self) -> bool:
        """No other instance can have taken this one for dead, nor will in the next moments."""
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
        # Trusted again only at the next beat, when its runs have seen whose their tasks now are.
        self._trusted_until = 0
        log.warning("This instance was taken for dead: others have taken over its tasks")

    def join(self, connection: sa.Connection) -> None:
        connection.execute(
            instances.insert().values(
                id=self._queue.instance_id,
                agent=self._rows.agent_id,
                beats=0,
                takeover_seconds=self._takeover_seconds,
            )
        )

    def leave(self, connection: sa.Connection, cut_short: bool) -> None:
        """Hand tasks back: to the next instance that looks, unless a write was cut short."""
        self._left = True
        mine = tasks.c.instance_id == self._queue.instance_id
        self._rows.update(connection, _working(), mine, tries=tasks.c.tries - 1, **NO_RUN)
        if cut_short:
            last_beat = {"beats": instances.c.beats + 1, "takeover_seconds": _LANDING_SECONDS}
            connection.execute(instances.update().where(self._me).values(last_beat))
        else:
            connection.execute(instances.delete().where(self._me))

    async def take_over(self) -> None:
        try:
            for instance_id, beats in await self._silent():
                await self._database.write(_strike_off, instance_id, beats)
            for instance_id in await self._database.read(self._gone):
                log.info("Taking over the tasks of instance %s", instance_id)
                await self._database.call(partial(self._queue.recover, instance_id))
                theirs = tasks.c.instance_id == instance_id
                await self._database.write(self._rows.update, _working(), theirs, **NO_RUN)
                self._queue.wake()
        except EngineUnavailable:
            self._first_seen = {}
            raise

    async def _silent(self) -> list[tuple[str, int]]:
        # Nobody could beat during an outage, so silence counts only while this instance can.
        if not self.trusted:
            self._first_seen = {}
        asked = time.monotonic()
        patience = await self._database.read(self._others)
        answered = time.monotonic()
        self._first_seen = {beat: self._first_seen.get(beat, answered) for beat in patience}
        return [beat for beat, since in self._first_seen.items() if asked - since > patience[beat]]

    def _beat(self, connection: sa.Connection) -> bool:
        beat = instances.update().where(self._me).values(beats=instances.c.beats + 1)
        if connection.execute(beat).rowcount:
            return True
        if not self._left:  # A beat that was under way can come after the leave.
            self.join(connection)
        return False

    def _others(self, connection: sa.Connection) -> dict[tuple[str, int], float]:
        others = sa.select(instances).where(instances.c.agent == self._rows.agent_id, ~self._me)
        return {(row.id, row.beats): row.takeover_seconds for row in connection.execute(others)}

    def _gone(self, connection: sa.Connection) -> set[str]:
        # In this order: an instance joins before it takes work.
        holders = self._queue.holders(connection)
        return holders - set(connection.scalars(sa.select(instances.c.id)))


def _strike_off(connection: sa.Connection, instance_id: str, beats: int) -> None:
    if connection.execute(instances.delete().filter_by(id=instance_id, beats=beats)).rowcount:
        log.warning("Instance %s has gone silent, and counts as dead", instance_id)


def _working() -> sa.ColumnElement[bool]:
    return tasks.c.state == "working"
