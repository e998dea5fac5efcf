"""`cloud-agents keygen`."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from cloud_agents.cli.console import out
from cloud_agents.errors import AgentError
from cloud_agents.server.signing import new_key

app = typer.Typer()


@app.command()
def keygen(
    path: Annotated[Path, typer.Argument(help="The new private key.")] = Path("card-key.pem"),
    algorithm: Annotated[Literal["ES256", "RS256"], typer.Option()] = "ES256",
) -> None:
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
