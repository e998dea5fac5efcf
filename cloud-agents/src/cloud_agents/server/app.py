"""One factory makes either agent's service."""

import logging
import os
import socket
import threading
from contextlib import AsyncExitStack
from types import FrameType

import uvicorn
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from sse_starlette.sse import AppStatus
from starlette.routing import Route

from cloud_agents.errors import AgentError
from cloud_agents.server.access.identity import Identity, is_loopback
from cloud_agents.server.card import Card
from cloud_agents.server.desk import Desk, OpenEngine
from cloud_agents.server.discovery import discovery_router
from cloud_agents.server.gate import Gate
from cloud_agents.server.jsonrpc import DOCUMENTED_PATH, RPC_PATHS, jsonrpc_endpoint, request_schema
from cloud_agents.server.plain import json_body, plain_router
from cloud_agents.server.protocols.mcp import McpEndpoint
from cloud_agents.server.standard import CallContexts, Handler
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import Agent


def create_app(agent: Agent, settings: Settings, open_engine: OpenEngine) -> FastAPI:
    """The app's lifespan runs the engine."""
    desk, card = Desk(agent, settings, open_engine), Card(agent, settings)
    app = FastAPI(
        title=agent.name,
        description=agent.description,
        version=card.version,
        lifespan=lambda app: desk.open(),
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
    )
    app.add_middleware(Gate, desk=desk, identity=Identity(settings))

    handler, contexts = Handler(desk), CallContexts()
    [sdk_rpc] = create_jsonrpc_routes(handler, "/", contexts, enable_v0_3_compat=True)
    json_rpc = jsonrpc_endpoint(desk, sdk_rpc.endpoint)
    # Polls are most of the traffic, so they match first and skip FastAPI's work on parameters.
    app.router.routes[:0] = [
        Route(path, json_rpc, methods=["POST"]) for path in RPC_PATHS if path != DOCUMENTED_PATH
    ]
    # The gate checks the token. This only gives /docs its Authorize button.
    bearer = [Depends(HTTPBearer(auto_error=False))] if settings.auth_required else []
    described = json_body(request_schema(desk))
    app.post(DOCUMENTED_PATH, tags=["JSON-RPC"], dependencies=bearer, openapi_extra=described)(
        json_rpc
    )
    app.include_router(plain_router(desk), dependencies=bearer)
    app.include_router(discovery_router(agent, card, settings))
    app.router.routes.append(Route("/mcp", McpEndpoint(desk, card)))
    # Without the SDK's mount at /{tenant}: the token picks the workspace, never the path.
    rest = create_rest_routes(handler, contexts)
    app.router.routes.extend(route for route in rest if isinstance(route, Route))
    return app


log = logging.getLogger(__name__)

_LAST_SECONDS = 9.5


class Server(uvicorn.Server):
    """Stops the engine before the connections, where uvicorn would wait for those first.

    So callers who are waiting learn how their tasks ended, and the engine's 8 seconds begin at
    once: Cloud Run allows 10.
    """

    def __init__(self, app: FastAPI) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=1,
            # Longer than the 5 s between Revka's polls, or it would reuse a closing connection.
            timeout_keep_alive=75,
        )
        super().__init__(config)
        self._app = app
        self._running = AsyncExitStack()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._running.enter_async_context(self._app.router.lifespan_context(self._app))
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._running.aclose()
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn would raise the signal again at its end, and so skip the flush of the traces."""
        if self.should_exit:
            return
        self.should_exit = True
        # That flush, or a thread, may wait for a service that is silent.
        deadline = threading.Timer(_LAST_SECONDS, _give_up)
        deadline.daemon = True
        deadline.start()


def _give_up() -> None:
    log.error("Still not stopped after %g s: ending now", _LAST_SECONDS)
    os._exit(1)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise AgentError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another"
        ) from None
    # asyncio sets this only on sockets of its own making. Without it, replies wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(agent: Agent, settings: Settings, host: str, port: int, open_engine: OpenEngine) -> None:
    if settings.loopback_only and not is_loopback(host):
        raise AgentError(
            f"Anyone who reaches {host} could use this agent and its GitHub token. Set AUTH_TOKEN "
            "or AUTH_JWKS_URL, or ALLOW_UNAUTHENTICATED=true if something in front checks callers"
        )
    server = Server(create_app(agent, settings, open_engine))
    # Otherwise a signal cuts each stream before its last event.
    AppStatus.enable_automatic_graceful_drain = False
    with listen(host, port) as listener:
        where = f"[{host}]" if ":" in host else host
        log.info("%s listens on http://%s:%d", agent.name, where, listener.getsockname()[1])
        server.run([listener])
