"""Runs tasks on an agent at a URL. Separate from `runner`, since the A2A SDK is slow to import."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from cloud_agents.agents import AgentId
from cloud_agents.client.connection import ClientAuth
from cloud_agents.client.dialects import OutgoingMessage, RemoteTask
from cloud_agents.client.remote import RemoteAgent, open_agent
from cloud_agents.errors import AgentError
from cloud_agents.pipeline.runner import SkillRequest, TaskOutcome, TaskRunner, payload
from cloud_agents.tasks.engine import OnStep

_CANCEL_SECONDS = 10


@asynccontextmanager
async def open_own_agent(
    agent_id: AgentId, url: str, auth: ClientAuth
) -> AsyncIterator[RemoteAgent]:
    async with open_agent(url, auth) as agent:
        if not any(skill.startswith(f"{agent_id}-") for skill in agent.card.skills):
            name = agent.card.fields["name"]
            raise AgentError(f"{url} is {name}, which has no {agent_id}'s skills")
        yield agent


def outcome_of(task: RemoteTask) -> TaskOutcome:
    result = dict(task.data or {})
    detail = result.pop("detail", {})
    if task.state == "completed":
        return TaskOutcome(result=result or None, detail=detail)
    reason = result.get("reason") or task.message or task.text or task.state
    return TaskOutcome(error=reason, detail=detail)


@asynccontextmanager
async def remote_runner(agent_id: AgentId, url: str, auth: ClientAuth) -> AsyncIterator[TaskRunner]:
    async with open_own_agent(agent_id, url, auth) as agent:

        async def run(request: SkillRequest, on_step: OnStep) -> TaskOutcome:
            text = json.dumps(payload(request), ensure_ascii=False)
            task = await agent.tasks.send(OutgoingMessage(text=text))
            try:
                task = await agent.watch(task, on_step)
            finally:
                if not task.settled:  # Nobody would read its result, or count what it spent.
                    with suppress(AgentError, TimeoutError):
                        await asyncio.wait_for(agent.tasks.cancel(task.id), _CANCEL_SECONDS)
            return outcome_of(task)

        yield run
