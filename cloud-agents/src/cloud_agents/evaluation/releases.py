"""Published releases of other projects, fetched from the user's package index and never run."""

import asyncio
import re
import shutil
import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.utils import canonicalize_version
from pypi_simple import PYPI_SIMPLE_ENDPOINT, DigestMismatchError, NoSuchProjectError, PyPISimple

from cloud_agents.errors import AgentError
from cloud_agents.sandbox.registries import read_registries
from cloud_agents.settings.groups import SandboxSettings

_PYPI = re.compile(r"pypi:(\w[\w.-]*)==(\w[\w.!+-]*)", re.ASCII)
_NPM = re.compile(r"npm:((?:@\w[\w.-]*/)?\w[\w.-]*@\d[\w.+-]*)", re.ASCII)
_TIMEOUT_SECONDS = 300


class ReleaseError(AgentError):
    """A release could not be fetched or unpacked."""


async def unpack_release(spec: str, into: Path, settings: SandboxSettings | None = None) -> None:
    """Write the files of `pypi:NAME==1.2` (its sdist) or `npm:NAME@1.2` straight into a folder."""
    cache = (settings or SandboxSettings()).cache_root / "releases"
    await asyncio.to_thread(lambda: _unpack(spec, _archive(spec, cache), into))


def _archive(spec: str, cache: Path) -> Path:
    pypi, npm = _PYPI.fullmatch(spec), _NPM.fullmatch(spec)
    if not pypi and not npm:
        raise ReleaseError(f"{spec!r} is not a release: write pypi:NAME==1.2 or npm:NAME@1.2")
    archive = cache / f"{re.sub('[:/]', '+', spec)}.tar"
    if archive.exists():
        return archive
    archive.parent.mkdir(parents=True, exist_ok=True)
    # Renamed when complete, so that neither a crash nor a second download leaves half an archive.
    with TemporaryDirectory(dir=archive.parent) as scratch:
        if pypi:
            _download_sdist(pypi[1], pypi[2], Path(scratch))
        elif npm:
            _pack(npm[1], Path(scratch))
        next(Path(scratch).iterdir()).replace(archive)
    return archive


def _download_sdist(name: str, version: str, folder: Path) -> None:
    env = read_registries().setup.env
    index = env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL") or PYPI_SIMPLE_ENDPOINT
    try:
        with PyPISimple(index) as client:
            for package in client.get_project_page(name, timeout=_TIMEOUT_SECONDS).packages:
                same = canonicalize_version(package.version or "") == canonicalize_version(version)
                if same and ".tar." in package.filename:
                    client.download_package(
                        package, folder / "sdist", bool(package.digests), timeout=_TIMEOUT_SECONDS
                    )
                    return
    except (OSError, NoSuchProjectError, DigestMismatchError) as error:
        # Only the error's kind: its text holds the index's URL, which may hold a password.
        raise ReleaseError(
            f"cannot download {name} {version} ({type(error).__name__}): check the name, the "
            "network and PIP_INDEX_URL"
        ) from None
    raise ReleaseError(f"the package index has no source tarball of {name} {version}")


def _pack(package: str, folder: Path) -> None:
    if not (npm := shutil.which("npm")):
        raise ReleaseError(f"npm is needed to download {package}: install Node.js")
    command = [npm, "pack", "--ignore-scripts", "--loglevel=error", package]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ReleaseError(f"npm cannot download {package}: {done.stderr.strip()[:500]}")


def _unpack(spec: str, archive: Path, into: Path) -> None:
    def without_top_folder(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
        name = member.name.removeprefix("./").partition("/")[2]
        # A `.git` in the archive would configure the git that is run here later.
        if not name or ".git" in name.lower().split("/"):
            return None
        link = member.linkname.partition("/")[2] if member.islnk() else member.linkname
        return tarfile.data_filter(member.replace(name=name, linkname=link), folder)

    try:
        with tarfile.open(archive) as tar:
            tar.extractall(into, filter=without_top_folder)
    except tarfile.TarError as error:
        raise ReleaseError(f"cannot unpack {spec} from {archive}: {error}") from None
