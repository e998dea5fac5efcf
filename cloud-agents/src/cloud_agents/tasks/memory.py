"""The default engine: tasks live in this process, in a ring buffer for each owner."""

from __future__ import annotations

import asyncio
import contextvars
import math
from collections import OrderedDict, defaultdict
from collections.abc import AsyncGenerator, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, Self
from weakref import WeakValueDictionary

from cloud_agents.settings.groups import TaskSettings
from cloud_agents.tasks.costs import CostQuery, CostTotal, MemoryCosts
from cloud_agents.tasks.engine import (
    MAX_AWAITING_INPUT,
    Admission,
    CallRecord,
    EngineUnavailable,
    EventQuery,
    QueueFull,
    TaskConflict,
    TaskFinished,
    TaskNotFound,
    TaskPage,
    TaskQuery,
)
from cloud_agents.tasks.events import Event, ModelReply
from cloud_agents.tasks.execution import (
    CANCELED,
    TOO_MANY_AWAITING_INPUT,
    Checkpoint,
    CheckpointStore,
    Execution,
    failure_reason,
    input_timeout,
    queue_timeout,
)
from cloud_agents.tasks.skill import Agent, Skill
from cloud_agents.tasks.task import ParsedRequest, State, Task, now

STOPPED = "the server was stopped before the task finished: send it again with a new id"
UNFETCHED_SECONDS = 60
REMEMBERED_IDS = 10_000
_RETRY_WHILE_WORKING_SECONDS = 5
_SHUTDOWN_SECONDS = 7


