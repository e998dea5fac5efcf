"""What a toolchain installs with: sandboxed steps, and the environment that they build up."""

import platform
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from cloud_agents.checkout.cache import Cache
from cloud_agents.checkout.recipe import ROOT
from cloud_agents.checkout.run_dirs import RunDirs
from cloud_agents.sandbox.command import Command
from cloud_agents.sandbox.files import Folder
from cloud_agents.sandbox.folders import temporary_folder
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.threads import in_thread

NOT_DOWNLOADED = "not downloaded:"
"""In `Environment.versions`, the dependencies that the tests run without."""

_REASON_CHARS = 3000


class SetupFailed(Exception):
    """The message has the real error, or names a missing runtime and how to get it."""


class Environment(BaseModel):
    """What commands need to use an install. A toolchain adds to it as it installs."""

    path: list[Path] = []
    """Goes before the system's folders on `PATH`."""
    variables: dict[str, str] = {}
    readable: list[Path] = []
    """Runtimes on this machine."""
    cache_entries: list[Path] = []
    """Those that it uses. Commands may read them."""
    versions: dict[str, str] = {}
    """Of its runtimes and tools, to show to people."""


@dataclass(frozen=True, kw_only=True)
class Installer:
    """Its steps are the only commands that get the registries' credentials."""

    sandbox: Sandbox
    dirs: RunDirs
    environment: Environment
    cache: Cache
    held: AsyncExitStack
    """Keeps the cache's entries until the task ends."""
    git_objects: Sequence[Path]
    """What the tree's `.git` refers to."""
    online: bool
    """False once the tree holds a change, whose code must never have the network."""

    @property
    def files(self) -> Folder:
        return Folder(self.dirs.tree)

    async def run(
        self,
        what: str,
        script: str,
        *,
        path: str = ROOT,
        env: Mapping[str, str] | None = None,
        offline: bool = False,
    ) -> str:
        """Run a step in a folder of the tree, and return its output. It cannot write the cache.

        Downloads and logs can hold credentials: keep them in `$TMPDIR`, which is not cached.
        """
        environment, online = self.environment, self.online and not offline
        token = self.sandbox.settings.shell_token_env if online else {}
        command = self.dirs.command(
            in_folder(path, script),
            self.sandbox.settings.setup_timeout_seconds,
            path=environment.path,
            readable=[*environment.readable, *environment.cache_entries, *self.git_objects],
            env={**environment.variables, **token, **(env or {})},
            network=self.sandbox.registries.setup if online else None,
        )
        return await self._checked(what, command)

    async def cached(
        self,
        what: str,
        script: str,
        files: Mapping[str, str],
        *,
        tools: Sequence[Path] = (),
        offline: bool = False,
    ) -> Path:
        """The read-only folder that the script fills as `$ENTRY`, with the network by default.

        It sees only `files`, in its working folder, and `tools`: runtimes or other entries, whose
        `bin` folders are on its `PATH`. So all repositories and workspaces can share the result.
        """
        settings = self.sandbox.settings

        async def fill(entry: Path) -> None:
            async with temporary_folder(settings.workspace_root) as folder:
                dirs = RunDirs(folder)
                await in_thread(_write_inputs, dirs, files)
                command = dirs.command(
                    script,
                    settings.setup_timeout_seconds,
                    path=[tool / "bin" for tool in tools],
                    readable=tools,
                    writable=[entry],
                    env={**({} if offline else settings.shell_token_env), "ENTRY": str(entry)},
                    network=None if offline else self.sandbox.registries.setup,
                )
                await self._checked(what, command)

        inputs = [script, files, list(map(str, tools)), machine_key(self.sandbox, offline=offline)]
        entry = await self.held.enter_async_context(self.cache.entry(inputs, fill))
        if entry not in self.environment.cache_entries:
            self.environment.cache_entries.append(entry)
        return entry

    async def _checked(self, what: str, command: Command) -> str:
        result = await self.sandbox.run(command)
        if result.exit_code != 0:
            end = f"hit the {result.limit}" if result.limit else f"exited {result.exit_code}"
            raise SetupFailed(f"{what} {end}:\n{result.output.strip()[-_REASON_CHARS:]}")
        return result.output


def machine_key(sandbox: Sandbox, *, offline: bool = False) -> object:
    """What else decides the content of a cache entry."""
    machine = [platform.machine(), *platform.libc_ver(), platform.python_version()]
    # What was fetched unconfined, or with the token, is not for a server that allows neither.
    trust = [sandbox.kind == "none", bool(sandbox.settings.shell_token_env)]
    return [machine, trust, "" if offline else sandbox.registries.fingerprint]


def in_folder(path: str, script: str) -> str:
    return script if path == ROOT else f"cd -- {shlex.quote(f'./{path}')} || exit\n{script}"


def _write_inputs(dirs: RunDirs, files: Mapping[str, str]) -> None:
    dirs.create()
    for name, text in files.items():
        data = text.encode(errors="replace")
        Folder(dirs.tree, max_bytes=len(data)).write(name, data)
