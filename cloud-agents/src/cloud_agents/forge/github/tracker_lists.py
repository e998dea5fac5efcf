"""Reads lists that anyone can make long, at a cost that does not grow with each new entry."""

import itertools
import time
from dataclasses import dataclass
from typing import Any

from cloud_agents.forge.github.api import GitHubApi

_PAGE_SIZE = 100
_KEPT_SECONDS = 600
_KEPT_LISTS = 16


async def read_all(
    api: GitHubApi, path: str, needs: str, first_page: int = 1, **query: object
) -> list[Any]:
    """With no limit on pages: a limit would let a stranger hide what comes after it."""
    entries: list[Any] = []
    for page in itertools.count(first_page):
        paging = {"per_page": _PAGE_SIZE, "page": page}
        response = await api.send_idempotent("GET", path, needs=needs, query=query | paging)
        entries += response.json
        if 'rel="next"' not in response.headers.get("link", ""):
            break
    return entries


@dataclass(frozen=True)
class _Kept:
    entries: list[Any]
    expires_at: float


class LongLists:
    """Keeps a list of more than one page for a few minutes, and meanwhile reads only what is new.

    A comment that is deleted from such a list is seen until then.
    """

    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}

    async def comments(self, api: GitHubApi, path: str, needs: str) -> list[Any]:
        """By time, since deleting a comment moves the later ones to other pages."""
        if not (kept := self._get(path)):
            return self._keep(path, await read_all(api, path, needs))
        since = max(entry["updated_at"] for entry in kept.entries)
        return _merge(kept, await read_all(api, path, needs, since=since))

    async def appended(self, api: GitHubApi, path: str, needs: str) -> list[Any]:
        """For events and reviews, which cannot be deleted or asked for by time."""
        if not (kept := self._get(path)):
            return self._keep(path, await read_all(api, path, needs))
        return _merge(kept, await read_all(api, path, needs, len(kept.entries) // _PAGE_SIZE))

    def forget(self, path: str) -> None:
        self._kept.pop(path, None)

    def _get(self, path: str) -> _Kept | None:
        now = time.monotonic()
        self._kept = {key: kept for key, kept in self._kept.items() if kept.expires_at > now}
        return self._kept.get(path)

    def _keep(self, path: str, entries: list[Any]) -> list[Any]:
        if len(entries) > _PAGE_SIZE:
            if len(self._kept) >= _KEPT_LISTS:
                self.forget(min(self._kept, key=lambda key: len(self._kept[key].entries)))
            self._kept[path] = _Kept(list(entries), time.monotonic() + _KEPT_SECONDS)
        return entries


def _merge(kept: _Kept, newer: list[Any]) -> list[Any]:
    kept.entries[:] = {entry["id"]: entry for entry in kept.entries + newer}.values()
    return list(kept.entries)
