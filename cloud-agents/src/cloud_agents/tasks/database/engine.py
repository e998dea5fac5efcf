"""The engine for `DATABASE_URL`, which makes this process one of an agent's instances.

Every answer comes from the database, so any instance can give it.
"""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Self
from weakref import WeakValueDictionary

from cloud_agents.settings.groups import DatabaseSettings, TaskSettings
from cloud_agents.tasks.costs import CostQuery, CostTotal
from cloud_agents.tasks.database.call_log import CallLog
from cloud_agents.tasks.database.changes import ChangeNotifier
from cloud_agents.tasks.database.connection import (
    Transactions,
    connect,
    database_url,
    enable_reply_timeout,
    explain_errors,
    write_transaction,
)
from cloud_agents.tasks.database.costs import cost_totals
from cloud_agents.tasks.database.heartbeat import Heartbeat
from cloud_agents.tasks.database.queue import Queue, Step
from cloud_agents.tasks.database.schema import migrate
from cloud_agents.tasks.database.store import TaskStore
from cloud_agents.tasks.database.worker import QueueWorker, lock_for
from cloud_agents.tasks.engine import (
    Admission,
    CallRecord,
    EngineUnavailable,
    EventQuery,
    TaskFinished,
    TaskPage,
    TaskQuery,
)
from cloud_agents.tasks.events import Event
from cloud_agents.tasks.skill import Agent
from cloud_agents.tasks.task import ParsedRequest, State, Task

log = logging.getLogger(__name__)

# The time for a whole shutdown, and its shares for finishing runs and for releasing their tasks.
_STOP_SECONDS = 7.5
_FINISH_SECONDS = 5.5
_LEAVE_SECONDS = 1.5
# For streams and blocking calls to end, which is when they are logged. They need no database.
_LAST_CALLS_SECONDS = 0.2

_BEATS_PER_PURGE = 10
# Naming a lock may need a network call. After this long, a worker names it, not the caller.
_LOCK_SECONDS = 1
# A caller who waits for a cancel learns of an outage this soon.
_CANCEL_CHECK_SECONDS = 2


