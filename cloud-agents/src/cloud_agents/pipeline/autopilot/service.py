"""The running autopilot: it takes deliveries and commands, and wakes the items' workflows."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from cloud_agents.agents import AgentId
from cloud_agents.client.connection import UnreachableError
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import Forge, is_allowed
from cloud_agents.forge.tracker import Hint, Trackers
from cloud_agents.pipeline.autopilot.agents import AGENT_ID, AgentTasks, LocalTasks
from cloud_agents.pipeline.autopilot.board import AutopilotBoard
from cloud_agents.pipeline.autopilot.state import Command
from cloud_agents.pipeline.autopilot.step import Steps
from cloud_agents.pipeline.autopilot.store import ItemStore
from cloud_agents.pipeline.autopilot.sweep import sweep
from cloud_agents.settings.groups import AutopilotSettings
from cloud_agents.tasks.database import DurableEngine
from cloud_agents.tasks.database.queue import Step
from cloud_agents.tasks.engine import EngineUnavailable
from cloud_agents.tasks.skill import Agent

if TYPE_CHECKING:
    from cloud_agents.pipeline.autopilot.remote_agents import RemoteTasks

log = logging.getLogger(__name__)

_SWEEPS_AT_ONCE = 4


def as_one_agent(agents: Sequence[Agent]) -> Agent:
    """A process has one durable engine. Reviews and merges get queues, so fixes delay neither."""
    queues = {"review": 8, "merge": 4}
    skills = [skill for agent in agents for skill in agent.skills]
    return Agent(
        id=AGENT_ID,
        name="Autopilot",
        description="Takes labelled issues to a merge, and reviews pull requests.",
        skills=[replace(s, queue=s.action) if s.action in queues else s for s in skills],
        concurrency=2,
        queues=queues,
        facts={name: fact for agent in agents for name, fact in agent.facts.items()},
        validation_context=agents[0].validation_context if agents else None,
    )


class Autopilot:
    def __init__(
        self,
        *,
        agent: Agent,
        remotes: Mapping[AgentId, "RemoteTasks"],
        open_engine: Callable[[Step], DurableEngine],
        forge: Forge,
        trackers: Trackers,
        settings: AutopilotSettings,
        allowed_repos: Sequence[str],
        public_url: str,
        poll_seconds: float,
    ) -> None:
        """`agent` has the skills of those that are not among the `remotes`."""
        self.agent = agent
        self.engine = open_engine(self._step)
        self.database = self.engine.transactions(threads=2)
        self.board = AutopilotBoard(self.database, self.command, remotes, forge.site)
        self._remotes = remotes
        self._allowed = allowed_repos
        self._poll_seconds = poll_seconds
        self._store = ItemStore(self.engine.queue)
        local = LocalTasks(agent, self.engine)
        agents: dict[AgentId, AgentTasks] = {"coder": local, "reviewer": local}
        self._steps = Steps(
            trackers=trackers,
            forge=forge,
            agents=agents | dict(remotes),
            store=self._store,
            database=self.database,
            settings=settings,
            public_url=public_url,
        )
        # Its own thread, so that no step delays the answer to a delivery.
        self._intake = self.engine.transactions(threads=1)
        self._unsaved: set[Hint] = set()
        self._saving: asyncio.Task[None] | None = None
        self._one_write = asyncio.Lock()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[DurableEngine]:
        async with AsyncExitStack() as stack:
            stack.callback(self.database.close)
            stack.callback(self._intake.close)
            log.info("Working as %s", await self._steps.trackers.account())
            for remote in self._remotes.values():
                stack.push_async_callback(remote.close)
                try:
                    await remote.connect()
                except UnreachableError as error:
                    log.warning("%s. It will be tried again", error)
            await stack.enter_async_context(self.engine)
            jobs = [
                (self._deliver, self._poll_seconds),
                (self._wake_for_local_tasks, self._poll_seconds),
                (self._sweep, self._steps.settings.sweep_seconds),
                *([(self._wake_for_remote_tasks, 4 * self._poll_seconds)] if self._remotes else []),
            ]
            for job, seconds in jobs:
                stack.callback(asyncio.create_task(_repeat(job, seconds)).cancel)
            yield self.engine

    async def receive(self, headers: Mapping[str, str], body: bytes) -> bool:
        """Store a signed delivery. False for one that is of no interest."""
        if not (hint := self._steps.trackers.read_delivery(headers, body)):
            return False
        self._require_allowed(hint.repo_name)
        self._unsaved.add(hint)
        self._saving = self._saving or asyncio.create_task(self._save_deliveries())
        await asyncio.shield(self._saving)
        return True

    async def command(self, repo_name: str, number: int, command: Command) -> int:
        """As if someone with write access had given it. Returns the item that takes it."""
        self._require_allowed(repo_name)
        number = await self.database.write(self._store.add_command, repo_name, number, command)
        self.engine.queue.wake()
        return number

    def _require_allowed(self, repo_name: str) -> None:
        if not is_allowed(repo_name, self._allowed):
            raise PermissionError(f"{repo_name} is not in ALLOWED_REPOS")

    async def _save_deliveries(self) -> None:
        """Those that arrive during one commit share the next."""
        async with self._one_write:
            hints, self._unsaved, self._saving = self._unsaved, set(), None
            await self._intake.write(self._store.add_deliveries, hints)

    async def _step(self, key: str, workflow_id: str) -> bool:
        again = await self._steps.take(key, workflow_id)
        asyncio.get_running_loop().call_later(0.02, self.engine.queue.wake)
        return again

    async def _deliver(self) -> None:
        delay = self._steps.settings.review_delay_seconds
        if await self.database.read(self._store.has_deliveries):
            while await self.database.write(self._store.deliver, delay):
                self.engine.queue.wake()

    async def _wake_for_local_tasks(self) -> None:
        await self._wake(await self.database.read(self._store.with_ended_tasks))

    async def _wake_for_remote_tasks(self) -> None:
        for item, task in (await self.database.read(self._store.running_tasks)).items():
            if (remote := self._remotes.get(task.agent)) and await remote.may_have_ended(task):
                await self._wake([item])

    async def _wake(self, items: Sequence[tuple[str, str]]) -> None:
        if items:
            await self.database.write(self._store.wake_for_tasks, items)
            self.engine.queue.wake()

    async def _sweep(self) -> None:
        names = iter(await self._steps.trackers.repositories())

        async def in_turn() -> None:
            for name in names:
                try:
                    await sweep(self._steps, name)
                except AgentError as error:
                    log.warning("%s could not be swept: %s", name, error)

        await asyncio.gather(*(in_turn() for _ in range(_SWEEPS_AT_ONCE)))


async def _repeat(job: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        try:
            with suppress(EngineUnavailable):
                await job()
        except Exception as error:
            log.warning(
                "%s. It will be tried again", error, exc_info=not isinstance(error, AgentError)
            )
        await asyncio.sleep(seconds)
