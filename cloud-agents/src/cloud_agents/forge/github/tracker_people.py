"""Who has write access to a repository, and who edited a text. Both are asked anew each time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote

from cloud_agents.forge.github.api import GitHubApi, ResourceNotFound
from cloud_agents.forge.github.tracker_lists import read_all

GHOST = "ghost"
_MAX_LOOKUPS = 10
_MAX_NODES = 100
_SEE_ACCESS = "write access and Metadata: read"
# The newest come first.
_EDITS = """query($ids: [ID!]!) { nodes(ids: $ids) { ... on Comment {
  userContentEdits(first: 100) {
    pageInfo { hasNextPage } nodes { editedAt editor { __typename login } }
  }
} } }"""


def login(user: Any) -> str:
    """As the REST API spells it: GraphQL leaves `[bot]` out. A deleted account has none."""
    if not user:
        return GHOST
    name = str(user["login"])
    is_bot = "Bot" in (user.get("type"), user.get("__typename"))
    return f"{name.removesuffix('[bot]')}[bot]" if is_bot else name


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


@dataclass(frozen=True)
class Edit:
    editor: str
    at: float


class People:
    def __init__(self, api: GitHubApi, repo_name: str, agents: Iterable[str]) -> None:
        """`agents` are our own account and those in `TRUSTED_ACCOUNTS`."""
        self._api = api
        self._path = f"/repos/{repo_name}/collaborators"
        self._agents = {name.lower() for name in agents}

    async def writers(self, logins: Iterable[str]) -> set[str]:
        """The people among them who have write access. A crowd takes one list, not a call each."""
        people = {
            name
            for name in logins
            if name.lower() not in self._agents and name != GHOST and not name.endswith("[bot]")
        }
        if len(people) <= _MAX_LOOKUPS:
            return {name for name in sorted(people) if await self._can_write(name)}
        listed = await read_all(self._api, self._path, _SEE_ACCESS)
        return people & {user["login"] for user in listed if user["permissions"]["push"]}

    async def strangers(self, logins: Iterable[str]) -> set[str]:
        others = {name for name in logins if name.lower() not in self._agents}
        return others - await self.writers(others)

    async def _can_write(self, name: str) -> bool:
        path = f"{self._path}/{quote(name, safe='')}/permission"
        try:
            answer = await self._api.get(path, needs=_SEE_ACCESS)
        except ResourceNotFound:
            return False
        return answer["permission"] in ("admin", "write")  # "maintain" is given as "write"

    async def edits(self, node_ids: Sequence[str]) -> dict[str, list[Edit]]:
        """Of the bodies of issues, pull requests, comments or reviews."""
        edits: dict[str, list[Edit]] = {}
        for start in range(0, len(node_ids), _MAX_NODES):
            ids = node_ids[start : start + _MAX_NODES]
            needs = "Issues: read and Pull requests: read"
            data = await self._api.graphql(_EDITS, needs=needs, ids=ids)
            edits |= zip(ids, map(_edits, data["nodes"]), strict=True)
        return edits


def _edits(node: Any) -> list[Edit]:
    if not (history := node["userContentEdits"]):
        return []
    edits = [Edit(login(each["editor"]), seconds(each["editedAt"])) for each in history["nodes"]]
    if history["pageInfo"]["hasNextPage"]:  # anyone may have made the older ones
        edits.append(Edit(GHOST, min(edit.at for edit in edits)))
    return edits
