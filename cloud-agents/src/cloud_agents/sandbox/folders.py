"""A task's folder, which is removed even if the process that made it is killed."""

import fcntl
import logging
import os
import subprocess
import tempfile
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from cloud_agents.errors import AgentError
from cloud_agents.threads import in_thread

log = logging.getLogger(__name__)

_PATHS_PER_COMMAND = 200
_PREFIX = "cloud-agents-task-"
_REMOVE = ("/bin/sh", "-c", 'rm -rf "$@" || { chmod -R u+rwx "$@"; rm -rf "$@"; }', "sh")


@asynccontextmanager
async def temporary_folder(root: Path, *, is_large: bool = False) -> AsyncIterator[Path]:
    """A large one is removed in the background: that can take far longer than to write it."""
    try:
        folder, lock = _create_locked(root)
    except OSError as error:
        message = f"Cannot create a task folder in {root} ({error.strerror}): set WORKSPACE_DIR"
        raise AgentError(message) from None
    try:
        yield folder
    finally:
        try:
            if is_large:
                _start_removing(folder, lock)
            else:
                await in_thread(remove_tree, folder)
        finally:
            os.close(lock)


def remove_abandoned(root: Path) -> None:
    """A task folder is locked while its process runs, so one that can be locked is abandoned."""
    for folder in root.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # in use, gone already, or another user's
            lock = _lock(folder)
            try:
                if os.fstat(lock).st_uid == os.getuid():
                    remove_tree(folder)
            finally:
                os.close(lock)


def remove_tree(*folders: Path) -> None:
    """Unlike `shutil.rmtree`, this copes with any depth, and with folders made read-only."""
    for start in range(0, len(folders), _PATHS_PER_COMMAND):
        command = [*_REMOVE, *map(str, folders[start : start + _PATHS_PER_COMMAND])]
        done = subprocess.run(command, env={"PATH": os.defpath}, capture_output=True)
        if done.returncode:
            log.warning(
                "Could not remove a folder: %s", done.stderr[-300:].decode(errors="replace")
            )


def make_readable(*folders: Path) -> None:
    """Restore read permissions that a command removed: a server that is not root needs them."""
    # Not `chmod -R`, after which every file would look changed.
    folder = ("-type", "d", "!", "-perm", "-700", "-exec", "chmod", "u+rwx", "{}", ";")
    file = ("-type", "f", "!", "-perm", "-400", "-exec", "chmod", "u+r", "{}", "+")
    command = ["find", *map(str, folders), *folder, "-o", *file]
    subprocess.run(command, env={"PATH": os.defpath}, capture_output=True)


def _start_removing(folder: Path, lock: int) -> None:
    """The process outlives this one if need be, and holds the folder's lock."""
    process = subprocess.Popen(
        [*_REMOVE, str(folder)],
        env={"PATH": os.defpath},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[lock],
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()


def _create_locked(root: Path) -> tuple[Path, int]:
    root.mkdir(parents=True, exist_ok=True)
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
        # Until it is locked, a server that is starting may remove it as abandoned.
        with suppress(BlockingIOError, FileNotFoundError):
            lock = _lock(folder)
            if folder.exists():
                return folder, lock
            os.close(lock)


def _lock(folder: Path) -> int:
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(lock)
        raise
    return lock
