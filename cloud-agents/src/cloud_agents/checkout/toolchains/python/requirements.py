"""What is to be installed for a Python project's tests."""

import re
from collections.abc import Iterable, Sequence
from typing import Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import BaseModel

from cloud_agents.checkout.recipe import is_inside, join, parent
from cloud_agents.checkout.toolchains.python.interpreters import PythonRequest
from cloud_agents.checkout.toolchains.python.package import (
    NOT_FOR_TESTS,
    Metadata,
    PythonPackage,
    Read,
)

# Their pytest plugins turn a matter of style into a failed test, and old ones stop pytest itself.
LINTERS = ("black", "checkdocs", "flake8", "isort", "mypy", "pycodestyle", "pylint", "ruff")
TEST_NAMES = ("test", "tests", "testing")
DEV_NAMES = ("dev", "develop", "development")
ALL = "*"
"""Every extra or group that tests could need."""

_FILE_PATTERNS = (
    "requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "{}_requirements.txt",
    "requirements.{}.txt", "requirements/{}.txt", "requirements/requirements-{}.txt",
    "{}/requirements.txt", "requirements.d/{}.txt", "requirements/{}-requirements.txt",
)  # fmt: skip
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(\S.*)")
_EDITABLE = re.compile(r"^(?:-e|--editable)[ =]*(\w[\w.-]*(?:$|\[))?")
_LOCAL = re.compile(
    r"(?:file:(?:///\$\{PROJECT_ROOT\}/)?)?(\.[^\[;#]*|[\w-]+/[^\[;#:@]*)(?:\[(.*)\])?\s*(?:[;#].*)?"
)


class Wanted(BaseModel):
    """The options of a Python `Install`. Paths are relative to the repository's root."""

    python: PythonRequest = PythonRequest()
    tools: list[str] = []
    """What the command calls. Installed even beside a configured set-up."""
    packages: list[str] = []
    """Lines of a requirements file."""
    constraints: list[str] = []
    projects: dict[str, list[str]] = {}
    """The repository's own, with their extras."""
    built: list[str] = []
    """Those of the projects that a backend installs. The rest are put on the import path."""
    backend: list[str] = []
    """What builds them."""

    def add_lines(self, package: PythonPackage, lines: Iterable[str]) -> None:
        """With the files that they include. Paths are relative to the package."""
        waiting = [(lines, package.path, self.packages)]
        seen = set()
        for texts, folder, into in waiting:
            for line in (_EDITABLE.sub(_as_path, text.strip()) for text in texts):
                if include := _INCLUDE.fullmatch(line):
                    if (path := join(folder, include[2])) not in seen:
                        seen.add(path)
                        target = self.constraints if "-c" in include[1] else into
                        waiting.append((file_lines(package.read, path), parent(path), target))
                elif local := _LOCAL.fullmatch(line):
                    other = _project_at(local[1].strip(), package)
                    self.add_project(other, re.findall(r"[\w.*-]+", local[2] or ""), named=True)
                elif line and line not in into:
                    into.append(line)

    def add_project(
        self, package: PythonPackage, extras: Iterable[str] = (), *, named: bool = False
    ) -> None:
        """One that an install command has `named` is built even without a `[build-system]`."""
        path = package.path
        if is_inside(path, "..") or path.startswith("/"):
            return
        known = {*self.projects.get(path, ()), *map(canonicalize_name, extras)}
        self.projects[path] = sorted(known)
        is_archive = path.endswith((".whl", ".tar.gz", ".zip"))
        builds = package.is_buildable or (named and (is_archive or "project" in package.pyproject))
        if builds and path not in self.built:
            self.built.append(path)
            self.backend += [line for line in package.build_requires if line not in self.backend]

    def add_groups(self, package: PythonPackage, names: Iterable[str]) -> None:
        for name in chosen(names, package.groups):
            self.add_lines(package, package.groups[name])

    def add_named_lists(self, package: PythonPackage, names: Sequence[str]) -> bool:
        """The groups, extras and requirements files of these names. False if there is none."""
        files = [pattern.format(name) for name in names for pattern in _FILE_PATTERNS]
        files = list(filter(package.text, files))
        extras = chosen(names, package.metadata.extras)
        self.add_groups(package, names)
        self.add_lines(package, (f"-r {file}" for file in files))
        if package.path in self.projects:
            self.add_project(package, extras)
        return bool(files or extras or chosen(names, package.groups))

    def copied(self) -> Self:
        return self.model_copy(deep=True)


def _as_path(editable: re.Match[str]) -> str:
    return f"./{editable[1]}" if editable[1] else ""


def _project_at(path: str, package: PythonPackage) -> PythonPackage:
    """pip starts from its working folder, which in a monorepo is often one further up."""
    outer: PythonPackage | None = package
    while outer:
        if (found := PythonPackage(package.read, join(outer.path, path))).is_named:
            return found
        outer = outer.outer if path.strip("./") else None
    return PythonPackage(package.read, join(package.path, path))


def chosen(names: Iterable[str], available: Iterable[str]) -> list[str]:
    asked = set(map(canonicalize_name, names))
    return [n for n in available if n in asked or (ALL in asked and not NOT_FOR_TESTS.search(n))]


def file_lines(read: Read, path: str) -> list[str]:
    """Of a requirements file, without comments and hashes."""
    lines = re.sub(r"\\\r?\n", " ", read(path)).splitlines()
    return [kept for line in lines if (kept := re.split(r"(?:^|\s)(?:#|--hash)", line)[0].strip())]


def parsed(line: str) -> Requirement | None:
    """None for an option, a path or a bare URL."""
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def third_party(lines: Iterable[str], own: Sequence[Metadata]) -> list[str]:
    """The lines, with each mention of the repository's own projects replaced by what it needs."""
    projects = {project.name: project for project in own}
    waiting = [*lines, *(line for project in own for line in project.requires)]
    result: list[str] = []
    seen: set[str] = set()
    for line in waiting:
        if line in seen or line.startswith("."):
            continue
        seen.add(line)
        requirement = parsed(line)
        if requirement and (project := projects.get(canonicalize_name(requirement.name))):
            for extra in sorted(requirement.extras):
                waiting += project.extras.get(canonicalize_name(extra), ())
        else:
            result.append(line)
    return result
