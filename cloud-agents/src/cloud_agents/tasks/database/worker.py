"""Works on the tasks that DBOS gives this instance."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from cloud_agents.errors import AgentError
from cloud_agents.settings import Settings
from cloud_agents.tasks.database.changes import Changes
from cloud_agents.tasks.database.claims import Claim
from cloud_agents.tasks.database.database import Transactions, patiently
from cloud_agents.tasks.database.heartbeat import Heartbeat
from cloud_agents.tasks.database.queue import Queue
from cloud_agents.tasks.database.rows import Rows, Stored, digest
from cloud_agents.tasks.database.run import Run
from cloud_agents.tasks.execution import failure_reason, queue_timeout
from cloud_agents.tasks.skill import Agent, Skill
from cloud_agents.tasks.task import ParsedRequest, State

_SUSPECT_AFTER_TRIES = 2
# DBOS frees a slot just after the work in it has returned.
_SLOT_FREE_SECONDS = 0.02


def skill_for(agent: Agent, request: ParsedRequest) -> Skill[Any, Any]:
    if skill := agent.skill(request.skill_id or ""):
        return skill
    raise AgentError(f"this release of the agent has no skill {request.skill_id}")


async def lock_for(agent: Agent, request: ParsedRequest) -> str:
    skill = skill_for(agent, request)
    return digest(await skill.lock(skill.input.model_validate(request.params)))


@dataclass(kw_only=True)
class Worker:
    agent: Agent
    settings: Settings
    rows: Rows
    queue: Queue
    database: Transactions
    changes: Changes
    heartbeat: Heartbeat
    stopping: bool = False
    _jobs: set[asyncio.Task[None]] = field(default_factory=set)
    _runs: set[Run] = field(default_factory=set)
    _one_suspect: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def work(self, key: str, workflow_id: str) -> None:
        if not self.stopping:
            claim = Claim(self.rows, self.queue, self.settings, key, workflow_id)
            job = asyncio.create_task(self._job(claim))
            self._jobs.add(job)
            job.add_done_callback(self._jobs.discard)
            # DBOS cancels its calls as it stops, but `stop` decides when the jobs end.
            await asyncio.shield(job)
        if self.stopping:
            raise asyncio.CancelledError  # The workflow keeps its place, for another instance.
        self.changes.announce(key)
        asyncio.get_running_loop().call_later(_SLOT_FREE_SECONDS, self.queue.wake)

    async def stop(self, seconds: float) -> bool:
        """Stop every run, giving writes to the forge this long. Says whether one was cut short."""
        self.stopping = True
        for run in self._runs:
            run.hand_back()
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=seconds)
        for job in self._jobs:
            job.cancel()
        return any(run.writing for run in self._runs)

    async def _job(self, claim: Claim) -> None:
        try:
            if stored := await patiently(lambda: self.database.read(claim.read)):
                await self._advance(claim, stored)
        except Exception as error:  # noqa: BLE001 - a task that is accepted must end
            reason = failure_reason(error, self.settings)
            await patiently(lambda: self.database.write(claim.end, State.FAILED, reason))

    async def _advance(self, claim: Claim, stored: Stored) -> None:
        skill = skill_for(self.agent, stored.task.request)
        if stored.lock is None:
            try:
                async with asyncio.timeout(self.settings.queue_timeout_seconds):
                    lock = await lock_for(self.agent, stored.task.request)
            except TimeoutError:
                raise AgentError(queue_timeout(self.settings)) from None
            await patiently(lambda: self.database.write(claim.queue_behind, lock))
            return
        # A task that kills its instance uses up its neighbours' tries too, unless kept from them.
        async with self._one_suspect if stored.tries >= _SUSPECT_AFTER_TRIES else nullcontext():
            await self._run(skill, claim)

    async def _run(self, skill: Skill[Any, Any], claim: Claim) -> None:
        await self.heartbeat.until_trusted()
        if self.stopping:
            return
        stored = await patiently(lambda: self.database.write(claim.take))
        if stored is None or self.stopping:
            return
        self.changes.announce(claim.key)
        run = Run(
            skill,
            claim,
            stored,
            database=self.database,
            changes=self.changes,
            heartbeat=self.heartbeat,
        )
        self._runs.add(run)
        try:
            await run.finish()
        finally:
            self._runs.remove(run)
