"""This process as one of an agent's instances: its start, its upkeep and its stop."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from cloud_agents.settings import Settings
from cloud_agents.tasks.database.calls import CallLog
from cloud_agents.tasks.database.changes import Changes
from cloud_agents.tasks.database.database import (
    Transactions,
    connect,
    database_url,
    explained,
    writing,
)
from cloud_agents.tasks.database.heartbeat import Heartbeat
from cloud_agents.tasks.database.postgres import give_up_on_silence
from cloud_agents.tasks.database.queue import Queue
from cloud_agents.tasks.database.rows import Rows
from cloud_agents.tasks.database.schema import migrate
from cloud_agents.tasks.database.sweeps import Sweeps
from cloud_agents.tasks.database.worker import Worker
from cloud_agents.tasks.engine import EngineUnavailable
from cloud_agents.tasks.skill import Agent

log = logging.getLogger(__name__)

# The whole stop, and the shares of it for the runs and for handing their tasks back.
_STOP_SECONDS = 7.5
_FINISH_SECONDS = 5.5
_LEAVE_SECONDS = 1.5
# For streams and blocking calls to end, which is when they are logged. They need no database.
_LAST_CALLS_SECONDS = 0.2

_BEATS_A_PURGE = 10


class Instance:
    def __init__(self, agent: Agent, settings: Settings) -> None:
        self._settings = settings
        self._pool = connect(database_url(settings))
        # Apart, so that a flood of requests can neither hold up runs nor silence the heartbeat.
        self.requests = Transactions(self._pool, threads=3)
        self._runs = Transactions(self._pool, threads=2)
        self._upkeep = Transactions(self._pool, threads=2)
        self.queue = Queue(agent, settings, self._pool)
        self.rows = Rows(agent.id, settings, self.queue)
        self.changes = Changes(self._runs)
        self.calls = CallLog(agent.id, settings, self._runs)
        self._heartbeat = Heartbeat(self.rows, self.queue, settings, self._upkeep)
        self._sweeps = Sweeps(self.rows, self.queue, settings)
        self._worker = Worker(
            agent=agent,
            settings=settings,
            rows=self.rows,
            queue=self.queue,
            database=self._runs,
            changes=self.changes,
            heartbeat=self._heartbeat,
        )
        self._chores: list[asyncio.Task[None]] = []
        self._closed = threading.Event()

    @property
    def stopping(self) -> bool:
        return self._worker.stopping

    async def start(self) -> None:
        try:
            with explained(self._pool.url):
                await asyncio.to_thread(self._join)
                await self._heartbeat.beat()
                self._repeat(self._heartbeat.beat, self._heartbeat.interval)
                loop = asyncio.get_running_loop()
                await asyncio.to_thread(self.queue.start, self._worker.work, loop)
        except BaseException:
            self._close()
            raise
        self._repeat(self.changes.poll, self._settings.database_poll_seconds)
        self._repeat(self.calls.save, self._settings.database_poll_seconds)
        self._repeat(self._sweep, self._heartbeat.interval)
        self._repeat(self._purge, self._heartbeat.interval * _BEATS_A_PURGE)

    async def stop(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        # A daemon: while the database is down, DBOS goes on retrying, and is not waited for.
        stopping_dbos = threading.Thread(target=self.queue.stop, daemon=True)
        stopping_dbos.start()
        cut_short = await self._worker.stop(_FINISH_SECONDS)
        for chore in self._chores:
            chore.cancel()
        try:
            async with asyncio.timeout(_LEAVE_SECONDS):
                await self._upkeep.write(self._heartbeat.leave, cut_short)
                self._dismiss_callers()
                await asyncio.sleep(_LAST_CALLS_SECONDS)
                await self.calls.save()
        except (EngineUnavailable, TimeoutError):
            log.warning("Stopping without the database: others will take this instance for dead")
        else:
            await asyncio.to_thread(stopping_dbos.join, deadline - time.monotonic())
        self._close()

    def _join(self) -> None:
        migrate(self._pool)
        if self._pool.name != "sqlite":
            # Only now, since a migration may take long.
            give_up_on_silence(self._pool, self._closed)
        with writing(self._pool) as connection:
            self._heartbeat.join(connection)

    def _dismiss_callers(self) -> None:
        self.requests.close()
        self.changes.close()

    def _close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        self._closed.set()
        self._dismiss_callers()
        self._runs.close()
        self._upkeep.close()
        self._pool.dispose()

    def _repeat(self, chore: Callable[[], Awaitable[None]], seconds: float) -> None:
        async def forever() -> None:
            while True:
                try:
                    with suppress(EngineUnavailable):
                        await chore()
                except Exception:
                    log.exception("The database's upkeep failed, and will be tried again")
                await asyncio.sleep(seconds)

        self._chores.append(asyncio.create_task(forever()))

    async def _sweep(self) -> None:
        await self._heartbeat.take_over()
        await self._upkeep.write(self._sweeps.fail_overdue)
        await self._upkeep.write(self._sweeps.requeue_abandoned)

    async def _purge(self) -> None:
        await self._runs.write(self._sweeps.delete_expired)
        await self._runs.write(self.calls.expire)
        await self._runs.call(lambda: self._sweeps.delete_workflows(self._pool))
