"""The local forge's issues and pull requests: a JSON blob each, under `refs/cloud-agents/`.

This is stored data, described in docs/github.md: later releases must go on reading it.
"""

import asyncio
import json
import random
from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.protocol import ForgeError, NotFound

_REFS = "refs/cloud-agents/items"
_TRIES = 50


class _Stored(BaseModel):
    # A field that a later release added survives a write by this one.
    model_config = ConfigDict(extra="allow")


class Note(_Stored):
    """A comment; with a path, an inline one."""

    body: str
    key: str | None = None
    path: str | None = None
    line: int | None = None


class StoredReview(_Stored):
    approve: bool
    commit: str
    body: str
    comments: list[Note] = []


class Squash(_Stored):
    commit: str
    base_sha: str
    head_sha: str


class Pull(_Stored):
    head: str
    """A full ref name, or a commit."""
    base: str
    head_sha: str
    """As it was when the pull request was opened or last brought up to date."""
    base_sha: str
    draft: bool = False
    reviews: list[StoredReview] = []
    squashes: list[Squash] = []
    """Noted before the base moves to one, so that a crash between the two hides no merge."""
    merged: Squash | None = None


class Item(_Stored):
    """An issue or, with `pull`, a pull request."""

    version: Literal[1] = 1
    number: int = 0
    title: str
    body: str
    open: bool = True
    comments: list[Note] = []
    pull: Pull | None = None


class Store:
    """Each write is a compare-and-swap of one ref, so processes can share a repository."""

    def __init__(self, name: str, git: Git) -> None:
        self._name = name
        self._git = git

    async def all(self) -> list[Item]:
        return [item for item, _ in await self._load(_REFS)]

    async def get(self, number: int) -> Item:
        return (await self._one(number))[0]

    async def add(self, new: Item, *, unless: Callable[[Item], bool]) -> Item:
        """Two who add at once want the same number, so the loser sees the winner's item."""
        for tries in range(_TRIES):
            items = await self.all()
            if existing := next(filter(unless, items), None):
                return existing
            new.number = max((item.number for item in items), default=0) + 1
            if await self._swap(new, "", tries):
                break
        return new

    async def change(self, number: int, edit: Callable[[Item], None]) -> Item:
        for tries in range(_TRIES):
            item, blob = await self._one(number)
            before = item.model_copy(deep=True)
            edit(item)
            if item == before or await self._swap(item, blob, tries):
                break
        return item

    async def _swap(self, item: Item, old_blob: str, tries: int) -> bool:
        """Raises on the last try."""
        text = json.dumps(item.model_dump(exclude_none=True))
        blob = await self._git.text("hash-object", "-w", "--stdin", stdin=text.encode())
        try:
            await self._git.run("update-ref", f"{_REFS}/{item.number}", blob, old_blob)
        except GitError as error:
            if tries == _TRIES - 1:
                raise ForgeError(f"Could not write {self._name}#{item.number}: {error}") from error
            await asyncio.sleep(random.uniform(0, 0.005 * tries))
            return False
        return True

    async def _one(self, number: int) -> tuple[Item, str]:
        if not (found := await self._load(f"{_REFS}/{number}")):
            raise NotFound(f"{self._name} has no issue or pull request #{number}")
        return found[0]

    async def _load(self, pattern: str) -> list[tuple[Item, str]]:
        layout = "--format=%00%(refname) %(objectname) %(raw)"
        listing = await self._git.text("for-each-ref", layout, pattern)
        rows = (row.split(" ", 2) for row in listing.split("\0")[1:])
        items = [(self._parse(ref, text), blob) for ref, blob, text in rows]
        return sorted(items, key=lambda pair: pair[0].number)

    def _parse(self, ref: str, text: str) -> Item:
        try:
            return Item.model_validate_json(text)
        except ValidationError as error:
            if any(problem["loc"] == ("version",) for problem in error.errors()):
                reason = "was written by a newer release: upgrade cloud-agents"
            else:
                reason = f"is damaged: remove it with `git update-ref -d {ref}`"
            raise ForgeError(f"{ref} in {self._git.folder} {reason}") from error
