"""The local forge's issues and pull requests: a JSON blob each, under `refs/cloud-agents/`.

These models are the stored format (see docs/github.md): later releases must go on reading it.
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
_MAX_ATTEMPTS = 50


class _Stored(BaseModel):
    # A field that a later release added survives a write by this one.
    model_config = ConfigDict(extra="allow")


class StoredComment(_Stored):
    """A comment; with a path, an inline one."""

    body: str
    key: str | None = None
    """Prevents a duplicate when a task runs again."""
    path: str | None = None
    line: int | None = None
    start_line: int | None = None
    thread: int | None = None
    """For a reply, the inline comment's place among those of all reviews, from 1."""


class StoredReview(_Stored):
    approve: bool
    neutral: bool | None = None
    """It neither approves nor asks for changes."""
    commit: str
    body: str
    comments: list[StoredComment] = []


class Squash(_Stored):
    commit: str
    base_sha: str
    head_sha: str


class StoredPull(_Stored):
    head: str
    """A full ref name, or a commit."""
    base: str
    head_sha: str
    """As it was when the pull request was opened or last brought up to date."""
    base_sha: str
    """As it was when the pull request was opened."""
    draft: bool = False
    reviews: list[StoredReview] = []
    replies: list[StoredComment] = []
    resolved: list[int] | None = None
    """Threads, by their place."""
    squashes: list[Squash] = []
    """Recorded before the base moves to one, so that a crash between the two hides no merge."""
    merged: Squash | None = None


class StoredItem(_Stored):
    """An issue or, with `pull`, a pull request."""

    version: Literal[1] = 1
    number: int = 0
    title: str
    body: str
    open: bool = True
    comments: list[StoredComment] = []
    pull: StoredPull | None = None
    label: str | None = None


class ItemStore:
    """Each write is a compare-and-swap of one ref, so processes can share a repository."""

    def __init__(self, name: str, git: Git) -> None:
        self._name = name
        self._git = git

    async def all(self) -> list[StoredItem]:
        return [item for item, _ in await self._load(_REFS)]

    async def get(self, number: int) -> StoredItem:
        return (await self._one(number))[0]

    async def add(self, new: StoredItem, *, unless: Callable[[StoredItem], bool]) -> StoredItem:
        """Concurrent adds compete for one number, so the loser sees the winner's item."""
        for attempt in range(_MAX_ATTEMPTS):
            items = await self.all()
            if existing := next(filter(unless, items), None):
                return existing
            new.number = max((item.number for item in items), default=0) + 1
            if await self._compare_and_swap(new, "", attempt):
                break
        return new

    async def change(self, number: int, edit: Callable[[StoredItem], None]) -> StoredItem:
        for attempt in range(_MAX_ATTEMPTS):
            item, blob = await self._one(number)
            before = item.model_copy(deep=True)
            edit(item)
            if item == before or await self._compare_and_swap(item, blob, attempt):
                break
        return item

    async def _compare_and_swap(self, item: StoredItem, old_blob: str, attempt: int) -> bool:
        """Raises on the last attempt."""
        text = json.dumps(item.model_dump(exclude_none=True))
        blob = await self._git.text("hash-object", "-w", "--stdin", stdin=text.encode())
        try:
            await self._git.run("update-ref", f"{_REFS}/{item.number}", blob, old_blob)
        except GitError as error:
            if attempt == _MAX_ATTEMPTS - 1:
                raise ForgeError(f"Could not write {self._name}#{item.number}: {error}") from error
            await asyncio.sleep(random.uniform(0, 0.005 * attempt))
            return False
        return True

    async def _one(self, number: int) -> tuple[StoredItem, str]:
        if not (found := await self._load(f"{_REFS}/{number}")):
            raise NotFound(f"{self._name} has no issue or pull request #{number}")
        return found[0]

    async def _load(self, pattern: str) -> list[tuple[StoredItem, str]]:
        layout = "--format=%00%(refname) %(objectname) %(raw)"
        listing = await self._git.text("for-each-ref", layout, pattern)
        rows = (row.split(" ", 2) for row in listing.split("\0")[1:])
        items = [(self._parse(ref, text), blob) for ref, blob, text in rows]
        return sorted(items, key=lambda pair: pair[0].number)

    def _parse(self, ref: str, text: str) -> StoredItem:
        try:
            return StoredItem.model_validate_json(text)
        except ValidationError as error:
            if any(problem["loc"] == ("version",) for problem in error.errors()):
                reason = "was written by a newer release: upgrade cloud-agents"
            else:
                reason = f"is damaged: remove it with `git update-ref -d {ref}`"
            raise ForgeError(f"{ref} in {self._git.folder} {reason}") from error
