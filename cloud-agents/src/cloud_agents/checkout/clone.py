"""The task's own git directory, which no sandboxed command can reach."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from uuid import uuid4

from cloud_agents.forge.git import Git

REGULAR_MODES = ("100644", "100755")
SUBMODULE_MODE = "160000"

# This file outranks every .gitattributes, so that a file's bytes and its blob are always the same.
_NO_ATTRIBUTES = "* -text -ident !eol !filter !diff !working-tree-encoding\n"


@dataclass(frozen=True)
class Entry:
    """A file in a tree."""

    mode: str
    blob: str
    size: int


Files = Mapping[str, Entry]


class Clone:
    """A bare repository. Wherever a tree is asked for, a commit will do."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._listed: dict[str, Files] = {}

    @classmethod
    async def create(cls, folder: Path) -> Self:
        await Git(folder.parent).run("init", "--quiet", "--bare", "--template=", folder.name)
        (folder / "info").mkdir()
        (folder / "info/attributes").write_text(_NO_ATTRIBUTES)
        return cls(folder)

    @property
    def git(self) -> Git:
        return Git(self.folder)

    async def new_index(self, tree: str, work_tree: Path | None = None) -> dict[str, str]:
        """The environment in which git uses an index of its own, that starts as the tree."""
        env = {"GIT_DIR": str(self.folder), "GIT_INDEX_FILE": f"{self.folder}/index-{uuid4()}"}
        if work_tree:
            env["GIT_WORK_TREE"] = str(work_tree)
        await self.git.run("read-tree", tree, env=env)
        return env

    @property
    def object_folders(self) -> list[Path]:
        """What a sandboxed command must be able to read for the `.git` of its tree to work."""
        return []

    async def export(self, tree: str, into: Path, paths: Sequence[str] | None = None) -> None:
        """Write these files, or all. `git archive` would leave out those marked `export-ignore`."""
        if paths is None or paths:
            index = await self.new_index(tree, into)
            which = ["--all"] if paths is None else ["-z", "--stdin"]
            await Git(into).run(
                "checkout-index", "--force", *which, stdin=joined(paths or ()), env=index
            )

    async def files(self, tree: str) -> Files:
        if tree not in self._listed:
            listing = await self.git.run("ls-tree", "-r", "-z", "--long", tree)
            self._listed[tree] = await asyncio.to_thread(_entries, listing)
        return self._listed[tree]

    async def read(self, entries: Sequence[Entry | None]) -> list[bytes | None]:
        """Each file's bytes, in one call. None for one that is absent, or is a submodule."""
        blobs = [e.blob if e and e.mode != SUBMODULE_MODE else None for e in entries]
        wanted = "".join(f"{blob}\n" for blob in blobs if blob).encode()
        output = await self.git.run("cat-file", "--batch", stdin=wanted) if wanted else b""
        contents: list[bytes | None] = []
        offset = 0
        for blob, entry in zip(blobs, entries, strict=True):
            if blob and entry:
                start = output.index(b"\n", offset) + 1
                contents.append(output[start : start + entry.size])
                offset = start + entry.size + 1
            else:
                contents.append(None)
        return contents

    async def graft(self, onto: str, source: str, paths: Iterable[str]) -> str:
        """The tree `onto`, with these paths as `source` has them or lacks them."""
        files = await self.files(source)
        lines = (
            f"{entry.mode} {entry.blob}\t{path}"
            if (entry := files.get(path))
            else f"0 {'0' * len(source)}\t{path}"
            for path in paths
        )
        return await self._edited(onto, lines)

    async def with_files(self, tree: str, contents: Mapping[str, bytes]) -> str:
        """The tree, with these files written over it."""
        files, lines = await self.files(tree), []
        for path, data in contents.items():
            blob = await self.git.text("hash-object", "-w", "--stdin", stdin=data)
            lines.append(
                f"{files[path].mode if path in files else REGULAR_MODES[0]} {blob}\t{path}"
            )
        return await self._edited(tree, lines)

    async def _edited(self, tree: str, lines: Iterable[str]) -> str:
        index = await self.new_index(tree)
        await self.git.run("update-index", "-z", "--index-info", stdin=joined(lines), env=index)
        return await self.git.text("write-tree", env=index)

    async def diff(self, old: str, new: str) -> str:
        return await self.git.text("diff-tree", "--patch", "--find-renames", old, new)

    async def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        flags = [f"-p{parent}" for parent in parents]
        return await self.git.text("commit-tree", *flags, tree, stdin=message.encode())


def joined(paths: Iterable[str]) -> bytes:
    """As git reads a list with `-z`."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def split(output: bytes) -> list[str]:
    """A list that git wrote with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def _entries(listing: bytes) -> Files:
    files = {}
    for line in split(listing):
        facts, _, path = line.partition("\t")
        mode, _, blob, size = facts.split()
        files[path] = Entry(mode, blob, 0 if mode == SUBMODULE_MODE else int(size))
    return files
