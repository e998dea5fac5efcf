"""`cloud-agents setup`: connects the autopilot to a forge."""

import asyncio
import os
import re
import secrets
import shlex
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from cloud_agents.cli import ENV_FILE, printable
from cloud_agents.cli.console import err, load_settings, out
from cloud_agents.errors import AgentError
from cloud_agents.forge.github import app_manifest
from cloud_agents.forge.github.app_manifest_page import ManifestPage
from cloud_agents.settings import Settings
from cloud_agents.settings.loading import default_file
from cloud_agents.settings.saving import save_settings

app = typer.Typer()
setup = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(setup, name="setup")

_MAX_APP_NAME = 34

Url = Annotated[
    str | None,
    typer.Option(help="Where the forge reaches the autopilot. Without it, serve with --poll."),
]


@setup.command()
def github(
    url: Url = None,
    org: Annotated[
        str | None, typer.Option(help="The organisation that owns the repositories. Default: you.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Create an App though the settings name one.")
    ] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Of the page, to forward over SSH. Default: any.")
    ] = 0,
) -> None:
    """Create a GitHub App in the browser, and save its credentials in the settings file."""
    webhook_url = _webhook_url(url)
    if org and not re.fullmatch(r"[\w-]+", org, re.ASCII):
        raise AgentError("--org must be the organisation's name in its address, such as acme")
    file = _SettingsFile()
    settings = file.settings
    if settings.github_app_id and not replace:
        raise AgentError(
            f"GITHUB_APP_ID is set already, to {settings.github_app_id}: "
            "add --replace to create another App"
        )
    # Names are unique across GitHub, which offers to change this one.
    name = f"{org or secrets.token_hex(3)}-cloud-agents"[:_MAX_APP_NAME]
    manifest = app_manifest.manifest(settings, name, webhook_url)
    with ManifestPage(app_manifest.creation_url(settings, org), manifest, port) as page:
        out.print(
            f"Open this in a browser that is signed in to GitHub:\n{page.url}", soft_wrap=True
        )
        if sys.stdout.isatty() and "SSH_CONNECTION" not in os.environ:
            typer.launch(page.url)
        code = page.wait_for_code()
    created = asyncio.run(app_manifest.convert(settings, code))
    values = {"GITHUB_APP_ID": created.id, "GITHUB_APP_PRIVATE_KEY": created.private_key}
    if created.webhook_secret:
        values["WEBHOOK_SECRET"] = created.webhook_secret
    file.save(values)
    _print_steps(
        f"Install {created.slug} on your repositories: {created.install_url}",
        _start_step(settings.allowed_repos or [f"{created.owner}/*"], webhook_url),
        f"Put the label `agent` on an issue, or comment `@{created.slug} fix`.",
    )


class _SettingsFile:
    """It is written at once, so that nothing is created whose secret could not be saved."""

    def __init__(self) -> None:
        self._path = Path(os.environ.get(ENV_FILE) or default_file())
        self._exported = set(os.environ)
        save_settings(self._path, {})
        self.settings: Settings = load_settings()

    def save(self, values: Mapping[str, str]) -> None:
        save_settings(self._path, values)
        out.print(printable(f"Saved {', '.join(values)} in {self._path}."), soft_wrap=True)
        for name in sorted(self._exported & values.keys()):
            err.print(f"note: {name} is also set in this shell, which wins over the file: unset it")


def _webhook_url(url: str | None) -> str | None:
    if url is None:
        return None
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.username or parts.query or parts.fragment:
        raise AgentError(
            "--url must be the autopilot's address, such as https://agents.example.com"
        )
    path = parts.path.rstrip("/").removesuffix("/webhook")
    return parts._replace(path=f"{path}/webhook").geturl()


def _start_step(allowed: Collection[str], webhook_url: str | None) -> str:
    file = os.environ.get(ENV_FILE)
    words = [*(["--env-file", file] if file else []), "serve", "autopilot"]
    command = shlex.join(["cloud-agents", *words, *([] if webhook_url else ["--poll"])])
    where = f", where {webhook_url} reaches it" if webhook_url else ""
    repos = shlex.quote(",".join(allowed))
    return f"Start the autopilot{where}:\n     ALLOWED_REPOS={repos} {command}"


def _print_steps(*steps: str) -> None:
    out.print("\nNext:")
    for number, step in enumerate(steps, 1):
        out.print(printable(f"  {number}. {step}"), soft_wrap=True)
