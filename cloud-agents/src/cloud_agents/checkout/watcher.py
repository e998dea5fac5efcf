"""Finds what commands did to a tree of files, at a cost in Python of only what they changed.

It goes by change times, which no command can set. A folder's own shows that entries came or went.
"""

import os
import subprocess
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Activity:
    stale: set[str]
    """The known files and folders that are gone, or may not be as they were."""
    extra: set[str]
    """What is new in the known folders."""
    touched: list[str]
    """All that was created or changed, at any depth."""


class Watcher:
    """Paths are relative to `root`, which commands cannot write. No link is followed."""

    def __init__(self, root: Path, tops: Sequence[str]) -> None:
        self._root, self._tops = root, tops
        self._stamp = root / "watched-since"
        self._children: dict[str, set[str]] = {"": set()}
        self._identities: dict[str, tuple[int, int]] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._children.get(path.rpartition("/")[0], ())

    def add(self, folders: Iterable[str], files: Iterable[str]) -> None:
        """Take all that is known to be right as it is now."""
        for folder in sorted(folders):
            self._children[folder.rpartition("/")[0]].add(folder)
            self._children[folder] = set()
            self._identities[folder] = self._identity(folder)
        for path in files:
            self._children[path.rpartition("/")[0]].add(path)
        self._stamp.touch()
        # Times come in ticks, and a change within the stamp's tick would not be seen.
        now = self._root / "now"
        while _touched(now) <= self._stamp.stat().st_mtime_ns:
            time.sleep(0.001)

    def forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._children.get(path.rpartition("/")[0], set()).discard(path)
            self._children.pop(path, None)
            self._identities.pop(path, None)

    def scan(self) -> Activity:
        if not self._identities:
            return Activity(set(), set(), [])
        # It fails on a folder that it may not read, and that folder is found by its mode.
        found = subprocess.run(
            ["find", *self._tops, "-cnewer", self._stamp, "-print0"],
            cwd=self._root,
            env={"PATH": os.defpath},
            capture_output=True,
        )
        if found.returncode < 0:
            found.check_returncode()
        activity = Activity(set(), set(), os.fsdecode(found.stdout).split("\0")[:-1])
        for path in activity.touched:  # each folder before what it holds
            if path in activity.stale or path not in self:
                continue
            if self._identities.get(path) == self._identity(path):
                present = {f"{path}/{each.name}" for each in (self._root / path).iterdir()}
                activity.extra.update(present - self._children[path])
                activity.stale.update(self._with_contents(self._children[path] - present))
            else:
                activity.stale.update(self._with_contents([path]))
        return activity

    def _with_contents(self, paths: Iterable[str]) -> list[str]:
        found = list(paths)
        for path in found:
            found += self._children.get(path, ())
        return found

    def _identity(self, path: str) -> tuple[int, int]:
        try:
            status = os.lstat(f"{self._root}/{path}")
        except OSError:
            return 0, 0
        return status.st_ino, status.st_mode


def _touched(file: Path) -> int:
    file.touch()
    return file.stat().st_mtime_ns
