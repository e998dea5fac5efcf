"""Keeps the folders of a task's test runs equal to a commit plus what set-up made.

One copy serves all of a task's runs. Before each, every file is compared by its inode, size and
change time, which no command can set, and only those that differ are written again.
"""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from cloud_agents.checkout.artifacts import Artifacts
from cloud_agents.checkout.clone import SUBMODULE_MODE, Clone, Entry, Files
from cloud_agents.checkout.environment import Environment
from cloud_agents.checkout.run_dirs import KEPT, RunDirs
from cloud_agents.sandbox.folders import make_readable, remove_tree
from cloud_agents.threads import in_thread

_TREE = "repo/"
_MILLISECOND = 1_000_000

_Origin = Entry | Artifacts
_Signature = tuple[int, int, int]


class RunTree:
    def __init__(self, dirs: RunDirs, clone: Clone, base: str) -> None:
        self.dirs = dirs
        self._clone = clone
        self._base = base
        self._written: dict[str, tuple[_Origin, _Signature]] = {}
        self._folders: set[str] = set()

    async def reset(self, tree: str, artifacts: Artifacts | None = None) -> None:
        """Build tools go by times: the base's files are oldest, then artifacts, then changes."""
        base, files = await self._clone.files(self._base), await self._clone.files(tree)
        wanted, missing = await in_thread(self._remove_unwanted, base, files, artifacts)
        tracked = [path[len(_TREE) :] for path in missing if isinstance(wanted[path], Entry)]
        await self._clone.export(tree, self.dirs.tree, tracked)
        changed = [_TREE + path for path, entry in files.items() if base.get(path) != entry]
        await in_thread(self._finish, wanted, missing, changed)
        await self._clone.add_git(self.dirs.tree, self._base, staged=tree)

    def save_artifacts(self, environment: Environment, into: Path) -> None:
        """Move out all that was created or changed since the last reset."""
        make_readable(*(self.dirs.root / name for name in KEPT))
        folders, files = [], {}
        for path, entry in self._walk(descend=_is_worth_saving):
            if entry.is_dir(follow_symlinks=False):
                if path not in self._folders and _is_worth_saving(path):
                    folders.append(path)
            elif (entry.is_symlink() or entry.is_file()) and not self._is_intact(path):
                files[path] = path in self._written
        Artifacts.save(self.dirs, folders, files, environment, into)

    def _remove_unwanted(
        self, base: Files, files: Files, artifacts: Artifacts | None
    ) -> tuple[dict[str, _Origin], list[str]]:
        """Returns where each file should come from, and those that must be written."""
        wanted, self._folders = _plan(base, files, artifacts)
        self.dirs.create()
        unwanted = [folder for folder in (self.dirs.tmp, self.dirs.reports) if _has_files(folder)]
        intact = {}
        for path, entry in self._walk(descend=self._folders.__contains__):
            if entry.is_dir(follow_symlinks=False):
                if path not in self._folders:
                    unwanted.append(Path(entry.path))
            elif self._is_intact(path) and self._written[path][0] == wanted.get(path):
                intact[path] = self._written[path]
            else:
                os.unlink(entry.path)
        remove_tree(*unwanted)
        self.dirs.create()
        for folder in sorted(self._folders):
            if not os.path.isdir(f"{self.dirs.root}/{folder}"):
                os.mkdir(f"{self.dirs.root}/{folder}")
        self._written = intact
        return wanted, [path for path in wanted if path not in intact]

    def _is_intact(self, path: str) -> bool:
        written = self._written.get(path)
        return written is not None and written[1] == _signature(f"{self.dirs.root}/{path}")

    def _finish(self, wanted: dict[str, _Origin], missing: list[str], changed: list[str]) -> None:
        now = time.time_ns()
        for path in missing:
            if isinstance(origin := wanted[path], Artifacts):
                origin.copy(path, self.dirs, now)
        changed = [path for path in changed if path in wanted]
        for path in changed:
            later = (now + _MILLISECOND,) * 2
            os.utime(f"{self.dirs.root}/{path}", ns=later, follow_symlinks=False)
        for path in (*missing, *changed):
            self._written[path] = wanted[path], _signature(f"{self.dirs.root}/{path}")

    def _walk(self, descend: Callable[[str], bool]) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Each folder comes before what it holds. No link is followed."""
        waiting = list(KEPT)
        while waiting:
            folder = waiting.pop()
            absolute = f"{self.dirs.root}/{folder}"
            if os.lstat(absolute).st_mode & 0o700 != 0o700:  # a command took our rights away
                os.chmod(absolute, 0o755)
            with os.scandir(absolute) as entries:
                for entry in list(entries):
                    path = f"{folder}/{entry.name}"
                    if entry.is_dir(follow_symlinks=False) and descend(path):
                        waiting.append(path)
                    yield path, entry


def _plan(
    base: Files, files: Files, artifacts: Artifacts | None
) -> tuple[dict[str, _Origin], set[str]]:
    """The files and the folders. Where set-up and the change wrote one path, the change wins."""
    wanted: dict[str, _Origin] = {}
    folders = set(KEPT)

    def add_folder(path: str) -> bool:
        """False if a file is in the way."""
        if path not in folders:
            if path in wanted or not add_folder(path.rpartition("/")[0]):
                return False
            folders.add(path)
        return True

    for name, entry in files.items():
        path = _TREE + name
        if entry.mode == SUBMODULE_MODE:
            add_folder(path)
        else:
            add_folder(path.rpartition("/")[0])
            wanted[path] = entry
    if artifacts:
        for path in artifacts.folders:
            add_folder(path)
        for path in artifacts.files:
            name = path.removeprefix(_TREE)
            unchanged = name == path or base.get(name) == files.get(name)
            if unchanged and path not in folders and add_folder(path.rpartition("/")[0]):
                wanted[path] = artifacts
    return wanted, folders


def _is_worth_saving(folder: str) -> bool:
    return not (folder.startswith(_TREE) and folder.endswith("/__pycache__")) and (
        folder != f"{_TREE}.git"
    )


def _signature(path: str) -> _Signature:
    status = os.lstat(path)
    return status.st_ino, status.st_size, status.st_ctime_ns


def _has_files(folder: Path) -> bool:
    try:
        return any(folder.iterdir())
    except PermissionError:
        return True
