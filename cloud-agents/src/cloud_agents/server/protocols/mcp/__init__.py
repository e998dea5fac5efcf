"""`/mcp`, which imports the SDK at its first request: that takes longer than all of start-up."""

import asyncio
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from cloud_agents.errors import AgentError
from cloud_agents.lazy import preload
from cloud_agents.server.card import Card
from cloud_agents.server.desk import Desk, OpenEngine
from cloud_agents.server.protocols.mcp.tools import Tool, agent_tools
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import Agent

if TYPE_CHECKING:
    from cloud_agents.server.protocols.mcp.server import ToolServer


class McpEndpoint:
    def __init__(self, desk: Desk, card: Card) -> None:
        self._desk = desk
        self._card = card
        self._server: ToolServer | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._server is None:
            try:
                await preload("cloud_agents.server.protocols.mcp.server", extra="mcp")
            except AgentError as error:
                missing = JSONResponse({"error": {"code": 501, "message": str(error)}}, 501)
                return await missing(scope, receive, send)
            from cloud_agents.server.protocols.mcp import server

            tools = agent_tools(self._desk, self._card)
            self._server = server.ToolServer(self._desk, tools, self._card.version)
        return await self._server.over_http(scope, receive, send)


async def serve_stdio(
    agents: Sequence[Agent],
    settings: Settings,
    open_engine: OpenEngine,
    more_tools: Sequence[Tool] = (),
) -> None:
    """Runs until the client closes standard input, or a signal ends the process."""
    await preload("cloud_agents.server.protocols.mcp.server", extra="mcp")
    from cloud_agents.server.protocols.mcp.server import ToolServer

    agent = _as_one(agents)
    desk, card = Desk(agent, settings, open_engine), Card(agent, settings)
    server = ToolServer(desk, [*agent_tools(desk, card), *more_tools], card.version)
    async with desk.open():
        serving, signalled = asyncio.create_task(server.over_stdio()), _next_signal()
        await asyncio.wait([serving, signalled], return_when=asyncio.FIRST_COMPLETED)
    if signalled.done():
        # The tasks and their commands have stopped, but a thread that reads stdin cannot be.
        signal.signal(signalled.result(), signal.SIG_DFL)
        signal.raise_signal(signalled.result())
    await serving


def _next_signal() -> asyncio.Task[signal.Signals]:
    received: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, received.put_nowait, number)
    return asyncio.create_task(received.get())


def _as_one(agents: Sequence[Agent]) -> Agent:
    """Several agents' skills share one list of tasks."""
    return Agent(
        id="-".join(agent.id for agent in agents),
        name=" and ".join(agent.name for agent in agents),
        description=" ".join(agent.description for agent in agents),
        skills=[skill for agent in agents for skill in agent.skills],
        concurrency=min(agent.concurrency for agent in agents),
        validation_context=agents[0].validation_context,
    )
