"""Gives an agent one case's task: through an engine in this process, or at its server."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from uuid import uuid4

from pydantic import BaseModel, Field

from cloud_agents.agents import AgentId
from cloud_agents.client.connection import ClientAuth
from cloud_agents.factory import build_agent
from cloud_agents.llm.factory import open_model
from cloud_agents.pipeline.workers import Worker, in_process, over_a2a
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import Usage


class Attempt(BaseModel):
    """How one task ended."""

    id: str = Field(default_factory=lambda: str(uuid4()))
    result: dict[str, Any] | None = None
    error: str | None = None
    detail: dict[str, Any] = {}

    @property
    def usage(self) -> Usage:
        return Usage.model_validate(self.detail.get("usage", {}))

    @property
    def seconds(self) -> float:
        return float(self.detail.get("seconds", 0))


Ask = Callable[[Mapping[str, object]], Awaitable[Attempt]]


@asynccontextmanager
async def agent_here(
    agent_id: AgentId, settings: Settings, local_repos: tuple[str, ...], jobs: int
) -> AsyncIterator[Ask]:
    await open_model(settings).check()
    ours = {
        "local_repos": local_repos,
        "allowed_repos": (),
        "max_concurrent_tasks": jobs,
        "max_tasks": max(jobs, settings.max_tasks),
    }
    settings = settings.model_copy(update=ours)
    async with in_process(build_agent(agent_id, settings), settings) as worker:
        yield partial(_ask, worker)


@asynccontextmanager
async def agent_at(agent_id: AgentId, url: str, access: ClientAuth) -> AsyncIterator[Ask]:
    async with over_a2a(agent_id, url, access) as worker:
        yield partial(_ask, worker)


async def _ask(worker: Worker, params: Mapping[str, object]) -> Attempt:
    report = await worker(params, _ignore)
    return Attempt(result=report.result or None, error=report.error, detail=report.detail)


async def _ignore(step: str) -> None:
    """An evaluation shows its progress by cases."""
