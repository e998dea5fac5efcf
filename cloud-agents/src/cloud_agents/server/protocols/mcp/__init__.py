"""The skills as MCP tools, over HTTP and over standard input and output."""

import asyncio
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from cloud_agents.errors import AgentError
from cloud_agents.lazy import preload
from cloud_agents.server.card import CardBuilder
from cloud_agents.server.protocols.mcp.tools import McpTool, agent_tools
from cloud_agents.server.service import OpenEngine, TaskService
from cloud_agents.settings.groups import ServerSettings
from cloud_agents.tasks.skill import Agent

if TYPE_CHECKING:
    from cloud_agents.server.protocols.mcp.server import ToolServer


class McpEndpoint:
    """The ASGI app at `/mcp`."""

    def __init__(self, service: TaskService, card: CardBuilder) -> None:
        self._service = service
        self._card = card
        self._server: ToolServer | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._server is None:
            try:
                self._server = await _load_server(self._service, self._card)
            except AgentError as error:
                missing = JSONResponse({"error": {"code": 501, "message": str(error)}}, 501)
                return await missing(scope, receive, send)
        return await self._server.over_http(scope, receive, send)


async def serve_stdio(
    agents: Sequence[Agent],
    settings: ServerSettings,
    open_engine: OpenEngine,
    more_tools: Sequence[McpTool] = (),
) -> None:
    """For a client that starts the process itself.

    Runs until the client closes standard input, or a signal ends the process.
    """
    agent = _combine(agents)
    service = TaskService(agent, settings, open_engine)
    server = await _load_server(service, CardBuilder(agent, settings), more_tools)
    async with service.open():
        serving, signalled = asyncio.create_task(server.over_stdio()), _next_signal()
        await asyncio.wait([serving, signalled], return_when=asyncio.FIRST_COMPLETED)
    if signalled.done():
        # Tasks and their commands have ended, but the thread that reads stdin cannot be stopped.
        signal.signal(signalled.result(), signal.SIG_DFL)
        signal.raise_signal(signalled.result())
    await serving


async def _load_server(
    service: TaskService, card: CardBuilder, more_tools: Sequence[McpTool] = ()
) -> "ToolServer":
    """Imports the MCP SDK, which is an extra and takes longer to import than all of start-up."""
    await preload("cloud_agents.server.protocols.mcp.server", extra="mcp")
    from cloud_agents.server.protocols.mcp.server import ToolServer

    return ToolServer(service, [*agent_tools(service, card), *more_tools], card.version)


def _next_signal() -> asyncio.Task[signal.Signals]:
    received: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, received.put_nowait, number)
    return asyncio.create_task(received.get())


def _combine(agents: Sequence[Agent]) -> Agent:
    """Several agents' skills share one list of tasks."""
    return Agent(
        id="-".join(agent.id for agent in agents),
        name=" and ".join(agent.name for agent in agents),
        description=" ".join(agent.description for agent in agents),
        skills=[skill for agent in agents for skill in agent.skills],
        concurrency=min(agent.concurrency for agent in agents),
        validation_context=agents[0].validation_context,
    )
