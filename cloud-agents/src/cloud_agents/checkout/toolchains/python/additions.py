"""The dependencies that a change adds, or moves to another version."""

import re
from collections.abc import Iterator, Mapping

from cloud_agents.checkout.environment import SetupFailed
from cloud_agents.checkout.recipe import is_inside, relative
from cloud_agents.checkout.toolchains.python.interpreters import Interpreter
from cloud_agents.checkout.toolchains.python.package import (
    NOT_FOR_TESTS,
    PythonPackage,
    Read,
    holds,
    name_of,
)
from cloud_agents.checkout.toolchains.python.requirements import (
    ALL,
    Wanted,
    chosen,
    file_lines,
    parsed,
)

REQUIREMENTS_FILE = re.compile(r"(?:.*/)?(?:[^/]*requirements[^/]*|requirements/[^/]+)\.(?:txt|in)")


def added_requirements(
    read: Read,
    before: Mapping[str, str],
    path: str,
    wanted: Wanted,
    python: Interpreter,
    installed: Mapping[str, str],
) -> tuple[list[str], dict[str, str]]:
    """Those that `installed` does not meet, and the versions that the change's lock file gives."""

    def read_base(file: str) -> str:
        return before[file] if file in before else read(file)

    folders = list(dict.fromkeys([path, *wanted.projects]))
    files = [
        file
        for file in filter(REQUIREMENTS_FILE.fullmatch, before)
        if is_inside(file, path) and not NOT_FOR_TESTS.search(relative(file, path))
    ]
    old = set(_stated(read_base, folders, files))
    own = {PythonPackage(read, folder).metadata.name for folder in folders}
    was, locked = (
        PythonPackage(source, path).locked(python.markers) for source in (read_base, read)
    )
    moved = [f"{n}=={v}" for n, v in locked.items() if n in installed and was.get(n) != v]
    lines = []
    for line in dict.fromkeys([*_stated(read, folders, files), *moved]):
        if line in old or name_of(line) in own or not (requirement := parsed(line)):
            continue
        if requirement.marker and not holds(str(requirement.marker), python.markers):
            continue
        if requirement.url:  # its metadata could only be had by building it
            raise SetupFailed(
                f"The change adds {requirement.name} from a URL. "
                "Only wheels from the package index are installed for a change."
            )
        version = installed.get(name_of(line))
        if requirement.extras or not (version and requirement.specifier.contains(version, True)):
            lines.append(str(requirement))
    return lines, locked


def _stated(read: Read, folders: list[str], files: list[str]) -> Iterator[str]:
    for folder in folders:
        package = PythonPackage(read, folder)
        yield from package.metadata.requires
        for lists in (package.metadata.extras, package.groups):
            yield from (line for name in chosen([ALL], lists) for line in lists[name])
    for file in files:
        yield from file_lines(read, file)
