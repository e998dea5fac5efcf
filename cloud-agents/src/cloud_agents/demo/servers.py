"""The demo's repository, its issue, and the two servers."""

import asyncio
import os
import secrets
import socket
import sys
import tomllib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import httpx

from cloud_agents.agents import AgentId
from cloud_agents.errors import AgentError
from cloud_agents.forge.git import Git
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.forge.records import Issue
from cloud_agents.settings.groups import DatabaseSettings, ServerSettings

REPO_NAME = "demo/shop"

_START_SECONDS = 120


async def make_shop(folder: Path) -> Issue:
    shop = tomllib.loads(files(__package__).joinpath("shop.toml").read_text("utf-8"))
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

    @asynccontextmanager
    async def start(self, agent_id: AgentId) -> AsyncIterator[str]:
        """Yields the server's URL."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        log = self.logs / f"{agent_id}.log"
        with log.open("wb") as output:
            server = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "cloud_agents", "serve", agent_id, f"--port={port}"),
                env=self._environment(),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            url = f"http://127.0.0.1:{port}"
            if not await _wait_until_healthy(url, server):
                raise AgentError(f"the {agent_id} did not start:\n{log.read_text('utf-8')[-2000:]}")
            yield url
        finally:
            with suppress(ProcessLookupError):
                server.terminate()
            await server.wait()

    def _environment(self) -> dict[str, str]:
        # The user's model and sandbox apply; their database, access rules and repositories do not.
        unset = [*ServerSettings.model_fields, *DatabaseSettings.model_fields, "allowed_repos"]
        overrides = dict.fromkeys(map(str.upper, unset), "") | {
            "LOCAL_REPOS": f"{REPO_NAME}={self.shop}",
            "GITEA_URL": "",
            "AUTH_TOKEN": self.token,
            "REVIEWER_DATASTORE_ID": "",
        }
        if self.scripted:
            overrides |= {
                "MODEL_SCRIPT": str(files(__package__) / "script.json"),
                "MODEL_TOOLS": "true",
            }
        return {**os.environ, **overrides}


async def _wait_until_healthy(url: str, server: asyncio.subprocess.Process) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_SECONDS), httpx.AsyncClient(trust_env=False) as http:
            while server.returncode is None:
                with suppress(httpx.TransportError):
                    return (await http.get(f"{url}/health")).is_success
                await asyncio.sleep(0.1)
    return False
