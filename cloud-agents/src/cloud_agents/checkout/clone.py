"""The task's own git directory, which no sandboxed command can reach."""

import asyncio
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self
from uuid import uuid4

from cloud_agents.checkout.git_dir import write_git_dir, write_lines
from cloud_agents.checkout.lfs import LfsStore, Pointer
from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.records import EXECUTABLE_MODE, PLAIN_MODE, SUBMODULE_MODE
from cloud_agents.sandbox.folders import remove_tree
from cloud_agents.threads import in_thread

REGULAR_MODES = (PLAIN_MODE, EXECUTABLE_MODE)
ATTRIBUTES = ".gitattributes"

# This outranks every .gitattributes, so that none can hide a change from a diff.
_OWN_ATTRIBUTES = "* !diff\n"


class Entry(NamedTuple):
    """A file in a tree."""

    mode: str
    blob: str
    size: int
    in_lfs: bool = False
    """The blob is a pointer, and `size` is that of the content."""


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
        self.lfs = LfsStore(folder, mirror)
        self.submodules: dict[str, Clone] = {}
        """By the commit that a tree names."""
        self.missing: dict[str, str] = {}
        """The submodules and LFS content that could not be fetched, each with the reason."""
        self._listed: dict[str, Files] = {}
        self._with_lfs: dict[str, Files] = {}
        self._with_submodules: dict[str, Files] = {}
        self._exported: dict[Path, Path] = {}
        self._indexes: dict[str, Path] = {}
        self._indexing = asyncio.Lock()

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
        (folder / "info/attributes").write_text(_OWN_ATTRIBUTES)
        return cls(folder, mirror, refs)

    @property
    def git(self) -> Git:
        return Git(self.folder)

    @property
    def object_folders(self) -> list[Path]:
        """What a sandboxed command must be able to read for the `.git` of its tree to work."""
        nested = [folder for each in self.submodules.values() for folder in each.object_folders]
        return [*self._borrowed, *([self.lfs.downloads] if self._has_lfs else []), *nested]

    @property
    def _borrowed(self) -> list[Path]:
        return [folder / "objects" for folder in (self.folder, self.mirror) if folder]

    @property
    def _has_lfs(self) -> bool:
        return bool(self.lfs.pointers) and self.lfs.downloads.exists()

    @property
    def not_fetched(self) -> list[str]:
        return [f"{what} was not fetched: {why}" for what, why in self.missing.items()]

    @property
    def fingerprint(self) -> object:
        """What, other than the commit, decides how a checkout builds and tests."""
        tags = sorted(item for item in self.refs.items() if item[0].startswith("refs/tags/"))
        return [tags, sorted(self.missing)]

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
        """Write these files, or all, as a checkout would. None of them may be there yet."""
        if paths is not None and not paths:
            return
        files, submodules = await self.files(tree), await self.submodules_of(tree)
        if paths is None:
            # This index learns the files' times, so that `git status` need not read them all.
            index = await self.new_index(tree, into)
            await Git(into).run("checkout-index", "--force", "--all", "--index", env=index)
            self._exported[into] = Path(index["GIT_INDEX_FILE"])
        else:
            index = self._environment(await self._index(tree), into)
            own = joined(filter(files.__contains__, paths))
            await Git(into).run("checkout-index", "--force", "-z", "--stdin", stdin=own, env=index)
        written = (files if paths is None else paths) if self.lfs.pointers else ()
        large = {path: files[path] for path in written if path in files and files[path].in_lfs}
        for path, entry in large.items():
            await in_thread(shutil.copyfile, self.lfs.path(entry.blob), into / path)
        if large and paths is None:  # or the index would keep the sizes of the pointers
            await self._set_entries(index, large)
        for folder, (commit, clone) in submodules.items():
            await clone.export(commit, into / folder, paths and paths_under(folder, paths))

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
        index = self._exported.pop(into, None) or await self._index(staged or head)
        git_dir = into / ".git"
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
                borrows=self._borrowed,
                shallow_as=self.folder,
                uses_lfs=self._has_lfs,
            )
            write_lines(git_dir / "info/exclude", excluded)
            shutil.copy2(index, git_dir / "index")  # git compares its time with the files'

        await in_thread(write)
        for folder, (commit, clone) in (await self.submodules_of(staged or head)).items():
            await clone.add_git(into / folder, commit)

    async def _index(self, tree: str) -> Path:
        """A file that is never changed."""
        async with self._indexing:
            if tree not in self._indexes:
                index = self.folder / f"index-{uuid4()}"
                await self.git.run("read-tree", tree, env=self._environment(index))
                self._indexes[tree] = index
        return self._indexes[tree]

    def _environment(self, index: Path, work_tree: Path | None = None) -> dict[str, str]:
        env = {"GIT_DIR": str(self.folder), "GIT_INDEX_FILE": str(index)}
        return env | {"GIT_WORK_TREE": str(work_tree)} if work_tree else env

    async def files(self, tree: str) -> Files:
        """A submodule is one entry."""
        listed = await self._list(tree)
        if not (pointers := self.lfs.pointers):
            return listed
        if tree not in self._with_lfs:
            candidates = (path for path, entry in listed.items() if entry.blob in pointers)
            files = dict(listed)
            for path in await self.given_to_lfs(tree, candidates):
                if (entry := files[path]).mode in REGULAR_MODES:
                    files[path] = entry._replace(size=pointers[entry.blob].size, in_lfs=True)
            self._with_lfs[tree] = files
        return self._with_lfs[tree]

    async def checked_out(self, tree: str) -> Files:
        """With the files of its submodules."""
        if not self.submodules:
            return await self.files(tree)
        if tree not in self._with_submodules:
            files = dict(await self.files(tree))
            for folder, (commit, clone) in (await self.submodules_of(tree)).items():
                inner = await clone.checked_out(commit)
                files.update((f"{folder}/{path}", entry) for path, entry in inner.items())
            self._with_submodules[tree] = files
        return self._with_submodules[tree]

    async def submodules_of(self, tree: str) -> dict[str, tuple[str, "Clone"]]:
        """The commit and the clone of each that was fetched, by path."""
        files = await self.files(tree) if self.submodules else {}
        return {
            path: (entry.blob, self.submodules[entry.blob])
            for path, entry in files.items()
            if entry.blob in self.submodules
        }

    def add_lfs(self, pointers: Mapping[str, Pointer]) -> None:
        """By their blobs. Their objects must be in the store."""
        self.lfs.pointers.update(pointers)
        self._with_lfs.clear()

    async def given_to_lfs(self, tree: str, paths: Iterable[str]) -> list[str]:
        """Those that the tree's attributes give to Git LFS."""
        index = self._environment(await self._index(tree))
        arguments = ("check-attr", "--cached", "-z", "--stdin", "filter")
        fields = split(await self.git.run(*arguments, stdin=joined(paths), env=index))
        return [path for path, name in zip(fields[::3], fields[2::3], strict=True) if name == "lfs"]

    async def _list(self, tree: str) -> Files:
        """Only the first tree is read whole. The others share its entries."""
        if not self._listed:
            # Its index is wanted next, and git can build that meanwhile.
            self._listed[tree], _ = await asyncio.gather(self._read_whole(tree), self._index(tree))
        elif tree not in self._listed:
            first, known = next(iter(self._listed.items()))
            fields = split(await self.git.run("diff-tree", "-r", "-z", first, tree))
            changes = [facts.split()[1::2] for facts in fields[::2]]
            blobs = "".join(f"{blob}\n" for _, blob in changes).encode()
            sizes = await self.git.text("cat-file", "--batch-check=%(objectsize)", stdin=blobs)
            files = dict(known)
            for path, (mode, blob), size in zip(
                fields[1::2], changes, sizes.splitlines(), strict=True
            ):
                if int(mode):
                    files[path] = Entry(mode, blob, 0 if mode == SUBMODULE_MODE else int(size))
                else:
                    del files[path]
            self._listed[tree] = files
        return self._listed[tree]

    async def _read_whole(self, tree: str) -> Files:
        listing = await self.git.run("ls-tree", "-r", "-z", "--long", tree)
        return await asyncio.to_thread(_entries, listing)

    async def read(self, entries: Sequence[Entry | None]) -> list[bytes | None]:
        """Each file's bytes, in one call. None for one that is absent, or is a submodule."""
        blobs = [
            e.blob if e and e.mode != SUBMODULE_MODE and not e.in_lfs else None for e in entries
        ]
        wanted = "".join(f"{blob}\n" for blob in blobs if blob).encode()
        output = await self.git.run("cat-file", "--batch", stdin=wanted) if wanted else b""
        contents: list[bytes | None] = []
        offset = 0
        for blob, entry in zip(blobs, entries, strict=True):
            if blob and entry:
                start = output.index(b"\n", offset) + 1
                contents.append(output[start : start + entry.size])
                offset = start + entry.size + 1
            elif entry and entry.in_lfs:
                contents.append(await in_thread(self.lfs.path(entry.blob).read_bytes))
            else:
                contents.append(None)
        return contents

    async def graft(self, onto: str, source: str, paths: Iterable[str]) -> str:
        """The tree `onto`, with these paths as `source` has them or lacks them."""
        files = await self.files(source)
        return await self.with_entries(onto, {path: files.get(path) for path in paths})

    async def with_files(self, tree: str, contents: Mapping[str, bytes]) -> str:
        """The tree, with these files written over it."""
        files, entries = await self.files(tree), {}
        for path, data in contents.items():
            mode = files[path].mode if path in files else REGULAR_MODES[0]
            entries[path] = Entry(mode, await self.write_blob(data), len(data))
        return await self.with_entries(tree, entries)

    async def write_blob(self, data: bytes) -> str:
        return await self.git.text("hash-object", "-w", "--stdin", stdin=data)

    async def _set_entries(
        self, index: Mapping[str, str], entries: Mapping[str, Entry | None], id_length: int = 0
    ) -> None:
        lines = (
            f"{entry.mode} {entry.blob}\t{path}" if entry else f"0 {'0' * id_length}\t{path}"
            for path, entry in entries.items()
        )
        await self.git.run("update-index", "-z", "--index-info", stdin=joined(lines), env=index)

    async def with_entries(self, tree: str, entries: Mapping[str, Entry | None]) -> str:
        """None removes a path."""
        index = await self.new_index(tree)
        await self._set_entries(index, entries, len(tree))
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

    async def patch(self, old: str, new: str) -> bytes:
        """All of the change, binary files too."""
        return await self.git.run("diff-tree", "--patch", "--binary", "--full-index", old, new)

    async def patched(self, tree: str, patch: bytes) -> str | None:
        """None if the patch conflicts with what has changed since it was made."""
        if not patch:
            return tree
        index = await self.new_index(tree)
        try:
            flags = ("--cached", "--3way", "--whitespace=nowarn")
            await self.git.run("apply", *flags, stdin=patch, env=index)
        except GitError:
            return None
        return await self.write_tree(index)

    async def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        flags = [f"-p{parent}" for parent in parents]
        return await self.git.text("commit-tree", *flags, tree, stdin=message.encode())


def joined(paths: Iterable[str]) -> bytes:
    """As git reads a list with `-z`."""
    return os.fsencode("\0".join([*paths, ""]))


def split(output: bytes) -> list[str]:
    """A list that git wrote with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def paths_under(folder: str, paths: Iterable[str]) -> list[str]:
    """Relative to the folder."""
    return [path[len(folder) + 1 :] for path in paths if path.startswith(f"{folder}/")]


def _entries(listing: bytes) -> Files:
    files = {}
    for line in split(listing):
        facts, _, path = line.partition("\t")
        mode, _, blob, size = facts.split()
        files[path] = Entry(sys.intern(mode), blob, 0 if mode == SUBMODULE_MODE else int(size))
    return files
