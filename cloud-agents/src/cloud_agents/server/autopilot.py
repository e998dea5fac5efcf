"""The autopilot's HTTP server. It offers no skill, so it may be public with no auth set."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from importlib import metadata

from fastapi import FastAPI
from fastapi.responses import JSONResponse

from cloud_agents.server.app import HEALTH_PATHS
from cloud_agents.server.webhook import Receive, webhook_route
from cloud_agents.tasks.skill import Agent


def create_autopilot_app(
    agent: Agent,
    lifespan: Callable[[], AbstractAsyncContextManager[None]],
    receive: Receive,
    webhook_secret: str | None,
) -> FastAPI:
    """With no secret there is no webhook."""
    app = FastAPI(title=agent.name, lifespan=lambda app: lifespan(), openapi_url=None)
    about = {"status": "ok", "agent": agent.name, "version": metadata.version("cloud-agents")}

    async def health() -> JSONResponse:
        return JSONResponse({**agent.facts, **about})

    if webhook_secret:
        app.router.routes.append(webhook_route(webhook_secret, receive))
    for path in HEALTH_PATHS:
        app.add_api_route(path, health)
    return app
