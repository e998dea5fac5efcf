"""A commit's files, read through the forge with few requests and no git."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress

from cloud_agents.forge.protocol import ForgeError, Repository
from cloud_agents.forge.records import LINK_MODE, SUBMODULE_MODE, Listing, Snapshot
from cloud_agents.forge.snapshots import has_binary_name, is_binary

log = logging.getLogger(__name__)

_MAX_SINGLE_FETCHES = 40
_MATCHES_BYTES = 5_000_000


class CommitFiles:
    """A commit's files. Fetches its archive on first use, and any file that the archive lacks."""

    def __init__(self, repo: Repository, sha: str, max_bytes: int) -> None:
        self.sha = sha
        self._repo = repo
        self._max_bytes = max_bytes
        self._snapshot: Snapshot | None = None
        self._listing: Listing | None = None
        self._lock = asyncio.Lock()
        self._matches: dict[str, bytes] = {}
        self._fetched: dict[str, bytes | None] = {}

    async def snapshot(self) -> Snapshot:
        async with self._lock:
            if self._snapshot is None and not self._max_bytes:
                self._snapshot = Snapshot({}, complete=False)
            elif self._snapshot is None:
                try:
                    self._snapshot = await self._repo.snapshot(self.sha, max_bytes=self._max_bytes)
                except ForgeError as error:
                    log.warning("Reading %s one file at a time: %s", self.sha[:12], error)
                    self._snapshot = Snapshot({}, complete=False)
        return self._snapshot

    async def listing(self) -> Listing:
        async with self._lock:
            self._listing = self._listing or await self._repo.listing(self.sha)
        return self._listing

    async def read(self, path: str) -> bytes | None:
        content = (await self.snapshot()).files.get(path, self._matches.get(path))
        return await self._fetch_one(path) if content is None else content

    async def read_exactly(self, path: str) -> bytes | None:
        """The bytes that git stores. An archive holds no links, and attributes can alter it."""
        listing = await self.listing()
        if path not in listing.ids:
            return None if listing.complete else await self._fetch_one(path)
        content = (await self.snapshot()).files.get(path)
        if content is not None and _is_blob(content, listing.ids[path]):
            return content
        return await self._fetch_one(path)

    async def find(self, paths: Iterable[str]) -> dict[str, bytes]:
        """The content of each path that exists."""
        contents = {path: await self.read_exactly(path) for path in paths}
        return {path: content for path, content in contents.items() if content is not None}

    async def containing(
        self, text: str, wanted: Callable[[str], bool] = lambda path: True
    ) -> tuple[list[str], int]:
        """The text files that hold it, and the number of files that could not be searched."""
        needle, snapshot = text.encode(errors="replace"), await self.snapshot()
        if not snapshot.complete:
            with suppress(ForgeError):
                most = max(self._max_bytes, _MATCHES_BYTES)
                snapshot = await self._repo.snapshot(self.sha, max_bytes=most, containing=needle)
        listing = await self.listing()
        hidden = [
            path
            for path in listing.ids
            if path not in snapshot.files and path not in snapshot.left_out
            if listing.modes.get(path) not in (LINK_MODE, SUBMODULE_MODE)
            if wanted(path) and not has_binary_name(path)
        ]
        files, missed = dict(snapshot.files), len(hidden) + (not snapshot.complete)
        with suppress(ForgeError):
            for path in hidden[:_MAX_SINGLE_FETCHES]:
                files[path] = await self._fetch_one(path) or b""
                missed -= 1
        found = await asyncio.to_thread(
            lambda: [p for p, data in files.items() if needle in data and not is_binary(data)]
        )
        self._matches = {path: files[path] for path in found}
        return sorted(filter(wanted, found)), missed

    async def _fetch_one(self, path: str) -> bytes | None:
        if path not in self._fetched:
            self._fetched[path] = await self._repo.read_file(self.sha, path)
        return self._fetched[path]


def _is_blob(content: bytes, object_id: str) -> bool:
    hashed = hashlib.new("sha1" if len(object_id) == 40 else "sha256", b"blob %d\0" % len(content))
    hashed.update(content)
    return hashed.hexdigest() == object_id