class DurableEngine:
    def __init__(
        self,
        agent: Agent,
        limits: TaskSettings,
        settings: DatabaseSettings,
        step: Step | None = None,
    ) -> None:
        """`step` is what the workflows of `Queue.enqueue_steps` call."""
        self._step = step
        self._agent = agent
        self._settings = settings
        self._pool = connect(database_url(settings))
        # Separate threads, so that a flood of requests delays neither runs nor the heartbeat.
        self._requests = Transactions(self._pool, threads=3)
        self._runs = Transactions(self._pool, threads=2)
        self._maintenance = Transactions(self._pool, threads=2)
        self._queue = Queue(
            agent.id,
            self._pool,
            slots={"": limits.max_concurrent_tasks or agent.concurrency, **agent.queues},
            poll_seconds=settings.database_poll_seconds,
        )
        self._store = TaskStore(agent.id, limits, settings, self._queue)
        self._changes = ChangeNotifier(self._runs)
        self._calls = CallLog(agent.id, settings, self._runs)
        self._heartbeat = Heartbeat(self._store, settings, self._maintenance)
        self._worker = QueueWorker(
            agent=agent,
            store=self._store,
            database=self._runs,
            changes=self._changes,
            heartbeat=self._heartbeat,
        )
        self._admitting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._periodic_jobs: list[asyncio.Task[None]] = []
        self._closed = threading.Event()

    @property
    def queue(self) -> Queue:
        return self._queue

    def transactions(self, threads: int) -> Transactions:
        """For other tables in the same database. The caller closes it."""
        return Transactions(self._pool, threads=threads)

    async def __aenter__(self) -> Self:
        try:
            with explain_errors(self._pool.url):
                await asyncio.to_thread(self._join)
                await self._heartbeat.beat()
                self._repeat(self._heartbeat.beat, self._heartbeat.interval)
                loop = asyncio.get_running_loop()
                await asyncio.to_thread(self._queue.start, self._worker.work, self._step, loop)
        except BaseException:
            self._close()
            raise
        self._repeat(self._changes.poll, self._settings.database_poll_seconds)
        self._repeat(self._calls.save, self._settings.database_poll_seconds)
        self._repeat(self._sweep, self._heartbeat.interval)
        self._repeat(self._purge, self._heartbeat.interval * _BEATS_PER_PURGE)
        return self

    async def __aexit__(self, *exception: object) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        # A daemon: while the database is down, DBOS goes on retrying, and is not waited for.
        stopping_dbos = threading.Thread(target=self._queue.stop, daemon=True)
        stopping_dbos.start()
        cut_short = await self._worker.stop(_FINISH_SECONDS)
        for job in self._periodic_jobs:
            job.cancel()
        try:
            async with asyncio.timeout(_LEAVE_SECONDS):
                await self._maintenance.write(self._heartbeat.leave, cut_short)
                self._stop_answering()
                await asyncio.sleep(_LAST_CALLS_SECONDS)
                await self._calls.save()
        except (EngineUnavailable, TimeoutError):
            log.warning("Stopping without the database: others will declare this instance dead")
        else:
            await asyncio.to_thread(stopping_dbos.join, deadline - time.monotonic())
        self._close()

    async def submit(self, task: Task, admit: Admission | None = None) -> Task:
        async with self._admission_lock(task.owner, task.id):
            if known := await self._requests.read(self._store.check_new, task):
                return known
            lock = await self._admit(task.request, admit)
            task = await self._requests.write(self._store.submit, task, lock)
        self._queue.wake()
        return task

    async def resume(
        self,
        owner: str,
        task_id: str,
        request: ParsedRequest,
        origin: dict[str, Any],
        admit: Admission | None = None,
    ) -> Task:
        async with self._admission_lock(owner, task_id):
            task = await self._requests.read(self._store.check_resumable, owner, task_id, request)
            lock = await self._admit(request, admit)
            task = task.changed(request=request, origin=origin)
            task = await self._requests.write(self._store.resume, task, lock)
        self._queue.wake()
        return task

    async def get(self, owner: str, task_id: str) -> Task:
        return (await self._requests.read(self._store.get, owner, task_id)).task

    async def events(self, owner: str, task_id: str, query: EventQuery) -> list[Event]:
        return await self._requests.read(self._store.events, owner, task_id, query)

    async def costs(self, owner: str, query: CostQuery) -> list[CostTotal]:
        return await self._requests.read(cost_totals, query, agent=self._agent.id, owner=owner)

    async def list(self, owner: str, query: TaskQuery) -> TaskPage:
        return await self._requests.read(self._store.page, owner, query)

    async def cancel(self, owner: str, task_id: str) -> Task:
        if (state := (await self.get(owner, task_id)).state) in (State.COMPLETED, State.FAILED):
            raise TaskFinished(f"task {task_id} has already {state}")
        key = self._store.key(owner, task_id)
        while True:
            stored = await self._requests.write(self._store.cancel, owner, task_id)
            if stored.task.state.finished:
                self._changes.announce(key)
                return stored.task
            with suppress(TimeoutError):
                async with asyncio.timeout(_CANCEL_CHECK_SECONDS):
                    await self._changes.after(key, stored.revision)

    async def watch(self, owner: str, task_id: str) -> AsyncGenerator[Task, None]:
        seen = None
        while True:
            stored = await self._requests.read(self._store.get, owner, task_id)
            if stored.task != seen:
                yield (seen := stored.task)
            if stored.task.state.settled:
                return
            await self._changes.after(self._store.key(owner, task_id), stored.revision)

    def record(self, call: CallRecord) -> None:
        self._calls.record(call)

    def _admission_lock(self, owner: str, task_id: str) -> asyncio.Lock:
        """So that a resend which overtakes its original is not charged to the quota as well."""
        return self._admitting.setdefault(self._store.key(owner, task_id), asyncio.Lock())

    async def _admit(self, request: ParsedRequest, admit: Admission | None) -> str | None:
        """Admit a new task, and return its lock's name if that is found quickly."""
        if self._worker.stopping:
            raise EngineUnavailable("the server is stopping: send the task again")
        if admit:
            await admit()
        if request.problem is None:
            # The worker will meet the same error, and fail the task with it.
            with suppress(Exception):
                async with asyncio.timeout(_LOCK_SECONDS):
                    return await lock_for(self._agent, request)
        return None

    def _join(self) -> None:
        migrate(self._pool)
        if self._pool.name != "sqlite":
            # Only now, since a migration may take long.
            enable_reply_timeout(self._pool, self._closed)
        with write_transaction(self._pool) as connection:
            self._heartbeat.join(connection)

    def _stop_answering(self) -> None:
        self._requests.close()
        self._changes.close()

    def _close(self) -> None:
        for job in self._periodic_jobs:
            job.cancel()
        self._closed.set()
        self._stop_answering()
        self._runs.close()
        self._maintenance.close()
        self._pool.dispose()

    def _repeat(self, job: Callable[[], Awaitable[None]], seconds: float) -> None:
        async def forever() -> None:
            while True:
                try:
                    with suppress(EngineUnavailable):
                        await job()
                except Exception:
                    log.exception("Database maintenance failed, and will be tried again")
                await asyncio.sleep(seconds)

        self._periodic_jobs.append(asyncio.create_task(forever()))

    async def _sweep(self) -> None:
        await self._heartbeat.take_over()
        await self._maintenance.write(self._store.fail_overdue)
        await self._maintenance.write(self._store.requeue_abandoned)

    async def _purge(self) -> None:
        await self._runs.write(self._store.delete_expired)
        await self._runs.write(self._calls.expire)
        await self._runs.call(lambda: self._store.delete_workflows(self._pool))
