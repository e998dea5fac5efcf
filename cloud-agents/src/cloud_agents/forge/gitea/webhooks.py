"""Gitea's webhook: creating it, and reading its deliveries."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from cloud_agents.forge.gitea.api import GiteaApi, RequestRejected
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.references import Number, RepoName, Sha
from cloud_agents.forge.tracker import STATUS_PREFIX, Hint

# The first two bring their labels, assignments, comments, pushes and reviews with them.
_EVENTS = ["issues", "pull_request", "status", "push"]
_FIELDS = TypeAdapter(tuple[RepoName, tuple[Number, ...], Sha | None])


async def install_hook(api: GiteaApi, url: str, secret: str) -> None:
    """An edit cannot change the secret, so a new hook replaces those with this URL."""

    async def hooks() -> set[int]:
        return {hook["id"] for hook in await api.pages("hooks") if hook["config"]["url"] == url}

    async def created() -> set[int]:
        return await hooks() - old

    try:
        old = await hooks()
    except RequestRejected as error:
        if error.status != 403:
            raise
        raise ForgeError(
            f"only an admin of {api.repo_name} may create its webhook, and "
            f"{await api.server.account()} is none: run this once with an admin's GITEA_TOKEN"
        ) from error
    config = {"url": url, "content_type": "json", "secret": secret}
    fields = {"type": "gitea", "active": True, "events": _EVENTS, "config": config}
    await api.post_once("hooks", fields, created)
    for hook in old:
        await api.put("DELETE", f"hooks/{hook}")


def read_delivery(headers: Mapping[str, str], body: bytes) -> Hint | None:
    try:
        payload = json.loads(body)
        if (subject := _subject(headers.get("x-gitea-event", ""), payload)) is None:
            return None
        fields = (payload["repository"]["full_name"], *subject)
        name, numbers, commit = _FIELDS.validate_python(fields)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return Hint(name, numbers, commit or "")


def _subject(event: str, payload: Any) -> tuple[list[object], object] | None:
    """The numbers and the commit. A check is of interest once it has ended."""
    if event.startswith(("issue", "pull_request")):
        return [(payload.get("issue") or payload["pull_request"])["number"]], None
    if event == "status":
        is_ours = payload["context"].startswith(STATUS_PREFIX)
        return None if is_ours or payload["state"] == "pending" else ([], payload["sha"])
    default = f"refs/heads/{payload['repository']['default_branch']}"
    return ([], None) if event == "push" and payload["ref"] == default else None
