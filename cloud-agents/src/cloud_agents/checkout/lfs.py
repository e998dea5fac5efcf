"""Git LFS: pointers, the objects that they stand for, and their transfer.

`git lfs` never sees a work tree, whose `.lfsconfig` could name any server.
"""

import hashlib
import re
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self
from uuid import uuid4

from cloud_agents.forge.git import Git
from cloud_agents.forge.records import Remote
from cloud_agents.threads import in_thread

CONFIG = ".lfsconfig"
MAX_POINTER_BYTES = 1024
HEADER = b"version https://git-lfs.github.com/spec/v1"
NOT_INSTALLED = "git-lfs is not installed on this server"

_POINTER = re.compile(re.escape(HEADER) + rb"\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*")


class Pointer(NamedTuple):
    oid: str
    size: int

    @classmethod
    def parse(cls, data: bytes) -> Self | None:
        match = _POINTER.fullmatch(data)
        return cls(match[1].decode(), int(match[2])) if match else None

    def __bytes__(self) -> bytes:
        return b"%s\noid sha256:%s\nsize %d\n" % (HEADER, self.oid.encode(), self.size)


def is_installed() -> bool:
    return shutil.which("git-lfs") is not None


class LfsStore:
    """Downloads go to the mirror. What a task adds stays in its own git directory."""

    def __init__(self, own: Path, mirror: Path | None) -> None:
        self.pointers: dict[str, Pointer] = {}
        """By their blobs: those whose objects are here."""
        self._own, self._shared = own, mirror or own

    @property
    def downloads(self) -> Path:
        return self._shared / "lfs/objects"

    def find(self, pointer: Pointer) -> Path | None:
        paths = (_path(folder, pointer.oid) for folder in (self._shared, self._own))
        return next((p for p in paths if p.exists() and p.stat().st_size == pointer.size), None)

    def path(self, blob: str) -> Path:
        found = self.find(self.pointers[blob])
        assert found
        return found

    def add(self, file: Path) -> Pointer:
        """Move a file in."""
        return _move_in(file, self._own)

    async def download(self, remote: Remote, commit: str, wanted: Iterable[Pointer]) -> None:
        """`wanted` are the commit's pointers."""
        if remote.is_local:
            lacking = [pointer.oid for pointer in wanted if not self.find(pointer)]
            await in_thread(_copy, lacking, await _git_dir(remote), self._shared)
        else:
            await self._run(remote, self._shared, "fetch", "origin", commit)

    async def upload(self, remote: Remote, blobs: Iterable[str]) -> None:
        """Those that this task added."""
        oids = {self.pointers[blob].oid for blob in blobs}
        if not (added := [oid for oid in oids if _path(self._own, oid).exists()]):
            return
        if remote.is_local:
            await in_thread(_copy, added, self._own, await _git_dir(remote))
        else:
            await self._run(remote, self._own, "push", "--object-id", "origin", *added)

    async def _run(self, remote: Remote, storage: Path, *args: str) -> None:
        """The token goes only with the batch request. Its answer has the keys for the rest."""
        endpoint = f"{remote.url.removesuffix('.git')}.git/info/lfs"
        config = {
            "remote.origin.url": remote.url,
            "lfs.url": endpoint,
            "lfs.pushurl": endpoint,
            "lfs.storage": str(storage / "lfs"),
            "lfs.allowIncompletePush": "false",
            "lfs.transfer.maxRetries": "2",
        }
        batch = replace(remote, url=f"{endpoint}/objects/batch")
        await Git(self._own).run("lfs", *args, remote=batch, config=config)


async def _git_dir(remote: Remote) -> Path:
    return Path(remote.url, await Git(Path(remote.url)).text("rev-parse", "--git-common-dir"))


def _copy(oids: Iterable[str], source: Path, target: Path) -> None:
    (target / "lfs/tmp").mkdir(parents=True, exist_ok=True)
    for oid in oids:
        if _path(source, oid).is_file():
            _move_in(shutil.copyfile(_path(source, oid), target / f"lfs/tmp/{uuid4()}"), target)


def _move_in(file: Path, git_dir: Path) -> Pointer:
    """It is named by its content, so a damaged file never takes an object's place."""
    with file.open("rb") as content:
        oid = hashlib.file_digest(content, "sha256").hexdigest()
    target = _path(git_dir, oid)
    target.parent.mkdir(parents=True, exist_ok=True)
    return Pointer(oid, file.replace(target).stat().st_size)


def _path(git_dir: Path, oid: str) -> Path:
    return git_dir / "lfs/objects" / oid[:2] / oid[2:4] / oid
