"""Finds the best sandbox that works on this machine."""

import logging
import os
import shutil
import sys

from cloud_agents.errors import AgentError
from cloud_agents.sandbox import landlock, seccomp
from cloud_agents.sandbox.confinement import Kind
from cloud_agents.sandbox.folders import remove_abandoned
from cloud_agents.sandbox.registries import Registries, port_of, read_registries
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.sandbox.supervisor import libc
from cloud_agents.sandbox.system import detect_system
from cloud_agents.settings.groups import SandboxSettings

log = logging.getLogger(__name__)

_PR_SET_DUMPABLE = 4
_HTTPS, _DNS, _METADATA = 443, 53, 80
_CANDIDATES: dict[str, tuple[Kind, ...]] = {
    "auto": ("bubblewrap", "landlock", "none"),
    "required": ("bubblewrap", "landlock"),
    "bubblewrap": ("bubblewrap",),
    "landlock": ("landlock",),
    "none": ("none",),
}


def open_sandbox(settings: SandboxSettings) -> Sandbox:
    """The best sandbox that `SANDBOX` allows.

    Also hides this process's memory from the user's other processes, and removes the task folders
    that killed servers left behind.
    """
    if sys.platform == "linux":
        libc("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
    remove_abandoned(settings.workspace_root)
    system, registries = detect_system(settings.sandbox_readable), read_registries()
    for secret in registries.secrets:
        settings.redactor.learn(secret)
    reasons: list[str] = []
    for kind in _CANDIDATES[settings.sandbox]:
        sandbox = Sandbox(kind, settings, system, registries, _open_ports(settings, registries))
        if reason := _why_unusable(sandbox):
            reasons.append(f"{kind}: {reason}")
            continue
        _refuse_readable_task_folders(sandbox)
        _refuse_reachable_metadata(sandbox, reasons)
        _warn_of_missing_protection(kind, reasons)
        return sandbox
    raise AgentError(
        f"SANDBOX={settings.sandbox}, but no such sandbox works here ({'; '.join(reasons)}). "
        "Install bubblewrap and allow user namespaces, or use a kernel with Landlock."
    )


def _open_ports(settings: SandboxSettings, registries: Registries) -> frozenset[int]:
    metadata = (os.environ.get(name, "") for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"))
    closed = {_METADATA, *settings.server_ports, *map(port_of, metadata)}
    wanted = {_HTTPS, _DNS, *registries.ports, *settings.sandbox_ports}
    return frozenset(wanted - closed)


def _why_unusable(sandbox: Sandbox) -> str | None:
    if sandbox.kind == "none":
        return None
    if sys.platform != "linux" or not seccomp.supported():
        return "it needs Linux on x86-64 or ARM64"
    if sandbox.kind == "bubblewrap" and not shutil.which("bwrap"):
        return "bwrap is not installed"
    if sandbox.kind == "landlock" and landlock.abi_version() < landlock.TRUNCATION:
        return "it needs Linux 6.2 or later, with Landlock turned on"
    probe = sandbox.probe()
    return None if probe.exit_code == 0 else probe.output.strip() or "a test command failed"


def _refuse_readable_task_folders(sandbox: Sandbox) -> None:
    root = sandbox.settings.workspace_root
    for path in (*sandbox.system.readable, *sandbox.registries.setup.files):
        if sandbox.kind != "none" and root.is_relative_to(os.path.realpath(path)):
            raise AgentError(
                f"Commands may read {path}, so one task could read another's files in {root}: "
                "set WORKSPACE_DIR to a folder outside it"
            )


def _refuse_reachable_metadata(sandbox: Sandbox, reasons: list[str]) -> None:
    """Set-up has the network, and only Landlock's rules close the metadata server's port to it."""
    if not sandbox.settings.on_cloud_run or sandbox.settings.sandbox_allow_metadata:
        return
    if sandbox.kind == "none":
        cause = f"there is no sandbox ({'; '.join(reasons) or 'SANDBOX=none'})"
        remedy = "Deploy with SANDBOX=required and --execution-environment gen2, or use a machine"
    elif landlock.abi_version() < landlock.TCP_PORTS:
        cause, remedy = "this kernel has no Landlock rules for TCP", "Run the Coder on a machine"
    else:
        return
    raise AgentError(
        "On Cloud Run, a repository's set-up could get the service account's token from the "
        f"metadata server, and with it the secrets: {cause}. {remedy} with Linux 6.7 or later. "
        "If you trust all code in ALLOWED_REPOS and all that it installs, set "
        "SANDBOX_ALLOW_METADATA=true"
    )


def _warn_of_missing_protection(kind: Kind, reasons: list[str]) -> None:
    if kind == "none":
        log.warning(
            "No sandbox (%s): a repository's commands, and the model's, can read and change all "
            "that this user can. SANDBOX=required refuses to run like this.",
            "; ".join(reasons) or "SANDBOX=none",
        )
    elif landlock.abi_version() < landlock.TCP_PORTS:
        log.warning(
            "This kernel has no Landlock rules for TCP (Linux 6.7 has): a repository's set-up can "
            "reach every port, the metadata server's and this server's too."
        )
    elif kind == "landlock" and landlock.abi_version() < landlock.SCOPES:
        log.warning(
            "Before Linux 6.12, Landlock lets a command signal this user's other processes. "
            "Install bubblewrap to prevent that."
        )
