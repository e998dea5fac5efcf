"""The front desk. Every door brings its calls here, so each rule is applied in one place."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    aclosing,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from typing import Any

from a2a.utils.errors import TaskNotFoundError

from cloud_agents.server.access.audit import call_record, log_record
from cloud_agents.server.access.policy import load_policy
from cloud_agents.server.access.quotas import Quotas
from cloud_agents.server.bodies import ID_PATTERN
from cloud_agents.server.call import Call, Caller
from cloud_agents.server.errors import Refusal, as_a2a_error
from cloud_agents.settings import Settings
from cloud_agents.tasks.engine import (
    Admission,
    Engine,
    EngineUnavailable,
    TaskPage,
    TaskQuery,
    settle,
)
from cloud_agents.tasks.skill import Agent
from cloud_agents.tasks.task import ParsedRequest, Task

OpenEngine = Callable[[Agent], AbstractAsyncContextManager[Engine]]

_ID = re.compile(ID_PATTERN)


class Desk:
    _engine: Engine

    def __init__(self, agent: Agent, settings: Settings, open_engine: OpenEngine) -> None:
        self._open_engine = open_engine
        self.agent = agent
        self.settings = settings
        self.quotas = Quotas(agent.id, settings)
        self._policy = load_policy(settings.access_policy_file)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._open_engine(self.agent) as self._engine:
            yield

    @contextmanager
    def call(self, door: str, method: str) -> Iterator[Call]:
        """Leaves one audit record, however the call ends."""
        call = Call(door, method)
        try:
            yield call
        finally:
            record = call_record(self.agent.id, call, self.settings.redactor)
            log_record(record)
            self._engine.record(record)

    @contextmanager
    def answering(self, call: Call) -> Iterator[None]:
        """Whatever goes wrong inside is noted on the call, and leaves as a redacted `A2AError`."""
        try:
            yield
        except Exception as cause:  # noqa: BLE001 - the SDKs would send its raw text to the caller
            error = as_a2a_error(cause)
            error.message = self.settings.redactor(error.message)
            error.args = (error.message,)
            if isinstance(error, Refusal):
                call.refusal, call.outcome, call.denial = error, "denied", error.message
            else:
                call.outcome = f"error: {error.message}"
            raise error from (None if error is cause else cause)

    def welcome(self, call: Call, caller: Caller) -> None:
        call.caller = caller
        self._policy.check_workspace(caller.workspace)

    async def submit(
        self,
        call: Call,
        order: ParsedRequest,
        *,
        task_id: str | None = None,
        context_id: str | None = None,
        origin: dict[str, Any] | None = None,
    ) -> Task:
        call.task_id = task_id
        admit = self._admission(call, order)
        ids: dict[str, Any] = {"id": task_id, "context_id": context_id}
        chosen = {name: value for name, value in ids.items() if value}
        task = Task(owner=call.workspace, request=order, origin=origin or {}, **chosen)
        return call.saw(await self._engine.submit(task, admit))

    async def resume(
        self, call: Call, task: Task, order: ParsedRequest, origin: dict[str, Any]
    ) -> Task:
        admit = self._admission(call, order)
        return call.saw(await self._engine.resume(call.workspace, task.id, order, origin, admit))

    async def get(self, call: Call, task_id: str) -> Task:
        return call.saw(await self._engine.get(call.workspace, _asked_for(call, task_id)))

    async def cancel(self, call: Call, task_id: str) -> Task:
        return call.saw(await self._engine.cancel(call.workspace, _asked_for(call, task_id)))

    async def list(self, call: Call, query: TaskQuery) -> TaskPage:
        page = await self._engine.list(call.workspace, query)
        call.outcome = f"listed {len(page.tasks)} of {page.total}"
        return page

    async def watch(self, call: Call, task: Task) -> AsyncGenerator[Task, None]:
        async with aclosing(self._engine.watch(call.workspace, task.id)) as changes:
            async for change in changes:
                yield call.saw(change)

    async def settle(
        self, call: Call, task: Task, on_step: Callable[[str], Awaitable[None]] | None = None
    ) -> Task:
        """Unsettled if the engine goes away: the task lives on, and a 503 would invite a twin."""
        with suppress(EngineUnavailable):
            task = await settle(self._engine, task, on_step)
        return call.saw(task)

    def _admission(self, call: Call, order: ParsedRequest) -> Admission:
        """Applies the policy now, and the limits once the engine knows that the work is new."""
        caller, call.skill_id = call.caller, order.skill_id
        skill = self.agent.skill(order.skill_id or "") if order.problem is None else None
        if skill:
            repository = skill.resource(skill.input.model_validate(order.params))
            self._policy.check(call.workspace, skill.id, repository)

        async def admit() -> None:
            if caller and caller.authenticated:
                await self.quotas.count_task(caller, uses_model=bool(skill and skill.uses_model))

        return admit


def _asked_for(call: Call, task_id: str) -> str:
    call.task_id = task_id
    if not _ID.fullmatch(task_id):
        raise TaskNotFoundError("No task has such an id: ids are 1 to 256 printable characters")
    return task_id
