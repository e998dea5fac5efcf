"""The default engine: tasks live in this process, in a ring buffer for each owner."""

import asyncio
import contextvars
from collections import defaultdict
from collections.abc import AsyncGenerator, Coroutine
from contextlib import AsyncExitStack
from typing import Any, Self
from weakref import WeakValueDictionary

from cloud_agents.settings import Settings
from cloud_agents.tasks.engine import (
    Admission,
    CallRecord,
    EngineUnavailable,
    TaskConflict,
    TaskFinished,
    TaskNotFound,
    TaskPage,
    TaskQuery,
)
from cloud_agents.tasks.execution import (
    CANCELED,
    Execution,
    failure_reason,
    input_timeout,
    queue_timeout,
)
from cloud_agents.tasks.ring import Entry, Ring
from cloud_agents.tasks.skill import Agent, Skill
from cloud_agents.tasks.task import ParsedRequest, State, Task

_SHUTDOWN_SECONDS = 7


class MemoryEngine:
    def __init__(self, agent: Agent, settings: Settings) -> None:
        self._agent = agent
        self._settings = settings
        self._rings: defaultdict[str, Ring] = defaultdict(lambda: Ring(settings.max_tasks))
        self._workers = asyncio.Semaphore(settings.max_concurrent_tasks or agent.concurrency)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._drivers: set[asyncio.Task[None]] = set()
        self._stopping = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._stopping = True
        reason = "the server was stopped before the task finished: send it again with a new id"
        for ring in self._rings.values():
            for entry in ring.entries():
                self._end(entry, State.FAILED, reason)
        if self._drivers:
            await asyncio.wait(self._drivers, timeout=_SHUTDOWN_SECONDS)

    async def submit(self, task: Task, admit: Admission | None = None) -> Task:
        ring = self._rings[task.owner]
        async with ring.admitting:
            if known := ring.find(task.id):
                if known.task.request.fingerprint != task.request.fingerprint:
                    raise TaskConflict(f"task {task.id} exists with other input: use a new id")
                return known.fetch()
            if ring.was_evicted(task.id):
                raise TaskConflict(f"task {task.id} has run, and its result is no longer kept")
            await self._make_way(ring, task.request, admit)
            return self._accept(ring, Entry(task), task)

    async def resume(
        self,
        owner: str,
        task_id: str,
        request: ParsedRequest,
        origin: dict[str, Any],
        admit: Admission | None = None,
    ) -> Task:
        entry, ring = self._entry(owner, task_id), self._rings[owner]
        async with ring.admitting:
            _require_awaiting_input(entry.task)
            await self._make_way(ring, request, admit)
            _require_awaiting_input(entry.task)  # it may have been canceled meanwhile
            return self._accept(ring, entry, entry.task.changed(request=request, origin=origin))

    async def get(self, owner: str, task_id: str) -> Task:
        return self._entry(owner, task_id).fetch()

    async def list(self, owner: str, query: TaskQuery) -> TaskPage:
        ring = self._rings.get(owner)
        matches = [
            task
            for task in (entry.task for entry in (ring.entries() if ring else ()))
            if query.context_id in (None, task.context_id)
            and query.state in (None, task.state)
            and (query.updated_since is None or task.updated_at >= query.updated_since)
        ]
        rest = [t for t in matches if query.before is None or (t.created_at, t.id) < query.before]
        rest.sort(key=lambda task: (task.created_at, task.id), reverse=True)
        return TaskPage(rest[: query.limit], total=len(matches), more=len(rest) > query.limit)

    async def cancel(self, owner: str, task_id: str) -> Task:
        entry = self._entry(owner, task_id)
        if entry.task.state in (State.COMPLETED, State.FAILED):
            raise TaskFinished(f"task {task_id} has already {entry.task.state}")
        self._end(entry, State.CANCELED, CANCELED)
        while not entry.task.state.finished:
            await entry.changed.wait()
        return entry.fetch()

    async def watch(self, owner: str, task_id: str) -> AsyncGenerator[Task, None]:
        entry = self._entry(owner, task_id)
        while True:
            changed, task = entry.changed, entry.fetch()
            yield task
            if task.state.settled:
                return
            await changed.wait()

    def record(self, call: CallRecord) -> None:
        """In memory, the audit's log line is the only record."""

    def _entry(self, owner: str, task_id: str) -> Entry:
        ring = self._rings.get(owner)
        if entry := ring.find(task_id) if ring else None:
            return entry
        raise TaskNotFound(f"task {task_id} was not found")

    async def _make_way(self, ring: Ring, request: ParsedRequest, admit: Admission | None) -> None:
        if not request.needs_input:
            ring.require_room()
        if admit:
            await admit()
        if self._stopping:
            raise EngineUnavailable("the server is stopping: send the task again")

    def _accept(self, ring: Ring, entry: Entry, task: Task) -> Task:
        if problem := task.request.problem:
            request = task.request.model_copy(update={"problem": self._settings.redactor(problem)})
            task = task.changed(request=request)
        if entry.driver:
            entry.driver.cancel()
        entry.publish(task.accepted())
        if task.request.needs_input:
            self._start(entry, self._expire(entry))
            for oldest in ring.hold(entry):
                self._end(oldest, State.FAILED, "too many newer tasks are waiting for input")
        else:
            ring.seat(entry)
            if problem is None and (skill := self._agent.skill(task.request.skill_id or "")):
                self._start(entry, self._drive(entry, skill))
        return entry.fetch()

    def _start(self, entry: Entry, work: Coroutine[None, None, None]) -> None:
        # A context of its own, so that the task keeps nothing of the request that made it.
        entry.driver = asyncio.create_task(work, context=contextvars.Context())
        self._drivers.add(entry.driver)
        entry.driver.add_done_callback(self._drivers.discard)

    def _end(self, entry: Entry, state: State, reason: str) -> None:
        if entry.execution:
            entry.execution.stop(state, reason)
        elif entry.driver and not entry.task.state.finished:
            entry.driver.cancel()
            entry.publish(entry.task.changed(state=state, error=reason))

    async def _expire(self, entry: Entry) -> None:
        await asyncio.sleep(self._settings.input_timeout_seconds)
        self._end(entry, State.FAILED, input_timeout(self._settings))

    async def _drive(self, entry: Entry, skill: Skill[Any, Any]) -> None:
        waiting = asyncio.timeout(self._settings.queue_timeout_seconds)
        try:
            async with AsyncExitStack() as held:
                async with waiting:
                    name = await skill.lock(skill.input.model_validate(entry.task.request.params))
                    # The lock first, so that a task which waits for another takes no worker.
                    await held.enter_async_context(self._locks.setdefault(name, asyncio.Lock()))
                    await held.enter_async_context(self._workers)
                entry.execution = Execution(skill, entry.task, self._settings, entry.publish)
                entry.publish(await entry.execution.run())
        except Exception as error:  # noqa: BLE001 - a task that is accepted must end
            if waiting.expired():
                reason = queue_timeout(self._settings)
            else:
                reason = failure_reason(error, self._settings)
            entry.publish(entry.task.changed(state=State.FAILED, error=reason))
        finally:
            entry.execution = entry.driver = None


def _require_awaiting_input(task: Task) -> None:
    if task.state is not State.INPUT_REQUIRED:
        raise TaskConflict(f"task {task.id} is {task.state}, and takes no more input")
