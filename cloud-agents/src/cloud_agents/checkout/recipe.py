"""A repository's projects, and the recipes that say how to install and test each one."""

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel, JsonValue

from cloud_agents.sandbox.files import Folder

ROOT = "."

# A manifest in one of these belongs to a sample or to someone else's code.
_NOT_PROJECTS = re.compile(
    r"\..+|node_modules|vendor(ed)?|_vendor|third[_-]?party|externals?|deps|subprojects|docs?"
    r"|examples?|samples?|demos?|bench(es|marks?)?|templates?|playground|fuzz|.*fixtures?_*"
    r"|test_?data|_*tests?_*|e2e|.*[{}].*",
    re.IGNORECASE,
)


class Install(BaseModel, frozen=True):
    """What one toolchain installs. Recipes with equal installs share one environment."""

    toolchain: str
    path: str = ROOT
    """Where the install runs, such as the root of a workspace."""
    options: dict[str, JsonValue] = {}
    """The toolchain's own, such as extras or a runtime's version."""
    runtime_only: bool = False
    """Provide only the language and its tools, as the recipe's `setup` installs the rest."""


class Recipe(BaseModel, frozen=True):
    """One way to run a project's tests. It always comes from the base commit."""

    path: str = ROOT
    """Where the commands run."""
    source: str
    """Where it was found, such as `tox.ini`."""
    installs: tuple[Install, ...] = ()
    setup: str = ""
    """Shell commands that run after the installs, with the network."""
    command: str
    """Run, and shown, exactly as it is."""
    report: str | None = None
    """A glob, relative to `path`, for JUnit files that the command writes."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Project:
    """A part of the repository with a test run of its own."""

    path: str
    toolchain: str
    recipes: tuple[Recipe, ...]
    """Candidates, the likeliest first. Empty for a part that has no tests."""
    depends_on: tuple[str, ...] = ()
    """Other folders whose changes can break it."""

    @property
    def name(self) -> str:
        return f"{self.toolchain} in {self.path}" if self.path != ROOT else self.toolchain


@dataclass(frozen=True)
class RepoFiles:
    """A commit's files, for detection. Paths are relative to the repository's root."""

    paths: Collection[str]
    folder: Folder

    def __contains__(self, path: str) -> bool:
        return path in self.paths

    def text(self, *parts: str) -> str:
        """Empty if there is no such file."""
        return self.folder.text(path) if (path := join(*parts)) in self.paths else ""

    def under(self, folder: str) -> Iterator[str]:
        return (path for path in self.paths if is_inside(path, folder))

    def named(self, *names: str) -> list[str]:
        """The files with one of these names, anywhere."""
        return [path for name in names for path in self._by_name.get(name, ())]

    def project_folders(self, *manifests: str) -> list[str]:
        """The folders that hold one of these files and are not samples or vendored code."""
        folders = {parent(path) for path in self.named(*manifests)}
        return sorted(
            folder
            for folder in folders
            if folder == ROOT or not any(map(_NOT_PROJECTS.fullmatch, folder.split("/")))
        )

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path in self.paths:
            index.setdefault(path.rpartition("/")[2], []).append(path)
        return index


def join(*parts: str) -> str:
    return posixpath.normpath(posixpath.join(*parts))


def parent(path: str) -> str:
    return path.rpartition("/")[0] or ROOT


def is_inside(path: str, folder: str) -> bool:
    return folder in (ROOT, path) or path.startswith(f"{folder}/")


def relative(path: str, folder: str) -> str:
    return posixpath.relpath(f"/{path}", f"/{folder}")
