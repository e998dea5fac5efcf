"""The demo's repository, its issue, and the servers."""

import asyncio
import os
import secrets
import socket
import sys
import tomllib
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import httpx

from cloud_agents.agents import AgentId
from cloud_agents.errors import AgentError
from cloud_agents.forge.git import Git
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.forge.records import Issue
from cloud_agents.settings.groups import (
    AutopilotSettings,
    DatabaseSettings,
    ForgeSettings,
    ServerSettings,
)

REPO_NAME = "demo/shop"

_START_SECONDS = 120


def read_shop() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("shop.toml").read_text("utf-8"))


async def make_shop(folder: Path) -> Issue:
    shop = read_shop()
    for name, text in shop["files"].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    git = Git(folder)
    await git.run("init", "--initial-branch=main")
    await git.run("add", "--all")
    await git.run("commit", "--message=Open the shop")
    return await LocalRepository(REPO_NAME, folder).open_issue(**shop["issue"])


@dataclass(frozen=True)
class DemoServers:
    shop: Path
    logs: Path
    scripted: bool
    token: str = field(default_factory=secrets.token_urlsafe)
    """Required even on loopback, since the servers can spend the user's model quota."""

    def start(self, agent_id: AgentId) -> AbstractAsyncContextManager[str]:
        forge = {"LOCAL_REPOS": f"{REPO_NAME}={self.shop}", "AUTH_TOKEN": self.token}
        return start_server(agent_id, forge, self.logs, scripted=self.scripted)


@asynccontextmanager
async def start_server(
    name: str, settings: Mapping[str, str], logs: Path, *, scripted: bool
) -> AsyncIterator[str]:
    """Yields the server's URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", logs / f"{name}.log"
    with log.open("wb") as output:
        server = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "cloud_agents", "serve", name, f"--port={port}"),
            env={**_environment(scripted), "PUBLIC_BASE_URL": url, **settings},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        if not await _wait_until_healthy(url, server):
            raise AgentError(f"the {name} did not start:\n{log.read_text('utf-8')[-2000:]}")
        yield url
    finally:
        with suppress(ProcessLookupError):
            server.terminate()
        await server.wait()


def _environment(scripted: bool) -> dict[str, str]:
    """The user's model and sandbox apply; their database, access rules and forge do not."""
    groups = (ServerSettings, DatabaseSettings, ForgeSettings, AutopilotSettings)
    overrides = {name.upper(): "" for group in groups for name in group.model_fields}
    if scripted:
        script = str(files(__package__) / "script.json")
        overrides |= {"MODEL_SCRIPT": script, "MODEL_TOOLS": "true"}
    return {**os.environ, **overrides, "REVIEWER_DATASTORE_ID": ""}


async def _wait_until_healthy(url: str, server: asyncio.subprocess.Process) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_SECONDS), httpx.AsyncClient(trust_env=False) as http:
            while server.returncode is None:
                with suppress(httpx.TransportError):
                    return (await http.get(f"{url}/health")).is_success
                await asyncio.sleep(0.1)
    return False