class MemoryEngine:
    def __init__(self, agent: Agent, settings: TaskSettings) -> None:
        self._agent = agent
        self._settings = settings
        self._rings: defaultdict[str, RingBuffer] = defaultdict(
            lambda: RingBuffer(settings.max_tasks)
        )
        self._workers = asyncio.Semaphore(settings.max_concurrent_tasks or agent.concurrency)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._runners: set[asyncio.Task[None]] = set()
        self._costs = MemoryCosts()
        self._stopping = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._stopping = True
        for ring in self._rings.values():
            for entry in ring.entries():
                self._end(entry, State.FAILED, STOPPED)
        if self._runners:
            await asyncio.wait(self._runners, timeout=_SHUTDOWN_SECONDS)

    async def submit(self, task: Task, admit: Admission | None = None) -> Task:
        ring = self._rings[task.owner]
        async with ring.admitting:
            if known := ring.find(task.id):
                if known.task.request.fingerprint != task.request.fingerprint:
                    raise TaskConflict(f"task {task.id} exists with other input: use a new id")
                return known.fetch()
            if ring.was_evicted(task.id):
                raise TaskConflict(f"task {task.id} has run, and its result is no longer kept")
            await self._admit(ring, task.request, admit)
            return self._accept(ring, TaskEntry(task), task)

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
            await self._admit(ring, request, admit)
            _require_awaiting_input(entry.task)  # it may have been canceled meanwhile
            return self._accept(ring, entry, entry.task.changed(request=request, origin=origin))

    async def get(self, owner: str, task_id: str) -> Task:
        return self._entry(owner, task_id).fetch()

    async def events(self, owner: str, task_id: str, query: EventQuery) -> list[Event]:
        later = self._entry(owner, task_id).events[query.after :]
        return [*islice(filter(query.matches, later), query.limit)]

    async def costs(self, owner: str, query: CostQuery) -> list[CostTotal]:
        return self._costs.totals(owner, query)

    async def list(self, owner: str, query: TaskQuery) -> TaskPage:
        ring = self._rings.get(owner)
        tasks = (entry.task for entry in (ring.entries() if ring else ()))
        matches = [task for task in tasks if _matches(task, query)]
        rest = [t for t in matches if query.before is None or (t.created_at, t.id) < query.before]
        rest.sort(key=lambda task: (task.created_at, task.id), reverse=True)
        total = len(matches) if query.count else None
        return TaskPage(rest[: query.limit], total=total, more=len(rest) > query.limit)

    async def cancel(self, owner: str, task_id: str) -> Task:
        entry = self._entry(owner, task_id)
        if entry.task.state in (State.COMPLETED, State.FAILED):
            raise TaskFinished(f"task {task_id} has already {entry.task.state}")
        while not entry.task.state.finished:
            changed = entry.changed
            self._end(entry, State.CANCELED, CANCELED)  # again, if it has since asked a question
            await changed.wait()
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

    def _entry(self, owner: str, task_id: str) -> TaskEntry:
        ring = self._rings.get(owner)
        if entry := ring.find(task_id) if ring else None:
            return entry
        raise TaskNotFound(f"task {task_id} was not found")

    async def _admit(
        self, ring: RingBuffer, request: ParsedRequest, admit: Admission | None
    ) -> None:
        if not request.needs_input:
            ring.require_room()
        if admit:
            await admit()
        if self._stopping:
            raise EngineUnavailable("the server is stopping: send the task again")

    def _accept(self, ring: RingBuffer, entry: TaskEntry, task: Task) -> Task:
        if entry.runner:
            entry.runner.cancel()
        entry.publish(task.accepted(self._settings.redactor))
        if task.request.needs_input:
            self._await_input(entry)
        else:
            ring.add(entry)
            skill = self._agent.skill(task.request.skill_id or "")
            if skill and task.request.problem is None:
                self._start(entry, self._run(entry, skill))
        return entry.fetch()

    def _await_input(self, entry: TaskEntry) -> None:
        self._start(entry, self._expire(entry))
        for oldest in self._rings[entry.task.owner].add_awaiting_input(entry):
            self._end(oldest, State.FAILED, TOO_MANY_AWAITING_INPUT)

    def _start(self, entry: TaskEntry, work: Coroutine[None, None, None]) -> None:
        # A fresh context, so that the task inherits no variables from the call that made it.
        entry.runner = asyncio.create_task(work, context=contextvars.Context())
        self._runners.add(entry.runner)
        entry.runner.add_done_callback(self._runners.discard)

    def _end(self, entry: TaskEntry, state: State, reason: str) -> None:
        if entry.execution:
            entry.execution.stop(state, reason)
        elif entry.runner and not entry.task.state.finished:
            entry.runner.cancel()
            entry.publish(entry.task.changed(state=state, error=reason))

    def _publish(self, entry: TaskEntry, task: Task, event: Event | None) -> None:
        if event:
            entry.events.append(event)
        if isinstance(event, ModelReply):
            self._costs.add(task, event)
        entry.publish(task)

    async def _cost_this_month(self, task: Task) -> float:
        return self._costs.this_month(task.request.repository or "")

    async def _expire(self, entry: TaskEntry) -> None:
        await asyncio.sleep(self._settings.input_timeout_seconds)
        self._end(entry, State.FAILED, input_timeout(self._settings))

    async def _run(self, entry: TaskEntry, skill: Skill[Any, Any]) -> None:
        waiting = asyncio.timeout(self._settings.queue_timeout_seconds)
        try:
            async with AsyncExitStack() as held:
                async with waiting:
                    name = await skill.lock(skill.input.model_validate(entry.task.request.params))
                    # Lock first, so that a task which waits for another occupies no worker.
                    await held.enter_async_context(self._locks.setdefault(name, asyncio.Lock()))
                    await held.enter_async_context(self._workers)
                checkpoints = CheckpointStore(entry.checkpoint, entry.keep, is_durable=False)
                entry.execution = Execution(
                    skill,
                    entry.task,
                    self._settings,
                    partial(self._publish, entry),
                    checkpoints,
                    partial(self._cost_this_month, entry.task),
                )
                entry.publish(await entry.execution.run())
        except Exception as error:  # noqa: BLE001 - a task that is accepted must end
            if waiting.expired():
                reason = queue_timeout(self._settings)
            else:
                reason = failure_reason(error, self._settings)
            entry.publish(entry.task.changed(state=State.FAILED, error=reason))
        finally:
            entry.execution = entry.runner = None
        if entry.task.state is State.INPUT_REQUIRED:
            self._await_input(entry)


