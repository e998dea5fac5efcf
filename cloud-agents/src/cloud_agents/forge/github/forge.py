"""GitHub as a forge. PyGithub is imported when the first task needs it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import TYPE_CHECKING

from cloud_agents.forge.protocol import ForgeError, require_allowed
from cloud_agents.forge.records import RepoPermissions
from cloud_agents.lazy import preload
from cloud_agents.settings import Settings

if TYPE_CHECKING:
    from cloud_agents.forge.github.api import Api
    from cloud_agents.forge.github.credentials import AppMemory
    from cloud_agents.forge.github.repository import GitHubRepository


class GitHubForge:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._app: AppMemory | None = None

    @asynccontextmanager
    async def open(self, repo_name: str) -> AsyncIterator["GitHubRepository"]:
        require_allowed(repo_name, self._settings.allowed_repos)
        with closing(await self._connect(repo_name)) as api:
            from cloud_agents.forge.github.repository import GitHubRepository

            about = await api.get(f"/repos/{repo_name}", needs="Metadata: read")
            # GitHub answers for a repository's old name too, even after it changed owners.
            require_allowed(about["full_name"], self._settings.allowed_repos, formerly=repo_name)
            yield GitHubRepository(api, about, self._settings)

    async def access(self, repo_name: str | None = None) -> RepoPermissions:
        with closing(await self._connect(None)) as api:
            account = await api.credentials.account(api)
            if repo_name is None:
                return RepoPermissions(account=account, requests_left=await api.requests_left())
        try:
            async with self.open(repo_name) as repository:
                return await repository.access(account)
        except ForgeError as error:
            return RepoPermissions(
                account=account, can_read=False, can_push=False, problem=str(error)
            )

    async def _connect(self, repo_name: str | None) -> "Api":
        await preload("cloud_agents.forge.github.repository")
        from cloud_agents.forge.github.api import Api
        from cloud_agents.forge.github.credentials import AppMemory, credentials_for

        self._app = self._app or AppMemory()
        credentials = credentials_for(self._settings, repo_name, self._app)
        return Api(self._settings, credentials, repo_name)
