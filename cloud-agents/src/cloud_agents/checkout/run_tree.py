"""Keeps the folders of a task's test runs equal to a commit plus what set-up made.

One copy serves all of a task's runs. Before each, only what differs is written again.
"""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cloud_agents.checkout.artifacts import Artifacts
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.clone import ATTRIBUTES, Clone, Entry, Files
from cloud_agents.checkout.environment import Environment
from cloud_agents.checkout.run_dirs import KEPT, RunDirs
from cloud_agents.checkout.watcher import Activity, Watcher
from cloud_agents.forge.records import SUBMODULE_MODE
from cloud_agents.sandbox.folders import make_readable, remove_tree
from cloud_agents.threads import in_thread, run_to_completion

_TREE = "repo/"
_MILLISECOND = 1_000_000

_Origins = dict[str, Entry | Artifacts]


@dataclass(frozen=True)
class _Plan:
    files: _Origins
    """Where each should come from."""
    folders: set[str]
    changed: list[str]
    """The paths that differ from the base."""
    different: set[str]
    """Those that differ from the last reset."""


class RunTree:
    def __init__(self, dirs: RunDirs, clone: Clone, base: str) -> None:
        self.dirs = dirs
        self._clone = clone
        self._base = base
        self._layout = _Layout()
        self._watcher = Watcher(dirs.root, KEPT)
        self._written: _Origins = {}
        self._folders: set[str] = set()
        self._early_scan: asyncio.Task[Activity] | None = None

    def scan_early(self) -> None:
        """Begin the next reset's scan, once nothing more will write to the folders."""
        self._early_scan = asyncio.create_task(in_thread(self._scan))

    async def close(self) -> None:
        if self._early_scan:
            await run_to_completion(asyncio.gather(self._early_scan, return_exceptions=True))

    async def reset(self, tree: str, artifacts: Artifacts | None = None) -> None:
        """Build tools go by times: the base's files are oldest, then artifacts, then changes."""
        base, files = await self._clone.checked_out(self._base), await self._clone.checked_out(tree)
        early, self._early_scan = self._early_scan, None
        async with asyncio.TaskGroup() as both:
            scan = both.create_task(run_to_completion(early or in_thread(self._scan)))
            plan = both.create_task(in_thread(self._plan, base, files, artifacts))
        missing = await in_thread(self._remove_unwanted, plan.result(), scan.result())
        wanted = plan.result().files
        tracked = [path[len(_TREE) :] for path in missing if isinstance(wanted[path], Entry)]
        await self._clone.export(tree, self.dirs.tree, tracked)
        await self._clone.add_git(self.dirs.tree, self._base, staged=tree)
        await in_thread(self._finish, plan.result(), missing)

    def save_artifacts(self, environment: Environment, into: Path) -> None:
        """Move out all that was created or changed since the last reset."""
        make_readable(*(self.dirs.root / name for name in KEPT))
        stale = self._watcher.scan().stale
        folders, files = [], {}
        for path, entry in self._walk():
            if entry.is_dir(follow_symlinks=False):
                if path not in self._folders:
                    folders.append(path)
            elif entry.is_symlink() or entry.is_file():
                files[path] = path in self._written
        made = {path: known for path, known in files.items() if not known or path in stale}
        Artifacts.save(self.dirs, folders, made, environment, into)

    def _scan(self) -> Activity:
        self.dirs.create()
        for folder in self.dirs.all:  # a command may have taken our rights away
            if folder.stat().st_mode & 0o700 != 0o700:
                folder.chmod(0o755)
        return self._watcher.scan()

    def _plan(self, base: Files, files: Files, artifacts: Artifacts | None) -> _Plan:
        changed = [_TREE + path for path in changed_paths(base, files)]
        converted = self._layout.move_to(files)
        wanted, folders = self._layout.with_artifacts(artifacts, set(changed))
        return _Plan(wanted, folders, changed, {*changed_paths(self._written, wanted), *converted})

    def _remove_unwanted(self, plan: _Plan, activity: Activity) -> list[str]:
        """Returns the files that must be written. Their folders are there."""
        outdated = self._written.keys() & plan.different
        outdated |= activity.stale | (self._folders - plan.folders)
        # What is inside a folder that goes may lie beyond a link by now.
        gone = outdated | activity.extra
        outermost = [self.dirs.root / p for p in gone if p.rpartition("/")[0] not in gone]
        scratch = [folder for folder in (self.dirs.tmp, self.dirs.reports) if any(folder.iterdir())]
        remove_tree(*outermost, *scratch)
        self._watcher.forget(outdated)
        self._folders -= outdated
        for path in outdated:
            self._written.pop(path, None)
        self.dirs.create()
        for path in sorted(plan.folders - self._folders):
            (self.dirs.root / path).mkdir(exist_ok=True)
        return sorted(plan.files.keys() & (plan.different | outdated))

    def _finish(self, plan: _Plan, missing: list[str]) -> None:
        now = time.time_ns()
        for path in missing:
            if isinstance(origin := plan.files[path], Artifacts):
                origin.copy(path, self.dirs, now)
        for path in filter(plan.files.__contains__, plan.changed):
            later = (now + _MILLISECOND,) * 2
            os.utime(f"{self.dirs.root}/{path}", ns=later, follow_symlinks=False)
        self._watcher.add(plan.folders - self._folders, missing)
        self._written, self._folders = plan.files, plan.folders

    def _walk(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """What is worth saving, each folder before what it holds. No link is followed."""
        waiting = list(KEPT)
        while waiting:
            folder = waiting.pop()
            with os.scandir(f"{self.dirs.root}/{folder}") as entries:
                for entry in list(entries):
                    path = f"{folder}/{entry.name}"
                    if entry.is_dir(follow_symlinks=False):
                        if self._is_left_out(folder, entry.name):
                            continue
                        waiting.append(path)
                    yield path, entry

    def _is_left_out(self, parent: str, name: str) -> bool:
        if name == ".git":
            return parent == _TREE[:-1] or parent in self._layout.submodules
        return name == "__pycache__" and f"{parent}/".startswith(_TREE)


class _Layout:
    """A tree's files and folders. Going to another tree costs only the difference."""

    def __init__(self) -> None:
        self.submodules: set[str] = set()
        self._files: Files = {}
        self._origins: _Origins = {}
        self._files_in: Counter[str] = Counter()

    def move_to(self, files: Files) -> set[str]:
        """Returns the files that other attributes may now apply to."""
        with_new_attributes = []
        for name in changed_paths(self._files, files):
            path = _TREE + name
            folder, _, file_name = path.rpartition("/")
            self.submodules.discard(path)
            if self._origins.pop(path, None):
                self._files_in[folder] -= 1
            if (entry := files.get(name)) and entry.mode == SUBMODULE_MODE:
                self.submodules.add(path)
            elif entry:
                self._origins[path] = entry
                self._files_in[folder] += 1
            if file_name == ATTRIBUTES:
                with_new_attributes.append(f"{folder}/")
        self._files, folders = files, tuple(with_new_attributes)
        return {path for path in self._origins if path.startswith(folders)} if folders else set()

    def with_artifacts(
        self, artifacts: Artifacts | None, changed: set[str]
    ) -> tuple[_Origins, set[str]]:
        """The files and the folders. Where set-up and the change wrote a path, the change wins."""
        wanted, folders = dict(self._origins), set(KEPT)

        def add_folder(path: str) -> bool:
            """False if a file is in the way."""
            if path not in folders:
                if path in wanted or not add_folder(path.rpartition("/")[0]):
                    return False
                folders.add(path)
            return True

        for path in (*+self._files_in, *self.submodules, *(artifacts.folders if artifacts else ())):
            add_folder(path)
        if artifacts:
            for path in artifacts.files:
                is_free = path not in changed and path not in folders
                if is_free and add_folder(path.rpartition("/")[0]):
                    wanted[path] = artifacts
        return wanted, folders
