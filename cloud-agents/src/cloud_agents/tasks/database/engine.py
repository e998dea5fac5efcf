"""The engine for `DATABASE_URL`. Every answer comes from the database, so any instance gives it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, Self
from weakref import WeakValueDictionary

from cloud_agents.settings import Settings
from cloud_agents.tasks.database.desk import Desk
from cloud_agents.tasks.database.instance import Instance
from cloud_agents.tasks.database.worker import lock_for
from cloud_agents.tasks.engine import (
    Admission,
    CallRecord,
    EngineUnavailable,
    TaskFinished,
    TaskPage,
    TaskQuery,
)
from cloud_agents.tasks.skill import Agent
from cloud_agents.tasks.task import ParsedRequest, State, Task

# A lock's name may take a call to the forge. Past this wait, a worker finds it, not the caller.
_LOCK_SECONDS = 1
# A caller who waits for a cancel learns of an outage this soon.
_CANCEL_CHECK_SECONDS = 2


class DurableEngine:
    def __init__(self, agent: Agent, settings: Settings) -> None:
        self._agent = agent
        self._instance = Instance(agent, settings)
        self._database = self._instance.requests
        self._rows = self._instance.rows
        self._changes = self._instance.changes
        self._desk = Desk(self._rows, settings)
        self._admitting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def __aenter__(self) -> Self:
        await self._instance.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._instance.stop()

    async def submit(self, task: Task, admit: Admission | None = None) -> Task:
        async with self._one_at_a_time(task.owner, task.id):
            if known := await self._database.read(self._desk.check_new, task):
                return known
            lock = await self._admit(task.request, admit)
            task = await self._database.write(self._desk.submit, task, lock)
        self._instance.queue.wake()
        return task

    async def resume(
        self,
        owner: str,
        task_id: str,
        request: ParsedRequest,
        origin: dict[str, Any],
        admit: Admission | None = None,
    ) -> Task:
        async with self._one_at_a_time(owner, task_id):
            task = await self._database.read(self._desk.check_resumable, owner, task_id, request)
            lock = await self._admit(request, admit)
            task = task.changed(request=request, origin=origin)
            task = await self._database.write(self._desk.resume, task, lock)
        self._instance.queue.wake()
        return task

    async def get(self, owner: str, task_id: str) -> Task:
        return (await self._database.read(self._desk.get, owner, task_id)).task

    async def list(self, owner: str, query: TaskQuery) -> TaskPage:
        return await self._database.read(self._rows.page, owner, query)

    async def cancel(self, owner: str, task_id: str) -> Task:
        if (state := (await self.get(owner, task_id)).state) in (State.COMPLETED, State.FAILED):
            raise TaskFinished(f"task {task_id} has already {state}")
        key = self._rows.key(owner, task_id)
        while True:
            stored = await self._database.write(self._desk.cancel, owner, task_id)
            if stored.task.state.finished:
                self._changes.announce(key)
                return stored.task
            with suppress(TimeoutError):
                async with asyncio.timeout(_CANCEL_CHECK_SECONDS):
                    await self._changes.after(key, stored.revision)

    async def watch(self, owner: str, task_id: str) -> AsyncGenerator[Task, None]:
        seen = None
        while True:
            stored = await self._database.read(self._desk.get, owner, task_id)
            if stored.task != seen:
                yield (seen := stored.task)
            if stored.task.state.settled:
                return
            await self._changes.after(self._rows.key(owner, task_id), stored.revision)

    def record(self, call: CallRecord) -> None:
        self._instance.calls.record(call)

    def _one_at_a_time(self, owner: str, task_id: str) -> asyncio.Lock:
        """So that a resend which overtakes its original is not charged to the quota as well."""
        return self._admitting.setdefault(self._rows.key(owner, task_id), asyncio.Lock())

    async def _admit(self, request: ParsedRequest, admit: Admission | None) -> str | None:
        """Let new work in, and return its lock if that can be had now."""
        if self._instance.stopping:
            raise EngineUnavailable("the server is stopping: send the task again")
        if admit:
            await admit()
        if request.problem is None:
            # Whatever goes wrong here, the worker meets again, and fails the task with.
            with suppress(Exception):
                async with asyncio.timeout(_LOCK_SECONDS):
                    return await lock_for(self._agent, request)
        return None
