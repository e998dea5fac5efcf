"""Reads and writes in a folder whose contents are not trusted, without ever leaving it."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from cloud_agents.errors import AgentError

MAX_FILE_BYTES = 10 << 20
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class FileRefused(AgentError):
    pass


class FileMissing(FileRefused):
    pass


@dataclass(frozen=True)
class Folder:
    root: Path
    max_bytes: int = MAX_FILE_BYTES

    def read(self, path: str) -> bytes:
        with self._open(path, writing=False) as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, self.max_bytes) + 1)
        self._check_size(path, data)
        return data

    def write(self, path: str, data: bytes) -> None:
        """Makes the folders on the way. A file that exists keeps its mode."""
        self._check_size(path, data)
        with self._open(path, writing=True) as file:
            file.truncate()
            file.write(data)

    def text(self, path: str) -> str:
        """Empty where there is no file that may be read."""
        try:
            return self.read(path).decode("utf-8-sig", errors="replace")
        except FileRefused:
            return ""

    def _check_size(self, path: str, data: bytes) -> None:
        if len(data) > self.max_bytes:
            raise FileRefused(f"{path} is larger than the limit of {self.max_bytes >> 20} MB")

    @contextmanager
    def _open(self, path: str, *, writing: bool) -> Iterator[BinaryIO]:
        """Symlinks are resolved first and never followed after, so a swap cannot redirect it."""
        flags = os.O_WRONLY | os.O_CREAT if writing else os.O_RDONLY
        try:
            with ExitStack() as opened:
                *folders, name = self._resolve(path)
                parent = os.open(self.root, _FOLDER)
                opened.callback(os.close, parent)
                for folder in folders:
                    if writing:
                        with suppress(FileExistsError):
                            os.mkdir(folder, dir_fd=parent)
                    parent = os.open(folder, _FOLDER, dir_fd=parent)
                    opened.callback(os.close, parent)
                # Without O_NONBLOCK, opening a FIFO would wait for ever.
                handle = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=parent)
                opened.callback(os.close, handle)
                if not stat.S_ISREG(mode := os.fstat(handle).st_mode):
                    kind = "a folder, not a file" if stat.S_ISDIR(mode) else "not a regular file"
                    raise FileRefused(f"{path} is {kind}")
                yield opened.enter_context(open(handle, "wb" if writing else "rb", closefd=False))
        except FileNotFoundError:
            raise FileMissing(f"{path} does not exist") from None
        except OSError as error:
            raise FileRefused(f"{path} cannot be opened: {error.strerror}") from None
        except (ValueError, RecursionError):
            raise FileRefused(f"{path!r} is not a usable path") from None

    def _resolve(self, path: str) -> tuple[str, ...]:
        if Path(path).is_absolute():
            raise FileRefused(f"{path} is absolute: give a path relative to the repository")
        root = self.root.resolve()
        target = Path(os.path.realpath(root / path))
        if Path(os.path.normpath(path)).parts[:1] == ("..",) or not target.is_relative_to(root):
            raise FileRefused(f"{path} leads outside the repository")
        return target.relative_to(root).parts or (".",)
