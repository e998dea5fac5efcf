"""The autopilot's HTTP server: its webhook, its console, and routes that read its tasks.

It may be public with no auth set. Only the webhook and health then answer other machines.
"""

from importlib import metadata

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from starlette.routing import Route

from cloud_agents.pipeline.board import Board
from cloud_agents.server.app import (
    CARD_PATHS,
    HEALTH_PATHS,
    METRICS_PATH,
    add_auth,
    prometheus_metrics,
)
from cloud_agents.server.console import console_routes, is_console
from cloud_agents.server.middleware.auth import Authenticator
from cloud_agents.server.protocols.history import history_router
from cloud_agents.server.protocols.jsonrpc import READING_METHODS, RPC_PATHS, jsonrpc_endpoint
from cloud_agents.server.service import OpenEngine, TaskService
from cloud_agents.server.webhook import WEBHOOK_PATH
from cloud_agents.settings.groups import ServerSettings
from cloud_agents.tasks.skill import Agent


def create_autopilot_app(
    agent: Agent,
    settings: ServerSettings,
    open_engine: OpenEngine,
    board: Board,
    webhook: Route | None,
) -> FastAPI:
    service = TaskService(agent, settings, open_engine)
    authenticator = Authenticator(settings, is_public=True)
    app = FastAPI(title=agent.name, lifespan=lambda app: service.open(), openapi_url=None)
    add_auth(app, service, authenticator, _protocol_of)
    version = metadata.version("cloud-agents")

    async def health() -> JSONResponse:
        about = {"status": "ok", "agent": agent.name, "version": version}
        return JSONResponse({**agent.facts, **about})

    async def card() -> JSONResponse:
        """The command line looks for one before it reads tasks. It lists no skill."""
        about = {"name": agent.name, "description": agent.description, "version": version}
        return JSONResponse({**about, "capabilities": {}, "skills": []})

    routes = app.router.routes
    if webhook:
        routes.append(webhook)
    for path in HEALTH_PATHS:
        app.get(path)(health)
    for path in CARD_PATHS:
        app.get(path)(card)
    json_rpc = jsonrpc_endpoint(service, READING_METHODS)
    routes.extend(Route(path, json_rpc, methods=["POST"]) for path in RPC_PATHS)
    app.include_router(history_router(service))
    app.get(METRICS_PATH)(prometheus_metrics)
    routes.extend(console_routes(service, authenticator, board))
    return app


def _protocol_of(path: str) -> str | None:
    if path in (WEBHOOK_PATH, *HEALTH_PATHS) or is_console(path):
        return None
    return "jsonrpc" if path in RPC_PATHS else "plain"
