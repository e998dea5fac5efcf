"""One of our agents to give work to, in this process or behind a URL."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from cloud_agents.agents import AgentId
from cloud_agents.client.connection import ClientAuth
from cloud_agents.errors import AgentError
from cloud_agents.settings import Settings
from cloud_agents.tasks.engine import OnStep, settle
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.memory import MemoryEngine
from cloud_agents.tasks.skill import Agent
from cloud_agents.tasks.task import Task

_CANCEL_SECONDS = 10


@dataclass(frozen=True)
class Report:
    """How a task ended: with a result, or with an error."""

    result: dict[str, Any]
    detail: dict[str, Any]
    error: str | None = None

    def as_json(self) -> dict[str, Any]:
        return {**({"error": self.error} if self.error else self.result), "detail": self.detail}


Worker = Callable[[Mapping[str, Any], OnStep], Awaitable[Report]]


@asynccontextmanager
async def in_process(agent: Agent, settings: Settings) -> AsyncIterator[Worker]:
    """Always in memory: through a database, another instance could take this machine's work."""
    async with MemoryEngine(agent, settings) as engine:

        async def work(params: Mapping[str, Any], on_step: OnStep) -> Report:
            order = parse_request(agent, [dict(params)])
            if order.problem:
                raise AgentError(order.problem)
            task = await engine.submit(Task(owner="local", request=order))
            task = await settle(engine, task, on_step)
            return Report(task.result or {}, task.detail, task.error)

        yield work


@asynccontextmanager
async def over_a2a(agent_id: AgentId, url: str, access: ClientAuth) -> AsyncIterator[Worker]:
    from cloud_agents.client.dialects import OutgoingMessage
    from cloud_agents.client.remote import open_agent

    async with open_agent(url, access) as agent:
        if not any(skill.startswith(f"{agent_id}-") for skill in agent.card.skills):
            name = agent.card.fields["name"]
            raise AgentError(f"{url} is {name}, which has no {agent_id}'s skills")

        async def work(params: Mapping[str, Any], on_step: OnStep) -> Report:
            task = await agent.tasks.send(
                OutgoingMessage(text=json.dumps(params, ensure_ascii=False))
            )
            try:
                task = await agent.watch(task, on_step)
            finally:
                if not task.settled:  # Nobody would read its result, or count what it spent.
                    with suppress(AgentError, TimeoutError):
                        await asyncio.wait_for(agent.tasks.cancel(task.id), _CANCEL_SECONDS)
            result = dict(task.data or {})
            detail = result.pop("detail", {})
            if task.state == "completed":
                return Report(result, detail)
            reason = result.get("reason") or task.message or task.text or task.state
            return Report({}, detail, reason)

        yield work
