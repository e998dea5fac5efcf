"""The task's own git directory, which no sandboxed command can reach."""

import asyncio
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self
from uuid import uuid4

from cloud_agents.checkout.git_dir import write_git_dir, write_lines
from cloud_agents.forge.git import Git, GitError
from cloud_agents.sandbox.folders import remove_tree
from cloud_agents.threads import in_thread

REGULAR_MODES = ("100644", "100755")
SUBMODULE_MODE = "160000"

# This file outranks every .gitattributes, so that a file's bytes and its blob are always the same.
_NO_ATTRIBUTES = "* -text -ident !eol !filter !diff !working-tree-encoding\n"


class Entry(NamedTuple):
    """A file in a tree."""

    mode: str
    blob: str
    size: int


Files = Mapping[str, Entry]


class Clone:
    """A bare repository. Wherever a tree is asked for, a commit will do."""

    def __init__(
        self, folder: Path, mirror: Path | None = None, refs: Mapping[str, str] | None = None
    ) -> None:
        self.folder = folder
        self.mirror = mirror
        """The cached clone whose objects this one borrows."""
        self.refs = refs or {}
        """The mirror's, as they were when this clone was made."""
        self._listed: dict[str, Files] = {}
        self._indexes: dict[str, Path] = {}

    @classmethod
    def create(
        cls,
        folder: Path,
        id_length: int = 40,
        *,
        mirror: Path | None = None,
        refs: Mapping[str, str] | None = None,
    ) -> Self:
        borrows = [mirror / "objects"] if mirror else []
        write_git_dir(folder, id_length=id_length, refs=refs, borrows=borrows, shallow_as=mirror)
        (folder / "info/attributes").write_text(_NO_ATTRIBUTES)
        return cls(folder, mirror, refs)

    @property
    def git(self) -> Git:
        return Git(self.folder)

    @property
    def object_folders(self) -> list[Path]:
        """What a sandboxed command must be able to read for the `.git` of its tree to work."""
        return [folder / "objects" for folder in (self.folder, self.mirror) if folder]

    async def new_index(self, tree: str, work_tree: Path | None = None) -> dict[str, str]:
        """The environment in which git uses an index of its own, that starts as the tree."""
        copy = self.folder / f"index-{uuid4()}"
        await in_thread(shutil.copyfile, await self._index(tree), copy)
        return self._environment(copy, work_tree)

    async def write_tree(self, index: Mapping[str, str]) -> str:
        """The index must not be changed afterwards."""
        tree = await self.git.text("write-tree", env=index)
        self._indexes.setdefault(tree, Path(index["GIT_INDEX_FILE"]))
        return tree

    async def export(self, tree: str, into: Path, paths: Sequence[str] | None = None) -> None:
        """Write these files, or all. `git archive` would leave out those marked `export-ignore`."""
        if paths is None or paths:
            index = self._environment(await self._index(tree), into)
            which = ["--all"] if paths is None else ["-z", "--stdin"]
            await Git(into).run(
                "checkout-index", "--force", *which, stdin=joined(paths or ()), env=index
            )

    async def add_git(
        self,
        into: Path,
        head: str,
        *,
        staged: str | None = None,
        branch: str | None = None,
        excluded: Iterable[str] = (),
    ) -> None:
        """Give an export a `.git` with the history, and no remote. Nothing ever reads it back."""
        index, git_dir = await self._index(staged or head), into / ".git"
        heads = (ref for ref in self.refs if ref.startswith("refs/heads/"))
        name = branch or next(heads, "main").removeprefix("refs/heads/")

        def write() -> None:
            if os.path.lexists(git_dir):  # set-up may have left anything, even a link
                remove_tree(git_dir)
            write_git_dir(
                git_dir,
                id_length=len(head),
                bare=False,
                branch=name,
                refs={**self.refs, f"refs/heads/{name}": head},
                borrows=self.object_folders,
                shallow_as=self.folder,
            )
            write_lines(git_dir / "info/exclude", excluded)
            shutil.copyfile(index, git_dir / "index")

        await in_thread(write)

    async def _index(self, tree: str) -> Path:
        """A file that is never changed."""
        if tree not in self._indexes:
            index = self.folder / f"index-{uuid4()}"
            await self.git.run("read-tree", tree, env=self._environment(index))
            self._indexes[tree] = index
        return self._indexes[tree]

    def _environment(self, index: Path, work_tree: Path | None = None) -> dict[str, str]:
        env = {"GIT_DIR": str(self.folder), "GIT_INDEX_FILE": str(index)}
        return env | {"GIT_WORK_TREE": str(work_tree)} if work_tree else env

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
        return await self.write_tree(index)

    async def search(self, tree: str, words: Iterable[str]) -> list[str]:
        """The files that hold any of these words."""
        patterns = [f"-e{word}" for word in words]
        try:
            listing = await self.git.run("grep", "-lzFa", *patterns, tree, "--")
        except GitError as error:
            if error.exit_code != 1:
                raise
            return []
        return [name.removeprefix(f"{tree}:") for name in split(listing)]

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
