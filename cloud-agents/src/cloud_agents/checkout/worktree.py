"""The model's work tree, as git outside the sandbox sees it."""

import os
import re
import stat
from collections.abc import Collection, Iterable, Mapping, Set
from contextlib import suppress
from importlib.resources import files
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from cloud_agents.checkout import lfs
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.clone import (
    REGULAR_MODES,
    Clone,
    Entry,
    Files,
    joined,
    paths_under,
    split,
)
from cloud_agents.checkout.recipe import relative
from cloud_agents.checkout.watcher import Watcher
from cloud_agents.errors import AgentError
from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.records import SUBMODULE_MODE
from cloud_agents.sandbox.files import Folder
from cloud_agents.sandbox.folders import remove_tree
from cloud_agents.text import named, printable
from cloud_agents.threads import in_thread

# Junk only where the repository keeps nothing of its own under that name.
_OUTPUT_FOLDERS = ("build", "dist", "coverage", "htmlcov", "target")
_MARKS_OF_JUNK = ("pyvenv.cfg", "CACHEDIR.TAG")
# Running the tests rewrites these, so they stay as they are where a repository tracks them.
_BY_PRODUCT = re.compile(r"(^|/)((__pycache__|\.pytest_cache|[^/]*\.egg-info)/|\.coverage$)")


class Uncommittable(AgentError):
    """The work tree holds something that git would fail on, wait on for ever, or leave out."""


