"""The commands that run a server, and the one that makes its key."""

import gc
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from cloud_agents.settings import Settings

app = typer.Typer()


@app.command()
def serve(
    agent: Annotated[Literal["coder", "reviewer"], typer.Argument(help="The agent to serve.")],
    host: Annotated[str, typer.Option(help="Beyond loopback, set auth too.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: PORT, or 8080.")
    ] = None,
) -> None:
    """Serve an agent over A2A, plain HTTP and MCP."""
    # Imports make many objects and no garbage: not to scan them saves a tenth of the start, and
    # keeps later collections short.
    gc.disable()
    from cloud_agents.factory import build_agent, open_engine
    from cloud_agents.server.app import serve as run

    gc.freeze()
    gc.enable()
    settings = _server_settings(**({} if port is None else {"port": port}))
    run(
        build_agent(agent, settings),
        settings,
        host,
        settings.port,
        partial(open_engine, settings=settings),
    )


@app.command()
def mcp(
    agent: Annotated[
        Literal["coder", "reviewer"] | None, typer.Argument(help="Default: both.")
    ] = None,
) -> None:
    """Offer the skills as MCP tools on standard input and output."""
    import asyncio

    from cloud_agents.agents import AgentId
    from cloud_agents.cli.remote_tools import remote_tools
    from cloud_agents.factory import build_agent, open_engine
    from cloud_agents.server.protocols.mcp import serve_stdio

    settings = _server_settings()
    chosen: list[AgentId] = [agent] if agent else ["coder", "reviewer"]
    agents = [build_agent(name, settings) for name in chosen]
    asyncio.run(
        serve_stdio(agents, settings, partial(open_engine, settings=settings), remote_tools())
    )


@app.command()
def keygen(
    path: Annotated[Path, typer.Argument(help="The new private key.")] = Path("card-key.pem"),
    algorithm: Annotated[Literal["ES256", "RS256"], typer.Option()] = "ES256",
) -> None:
    """Make a private key that signs the agent's card."""
    import shlex

    from cloud_agents.cli.session import out
    from cloud_agents.errors import AgentError
    from cloud_agents.server.signing import new_key

    pem = new_key(algorithm)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise AgentError(
            f"Cannot create {path}: {error.strerror}. Name a new file, in a folder that exists"
        ) from None
    with os.fdopen(descriptor, "wb") as file:
        file.write(pem)
    out.print(f"Wrote {path}. Keep it out of git, set PUBLIC_BASE_URL, and sign with it:")
    out.print(f'export CARD_SIGNING_KEY="$(cat {shlex.quote(str(path))})"', soft_wrap=True)


def _server_settings(**overrides: object) -> "Settings":
    from cloud_agents.cli.session import load_settings
    from cloud_agents.logs import configure_logging

    settings = load_settings(**overrides)
    configure_logging(settings.redactor, level=settings.log_level, as_json=True)
    return settings
