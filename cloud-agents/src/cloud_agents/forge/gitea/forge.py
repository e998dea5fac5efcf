"""Gitea as a forge."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from cloud_agents.forge.gitea.api import GiteaApi, GiteaServer, RequestRejected
from cloud_agents.forge.gitea.repository import GiteaRepository, push_denied
from cloud_agents.forge.gitea.writers import Writers
from cloud_agents.forge.protocol import ForgeError, Repository, require_allowed
from cloud_agents.forge.records import RepoPermissions, Site
from cloud_agents.settings.groups import ForgeSettings
from cloud_agents.text import named


class GiteaForge:
    def __init__(self, settings: ForgeSettings) -> None:
        self._server = GiteaServer(settings)
        self._allowed = settings.allowed_repos
        url = urlsplit(self._server.url)
        self.site = Site(host=url.hostname, setting="GITEA_URL", root=url.path, pulls="pulls")

    @asynccontextmanager
    async def open(self, repo_name: str) -> AsyncIterator[Repository]:
        async with self._connect(repo_name) as (api, metadata):
            yield GiteaRepository(api, metadata)

    async def access(self, repo_name: str | None = None) -> RepoPermissions:
        account = await self._server.account()
        if repo_name is None:
            return RepoPermissions(account=account)
        try:
            async with self._connect(repo_name) as (api, metadata):
                can_push = metadata["permissions"]["push"] and await _accepts_push(api)
                hidden = await Writers(api).hidden_teams()
        except ForgeError as error:
            return RepoPermissions(
                account=account, can_read=False, can_push=False, problem=str(error)
            )
        problem = None
        if not can_push:
            problem = push_denied(repo_name)
        elif hidden:
            problem = (
                f"{account} cannot tell the writers of {repo_name} from the members of "
                f"{named(hidden)}, so it may ignore some: add it to those teams and give "
                "GITEA_TOKEN the scope read:organization, or list the writers in TRUSTED_ACCOUNTS"
            )
        return RepoPermissions(account=account, can_read=True, can_push=can_push, problem=problem)

    @asynccontextmanager
    async def _connect(self, repo_name: str) -> AsyncIterator[tuple[GiteaApi, Any]]:
        require_allowed(repo_name, self._allowed)
        async with self._server.connect(repo_name) as api:
            metadata = await api.get("")
            # Gitea answers for a repository's old name too, even after it changed owners.
            require_allowed(metadata["full_name"], self._allowed, formerly=repo_name)
            api.repo_name = metadata["full_name"]
            yield api, metadata


async def _accepts_push(api: GiteaApi) -> bool:
    """Whether the token's scopes allow it. Any reader may get this far, to push to `refs/for/`."""
    url = f"{api.server.url}/{api.repo_name}.git/info/refs"
    try:
        await api.read(url, 0, service="git-receive-pack")
    except RequestRejected:
        return False
    return True