class Checkout:
    def __init__(self, clone: Clone, folder: Path, start: str, setup_made: Set[str]) -> None:
        """`start` is the commit that the folder holds, and that the model starts from."""
        self.clone, self.folder, self.start, self.setup_made = clone, folder, start, setup_made
        self._watcher = Watcher(folder.parent, [folder.name])
        self._junk: list[str] = []

    async def open(self, branch: str) -> None:
        """Add a `.git`, and watch for edits from now on."""
        tracked = await self.clone.checked_out(self.start)
        self._junk = await in_thread(_junk, tracked)
        # Git tries every pattern on every file, and node_modules is junk already.
        made_by_setup = (path for path in self.setup_made if "node_modules/" not in path)
        literal = ("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in made_by_setup)
        excluded = [*self._junk, *literal]
        await self.clone.add_git(self.folder, self.start, branch=branch, excluded=excluded)
        await in_thread(self._watch, tracked)

    async def snapshot(self) -> str:
        """The tree that would be committed now. A file that nothing wrote keeps its blob.

        Not `git add`, which runs git inside a nested repository, under that one's configuration.
        """
        clone, top = self.clone, self.folder.name
        activity = await in_thread(self._watcher.scan)
        stale = [path for path in paths_under(top, activity.stale) if not _BY_PRODUCT.search(path)]
        gits_own = [
            path
            for path in paths_under(top, activity.touched)
            if "/.git" in f"/{path}" and not path.startswith(".git/")
            if "node_modules/" not in path
        ]
        if odd := await in_thread(_odd_files, self.folder, {*stale, *gits_own}):
            raise Uncommittable(f"git cannot take a pipe, socket or device: {named(odd)}")
        # Patterns on the command line outrank a `!pattern` in a .gitignore.
        junk = [f"--exclude={pattern}" for pattern in self._junk]
        index = await clone.new_index(self.start, self.folder)
        untracked = await Git(self.folder).run(
            "ls-files", "-z", "--others", "--exclude-standard", *junk, env=index
        )
        new = await in_thread(self._wanted, split(untracked))
        return await _take(clone, self.start, self.folder, stale, new)

    async def restore(self, tree: str) -> None:
        """Make a folder that has not been edited yet hold this tree."""
        old, new = await self.clone.files(self.start), await self.clone.files(tree)
        paths = changed_paths(old, new)
        there = await in_thread(lambda: [self.folder / p for p in paths if _kind(self.folder, p)])
        await in_thread(remove_tree, *there)
        await self.clone.export(tree, self.folder, [path for path in paths if path in new])

    async def write(self, contents: Mapping[str, bytes]) -> None:
        for path, data in contents.items():
            await in_thread(Folder(self.folder).write, path, data)

    async def ignoring(self, path: str) -> str | None:
        """What keeps a new file out of the commit, if anything does."""
        if path in await self.clone.checked_out(self.start):
            return None
        return await in_thread(self._ignoring, path)

    def _ignoring(self, path: str) -> str | None:
        if GitIgnoreSpec.from_lines(self._junk).match_file(path):
            return "it looks like a by-product"
        for folder in PurePosixPath(path).parents:  # the nearest file decides
            lines = Folder(self.folder).text(name := str(folder / ".gitignore")).splitlines()
            with suppress(ValueError):  # a pattern that git would pass over
                found = GitIgnoreSpec.from_lines(lines).check_file(relative(path, str(folder)))
                if found.include is not None:
                    return f"{name} has `{lines[found.index or 0]}`" if found.include else None
        return None

    def _watch(self, tracked: Files) -> None:
        top = self.folder.name
        paths = [f"{top}/{path}" for path, entry in tracked.items() if entry.mode != SUBMODULE_MODE]
        folders = {f"{top}/{path}" for path, e in tracked.items() if e.mode == SUBMODULE_MODE}
        folders |= {top, *(path.rpartition("/")[0] for path in paths)}
        above = folders
        while above := {folder.rpartition("/")[0] for folder in above} - folders - {""}:
            folders |= above
        self._watcher.add(folders, paths)

    def _wanted(self, untracked: list[str]) -> list[str]:
        marks = (PurePosixPath(path) for path in untracked if path.endswith(_MARKS_OF_JUNK))
        unwanted = {*self.setup_made, *(str(mark.parent) for mark in marks)} - {"."}
        return [
            path
            for path in untracked
            if not path.endswith("/")  # a nested repository
            and unwanted.isdisjoint([path, *map(str, PurePosixPath(path).parents)])
        ]


async def _take(
    clone: Clone, start: str, folder: Path, stale: Collection[str], new: Collection[str] = ()
) -> str:
    """The tree `start`, with these paths as they are in the folder, converted as git would."""
    old, git = await clone.files(start), Git(folder)
    tracked = [path for path in stale if path in old]
    kinds = await in_thread(lambda: {path: _kind(folder, path) for path in tracked})
    links = {path for path in tracked if old[path].mode == SUBMODULE_MODE}
    gone = {
        path
        for path in tracked
        if kinds[path] is None or (kinds[path] == stat.S_IFDIR) != (path in links)
    }
    for path, (commit, submodule) in (await clone.submodules_of(start)).items():
        if path not in gone and (inside := paths_under(path, stale)):
            now = await submodule.files(await _take(submodule, commit, folder / path, inside))
            if edited := changed_paths(await submodule.files(commit), now):
                raise Uncommittable(
                    f"{printable(path)} is a submodule, and a pull request here cannot change "
                    f"its files: {named(edited)}"
                )
    if ".gitmodules" not in stale and (removed := sorted(gone & links)):
        raise Uncommittable(f"it removes a submodule but not from .gitmodules: {named(removed)}")
    index = await clone.new_index(start, folder)
    if gone:
        await git.run(
            "update-index", "-z", "--force-remove", "--stdin", stdin=joined(gone), env=index
        )
    paths = [*(path for path in tracked if path not in gone and path not in links), *new]
    try:
        await git.run(
            "update-index", "-z", "--add", "--remove", "--replace", "--stdin",
            stdin=joined(paths), env=index,
        )  # fmt: skip
    except GitError as error:  # a file that may not be read, or has a name that git forbids
        raise Uncommittable(str(error)) from error
    return await _with_pointers(clone, old, await clone.write_tree(index))


async def _with_pointers(clone: Clone, old: Files, tree: str) -> str:
    """Move the changed files that belong in Git LFS to its store."""
    new, pointers = await clone.files(tree), {}
    changed = [p for p in changed_paths(old, new) if p in new and new[p].mode in REGULAR_MODES]
    for path in await clone.given_to_lfs(tree, changed):
        entry = new[path]
        if not entry.size or entry.in_lfs or any(entry.blob == e.blob for e in old.values()):
            continue
        file = clone.folder / await clone.git.text("unpack-file", entry.blob)
        if await in_thread(_starts_with, file, lfs.HEADER):
            raise Uncommittable(
                f"{printable(path)} is only a Git LFS pointer, since its content could not be "
                "fetched, so it cannot be edited"
            )
        pointer = await in_thread(clone.lfs.add, file)
        if path in old and clone.lfs.pointers.get(old[path].blob) == pointer:
            blob = old[path].blob
        elif obstacle := await _why_no_upload(clone, new):
            raise Uncommittable(f"{printable(path)} belongs in Git LFS, and {obstacle}")
        else:
            blob = await clone.write_blob(bytes(pointer))
            clone.add_lfs({blob: pointer})
        pointers[path] = Entry(entry.mode, blob, pointer.size)
    return await clone.with_entries(tree, pointers) if pointers else tree


async def _why_no_upload(clone: Clone, tracked: Files) -> str | None:
    [config] = await clone.read([tracked.get(lfs.CONFIG)])
    if re.search(rb"(?im)^\s*\w*url\s*=", config or b""):
        return f"{lfs.CONFIG} names a server, to which the Coder does not upload"
    return None if lfs.is_installed() else lfs.NOT_INSTALLED


def _starts_with(file: Path, start: bytes) -> bool:
    with file.open("rb") as content:
        return content.read(len(start)) == start


def _kind(folder: Path, path: str) -> int | None:
    """None if it is gone, or lies beyond a link."""
    file = folder / path
    try:
        is_direct = os.path.realpath(file.parent) == str(
            folder.resolve() / PurePosixPath(path).parent
        )
        return stat.S_IFMT(file.lstat().st_mode) if is_direct else None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Uncommittable(f"{printable(path)} cannot be read: {error.strerror}") from None


def _odd_files(folder: Path, paths: Iterable[str]) -> list[str]:
    """Git passes over any others, but opens those that it tracks, and its own."""
    usual = (None, stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)
    return [path for path in sorted(paths) if _kind(folder, path) not in usual]


def _junk(tracked: Files) -> list[str]:
    in_use = {path.partition("/")[0] for path in tracked}
    always = files(__package__).joinpath("junk.gitignore").read_text("utf-8").split()
    return [*always, *(f"/{name}/" for name in _OUTPUT_FOLDERS if name not in in_use)]
