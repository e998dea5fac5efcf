"""`cloud-agents serve`."""

from functools import partial
from typing import Annotated, Literal

import typer

from cloud_agents.cli.console import load_server_settings
from cloud_agents.factory import build_agent, open_engine
from cloud_agents.server.app import serve as run_server

app = typer.Typer()


@app.command()
def serve(
    agent: Annotated[Literal["coder", "reviewer"], typer.Argument(help="The agent to serve.")],
    host: Annotated[str, typer.Option(help="Beyond loopback, set auth too.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: PORT, or 8080.")
    ] = None,
) -> None:
    settings = load_server_settings(**({} if port is None else {"port": port}))
    run_server(
        build_agent(agent, settings),
        settings,
        host,
        settings.port,
        partial(open_engine, settings=settings),
    )
