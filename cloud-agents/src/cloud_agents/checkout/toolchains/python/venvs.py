"""Thin Python environments: the repository's own project, over dependencies in the cache."""

import os
import sys
from collections.abc import Iterator
from email import message_from_string
from pathlib import Path

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cloud_agents.checkout.toolchains.python.requirements import Project
from cloud_agents.sandbox.files import FileRefused, Folder
from cloud_agents.sandbox.system import System

_PYTHON = f"python3.{sys.version_info.minor}"
SITE_PACKAGES = f"lib/{_PYTHON}/site-packages"


def create_venv(venv: Path, system: System) -> None:
    (venv / SITE_PACKAGES).mkdir(parents=True)
    (venv / "bin").mkdir()
    for name in ("python", "python3", _PYTHON):
        (venv / "bin" / name).symlink_to(system.python)
    (venv / "bin/uv").symlink_to(system.uv)
    version = ".".join(map(str, sys.version_info[:3]))
    (venv / "pyvenv.cfg").write_text(
        f"home = {system.python.parent}\n"
        f"include-system-site-packages = false\nversion = {version}\n"
    )


def use_packages(venv: Path, packages: Path | None) -> None:
    """Put a folder of packages behind the environment's own, in place of the one before."""
    line = f"import site; site.addsitedir({str(packages)!a})\n" if packages else ""
    # Named to come last, since .pth files are read in order.
    Folder(venv).write(f"{SITE_PACKAGES}/~dependencies.pth", line.encode())


def add_programs(venv: Path, packages: Path, python: Path) -> None:
    """The packages' scripts, made to run in this environment."""
    for name in _names(packages, "bin"):
        if os.path.lexists(venv / "bin" / name) or (venv / "bin").is_symlink():
            continue
        try:
            script = Folder(packages).read(f"bin/{name}")
        except FileRefused:  # too large for a script
            script = b""
        if script.startswith(b"#!"):
            moved = script.replace(os.fsencode(python), os.fsencode(venv / "bin/python"), 1)
            Folder(venv).write(f"bin/{name}", moved)
            (venv / "bin" / name).chmod(0o755)
        else:
            (venv / "bin" / name).symlink_to(packages / "bin" / name)


def installed_projects(venv: Path) -> Iterator[Project]:
    for name in _names(venv, SITE_PACKAGES):
        if not name.endswith(".dist-info"):
            continue
        metadata = message_from_string(Folder(venv).text(f"{SITE_PACKAGES}/{name}/METADATA"))
        lines = metadata.get_all("Requires-Dist", [])
        extras = map(canonicalize_name, metadata.get_all("Provides-Extra", []))
        yield Project(
            canonicalize_name(metadata.get("Name", "")),
            list(_needed(lines, "")),
            {extra: list(_needed(lines, extra)) for extra in extras},
        )


def _needed(lines: list[str], extra: str) -> Iterator[str]:
    for line in lines:
        try:
            requirement = Requirement(line)
            marker, requirement.marker = requirement.marker, None
            if marker is None or marker.evaluate({"extra": extra}):
                yield str(requirement)
        except (InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName):
            yield line  # for uv to judge


def _names(root: Path, folder: str) -> list[str]:
    real = Path(os.path.realpath(root / folder))
    inside = real.is_relative_to(root) and real.is_dir()
    return sorted(path.name for path in real.iterdir()) if inside else []
