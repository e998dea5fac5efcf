"""What a Python project asks to have installed for its tests."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cloud_agents.checkout.manifests import ini, items, strings, table, toml
from cloud_agents.checkout.toolchains.python.poetry import poetry_lines
from cloud_agents.sandbox.files import Folder

_TEST_NAMES = ("test", "tests", "testing")
_DEV_NAMES = ("dev", "develop", "development")
_FILE_PATTERNS = (
    "requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "{}_requirements.txt",
    "requirements/{}.txt", "{}/requirements.txt",
)  # fmt: skip
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(\S.*)")
_EDITABLE = re.compile(r"^(-e|--editable)[ =]*")
_LOCAL = re.compile(r"(?:file:)?(\.[^\[;#]*|[\w-]+/[^\[;#:@]*)(?:\[(.*)\])?(?:[;#].*)?")


@dataclass
class Wanted:
    packages: list[str] = field(default_factory=list)
    """Lines of a requirements file."""
    constraints: list[str] = field(default_factory=list)
    projects: dict[str, set[str]] = field(default_factory=dict)
    """Paths in the repository to install from, with their extras."""


@dataclass(frozen=True)
class Project:
    """A project's metadata, as its build backend wrote it or as pyproject.toml states it."""

    name: str
    requires: Sequence[str]
    extras: Mapping[str, Sequence[str]]


def read_wanted(repository: Folder, pyproject: dict[str, Any]) -> Wanted:
    wanted = Wanted(constraints=list(_locked(repository)))
    seen: set[str] = set()
    for path in ("requirements.txt", "requirements/base.txt"):
        _read_file(repository, path, wanted, seen)
    groups = table(pyproject, "dependency-groups")
    poetry = table(pyproject, "tool", "poetry")
    # Development lists bring linters and documentation tools, so they are the second choice.
    for names in (_TEST_NAMES, _DEV_NAMES):
        before = len(wanted.packages)
        for name in names:
            wanted.packages += _group(groups, name, set())
            wanted.packages += poetry_lines(table(poetry, "group", name, "dependencies"))
            wanted.packages += poetry_lines(table(poetry, f"{name}-dependencies"))
            wanted.packages += strings(table(pyproject, "tool", "uv").get(f"{name}-dependencies"))
            for pattern in _FILE_PATTERNS:
                _read_file(repository, pattern.format(name), wanted, seen)
        if len(wanted.packages) > before:
            return wanted
    wanted.packages += _tox(repository)
    return wanted


def stated_project(pyproject: dict[str, Any]) -> Project:
    project = table(pyproject, "project")
    extras = table(project, "optional-dependencies")
    requires = strings(project.get("dependencies"))
    requires += poetry_lines(table(pyproject, "tool", "poetry", "dependencies"))
    return Project(
        canonicalize_name(str(project.get("name", ""))),
        requires,
        {canonicalize_name(name): strings(lines) for name, lines in extras.items()},
    )


def extras_for_tests(project: Project, *, has_other_list: bool) -> list[str]:
    extras = [name for name in _TEST_NAMES if name in project.extras]
    return extras or [name for name in _DEV_NAMES if name in project.extras and not has_other_list]


def third_party(lines: Iterable[str], own: Sequence[Project]) -> list[str]:
    """The lines, with each mention of the repository's own projects replaced by what it needs."""
    projects = {project.name: project for project in own}
    waiting = [*lines, *(line for project in own for line in project.requires)]
    result: list[str] = []
    seen: set[str] = set()
    for line in waiting:
        if line in seen:
            continue
        seen.add(line)
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # an option or a URL, which is for uv to judge
            result.append(line)
            continue
        if project := projects.get(canonicalize_name(requirement.name)):
            for extra in sorted(requirement.extras):
                waiting += project.extras.get(canonicalize_name(extra), ())
        else:
            result.append(line)
    return result


def _read_file(repository: Folder, path: str, wanted: Wanted, seen: set[str]) -> None:
    waiting = [(path, wanted.packages)]
    for path, into in waiting:
        if path in seen:
            continue
        seen.add(path)
        for whole in re.sub(r"\\\r?\n", " ", repository.text(path)).splitlines():
            line = _EDITABLE.sub("", re.split(r"(?:^|\s)#", whole)[0].strip())
            if include := _INCLUDE.fullmatch(line):
                other = posixpath.normpath(posixpath.join(posixpath.dirname(path), include[2]))
                waiting.append((other, wanted.constraints if "-c" in include[1] else into))
            elif local := _LOCAL.fullmatch(line):
                extras = wanted.projects.setdefault(posixpath.normpath(local[1].strip()), set())
                extras.update(re.findall(r"[\w.-]+", local[2] or ""))
            elif line:
                into.append(line)


def _group(groups: dict[str, Any], name: str, seen: set[str]) -> Iterator[str]:
    seen.add(name)
    for item in items(groups.get(name)):
        if isinstance(item, str):
            yield item
        elif (other := str(table(item).get("include-group"))) not in seen:
            yield from _group(groups, other, seen)


def _tox(repository: Folder) -> Iterator[str]:
    for line in table(ini(repository.text("tox.ini")), "testenv").get("deps", "").splitlines():
        try:
            yield str(Requirement(line.partition("#")[0]))
        except InvalidRequirement:  # for some environments only, or in tox's own syntax
            continue


def _locked(repository: Folder) -> Iterator[str]:
    lock = toml(repository.text("uv.lock") or repository.text("poetry.lock"))
    packages = [table(package) for package in items(lock.get("package"))]
    versions = Counter(str(package.get("name")) for package in packages)
    for package in packages:
        from_index = "source" not in package or "registry" in table(package, "source")
        if from_index and versions[str(package.get("name"))] == 1 and "version" in package:
            yield f"{package.get('name')}=={package['version']}"
