"""The model's work tree, as git outside the sandbox sees it."""

import asyncio
import os
import re
import stat
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path, PurePosixPath

from cloud_agents.checkout.clone import SUBMODULE_MODE, Clone, Files, joined, split
from cloud_agents.errors import AgentError
from cloud_agents.forge.git import Git, GitError
from cloud_agents.text import named

# Junk only where the repository keeps nothing of its own under that name.
_OUTPUT_FOLDERS = ("build", "dist", "coverage", "htmlcov", "target")
_MARKS_OF_JUNK = ("pyvenv.cfg", "CACHEDIR.TAG")
# Running the tests rewrites these, so they stay as they are where a repository tracks them.
_BY_PRODUCT = re.compile(r"(^|/)((__pycache__|\.pytest_cache|[^/]*\.egg-info)/|\.coverage$)")


class Uncommittable(AgentError):
    """The work tree holds something that git would fail on, or wait on for ever."""


@dataclass(frozen=True)
class Checkout:
    clone: Clone
    folder: Path
    start: str
    """The commit that the model starts from."""
    setup_made: Set[str]

    async def snapshot(self) -> str:
        """The tree that would be committed now.

        Not `git add`, which runs git inside a nested repository, under that one's configuration.
        """
        git = Git(self.folder)
        tracked = await self.clone.files(self.start)
        if odd := await asyncio.to_thread(_odd_files, self.folder, tracked):
            raise Uncommittable(f"git cannot take a pipe, socket or device: {named(odd)}")
        index = await self.clone.new_index(self.start, self.folder)
        # Patterns on the command line outrank a `!pattern` in a .gitignore.
        junk = [f"--exclude={pattern}" for pattern in _junk(tracked)]
        untracked, missing = await asyncio.gather(
            git.run("ls-files", "-z", "--others", "--exclude-standard", *junk, env=index),
            git.run(
                "diff-files", "-z", "--name-only", "--diff-filter=D", "--ignore-submodules=all",
                env=index,
            ),
        )  # fmt: skip
        if missing:
            await git.run(
                "update-index", "-z", "--force-remove", "--stdin", stdin=missing, env=index
            )
        paths = await asyncio.to_thread(self._to_add, tracked, split(untracked), split(missing))
        try:
            await git.run(
                "update-index", "-z", "--add", "--remove", "--replace", "--stdin",
                stdin=joined(paths), env=index,
            )  # fmt: skip
        except GitError as error:  # a file that may not be read, or has a name that git forbids
            raise Uncommittable(str(error)) from error
        return await self.clone.write_tree(index)

    def _to_add(self, tracked: Files, untracked: list[str], missing: list[str]) -> list[str]:
        marks = (PurePosixPath(path) for path in untracked if path.endswith(_MARKS_OF_JUNK))
        unwanted = {*self.setup_made, *(str(mark.parent) for mark in marks)} - {"."}
        new = [
            path
            for path in untracked
            if not path.endswith("/")  # a nested repository
            and unwanted.isdisjoint([path, *map(str, PurePosixPath(path).parents)])
        ]
        gone = set(missing)
        kept = [p for p, entry in tracked.items() if entry.mode != SUBMODULE_MODE and p not in gone]
        return [path for path in kept if not _BY_PRODUCT.search(path)] + new

    async def add_git(self, branch: str) -> None:
        tracked = await self.clone.files(self.start)
        # Git tries every pattern on every file, and node_modules is junk already.
        made_by_setup = (path for path in self.setup_made if "node_modules/" not in path)
        literal = ("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in made_by_setup)
        excluded = [*_junk(tracked), *literal]
        await self.clone.add_git(self.folder, self.start, branch=branch, excluded=excluded)


def _odd_files(folder: Path, tracked: Files) -> list[str]:
    """Git passes over any others, but opens those that it tracks, and its own."""
    odd = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "node_modules"]
        prefix = f"{parent}/".removeprefix(f"{folder}/")
        for path in (prefix + name for name in names):
            if (path in tracked or "/.git" in f"/{path}") and not path.startswith(".git/"):
                with suppress(OSError):  # git says what it cannot reach
                    mode = os.lstat(f"{folder}/{path}").st_mode
                    if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                        odd.append(path)
    return odd


def _junk(tracked: Files) -> list[str]:
    in_use = {path.partition("/")[0] for path in tracked}
    always = files(__package__).joinpath("junk.gitignore").read_text("utf-8").split()
    return [*always, *(f"/{name}/" for name in _OUTPUT_FOLDERS if name not in in_use)]
