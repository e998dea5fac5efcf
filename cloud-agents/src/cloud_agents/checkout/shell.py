"""The model's own copy of the repository and of its environments, which no test run uses."""

import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from cloud_agents.checkout.environment import Environment, SetupFailed
from cloud_agents.checkout.recipe import ROOT, Project, is_inside, join
from cloud_agents.checkout.run_dirs import RunDirs
from cloud_agents.checkout.runner import Installed, Runner
from cloud_agents.checkout.search import Suite
from cloud_agents.sandbox.command import CommandResult
from cloud_agents.sandbox.files import FileRefused, Folder
from cloud_agents.sandbox.folders import make_readable
from cloud_agents.text import without_colour
from cloud_agents.threads import in_thread

_VARIABLE = re.compile(r"(~|\$\{?[A-Z][A-Z_]+\}?)/")


class Shell:
    """A project's environment is added when a command or an edit first reaches into it."""

    def __init__(
        self,
        dirs: RunDirs,
        runner: Runner,
        projects: Sequence[Project],
        open_suite: Callable[[Project], Awaitable[Suite]],
        manifests: Sequence[str],
    ) -> None:
        self.folder = dirs.tree
        """Commands can change what it holds, but cannot replace it."""
        self.setup_made: set[str] = set()
        """The files that set-up created in it."""
        self._dirs, self._runner = dirs, runner
        self._waiting, self._open_suite = list(projects), open_suite
        self._environments: list[tuple[Installed, Environment]] = []
        self._manifests = manifests
        self._original = self._installed = self._manifest_states()
        self._written: list[str] = []

    async def add(self, suite: Suite) -> None:
        self._waiting = [project for project in self._waiting if project is not suite.project]
        if not suite.trial:
            return
        installed = suite.trial.installed
        if all(installed.artifacts is not other.artifacts for other, _ in self._environments):
            if self._environments:  # a command may have run since
                await in_thread(make_readable, *self._dirs.all)
            with suppress(PermissionError):
                copied = await in_thread(installed.artifacts.add_to, self._dirs, time.time_ns())
                self.setup_made.update(p[len("repo/") :] for p in copied if p.startswith("repo/"))
        self._environments.append((installed, installed.artifacts.environment(self._dirs)))

    async def run(self, script: str) -> CommandResult:
        for project in list(self._waiting):
            if project.path in script or any(is_inside(p, project.path) for p in self._written):
                await self.add(await self._open_suite(project))
        notice = await self._add_dependencies()
        settings = self._runner.sandbox.settings
        variables = settings.shell_token_env
        if "TMPDIR" in script:  # so that a scratch script imports as one in the repository would
            variables |= {
                "PYTHONPATH": str(self.folder),
                "NODE_PATH": f"{self.folder}:{self.folder}/node_modules",
            }
        result = await self._runner.sandbox.run(
            self._runner.command(
                self._dirs,
                self._environment_for(script),
                script,
                settings.command_timeout_seconds,
                variables,
            )
        )
        return CommandResult(result.exit_code, notice + without_colour(result.output), result.limit)

    def in_repository(self, path: str) -> str | None:
        """The path from the repository's root. None for one in the scratch folder."""
        folder, inside = self._locate(path)
        return join(inside) if folder.root == self.folder else None

    async def read(self, path: str) -> bytes:
        folder, inside = self._locate(path)
        return await in_thread(folder.read, inside)

    async def write(self, path: str, data: bytes) -> None:
        folder, inside = self._locate(path)
        await in_thread(folder.write, inside, data)
        if folder.root == self.folder:
            self._written.append(join(inside))

    def _locate(self, path: str) -> tuple[Folder, str]:
        """A path is read as the shell would read it, if it leads somewhere that may be written."""
        scratch = self._dirs.tmp
        for prefix in ("$TMPDIR/", "${TMPDIR}/", "./$TMPDIR/", f"{scratch}/"):
            if path.startswith(prefix):
                return Folder(scratch), path.removeprefix(prefix).lstrip("/")
        path = path.removeprefix(f"{self.folder}/")
        elsewhere = _VARIABLE.match(path)
        if path.startswith("/") or (elsewhere and not (self.folder / elsewhere[0]).is_dir()):
            raise FileRefused(
                f"{path} is absolute: give a path relative to the repository, or $TMPDIR/NAME for "
                "a scratch file"
            )
        return Folder(self.folder), path

    def _environment_for(self, script: str) -> Environment:
        """All environments in one, led by that of the project that the command names."""

        def rank(pair: tuple[Installed, Environment]) -> int:
            path = pair[0].recipe.path
            return -len(path) if path != ROOT and path in script else 0

        merged = Environment()
        for _, environment in sorted(self._environments, key=rank):
            merged.path += environment.path
            merged.variables = environment.variables | merged.variables
            merged.readable += environment.readable
            merged.cache_entries += environment.cache_entries
        return merged

    async def _add_dependencies(self) -> str:
        """Install what the model has added to a manifest. Returns what to tell it."""
        if (states := await in_thread(self._manifest_states)) == self._installed:
            return ""
        self._installed = states
        changed = [path for path in states if states[path] != self._original[path]]
        added = []
        try:
            for installed, environment in self._environments:
                installer = self._runner.installer(environment, online=False, dirs=self._dirs)
                added += await self._runner.add_dependencies(installed.recipe, installer, changed)
        except (SetupFailed, FileRefused) as failure:
            return f"[The added dependencies could not be installed. {failure}]\n"
        return f"[Installed {', '.join(dict.fromkeys(added))}]\n" if added else ""

    def _manifest_states(self) -> dict[str, tuple[int, int] | None]:
        return {path: _state(self.folder / path) for path in self._manifests}


def _state(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
