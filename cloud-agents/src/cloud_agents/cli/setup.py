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
from pydantic import TypeAdapter, ValidationError

from cloud_agents.cli import ENV_FILE, printable
from cloud_agents.cli.console import err, load_settings, out
from cloud_agents.errors import AgentError
from cloud_agents.forge.gitea.tracker import GiteaTrackers
from cloud_agents.forge.github import app_manifest
from cloud_agents.forge.github.app_manifest_page import ManifestPage
from cloud_agents.forge.references import RepoName
from cloud_agents.repo_config import CONFIG_FILE, AutopilotConfig
from cloud_agents.settings import Settings
from cloud_agents.settings.loading import default_file
from cloud_agents.settings.saving import save_settings

app = typer.Typer()
setup = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(setup, name="setup")

_MAX_APP_NAME = 34
_LABEL = AutopilotConfig().label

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
    if settings.gitea_url:
        raise AgentError("GITEA_URL is set, and the settings name one forge: unset it for GitHub")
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
        f"Put the label `{_LABEL}` on an issue, or comment `@{created.slug} fix`.",
    )


@setup.command()
def gitea(
    repositories: Annotated[list[str], typer.Argument(help="Each as OWNER/REPO.")],
    url: Url = None,
    label: Annotated[str, typer.Option(help="The label that starts a fix.")] = _LABEL,
) -> None:
    """Create each repository's label and webhook. A webhook takes an administrator's token."""
    webhook_url, names = _webhook_url(url), list(dict.fromkeys(map(_repo_name, repositories)))
    if not (label := label.strip()):
        raise AgentError("--label must be a label's name, such as agent")
    file = _SettingsFile()
    settings = file.settings
    if not settings.gitea_url:
        raise AgentError(f"set GITEA_URL and GITEA_TOKEN first, in {file.path}")
    secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else ""
    if webhook_url and not secret:
        file.save({"WEBHOOK_SECRET": (secret := secrets.token_hex(32))})

    async def install() -> None:
        trackers = GiteaTrackers(settings)
        for name in names:
            await trackers.install(name, webhook_url, secret, label)
            out.print(f"{name} has the label{' and the webhook' if webhook_url else ''}.")

    asyncio.run(install())
    config = f"Set `label` to `{label}` under [autopilot], in each repository's {CONFIG_FILE}."
    _print_steps(
        *([] if label == _LABEL else [config]),
        _start_step(settings.allowed_repos or names, webhook_url),
        f"Put the label `{label}` on an issue.",
    )
    if webhook_url:
        out.print(
            "\nGitea delivers to a private address only if its [webhook] ALLOWED_HOST_LIST allows."
        )


def _repo_name(text: str) -> str:
    try:
        return TypeAdapter(RepoName).validate_python(text)
    except ValidationError:
        raise AgentError(f"{text} is not a repository's name: write OWNER/REPO") from None


class _SettingsFile:
    """It is written at once, so that nothing is created whose secret could not be saved."""

    def __init__(self) -> None:
        self.path = Path(os.environ.get(ENV_FILE) or default_file())
        self._exported = set(os.environ)
        save_settings(self.path, {})
        self.settings: Settings = load_settings()

    def save(self, values: Mapping[str, str]) -> None:
        save_settings(self.path, values)
        out.print(printable(f"Saved {', '.join(values)} in {self.path}."), soft_wrap=True)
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
