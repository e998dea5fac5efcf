"""Carries what set-up made in one tree over to others. No symlink in a tree is ever followed."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path


def walk(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Files, symlinks and folders by relative path, each folder before what it holds."""
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        with os.scandir(root / prefix) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{prefix}{entry.name}/")
                elif not (entry.is_symlink() or entry.is_file()):
                    continue
                yield prefix + entry.name, entry


def fingerprints(root: Path) -> dict[str, bytes]:
    files = (path for path, entry in walk(root) if not entry.is_dir(follow_symlinks=False))
    return {path: _fingerprint(root / path) for path in files}


def _fingerprint(path: Path) -> bytes:
    if path.is_symlink():
        return os.fsencode(path.readlink())
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file_digest(file, "sha1").digest()


@dataclass(frozen=True)
class Products:
    """What set-up created or changed in `tree`."""

    tree: Path
    base: Mapping[str, bytes]
    """The files' fingerprints before set-up."""
    files: tuple[str, ...]
    folders: tuple[str, ...]
    """Those that hold no file of the base's."""

    @classmethod
    def find(cls, tree: Path, base: Mapping[str, bytes]) -> "Products":
        known = {str(folder) for path in base for folder in Path(path).parents}
        files, folders = [], []
        for path, entry in walk(tree):
            if "__pycache__" in path or path.partition("/")[0] == ".git":
                continue
            if entry.is_dir(follow_symlinks=False):
                if path not in known:
                    folders.append(path)
            elif path not in base or base[path] != _fingerprint(tree / path):
                files.append(path)
        return cls(tree, base, tuple(files), tuple(folders))

    def add_to(self, export: Path) -> None:
        """A file that both set-up and the commit changed stays as the commit has it."""
        real: dict[str, bool] = {"": True}

        def make_folder(path: str) -> bool:
            if path not in real:
                real[path] = make_folder(path.rpartition("/")[0]) and _make_folder(export / path)
            return real[path]

        for path in self.folders:
            make_folder(path)
        for path in self.files:
            target = export / path
            if not make_folder(path.rpartition("/")[0]):
                continue
            if path in self.base and self.base[path] != _fingerprint(target):
                continue
            try:
                target.unlink(missing_ok=True)
            except (IsADirectoryError, PermissionError):  # the commit has a folder there
                continue
            # With its old time, so that make builds it again from the sources of this commit.
            shutil.copy2(self.tree / path, target, follow_symlinks=False)


def _make_folder(path: Path) -> bool:
    try:
        path.mkdir()
    except FileExistsError:
        return stat.S_ISDIR(path.lstat().st_mode)
    return True


def copy_tree(source: Path, target: Path) -> None:
    for path, entry in walk(source):
        if entry.is_dir(follow_symlinks=False):
            (target / path).mkdir()
        else:
            shutil.copy2(entry, target / path, follow_symlinks=False)
