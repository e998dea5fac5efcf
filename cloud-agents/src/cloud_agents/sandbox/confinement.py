"""The restrictions that each kind of sandbox applies to a command."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cloud_agents.sandbox import landlock, seccomp
from cloud_agents.sandbox.command import Command

Kind = Literal["bubblewrap", "landlock", "none"]

_DEVICES = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom")]
# Runtimes read their own entry in /proc. Landlock still hides what ptrace would guard in others'.
_MACHINE_INFO = [Path("/proc"), Path("/sys/devices/system/cpu"), Path("/sys/fs/cgroup")]
_TMPFS_BYTES = 256 << 20


@dataclass(frozen=True)
class Confinement:
    wrapper: Sequence[str] = ()
    """The program that starts the shell."""
    ruleset: int | None = None
    """Landlock's, as a file descriptor."""
    seccomp: bytes = b""
    drop_capabilities: bool = False


def build_confinement(
    kind: Kind, command: Command, readable: Sequence[Path], ports: Collection[int]
) -> Confinement:
    if kind == "none":
        return Confinement()
    abi = landlock.abi_version()
    if kind == "bubblewrap":
        # Without the network, the command has a loopback of its own, and may use any port there.
        by_port = command.network and abi >= landlock.TCP_PORTS
        return Confinement(
            wrapper=_bubblewrap(command, readable),
            ruleset=landlock.ruleset(abi, ports=ports) if by_port else None,
            seccomp=seccomp.program(internet=True, unix_sockets=True, shares_host=False),
        )
    return Confinement(
        ruleset=landlock.ruleset(
            abi,
            ports=ports if command.network else (),
            readable=[*readable, *_MACHINE_INFO],
            writable=[*command.writable, *_DEVICES],
        ),
        seccomp=seccomp.program(
            internet=command.network, unix_sockets=abi >= landlock.UNIX_SOCKETS, shares_host=True
        ),
        drop_capabilities=True,
    )


def _bubblewrap(command: Command, readable: Sequence[Path]) -> list[str]:
    argv = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user"]
    argv += ["--die-with-parent", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]
    if command.network:
        argv.append("--share-net")
    for scratch in ("/tmp", "/dev/shm"):
        argv += ["--size", str(_TMPFS_BYTES), "--tmpfs", scratch]
    for path in readable:
        if len(path.parts) == 2 and path.is_symlink() and path.resolve().is_relative_to("/usr"):
            argv += ["--symlink", str(path.readlink()), str(path)]
        else:
            argv += ["--ro-bind-try", str(path), str(path)]
    for path in command.writable:
        argv += ["--bind", str(path), str(path)]
    return [*argv, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", str(command.folder)]
