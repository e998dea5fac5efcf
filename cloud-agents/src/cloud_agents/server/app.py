"""An agent's HTTP server: its routes, and how it starts and stops."""

import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack
from types import FrameType

import uvicorn
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from sse_starlette.sse import AppStatus
from starlette.routing import Route

from cloud_agents.errors import AgentError
from cloud_agents.server.card import JWKS_PATH, CardBuilder, base_url
from cloud_agents.server.console import console_routes, is_console
from cloud_agents.server.middleware.auth import Authenticator, AuthMiddleware, is_loopback
from cloud_agents.server.protocols.a2a import A2AHandler, CallContextBuilder
from cloud_agents.server.protocols.history import history_router
from cloud_agents.server.protocols.jsonrpc import (
    DOCUMENTED_PATH,
    RPC_PATHS,
    jsonrpc_endpoint,
    native_methods,
    request_schema,
)
from cloud_agents.server.protocols.mcp import McpEndpoint
from cloud_agents.server.protocols.rest import json_body, rest_router
from cloud_agents.server.service import OpenEngine, TaskService
from cloud_agents.settings.groups import ServerSettings
from cloud_agents.tasks.metrics import metrics
from cloud_agents.tasks.skill import Agent

log = logging.getLogger(__name__)

CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json", "/agent-card.json")
DISCOVERY_PATHS = (*CARD_PATHS, JWKS_PATH, "/docs", "/openapi.json")
# Cloud Run reserves /healthz.
HEALTH_PATHS = ("/health", "/healthz")
MCP_PATH = "/mcp"
METRICS_PATH = "/metrics"

_STOP_TIMEOUT_SECONDS = 9.5


def serve(
    agent: Agent, settings: ServerSettings, host: str, port: int, open_engine: OpenEngine
) -> None:
    if settings.loopback_only and not is_loopback(host):
        raise AgentError(
            f"Anyone who reaches {host} could use this agent and its GitHub token. Set AUTH_TOKEN "
            "or AUTH_JWKS_URL, or ALLOW_UNAUTHENTICATED=true if something in front checks callers"
        )
    run_app(create_app(agent, settings, open_engine), host, port)


def run_app(app: FastAPI, host: str, port: int) -> None:
    server = Server(app)
    # Otherwise a signal cuts each stream before its last event.
    AppStatus.enable_automatic_graceful_drain = False
    with listen(host, port) as listener:
        where = f"[{host}]" if ":" in host else host
        log.info("%s listens on http://%s:%d", app.title, where, listener.getsockname()[1])
        server.run([listener])


def create_app(agent: Agent, settings: ServerSettings, open_engine: OpenEngine) -> FastAPI:
    """The app's lifespan runs the engine."""
    service, card = TaskService(agent, settings, open_engine), CardBuilder(agent, settings)
    app = FastAPI(
        title=agent.name,
        description=agent.description,
        version=card.version,
        lifespan=lambda app: service.open(),
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
    )
    authenticator = Authenticator(settings)
    add_auth(app, service, authenticator, _protocol_of)

    handler, contexts = A2AHandler(service), CallContextBuilder()
    [sdk_rpc] = create_jsonrpc_routes(handler, "/", contexts, enable_v0_3_compat=True)
    json_rpc = jsonrpc_endpoint(service, native_methods(service), sdk_rpc.endpoint)
    # Polls are most of the traffic, so they match first and skip FastAPI's work on parameters.
    app.router.routes[:0] = [
        Route(path, json_rpc, methods=["POST"]) for path in RPC_PATHS if path != DOCUMENTED_PATH
    ]
    # The middleware checks the token. This only gives /docs its Authorize button.
    bearer = [Depends(HTTPBearer(auto_error=False))] if settings.auth_required else []
    rpc_body = json_body(request_schema(service))
    app.post(DOCUMENTED_PATH, tags=["JSON-RPC"], dependencies=bearer, openapi_extra=rpc_body)(
        json_rpc
    )
    app.include_router(rest_router(service), dependencies=bearer)
    app.include_router(history_router(service), dependencies=bearer)
    app.get(METRICS_PATH, tags=["History"], dependencies=bearer)(prometheus_metrics)
    app.include_router(_discovery_router(agent, card, settings))
    app.router.routes.append(Route(MCP_PATH, McpEndpoint(service, card)))
    app.router.routes.extend(console_routes(service, authenticator))
    # Without the SDK's mount at /{tenant}: the token picks the workspace, never the path.
    a2a_routes = create_rest_routes(handler, contexts)
    app.router.routes.extend(route for route in a2a_routes if isinstance(route, Route))
    return app


def add_auth(
    app: FastAPI,
    service: TaskService,
    authenticator: Authenticator,
    protocol_of: Callable[[str], str | None],
) -> None:
    app.add_middleware(
        AuthMiddleware,
        redact=service.settings.redactor,
        authenticator=authenticator,
        policy=service.policy,
        limiter=service.limiter,
        audit=service.audit,
        protocol_of=protocol_of,
    )


async def prometheus_metrics() -> Response:
    """This instance's counts of tasks, model calls and cost, in Prometheus's text format."""
    return Response(metrics().as_text(), media_type="text/plain; version=0.0.4")


def _protocol_of(path: str) -> str | None:
    """The names are values of the audit field `door`, which cannot change.

    There, `plain` means our own REST routes, and `rest` means A2A's HTTP+JSON binding.
    """
    if path in RPC_PATHS:
        return "jsonrpc"
    if path in HEALTH_PATHS or is_console(path):
        return None
    if path in DISCOVERY_PATHS:
        return "discovery"
    if path == MCP_PATH:
        return "mcp"
    return "plain" if path.startswith("/a2a/task") or path == METRICS_PATH else "rest"


def _discovery_router(agent: Agent, card: CardBuilder, settings: ServerSettings) -> APIRouter:
    """The routes that need no token: the card, its keys, and health."""
    router = APIRouter(tags=["Discovery"])

    async def agent_card(request: Request) -> JSONResponse:
        """The A2A card, with each skill's input and output schema."""
        return JSONResponse(card.as_json(base_url(request, settings)))

    async def health() -> JSONResponse:
        """That the server is up, and what it found at start."""
        about = {"status": "ok", "agent": agent.name, "version": card.version}
        return JSONResponse({**agent.facts, **about})

    for paths, endpoint in ((CARD_PATHS, agent_card), (HEALTH_PATHS, health)):
        for path in paths:
            router.add_api_route(path, endpoint, include_in_schema=path == paths[0])

    @router.get(JWKS_PATH)
    async def public_keys() -> JSONResponse:
        """The keys that check the card's signatures."""
        return JSONResponse(card.public_keys)

    return router


class Server(uvicorn.Server):
    """Stops the engine before the connections, where uvicorn would wait for those first.

    Waiting callers then learn how their tasks ended, and the engine, which needs up to 8 seconds,
    starts stopping at once: Cloud Run allows 10.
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
        # That flush, or a thread, may hang on a service that does not respond.
        deadline = threading.Timer(_STOP_TIMEOUT_SECONDS, _force_exit)
        deadline.daemon = True
        deadline.start()


def _force_exit() -> None:
    log.error("Still not stopped after %g s: exiting now", _STOP_TIMEOUT_SECONDS)
    os._exit(1)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise AgentError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another port"
        ) from None
    # asyncio sets this only on sockets that it creates. Without it, replies wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
