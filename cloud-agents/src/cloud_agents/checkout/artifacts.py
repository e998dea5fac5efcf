"""What set-up made, saved so that it can be copied into the folders of any task.

Set-up writes its own path into scripts, editable installs and build files. Every task's folders
have paths of one length, so a copy can replace that path byte for byte, in binary files too.
"""

import mmap
import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from cloud_agents.checkout.environment import Environment
from cloud_agents.checkout.run_dirs import RunDirs

_MANIFEST = "manifest.json"


class _Manifest(BaseModel):
    origin: str
    environment: Environment
    folders: list[str]
    files: list[str]
    overwritten: set[str]
    """Those of the files that the base has too."""
    naming_origin: set[str]


@dataclass(frozen=True, eq=False)
class Artifacts:
    """Paths are relative to the root of the `RunDirs`, as in `repo/node_modules/a/index.js`."""

    folder: Path
    _manifest: _Manifest

    @classmethod
    def save(
        cls,
        dirs: RunDirs,
        folders: Iterable[str],
        files: Mapping[str, bool],
        environment: Environment,
        into: Path,
    ) -> None:
        """Move the files out of `dirs`. Each maps to whether the base has it."""
        origin = os.fsencode(dirs.root)
        manifest = _Manifest(
            origin=str(dirs.root),
            environment=environment,
            folders=list(filter(_is_utf8, folders)),
            files=list(filter(_is_utf8, files)),
            overwritten={path for path, tracked in files.items() if tracked and _is_utf8(path)},
            naming_origin=set(),
        )
        for parent in {path.rpartition("/")[0] for path in manifest.files}:
            (into / parent).mkdir(parents=True, exist_ok=True)
        for path in manifest.files:
            shutil.move(f"{dirs.root}/{path}", f"{into}/{path}")
            if _contains(f"{into}/{path}", origin):
                manifest.naming_origin.add(path)
        (into / _MANIFEST).write_text(manifest.model_dump_json(), "utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(folder, _Manifest.model_validate_json((folder / _MANIFEST).read_bytes()))

    @property
    def files(self) -> list[str]:
        return self._manifest.files

    @property
    def folders(self) -> list[str]:
        """Those that set-up created, each before what it holds."""
        return self._manifest.folders

    def environment(self, dirs: RunDirs) -> Environment:
        """A new copy, for commands in these folders."""
        saved, origin = self._manifest.environment, self._manifest.origin

        def moved(value: object) -> str:
            return str(value).replace(origin, str(dirs.root))

        return saved.model_copy(
            deep=True,
            update={
                "path": [Path(moved(folder)) for folder in saved.path],
                "variables": {name: moved(value) for name, value in saved.variables.items()},
            },
        )

    def copy(self, path: str, dirs: RunDirs, modified_ns: int) -> None:
        """Nothing may be at the target yet, and its folder must be a real one."""
        source, target = f"{self.folder}/{path}", f"{dirs.root}/{path}"
        origin, here = os.fsencode(self._manifest.origin), os.fsencode(dirs.root)
        mode = os.lstat(source).st_mode
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(os.fsencode(source)).replace(origin, here), target)
            return
        if path in self._manifest.naming_origin:
            Path(target).write_bytes(Path(source).read_bytes().replace(origin, here))
        else:
            shutil.copyfile(source, target)
        os.chmod(target, stat.S_IMODE(mode) & 0o777)
        os.utime(target, ns=(modified_ns, modified_ns))

    def add_to(self, dirs: RunDirs, modified_ns: int) -> list[str]:
        """Copy the new files into folders whose content is not trusted. Returns those copied."""
        real = {"": True}

        def make_folder(path: str) -> bool:
            if path not in real:
                real[path] = make_folder(path.rpartition("/")[0]) and _mkdir(dirs.root / path)
            return real[path]

        for folder in self.folders:
            make_folder(folder)
        missing = [
            path
            for path in self.files
            if path not in self._manifest.overwritten
            if make_folder(path.rpartition("/")[0]) and not os.path.lexists(f"{dirs.root}/{path}")
        ]
        for path in missing:
            self.copy(path, dirs, modified_ns)
        return missing


def _mkdir(path: Path) -> bool:
    """Whether there is a real folder now, and not a link to one."""
    try:
        path.mkdir()
    except FileExistsError:
        return stat.S_ISDIR(path.lstat().st_mode)
    return True


def _contains(path: str, text: bytes) -> bool:
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size < len(text):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(text) >= 0


def _is_utf8(path: str) -> bool:
    """JSON cannot hold any other name."""
    return path.isascii() or path == os.fsencode(path).decode(errors="replace")
