"""How the autopilot runs tasks: without waiting for them, and safely twice."""

from contextlib import suppress
from typing import Protocol

from cloud_agents.pipeline.autopilot.state import TaskRecord
from cloud_agents.pipeline.runner import TaskOutcome
from cloud_agents.tasks.engine import Engine, TaskFinished, TaskNotFound
from cloud_agents.tasks.execution import CANCELED
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.skill import Agent
from cloud_agents.tasks.task import Task

AGENT_ID = "autopilot"
OWNER = "default"
"""The workspace of its tasks, which is also that of callers with `AUTH_TOKEN`."""


class AgentTasks(Protocol):
    async def run(self, task: TaskRecord) -> TaskOutcome | None:
        """Start it, unless it exists. None until it has ended."""

    async def cancel(self, task: TaskRecord) -> TaskOutcome:
        """Past its point of no return it runs to its end, and this gives its result."""


class LocalTasks:
    def __init__(self, agent: Agent, engine: Engine) -> None:
        self._agent = agent
        self._engine = engine

    async def run(self, task: TaskRecord) -> TaskOutcome | None:
        try:
            found = await self._engine.get(OWNER, task.id)
        except TaskNotFound:
            request = parse_request(self._agent, [task.request])
            found = await self._engine.submit(Task(owner=OWNER, id=task.id, request=request))
        return TaskOutcome.of(found) if found.state.settled else None

    async def cancel(self, task: TaskRecord) -> TaskOutcome:
        try:
            with suppress(TaskFinished):
                await self._engine.cancel(OWNER, task.id)
            return TaskOutcome.of(await self._engine.get(OWNER, task.id))
        except TaskNotFound:
            return TaskOutcome(error=CANCELED)
