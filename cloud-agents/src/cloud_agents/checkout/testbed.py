"""A task's workspace: the model's copy of the repository, and clean runs of its tests.

Set-up and every run take place at one path, `run/repo`, each in a new folder. So whatever set-up
wrote that path into, such as an editable install, finds the tree of the run. The model works
elsewhere, with copies, and can neither read nor write what the runs use.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from cloud_agents.checkout import paths
from cloud_agents.checkout.config import read_config
from cloud_agents.checkout.installer import Installer, SetupFailed
from cloud_agents.checkout.node_runners import node_test_env, wrap_runners
from cloud_agents.checkout.places import RunDirs, token_env, widen
from cloud_agents.checkout.results import clear_reports, read_results, read_stdout
from cloud_agents.checkout.run import TestRun
from cloud_agents.checkout.setup import set_up
from cloud_agents.checkout.suite import Suite, detect_suite
from cloud_agents.checkout.trees import Products, copy_tree, fingerprints
from cloud_agents.checkout.venvs import copy_venv, create_venv
from cloud_agents.errors import AgentError
from cloud_agents.repo_config import TestsConfig
from cloud_agents.sandbox.command import Command, CommandResult
from cloud_agents.sandbox.files import FileRefused, Folder
from cloud_agents.sandbox.folders import make_readable, remove_tree, temporary_folder
from cloud_agents.sandbox.sandbox import TAIL_BYTES, Sandbox
from cloud_agents.sandbox.supervisor import disk_usage
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.threads import in_thread

Export = Callable[[Path], Awaitable[None]]
"""Writes a commit's files into an empty folder."""


