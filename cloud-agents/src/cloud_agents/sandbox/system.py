"""The machine's programs and libraries: what every command may read."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

_SYSTEM_PATH = tuple(map(Path, ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")))
_SYSTEM = (
    "bin", "sbin", "lib", "lib64", "nix/store", "usr/bin", "usr/sbin", "usr/lib", "usr/lib64",
    "usr/libexec", "usr/include", "usr/share", "usr/local/bin", "usr/local/lib", "usr/local/lib64",
    "usr/local/libexec", "usr/local/include", "usr/local/share",
)  # fmt: skip
# By name, since /etc also holds keys and passwords, and the server may be root.
_ETC = (
    "alternatives", "ld.so.cache", "passwd", "group", "nsswitch.conf", "hosts", "resolv.conf",
    "localtime", "os-release", "mime.types", "protocols", "services", "ssl/certs", "ssl/cert.pem",
    "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust", "ca-certificates", "crypto-policies",
    "fonts", "java*", "maven/m2.conf", "maven/logging", "python3*",
)  # fmt: skip
_TOOLS = ("node", "go", "cargo", "java", "mvn", "gradle", "ruby", "dotnet", "git", "make", "cc")


@dataclass(frozen=True)
class System:
    readable: tuple[Path, ...]
    path: tuple[Path, ...]
    env: dict[str, str]
    bash: str
    python: Path
    """The interpreter that the server's own environment was made from."""
    uv: Path


def detect_system(extra_readable: Iterable[str]) -> System:
    python, uv = Path(sys.executable).resolve(), Path(find_uv_bin()).resolve()
    if not python.is_relative_to(Path(sys.base_prefix).resolve()):  # a venv made of copies
        python = Path(sys.base_prefix, "bin", f"python3.{sys.version_info.minor}").resolve()
    readable = [Path("/", name) for name in _SYSTEM]
    readable += [path for pattern in _ETC for path in Path("/etc").glob(pattern)]
    granted = [Path(name).expanduser().resolve() for name in extra_readable]
    path = [folder / "bin" for folder in granted if (folder / "bin").is_dir()]
    tools = [Path(found).resolve() for found in map(shutil.which, _TOOLS) if found]
    if python.parent not in _SYSTEM_PATH:  # not on the PATH: a task has an environment of its own
        readable += installation(python.parent)
    for folder in (program.parent for program in tools):
        if folder not in _SYSTEM_PATH:
            path.append(folder)
            readable += installation(folder)
    env = {}
    toolchains = Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")
    if os.access(toolchains, os.R_OK):
        readable.append(toolchains)
        env["RUSTUP_HOME"] = str(toolchains)
    return System(
        readable=tuple(outermost([*readable, *granted, uv])),
        path=tuple(dict.fromkeys([*path, *_SYSTEM_PATH])),
        env=env,
        bash=shutil.which("bash", path=os.pathsep.join(map(str, _SYSTEM_PATH))) or "/bin/bash",
        python=python,
        uv=uv,
    )


def installation(programs: Path) -> Iterator[Path]:
    """What a program in this folder needs, such as one version of pyenv's, nvm's or uv's."""
    prefix, home = programs.parent, Path.home().resolve()
    if home.is_relative_to(programs):
        return
    if programs.name != "bin":
        yield programs
    elif home.is_relative_to(prefix) or prefix.parent == home:
        # Folders such as ~/.cargo and ~/.local keep credentials beside their programs.
        yield from (programs, prefix / "lib", prefix / "include")
    else:
        yield prefix


def outermost(paths: Iterable[Path]) -> list[Path]:
    """Those that exist, and are not inside another."""
    kept: list[Path] = []
    for path in sorted(paths):
        if not (kept and path.is_relative_to(kept[-1])) and os.access(path, os.F_OK):
            kept.append(path)
    return kept
