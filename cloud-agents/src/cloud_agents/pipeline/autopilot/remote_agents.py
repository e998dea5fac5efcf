"""The autopilot's tasks on an agent at a URL. Separate, since the A2A SDK is slow to import."""

import asyncio
import json
import time
from contextlib import AsyncExitStack, suppress

from cloud_agents.agents import AgentId
from cloud_agents.client.connection import ClientAuth, RemoteError, UnreachableError
from cloud_agents.client.dialects import LegacyDialect, OutgoingMessage
from cloud_agents.pipeline.autopilot.state import TaskRecord
from cloud_agents.pipeline.remote import open_own_agent, outcome_of
from cloud_agents.pipeline.runner import TaskOutcome

_CALL_SECONDS = 60
_LONGEST_POLL_SECONDS = 15


class RemoteTasks:
    """Uses the one dialect in which the caller names a new task, so a resend starts no second."""

    def __init__(self, agent_id: AgentId, url: str, auth: ClientAuth) -> None:
        self._agent_id, self._url, self._auth = agent_id, url, auth
        self._stack = AsyncExitStack()
        self._connecting = asyncio.Lock()
        self._dialect: LegacyDialect | None = None
        self._polled_at: dict[str, float] = {}

    async def connect(self) -> LegacyDialect:
        async with self._connecting:
            if not self._dialect:
                opening = open_own_agent(self._agent_id, self._url, self._auth)
                self._dialect = (await self._stack.enter_async_context(opening)).legacy
            return self._dialect

    async def close(self) -> None:
        await self._stack.aclose()

    async def run(self, task: TaskRecord) -> TaskOutcome | None:
        text = json.dumps(task.request, ensure_ascii=False)
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                dialect = await self.connect()
                found = await dialect.send(OutgoingMessage(text=text, new_task_id=task.id))
        except UnreachableError:
            raise
        except RemoteError as refusal:
            return TaskOutcome(error=str(refusal))
        return outcome_of(found) if found.settled else None

    async def cancel(self, task: TaskRecord) -> TaskOutcome:
        dialect = await self.connect()
        try:
            with suppress(RemoteError):  # if it has ended, or was never sent, `get` says so
                await dialect.cancel(task.id)
            found = await dialect.get(task.id)
        except UnreachableError:
            raise
        except RemoteError as refusal:
            return TaskOutcome(error=str(refusal))
        if not found.settled:
            raise UnreachableError(f"{self._url} has not stopped task {task.id} yet")
        return outcome_of(found)

    async def may_have_ended(self, task: TaskRecord) -> bool:
        """Asks less often the longer the task takes."""
        now = time.time()
        self._polled_at = {
            id_: at for id_, at in self._polled_at.items() if now - at < _LONGEST_POLL_SECONDS
        }
        if now - self._polled_at.get(task.id, 0) < (now - task.started_at) / 5:
            return False
        self._polled_at[task.id] = now
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                return (await (await self.connect()).get(task.id)).settled
        except (UnreachableError, TimeoutError):
            return False
        except RemoteError:  # an agent with no database forgets its tasks when it restarts
            return True
