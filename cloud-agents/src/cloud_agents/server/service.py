"""The task operations that every protocol calls, so that each rule is applied in one place."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    aclosing,
    asynccontextmanager,
    suppress,
)
from typing import Any

from a2a.utils.errors import TaskNotFoundError

from cloud_agents.server.bodies import ID_PATTERN
from cloud_agents.server.call import Call, translate_errors
from cloud_agents.server.middleware.audit import AuditLog
from cloud_agents.server.middleware.auth import load_policy
from cloud_agents.server.middleware.limits import RateLimiter
from cloud_agents.settings.groups import ServerSettings
from cloud_agents.tasks.costs import CostQuery, CostTotal
from cloud_agents.tasks.engine import (
    Admission,
    Engine,
    EngineUnavailable,
    EventQuery,
    TaskPage,
    TaskQuery,
    follow,
    settle,
)
from cloud_agents.tasks.events import Event
from cloud_agents.tasks.skill import Agent
from cloud_agents.tasks.task import ParsedRequest, Task
from cloud_agents.text import counted

OpenEngine = Callable[[Agent], AbstractAsyncContextManager[Engine]]

_ID = re.compile(ID_PATTERN)


class TaskService:
    _engine: Engine

    def __init__(self, agent: Agent, settings: ServerSettings, open_engine: OpenEngine) -> None:
        self.agent = agent
        self.settings = settings
        self.limiter = RateLimiter(agent.id, settings)
        self.policy = load_policy(settings.access_policy_file)
        self.audit = AuditLog(
            agent.id, settings.redactor, lambda record: self._engine.record(record)
        )
        self._open_engine = open_engine

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._open_engine(self.agent) as self._engine:
            yield

    def handling(self, call: Call) -> AbstractContextManager[None]:
        """Wraps a protocol's work on a call: only a redacted `A2AError` can come out."""
        return translate_errors(call, self.settings.redactor)

    async def submit(
        self,
        call: Call,
        request: ParsedRequest,
        *,
        task_id: str | None = None,
        context_id: str | None = None,
        origin: dict[str, Any] | None = None,
    ) -> Task:
        call.task_id = task_id
        admit = self._admission(call, request)
        ids: dict[str, Any] = {"id": task_id, "context_id": context_id}
        chosen = {name: value for name, value in ids.items() if value}
        task = Task(owner=call.workspace, request=request, origin=origin or {}, **chosen)
        return call.record_task(await self._engine.submit(task, admit))

    async def resume(
        self, call: Call, task: Task, request: ParsedRequest, origin: dict[str, Any]
    ) -> Task:
        admit = self._admission(call, request)
        return call.record_task(
            await self._engine.resume(call.workspace, task.id, request, origin, admit)
        )

    async def get(self, call: Call, task_id: str) -> Task:
        return call.record_task(await self._engine.get(call.workspace, _checked_id(call, task_id)))

    async def cancel(self, call: Call, task_id: str) -> Task:
        return call.record_task(
            await self._engine.cancel(call.workspace, _checked_id(call, task_id))
        )

    async def events(self, call: Call, task_id: str, query: EventQuery) -> list[Event]:
        events = await self._engine.events(call.workspace, _checked_id(call, task_id), query)
        call.outcome = f"read {counted(len(events), 'event')}"
        return events

    async def costs(self, call: Call, query: CostQuery) -> list[CostTotal]:
        totals = await self._engine.costs(call.workspace, query)
        call.outcome = f"listed {counted(len(totals), 'total')}"
        return totals

    async def list(self, call: Call, query: TaskQuery) -> TaskPage:
        page, total = await self._engine.list(call.workspace, query), "many"
        if page.total is not None or not (page.more or query.before):
            total = str(page.total or len(page.tasks))
        call.outcome = f"listed {len(page.tasks)} of {total}"
        return page

    async def follow(
        self, call: Call, task: Task, after: int = 0, kinds: Collection[str] = ()
    ) -> AsyncGenerator[Event | Task, None]:
        """For a task from `get` or `submit`: its events after a `seq`, and its changes, live."""
        assert task.owner == call.workspace
        async with aclosing(follow(self._engine, task, after, kinds)) as stream:
            async for item in stream:
                yield call.record_task(item) if isinstance(item, Task) else item

    async def settle(
        self, call: Call, task: Task, on_step: Callable[[str], Awaitable[None]] | None = None
    ) -> Task:
        """Waits until the task ends or needs input.

        If the engine becomes unavailable, the task is returned as it was. It is still running,
        and a 503 would make the caller resend and create a duplicate.
        """
        with suppress(EngineUnavailable):
            task = await settle(self._engine, task, on_step)
        return call.record_task(task)

    def _admission(self, call: Call, request: ParsedRequest) -> Admission:
        """Applies the policy now, and the limits once the engine knows that the work is new."""
        caller, call.skill_id = call.caller, request.skill_id
        skill = self.agent.skill(request.skill_id or "") if request.problem is None else None
        if skill:
            repository = skill.resource(skill.input.model_validate(request.params))
            self.policy.check(call.workspace, skill.id, repository)

        async def admit() -> None:
            if caller and caller.authenticated:
                await self.limiter.count_task(caller, uses_model=bool(skill and skill.uses_model))

        return admit


def _checked_id(call: Call, task_id: str) -> str:
    call.task_id = task_id
    if not _ID.fullmatch(task_id):
        raise TaskNotFoundError("No task has this id: ids are 1 to 256 printable characters")
    return task_id
