"""Runs the steps of a set-up: the only commands that get the registries' credentials."""

import platform
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from cloud_agents.checkout.cache import Cache
from cloud_agents.checkout.places import RunDirs, token_env, widen
from cloud_agents.sandbox.command import Command
from cloud_agents.sandbox.folders import temporary_folder
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings import Settings
from cloud_agents.threads import in_thread

_REASON_CHARACTERS = 3000


class SetupFailed(Exception):
    pass


@dataclass
class Installer:
    sandbox: Sandbox
    settings: Settings
    place: RunDirs
    held: AsyncExitStack
    """Keeps the cache's entries until the task ends."""
    entries: list[Path] = field(default_factory=list)
    """Those that the repository's commands may read."""

    async def run(self, what: str, script: str, env: dict[str, str] | None = None) -> None:
        """A step in the repository, which may run its code, and so cannot write the cache."""
        command = self.place.command(script, self.settings.setup_timeout_seconds)
        await self._step(
            what,
            widen(command, writable=(self.place.venv,), readable=tuple(self.entries), env=env),
            self.place,
        )

    async def cached(self, what: str, script: str, files: Mapping[str, str]) -> Path:
        """What the script leaves in `$ENTRY`, when it is given these files and nothing else."""
        settings = self.settings

        async def fill(entry: Path) -> None:
            async with temporary_folder(settings.workspace_root) as folder:
                place = RunDirs(*(folder / name for name in ("inputs", "home", "tmp", "venv")))
                await in_thread(_prepare, place, files)
                command = place.command(script, settings.setup_timeout_seconds)
                env = {"ENTRY": str(entry)}
                await self._step(what, widen(command, writable=(entry,), env=env), place)

        machine = [platform.machine(), *platform.libc_ver(), platform.python_version()]
        # What was fetched without walls, or with the token, is not for a server that has neither.
        trust = [self.sandbox.kind == "none", bool(token_env(settings))]
        inputs = [script, files, machine, trust, self.sandbox.registries.fingerprint]
        cache = Cache(settings.cache_root, settings.cache_max_mb << 20)
        entry = await self.held.enter_async_context(cache.entry(inputs, fill))
        self.entries.append(entry)
        return entry

    async def _step(self, what: str, command: Command, place: RunDirs) -> None:
        # Downloads and logs can hold credentials, so they go where set-up's end removes them.
        env = token_env(self.settings) | {
            "UV_CACHE_DIR": str(place.tmp / "uv"),
            "UV_LINK_MODE": "copy",
            "PIP_CACHE_DIR": str(place.tmp / "pip"),
            "NPM_CONFIG_CACHE": str(place.tmp / "npm"),
        }
        network = self.sandbox.registries.setup
        outcome = await self.sandbox.run(widen(command, network=network, env=env))
        if outcome.exit_code != 0:
            end = f"hit the {outcome.limit}" if outcome.limit else f"exited {outcome.exit_code}"
            raise SetupFailed(f"{what} {end}:\n{outcome.output.strip()[-_REASON_CHARACTERS:]}")


def _prepare(place: RunDirs, files: Mapping[str, str]) -> None:
    place.make()
    for name, text in files.items():
        (place.tree / name).write_text(text, errors="replace")
