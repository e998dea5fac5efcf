"""Gitea's webhook: creating it, and reading its deliveries."""

import json
import re
from collections.abc import Mapping
from typing import Any

from cloud_agents.forge.gitea.api import GiteaApi, RequestRejected
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.tracker import STATUS_PREFIX, Hint

# The first two bring their labels, assignments, comments, pushes and reviews with them.
_EVENTS = ["issues", "pull_request", "status", "push"]
_REPO_NAME = re.compile(r"\w[\w.-]*/(?!\.+$)[\w.-]+", re.ASCII)
_SHA = re.compile(r"[0-9a-f]{40,64}")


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
        return _hint(headers.get("x-gitea-event", ""), json.loads(body))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def _hint(event: str, payload: Any) -> Hint | None:
    repository = payload["repository"]
    if not _REPO_NAME.fullmatch(name := repository["full_name"]):
        return None
    if event == "status":
        is_ours = payload["context"].startswith(STATUS_PREFIX)
        return (
            Hint(name, commit=payload["sha"])
            if _SHA.fullmatch(payload["sha"]) and not is_ours
            else None
        )
    if event == "push":  # it may have made a conflict
        return (
            Hint(name) if payload["ref"] == f"refs/heads/{repository['default_branch']}" else None
        )
    if event.startswith(("issue", "pull_request")):
        number = (payload.get("issue") or payload["pull_request"])["number"]
        return Hint(name, (number,)) if type(number) is int and 0 < number < 2**31 else None
    return None
