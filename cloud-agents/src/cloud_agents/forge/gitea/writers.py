"""Who has write access to a repository, as far as Gitea tells our account."""

import asyncio
from typing import Any

from cloud_agents.forge.gitea.api import GiteaApi, RequestRejected
from cloud_agents.forge.gitea.responses import author

_WRITES = ("write", "admin", "owner")


class Writers:
    """Gitea tells only admins a user's permission, and leaves out what a team grants.

    Anyone may list the assignees, who are the writers and the members of teams that only read. So
    where there is such a team, an assignee counts only with further evidence.
    """

    def __init__(self, api: GiteaApi) -> None:
        self._api = api
        self._listed = {name.lower() for name in api.server.settings.trusted_accounts}
        self._answers: dict[str, Any] = {}
        self._lock = asyncio.Lock()

    async def trusts(self, post: Any) -> bool:
        """Whether it is ours or a writer's."""
        login = author(post)
        return login == await self._api.server.account() or await self.includes(login)

    async def includes(self, login: str) -> bool:
        if (login := login.lower()) in self._listed:
            return True
        if login not in (await self._logins("assignees") or ()):
            return False
        writing, reading = await self._teams()
        readers = [await self._members(team) for team in reading]
        if all(members is not None and login not in members for members in readers):
            return True
        for team in writing:
            if login in (await self._members(team) or ()):
                return True
        answer = await self._ask(f"collaborators/{login}/permission")
        return bool(answer) and answer["permission"] in _WRITES

    async def hidden_teams(self) -> list[str]:
        """The teams that only read, and whose members we cannot tell from writers."""
        _, reading = await self._teams()
        return [team["name"] for team in reading if await self._members(team) is None]

    async def _teams(self) -> tuple[list[Any], list[Any]]:
        """Those that may write code, and the rest. A person's repository has none."""
        teams = await self._ask("teams", refusal=405) or []
        writing = [team for team in teams if (team["units_map"] or {}).get("repo.code") in _WRITES]
        return writing, [team for team in teams if team not in writing]

    async def _members(self, team: Any) -> set[str] | None:
        return await self._logins(f"/teams/{team['id']}/members", paged=True)

    async def _logins(self, path: str, *, paged: bool = False) -> set[str] | None:
        users = await self._ask(path, paged=paged)
        return None if users is None else {user["login"].lower() for user in users}

    async def _ask(self, path: str, *, paged: bool = False, refusal: int | None = None) -> Any:
        """Asked once. None if Gitea refuses with that status, or by default with 403 or 404."""
        async with self._lock:
            if path not in self._answers:
                try:
                    self._answers[path] = await (self._api.pages if paged else self._api.get)(path)
                except RequestRejected as error:
                    if error.status not in ((refusal,) if refusal else (403, 404)):
                        raise
                    self._answers[path] = None
            return self._answers[path]