class Testbed:
    __test__ = False  # not a test class, whatever pytest makes of the name

    def __init__(self, sandbox: Sandbox, settings: Settings, workspace: Path) -> None:
        self.repo = workspace / "repo"
        """The model's tree. Commands can change what it holds, but cannot replace it."""
        self.private = workspace / "private"
        """No command can read or write this folder."""
        self.setup_made: frozenset[str] = frozenset()
        """The files that set-up created or changed in `repo`."""
        self.setup_failure: str | None = None
        self._sandbox, self._settings = sandbox, settings
        shell, self._run, self._kept = (workspace / name for name in ("shell", "run", "kept"))
        self._model = RunDirs(self.repo, shell / "home", shell / "tmp", shell / "venv")
        run = self._run
        self._gate = RunDirs(run / "repo", run / "home", run / "tmp", workspace / "venv")
        self._products = Products(self._kept / "repo", {}, (), ())
        self._config = TestsConfig()
        self._suite: Suite | None = None
        self._dependencies: tuple[Path, ...] = ()
        self._base_files: frozenset[str] = frozenset()
        self._test_folders: frozenset[str] = frozenset()
        self._has_reported = False
        self._one_run = asyncio.Lock()

    @property
    def test_command(self) -> str | None:
        """None where there is no suite."""
        return self._suite.command if self._suite else None

    async def shell(self, command: str) -> CommandResult:
        seconds, env = self._settings.command_timeout_seconds, token_env(self._settings)
        return await self._after_setup(self._model.command(command, seconds), self._model.venv, env)

    async def read(self, path: str) -> bytes:
        return await in_thread(Folder(self.repo).read, path)

    async def write(self, path: str, data: bytes) -> None:
        await in_thread(Folder(self.repo).write, path, data)

    async def run(self, export: Export, only: Sequence[str] = ()) -> TestRun:
        """Run the base's suite on an export. `only` narrows it to files, where the runner can."""
        if (suite := self._suite) is None:
            raise AgentError("This repository has no tests to run")
        tree, reports = self._gate.tree, self._run / "reports"
        async with self._one_run:
            try:
                await in_thread(self._gate.make)
                await export(tree)
                env = await in_thread(self._furnish_run, suite, reports)
                shown = suite.command_for([path for path in only if (tree / path).is_file()])
                command = self._gate.command(
                    suite.script(shown, reports), self._settings.test_timeout_seconds
                )
                started = time.monotonic()
                outcome = await self._after_setup(command, reports, env)
                seconds = time.monotonic() - started
                tests = await in_thread(read_results, suite, tree, reports)
                output = outcome.output
                if outcome.limit:
                    output += await in_thread(self._last_words, reports, outcome.limit)
            finally:
                await in_thread(remove_tree, self._run)
        # A suite that named its tests before, and now names none, has not passed them.
        self._has_reported |= tests is not None
        return TestRun(
            command=shown,
            exit_code=outcome.exit_code,
            tests=(tests or {}) if self._has_reported else None,
            output=output.replace(f"{tree}/", ""),
            seconds=seconds,
        )

    def is_test(self, path: str) -> bool:
        """Whether the file is a test, or data for one."""
        return paths.is_test(path, self._test_folders)

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        return paths.changes_test_config(path, before, after, self._suite, self._base_files)

    async def _after_setup(
        self, command: Command, writable: Path, env: dict[str, str]
    ) -> CommandResult:
        network = self._sandbox.registries.public if self._settings.sandbox_network else None
        readable = self._dependencies
        return await self._sandbox.run(
            widen(command, writable=(writable,), readable=readable, network=network, env=env)
        )

    def _furnish_run(self, suite: Suite, reports: Path) -> dict[str, str]:
        """Returns the variables that the run needs."""
        reports.mkdir()
        self._products.add_to(self._gate.tree)
        copy_tree(self._kept / "home", self._gate.home)
        clear_reports(suite, self._gate.tree)
        if suite.runner == "pytest" or suite.report:
            return {}
        wrap_runners(self._gate.tree, reports)
        return node_test_env(reports) if suite.node_test else {}

    def _last_words(self, reports: Path, limit: str) -> str:
        """A run prints its stdout when it ends, which one that is stopped never does."""
        stdout = self._settings.redactor(read_stdout(reports))
        return f"{stdout[-TAIL_BYTES:]}\n[Stopped by the {limit}]"

    async def _open(self, repo_name: str, export_base: Export, held: AsyncExitStack) -> None:
        await in_thread(self._make_folders)
        await export_base(self._gate.tree)
        base = await in_thread(self._survey, repo_name)
        installer = Installer(self._sandbox, self._settings, self._gate, held)
        try:
            await set_up(installer, self._config, self._suite)
        except (SetupFailed, FileRefused) as failure:
            self.setup_failure = str(failure)
        self._dependencies = tuple(installer.entries)
        await in_thread(self._keep_setup, base)

    def _make_folders(self) -> None:
        self.private.mkdir()
        self._model.make()
        self._gate.make()
        create_venv(self._gate.venv, self._sandbox.system)

    def _survey(self, repo_name: str) -> dict[str, bytes]:
        tree, limit = self._gate.tree, self._settings.workspace_max_mb
        if disk_usage([str(tree)]) > limit << 20:
            raise AgentError(f"{repo_name} is larger than WORKSPACE_MAX_MB, which is {limit}")
        self._config = read_config(Folder(tree))
        self._suite = detect_suite(Folder(tree), self._config)
        copy_tree(tree, self.repo)
        base = fingerprints(tree)
        self._base_files = frozenset(base)
        self._test_folders = paths.test_folders(self._base_files)
        return base

    def _keep_setup(self, base: dict[str, bytes]) -> None:
        self._run.rename(self._kept)
        make_readable(self._kept, self._gate.venv)
        if any((self._kept / "tmp").iterdir()):
            remove_tree(self._kept / "tmp")
        self._products = Products.find(self._kept / "repo", base)
        self.setup_made = frozenset(self._products.files)
        self._products.add_to(self.repo)
        copy_tree(self._kept / "home", self._model.home)
        moves = {self._gate.tree: self.repo, self._gate.home: self._model.home}
        copy_venv(self._gate.venv, self._model.venv, moves)


@asynccontextmanager
async def open_testbed(
    sandbox: Sandbox, settings: Settings, repo_name: str, export_base: Export, context: TaskContext
) -> AsyncIterator[Testbed]:
    context.detail["sandbox"] = sandbox.kind
    async with AsyncExitStack() as held:
        workspace = await held.enter_async_context(temporary_folder(settings.workspace_root))
        testbed = Testbed(sandbox, settings, workspace)
        context.progress(f"Setting up {repo_name}")
        await testbed._open(repo_name, export_base, held)
        yield testbed