@dataclass
class TaskEntry:
    task: Task
    fetched: bool = False
    """Someone has seen the task since it finished."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    runner: asyncio.Task[None] | None = None
    execution: Execution | None = None
    checkpoint: Checkpoint | None = None
    events: list[Event] = field(default_factory=list)

    async def keep(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint

    def publish(self, task: Task) -> None:
        self.task = task
        if task.state.finished:
            self.checkpoint = None
        self.changed.set()
        self.changed = asyncio.Event()

    def fetch(self) -> Task:
        self.fetched = self.task.state.finished
        return self.task

    def kept_for(self) -> float:
        """Seconds until the task may be evicted."""
        if not self.task.state.finished:
            return math.inf
        age = (now() - self.task.updated_at).total_seconds()
        return 0 if self.fetched else max(0, UNFETCHED_SECONDS - age)


class RingBuffer:
    """One owner's tasks, and the rules for evicting them."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._slots: dict[str, TaskEntry] = {}
        # Tasks that await input take no slot, so that they cannot crowd out runnable ones.
        self._awaiting_input: dict[str, TaskEntry] = {}
        self._evicted: OrderedDict[str, None] = OrderedDict()
        self.admitting = asyncio.Lock()

    def find(self, task_id: str) -> TaskEntry | None:
        return self._slots.get(task_id) or self._awaiting_input.get(task_id)

    def entries(self) -> list[TaskEntry]:
        return [*self._slots.values(), *self._awaiting_input.values()]

    def was_evicted(self, task_id: str) -> bool:
        return task_id in self._evicted

    def require_room(self) -> TaskEntry | None:
        """The task to evict for a new one, if any must go: the oldest, fetched ones first."""
        if len(self._slots) < self._size:
            return None
        entry = min(self._slots.values(), key=lambda entry: (entry.kept_for(), not entry.fetched))
        if wait := entry.kept_for():
            raise QueueFull(
                f"all {self._size} task slots (MAX_TASKS) hold work or results not yet fetched",
                _RETRY_WHILE_WORKING_SECONDS if math.isinf(wait) else math.ceil(wait),
            )
        return entry

    def add(self, entry: TaskEntry) -> None:
        if evicted := self.require_room():
            self._evict(self._slots, evicted)
        self._awaiting_input.pop(entry.task.id, None)
        self._slots[entry.task.id] = entry

    def add_awaiting_input(self, entry: TaskEntry) -> list[TaskEntry]:
        """Returns the oldest tasks that await input, if there are now too many."""
        self._slots.pop(entry.task.id, None)
        self._awaiting_input[entry.task.id] = entry
        ended = [held for held in self._awaiting_input.values() if held.task.state.finished]
        for held in ended[:-MAX_AWAITING_INPUT]:
            self._evict(self._awaiting_input, held)
        waiting = [
            held
            for held in self._awaiting_input.values()
            if held.task.state is State.INPUT_REQUIRED
        ]
        return waiting[:-MAX_AWAITING_INPUT]

    def _evict(self, entries: dict[str, TaskEntry], entry: TaskEntry) -> None:
        del entries[entry.task.id]
        self._evicted[entry.task.id] = None
        if len(self._evicted) > REMEMBERED_IDS:
            self._evicted.popitem(last=False)


def _matches(task: Task, query: TaskQuery) -> bool:
    return (
        query.context_id in (None, task.context_id)
        and (not query.states or task.state in query.states)
        and query.skill_id in (None, task.request.skill_id)
        and (query.repository is None or query.repository.lower() == task.request.repository)
        and query.number in (None, task.request.number)
        and (query.updated_since is None or task.updated_at >= query.updated_since)
        and all(word in task.search_text for word in query.words)
    )


def _require_awaiting_input(task: Task) -> None:
    if task.state is not State.INPUT_REQUIRED:
        raise TaskConflict(f"task {task.id} is {task.state}, and takes no more input")
