"""A commit's files, in as few requests as can be trusted."""

import asyncio
import hashlib
import logging
from collections.abc import Iterable

from cloud_agents.forge.protocol import ForgeError, Repository
from cloud_agents.forge.records import Listing, Snapshot

log = logging.getLogger(__name__)


class Tree:
    """Fetches the commit's archive on first use, and single files where that falls short."""

    def __init__(self, repo: Repository, sha: str, max_bytes: int) -> None:
        self.sha = sha
        self._repo = repo
        self._max_bytes = max_bytes
        self._snapshot: Snapshot | None = None
        self._listing: Listing | None = None
        self._fetching = asyncio.Lock()
        self._singles: dict[str, bytes | None] = {}

    async def snapshot(self) -> Snapshot:
        async with self._fetching:
            if self._snapshot is None:
                try:
                    self._snapshot = await self._repo.snapshot(self.sha, max_bytes=self._max_bytes)
                except ForgeError as error:
                    log.warning("Reading %s one file at a time: %s", self.sha[:12], error)
                    self._snapshot = Snapshot({}, complete=False)
        return self._snapshot

    async def listing(self) -> Listing:
        async with self._fetching:
            self._listing = self._listing or await self._repo.listing(self.sha)
        return self._listing

    async def read(self, path: str) -> bytes | None:
        content = (await self.snapshot()).files.get(path)
        return await self._single(path) if content is None else content

    async def read_exactly(self, path: str) -> bytes | None:
        """The bytes that git stores. An archive holds no links, and attributes can alter it."""
        listing = await self.listing()
        if path not in listing.ids:
            return None if listing.complete else await self._single(path)
        content = (await self.snapshot()).files.get(path)
        if content is not None and _is_blob(content, listing.ids[path]):
            return content
        return await self._single(path)

    async def find(self, paths: Iterable[str]) -> dict[str, bytes]:
        """Those of the paths that exist."""
        contents = {path: await self.read_exactly(path) for path in paths}
        return {path: content for path, content in contents.items() if content is not None}

    async def _single(self, path: str) -> bytes | None:
        if path not in self._singles:
            self._singles[path] = await self._repo.read_file(self.sha, path)
        return self._singles[path]


def _is_blob(content: bytes, object_id: str) -> bool:
    hashed = hashlib.new("sha1" if len(object_id) == 40 else "sha256", b"blob %d\0" % len(content))
    hashed.update(content)
    return hashed.hexdigest() == object_id
