"""What is kept between tasks, and shared between processes.

An entry is named by everything that went into it, and is only ever read once it is filled. So a
task can decide what is in an entry only by asking for other things, which is another entry. What
depends on a repository's code is also named by the caller's workspace. Only a repository's mirror
grows later, by what the server fetches from that repository.
"""

import asyncio
import fcntl
import hashlib
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from cloud_agents.errors import AgentError
from cloud_agents.sandbox.folders import remove_tree
from cloud_agents.sandbox.supervisor import disk_usage
from cloud_agents.settings.groups import SandboxSettings
from cloud_agents.threads import in_thread

_FORMAT = "v1"
# A request without pins means the newest release, so no entry serves for ever.
_LIFETIME_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Cache:
    root: Path
    max_bytes: int

    @classmethod
    def of(cls, settings: SandboxSettings) -> Self:
        return cls(settings.cache_root, settings.cache_max_mb << 20)

    @asynccontextmanager
    async def entry(
        self, inputs: object, fill: Callable[[Path], Awaitable[None]]
    ) -> AsyncIterator[Path]:
        """The folder for these JSON inputs, filled if need be. It stays while the block runs."""
        entry, filled = self._path(inputs), False
        while True:
            with self._lock_file(entry) as lock:
                if _try_lock(lock, fcntl.LOCK_SH) and entry.exists():
                    os.utime(lock.fileno())
                    if filled:
                        await in_thread(self._evict, entry.parent)
                    yield entry
                    return
                if _try_lock(lock, fcntl.LOCK_EX) and not entry.exists():
                    await _fill(entry, fill, lock)
                    filled = True
                    continue
            await asyncio.sleep(0.05)

    @asynccontextmanager
    async def updating(self, entry: Path) -> AsyncIterator[None]:
        """One task at a time, in any process, may add to an entry that it holds."""
        with (entry / "updating").open("a") as lock:
            while not _try_lock(lock, fcntl.LOCK_EX):  # noqa: ASYNC110 - another process
                await asyncio.sleep(0.05)
            yield

    async def measure(self, entry: Path) -> None:
        """Record the size of a held entry that has grown, and make room for it."""
        with self._lock_file(entry) as lock:
            await _record_size(entry, lock)
        await in_thread(self._evict, entry.parent)

    def hold(self, entry: Path, held: AsyncExitStack) -> bool:
        """Keep an entry until `held` closes. False if it has been evicted."""
        lock = held.enter_context(self._lock_file(entry))
        os.utime(lock.fileno())
        return _try_lock(lock, fcntl.LOCK_SH) and entry.exists()

    async def load(self, inputs: object) -> bytes | None:
        async with AsyncExitStack() as held:
            if (entry := self._path(inputs)).exists() and self.hold(entry, held):
                return await in_thread((entry / "value").read_bytes)
        return None

    async def store(self, inputs: object, value: bytes) -> None:
        async def fill(folder: Path) -> None:
            await in_thread((folder / "value").write_bytes, value)

        await self.discard(inputs)
        async with self.entry(inputs, fill):
            pass

    async def discard(self, inputs: object) -> bool:
        """Whether it is gone: an entry that is in use stays."""
        if (entry := self._path(inputs)).exists():
            with self._lock_file(entry) as lock:
                if _try_lock(lock, fcntl.LOCK_EX):
                    await in_thread(_remove, entry)
        return not entry.exists()

    def _path(self, inputs: object) -> Path:
        named = json.dumps([_FORMAT, time.time() // _LIFETIME_SECONDS, inputs], sort_keys=True)
        return self.root / "dependencies" / hashlib.sha256(named.encode()).hexdigest()[:32]

    def _lock_file(self, entry: Path) -> IO[str]:
        """It holds the entry's size, and its time is that of the last use."""
        try:
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            return entry.with_suffix(".lock").open("a")
        except OSError as error:
            message = f"The cache in {self.root} cannot be written ({error.strerror})"
            raise AgentError(f"{message}: set CACHE_DIR") from None

    def _evict(self, folder: Path) -> None:
        entries = []
        for path in folder.glob("*.lock"):
            with suppress(FileNotFoundError):
                entries.append((path.stat().st_mtime, int(path.read_text() or 0), path))
        total = sum(size for _, size, _ in entries)
        for used, size, path in sorted(entries):
            if size and total <= self.max_bytes and used > time.time() - _LIFETIME_SECONDS:
                continue
            with path.open("a") as lock:
                if _try_lock(lock, fcntl.LOCK_EX) and path.stat().st_mtime == used:
                    _remove(path.with_suffix(""))
                    total -= size


def _remove(entry: Path) -> None:
    partial = entry.with_suffix(".part")
    with suppress(FileNotFoundError):
        entry.rename(partial)  # so that it is never seen half removed
    remove_tree(partial)
    entry.with_suffix(".lock").unlink()


async def _fill(entry: Path, fill: Callable[[Path], Awaitable[None]], lock: IO[str]) -> None:
    partial = entry.with_suffix(".part")
    await in_thread(remove_tree, partial)  # that of a process that was killed
    partial.mkdir()
    try:
        await fill(partial)
        await _record_size(partial, lock)
        partial.rename(entry)
    finally:
        await in_thread(remove_tree, partial)


async def _record_size(folder: Path, lock: IO[str]) -> None:
    size = await in_thread(disk_usage, [str(folder)])
    lock.truncate(0)
    print(max(size, 1), file=lock, flush=True)


def _try_lock(lock: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return os.fstat(lock.fileno()).st_nlink > 0  # not evicted since it was opened
