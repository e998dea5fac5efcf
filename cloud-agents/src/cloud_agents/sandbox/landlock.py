"""Landlock rule sets, built here and applied by the supervisor."""

import os
import stat
import struct
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from cloud_agents.sandbox.supervisor import libc

# The ABI version that each protection came with.
TRUNCATION, TCP_PORTS, SCOPES, UNIX_SOCKETS = 3, 4, 6, 9

_CREATE_RULESET, _ADD_RULE = 444, 445
_PATH_RULE, _PORT_RULE = 1, 2
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TRUNCATE, _IOCTL_DEVICE, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEVICE | _RESOLVE_UNIX
_CONNECT_TCP = 2
_ABSTRACT_SOCKETS_AND_SIGNALS = 3


def abi_version() -> int:
    """0 where the kernel has no Landlock."""
    if sys.platform != "linux":
        return 0
    try:
        return libc("syscall", _CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def ruleset(
    abi: int,
    *,
    ports: Collection[int],
    readable: Iterable[Path] = (),
    writable: Iterable[Path] | None = None,
) -> int:
    """A file descriptor for the caller to close. Without `writable`, files are not restricted."""
    files = 0
    if writable is not None:
        newest = _RESOLVE_UNIX if abi >= UNIX_SOCKETS else _IOCTL_DEVICE if abi >= 5 else _TRUNCATE
        files = 2 * newest - 1
    handled = struct.pack(
        "QQQ",
        files,
        _CONNECT_TCP if abi >= TCP_PORTS else 0,
        _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= SCOPES else 0,
    )
    rules = libc("syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        for path in readable:
            _allow(rules, path, _EXECUTE | _READ_FILE | _READ_DIR)
        for path in writable or ():
            _allow(rules, path, files & ~_MAKE_DEVICES)
        for port in ports if abi >= TCP_PORTS else ():
            libc("syscall", _ADD_RULE, rules, _PORT_RULE, struct.pack("QQ", _CONNECT_TCP, port), 0)
    except OSError:
        os.close(rules)
        raise
    return rules


def _allow(rules: int, path: Path, rights: int) -> None:
    try:
        opened = os.open(path, os.O_PATH)
    except (FileNotFoundError, PermissionError):
        return
    try:
        if not stat.S_ISDIR(os.fstat(opened).st_mode):
            rights &= _FILE_RIGHTS
        libc("syscall", _ADD_RULE, rules, _PATH_RULE, struct.pack("=Qi", rights, opened), 0)
    finally:
        os.close(opened)
