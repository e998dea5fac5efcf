"""Chooses the Python that a project asks for, from those installed or else from uv."""

import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import BaseModel

from cloud_agents.checkout.environment import Installer, SetupFailed
from cloud_agents.sandbox.system import installation
from cloud_agents.threads import in_thread

MINORS = range(7, 30)
"""Of Python 3. The hooks need 3.7."""

_PROGRAM = re.compile(r"python3\.(\d+)")


class PythonRequest(BaseModel, frozen=True):
    requires: str = ""
    """Version specifiers. Alternatives are joined by `||`."""
    preferred: int = sys.version_info.minor
    """The minor version to come nearest to."""

    def allows(self, version: str) -> bool:
        try:
            return any(version in SpecifierSet(choice) for choice in self.requires.split("||"))
        except InvalidSpecifier:
            return True

    def minors(self) -> list[int]:
        """Those that some patch release of is allowed, the best first."""
        allowed = (m for m in MINORS if any(self.allows(f"3.{m}.{patch}") for patch in range(30)))
        return sorted(allowed, key=lambda minor: (abs(minor - self.preferred), -minor))


class Interpreter(BaseModel, frozen=True):
    program: Path
    version: str

    @property
    def short_version(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def markers(self) -> dict[str, str]:
        return {"python_version": self.short_version, "python_full_version": self.version}

    @property
    def folders(self) -> list[Path]:
        """What a sandbox must let it read."""
        return [] if self.program.is_relative_to("/usr") else [*installation(self.program.parent)]


async def find_interpreter(request: PythonRequest, installer: Installer) -> Interpreter:
    own = Interpreter(program=installer.sandbox.system.python, version=platform.python_version())
    if request.preferred == sys.version_info.minor and request.allows(own.version):
        return own
    programs = await in_thread(lambda: [own.program, *_installed()])
    if found := await in_thread(_best, request, programs):
        installer.environment.readable += filter(Path.exists, found.folders)
        return found
    missing = (
        f"The project needs Python {request.requires}, and no such version is installed. "
        "Install one with `uv python install` or pyenv, or put it on the server's PATH."
    )
    downloads = installer.sandbox.registries.setup.env.get("UV_PYTHON_DOWNLOADS", "")
    if downloads.lower() in ("never", "false") or not (minors := request.minors()):
        raise SetupFailed(missing)
    version, uv = f"3.{minors[0]}", shlex.quote(str(installer.sandbox.system.uv))
    script = f'{uv} python install --no-cache --no-bin --install-dir "$ENTRY" {version}'
    try:
        entry = await installer.cached(f"Downloading Python {version}", script, {})
    except SetupFailed as error:
        raise SetupFailed(f"{missing}\n{error}") from None
    if found := await in_thread(_best, request, entry.glob("*/bin/python3.*")):
        return found
    raise SetupFailed(missing)


def _installed() -> Iterator[Path]:
    home, environ = Path.home(), os.environ
    data = Path(environ.get("XDG_DATA_HOME") or home / ".local/share")
    for versions in (
        Path(environ.get("PYENV_ROOT") or home / ".pyenv", "versions"),
        Path(environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python"),
    ):
        with suppress(OSError):
            yield from sorted(versions.glob("*/bin/python3.*"), reverse=True)
    for folder in map(Path, [*os.get_exec_path(), "/usr/local/bin", "/usr/bin"]):
        # A shim stands for whichever version the working folder selects.
        if folder.is_absolute() and folder.name != "shims":
            with suppress(OSError):
                yield from folder.glob("python3.*")


def _best(request: PythonRequest, programs: Iterable[Path]) -> Interpreter | None:
    named = [(int(found[1]), p) for p in programs if (found := _PROGRAM.fullmatch(p.name))]
    for minor in request.minors():
        for program in (path.resolve() for number, path in named if number == minor):
            if (version := _version(program)) and request.allows(version):
                return Interpreter(program=program, version=version)
    return None


@cache
def _version(program: Path) -> str | None:
    try:
        result = subprocess.run([program, "-V"], capture_output=True, text=True, timeout=30, env={})
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.match(r"Python (3\.\d+\.\d+)", result.stdout)
    return found[1] if found else None
