"""GitHub as a forge. PyGithub is slow to import, so it is loaded when the first task needs it."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from cloud_agents.forge.protocol import Repository
from cloud_agents.forge.records import RepoPermissions, Site
from cloud_agents.lazy import preload
from cloud_agents.settings.groups import ForgeSettings

if TYPE_CHECKING:
    from cloud_agents.forge.github.repository import GitHubClient

_CLOUD_API = re.compile(r"https://api\.(github\.com|[\w-]+\.ghe\.com)")
_SERVER_API = re.compile(r"https://([\w.-]+)(?::\d+)?/api/v3")


def github_site(settings: ForgeSettings) -> Site:
    """The host is unknown for an address that may be a proxy's."""
    url = settings.github_api_url.lower()
    known = _CLOUD_API.fullmatch(url) or _SERVER_API.fullmatch(url)
    return Site(host=known[1] if known else None, setting="GITHUB_API_URL")


class GitHubForge:
    def __init__(self, settings: ForgeSettings) -> None:
        self.site = github_site(settings)
        self._settings = settings
        self._client: GitHubClient | None = None

    @asynccontextmanager
    async def open(self, repo_name: str) -> AsyncIterator[Repository]:
        client = await self._load_client()
        async with client.open(repo_name) as repository:
            yield repository

    async def access(self, repo_name: str | None = None) -> RepoPermissions:
        client = await self._load_client()
        return await client.access(repo_name)

    async def _load_client(self) -> "GitHubClient":
        if self._client is None:
            await preload("cloud_agents.forge.github.repository")
            from cloud_agents.forge.github.repository import GitHubClient

            self._client = self._client or GitHubClient(self._settings)
        return self._client
