"""Gitea checks and then writes, with no lock, so this process makes such writes one at a time."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cloud_agents.forge.gitea.api import GiteaApi

_PAUSE_SECONDS = 0.05

# Not asyncio's locks: the agents of one process may run on several event loops.
_held: set[tuple[object, ...]] = set()
_guard = threading.Lock()


@asynccontextmanager
async def exclusive(api: GiteaApi, *subject: object) -> AsyncIterator[None]:
    key = (api.server.url, api.repo_name.lower(), *subject)
    while not _take(key):  # noqa: ASYNC110
        await asyncio.sleep(_PAUSE_SECONDS)
    try:
        yield
    finally:
        with _guard:
            _held.discard(key)


def _take(key: tuple[object, ...]) -> bool:
    with _guard:
        is_free = key not in _held
        _held.add(key)
        return is_free
