"""Gitea, as the autopilot watches it and reports to it."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from cloud_agents.forge.gitea import events, responses, webhooks
from cloud_agents.forge.gitea.api import GiteaApi, GiteaServer, RequestRejected
from cloud_agents.forge.gitea.history import BRIEF
from cloud_agents.forge.gitea.issues import Issues
from cloud_agents.forge.gitea.writers import Writers
from cloud_agents.forge.protocol import is_allowed, require_allowed
from cloud_agents.forge.tracker import Event, Hint, Item, StatusState, Tracker
from cloud_agents.settings.groups import ForgeSettings
from cloud_agents.text import truncate

_WILDCARD = re.compile(r"[*?\[]")
_MAX_DESCRIPTION = 255


class GiteaTrackers:
    def __init__(self, settings: ForgeSettings) -> None:
        self._server = GiteaServer(settings)
        self._allowed = settings.allowed_repos

    @asynccontextmanager
    async def open(self, repo_name: str) -> AsyncIterator[Tracker]:
        require_allowed(repo_name, self._allowed)
        async with self._server.connect(repo_name) as api:
            yield GiteaTracker(api)

    async def account(self) -> str:
        return await self._server.account()

    async def repositories(self) -> list[str]:
        """A wildcard stands for those that the account may push to."""
        names = {glob.lower(): glob for glob in self._allowed if not _WILDCARD.search(glob)}
        if any(map(_WILDCARD.search, self._allowed)):
            async with self._server.connect() as api:
                for each in await api.pages("/user/repos"):
                    is_live = each["permissions"]["push"] and not each["archived"]
                    if is_live and is_allowed(each["full_name"], self._allowed):
                        names[each["full_name"].lower()] = each["full_name"]
        return list(names.values())

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> Hint | None:
        return webhooks.read_delivery(headers, body)

    async def install(self, repo_name: str, url: str | None, secret: str, label: str) -> None:
        """Create the label and, with a URL, the webhook. Safe to repeat."""
        require_allowed(repo_name, self._allowed)
        async with self._server.connect(repo_name) as api:
            await Issues(api, Writers(api)).create_label(label)
            if url:
                await webhooks.install_hook(api, url, secret)


class GiteaTracker:
    """Keeps nothing between calls, so a change of access counts at once."""

    def __init__(self, api: GiteaApi) -> None:
        self._api = api

    async def changed_items(self, since: float | None) -> list[Item]:
        if since is None:
            found = await self._api.pages("issues", state="open")
        else:
            start = datetime.fromtimestamp(int(since), UTC).isoformat()
            found = await self._api.pages("issues", state="all", since=start)
        # One that changes between two pages moves the others, which may then be listed twice.
        return list({each["number"]: responses.item(each) for each in found}.values())

    async def branch_head(self) -> str:
        try:
            return str((await self._api.get("commits", limit=1, **BRIEF))[0]["sha"])
        except RequestRejected as error:
            if error.status == 409:  # the repository is empty
                return ""
            raise

    async def item(self, number: int) -> Item:
        return responses.item(await self._api.get(f"issues/{number}"))

    async def events(self, item: Item) -> list[Event]:
        return await events.read_events(self._api, item)

    async def edited_by_stranger(self, item: Item, after: float) -> bool:
        return await events.edited_by_stranger(self._api, item, after)

    async def put_comment(self, number: int, body: str, *, key: str) -> None:
        await Issues(self._api, Writers(self._api)).comment(number, body, key, edit=True)

    async def update_branch(self, number: int) -> None:
        await self._api.put("POST", f"pulls/{number}/update")

    async def set_status(
        self, sha: str, name: str, state: StatusState, description: str, url: str = ""
    ) -> None:
        text = truncate(description, _MAX_DESCRIPTION)
        fields = {"context": name, "state": state, "description": text, "target_url": url}
        await self._api.put("POST", f"statuses/{sha}", fields)
