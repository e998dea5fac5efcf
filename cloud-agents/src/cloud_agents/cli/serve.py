"""`cloud-agents serve`."""

import asyncio
from functools import partial
from typing import Annotated, Literal

import typer

from cloud_agents.cli.console import load_server_settings
from cloud_agents.cli.options import with_auth_options
from cloud_agents.client.connection import ClientAuth
from cloud_agents.errors import AgentError
from cloud_agents.factory import build_agent, build_autopilot, open_engine
from cloud_agents.llm.factory import open_model
from cloud_agents.server.app import run_app
from cloud_agents.server.app import serve as run_server
from cloud_agents.server.autopilot import create_autopilot_app
from cloud_agents.server.webhook import webhook_route

app = typer.Typer()


@app.command()
@with_auth_options
def serve(
    agent: Annotated[
        Literal["coder", "reviewer", "autopilot"], typer.Argument(help="What to serve.")
    ],
    auth: ClientAuth,
    host: Annotated[str, typer.Option(help="Beyond loopback, set auth too.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: PORT, or 8080.")
    ] = None,
    poll: Annotated[
        bool, typer.Option("--poll", help="Autopilot: take no webhooks, and only ask the forge.")
    ] = False,
    coder: Annotated[
        str | None, typer.Option(help="Autopilot: a Coder's URL. Default: in process.")
    ] = None,
    reviewer: Annotated[
        str | None, typer.Option(help="Autopilot: a Reviewer's URL. Default: in process.")
    ] = None,
) -> None:
    settings = load_server_settings(**({} if port is None else {"port": port}))
    if agent != "autopilot":
        if poll or coder or reviewer:
            raise AgentError("--poll, --coder and --reviewer are for `serve autopilot`")
        engine = partial(open_engine, settings=settings)
        run_server(build_agent(agent, settings), settings, host, settings.port, engine)
        return

    secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else None
    if not (secret or poll):
        raise AgentError(
            "set WEBHOOK_SECRET, as `cloud-agents setup` does, or use --poll for no webhooks"
        )
    autopilot = build_autopilot(settings, {"coder": coder, "reviewer": reviewer}, auth)
    if autopilot.agent.skills:
        asyncio.run(open_model(settings).check())
    server = create_autopilot_app(
        autopilot.agent,
        settings,
        lambda agent: autopilot.open(),
        autopilot.board,
        None if poll or not secret else webhook_route(secret, autopilot.receive),
    )
    run_app(server, host, settings.port)
