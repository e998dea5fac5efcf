"""Installs a recipe on the base commit, and runs it on any tree of the task's clone.

The environment and the base's results are cached by workspace, repository and commit. Only the
base's own code ever has a part in them: a change's runs leave nothing behind.
"""

import asyncio
import hashlib
import math
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from uuid import uuid4

from pydantic import TypeAdapter

from cloud_agents.checkout import reports
from cloud_agents.checkout.artifacts import Artifacts
from cloud_agents.checkout.cache import Cache
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.environment import (
    Environment,
    Installer,
    SetupFailed,
    in_folder,
    machine_key,
)
from cloud_agents.checkout.recipe import Recipe
from cloud_agents.checkout.reports import Report, TestRun
from cloud_agents.checkout.run_dirs import RunDirs
from cloud_agents.checkout.run_tree import RunTree
from cloud_agents.checkout.test_files import is_manifest
from cloud_agents.checkout.timings import Timings
from cloud_agents.checkout.toolchain import RunContext
from cloud_agents.checkout.toolchains import TOOLCHAINS
from cloud_agents.checkout.toolchains.python.programs import install_program
from cloud_agents.sandbox.command import Command, CommandResult
from cloud_agents.sandbox.files import FileRefused, Folder
from cloud_agents.sandbox.sandbox import HEAD_BYTES, TAIL_BYTES, Sandbox
from cloud_agents.settings.groups import SandboxSettings
from cloud_agents.text import clip, without_colour
from cloud_agents.threads import in_thread

_LOG = "output.log"
_RUN = TypeAdapter(TestRun)


@dataclass(frozen=True)
class Installed:
    recipe: Recipe
    artifacts: Artifacts
    failure: str | None = None
    """Why set-up stopped. What it had made by then still helps the model's shell."""


@dataclass(frozen=True)
class ToolRun:
    exit_code: int | None
    """None if a limit stopped it."""
    output: str
    files: dict[str, bytes]
    """Those that were asked for, as the tool left them."""


class Runner:
    def __init__(
        self,
        *,
        sandbox: Sandbox,
        clone: Clone,
        base: str,
        folder: Path,
        scope: Sequence[str],
        held: AsyncExitStack,
        timings: Timings,
    ) -> None:
        """`scope` names the workspace and the repository."""
        self.sandbox = sandbox
        self.cache = Cache.of(sandbox.settings)
        self.tree = RunTree(RunDirs(folder / "test"), clone, base)
        held.push_async_callback(self.tree.close)
        self.added_dependencies: dict[str, Sequence[str]] = {}
        """By the tree that was run."""
        self._clone, self._base, self._folder = clone, base, folder
        self._held, self._timings = held, timings
        self._loaded: dict[Path, Artifacts] = {}
        self._one_at_a_time = asyncio.Lock()
        self._key = [
            *scope,
            base,
            clone.fingerprint,
            machine_key(sandbox),
            _own_code_digest(),
            len(bytes(folder)),  # artifacts can only be moved between paths of one length
            list(map(str, [*sandbox.system.path, *sandbox.system.readable])),
        ]

    async def show_base(self) -> Folder:
        """The base's files, as they stay until the next install or run."""
        async with self._one_at_a_time:
            await self.tree.reset(self._base)
        return Folder(self.tree.dirs.tree)

    async def install(self, recipe: Recipe) -> Installed:
        steps = recipe.model_dump(include={"installs", "setup"})
        key = [self._key, steps, recipe.setup and recipe.path]
        partial = self._folder / f"failed-{uuid4()}"

        async def fill(entry: Path) -> None:
            await self.tree.reset(self._base)
            environment = Environment()
            try:
                with self._timings.measure("setup"):
                    await self._set_up(recipe, self.installer(environment, online=True))
            except (SetupFailed, FileRefused):
                partial.mkdir()
                await in_thread(self.tree.save_artifacts, environment, partial)
                raise
            with self._timings.measure("setup"):
                await in_thread(self.tree.save_artifacts, environment, entry)

        async with self._one_at_a_time:
            try:
                while True:
                    async with AsyncExitStack() as holding:
                        entry = await holding.enter_async_context(self.cache.entry(key, fill))
                        if artifacts := await self._if_usable(entry, holding):
                            self._held.push_async_exit(holding.pop_all())
                            return Installed(recipe, artifacts)
                    await self.cache.discard(key)
                    await asyncio.sleep(0.05)  # another task may have it open for the same check
            except (SetupFailed, FileRefused) as failure:
                reason = reports.without_tree(str(failure), self.tree.dirs.tree)
                return Installed(recipe, await in_thread(Artifacts.load, partial), reason)

    async def run_base(self, installed: Installed) -> TestRun:
        settings = self.sandbox.settings.model_dump_json(include=set(SandboxSettings.model_fields))
        key = [self._key, installed.recipe.model_dump(), installed.artifacts.folder.name, settings]
        if saved := await self.cache.load(key):
            return replace(await in_thread(_RUN.validate_json, saved), cached=True)
        run = await self.run(installed, self._base)
        if run.exit_code is not None:  # a limit may have been hit because the machine was busy
            await self.cache.store(key, await in_thread(_RUN.dump_json, run))
        return run

    async def run(
        self, installed: Installed, tree: str, only: Sequence[str] = (), limit: float = math.inf
    ) -> TestRun:
        """`only` narrows the run to some test files, if the runner can be narrowed."""
        recipe, dirs = installed.recipe, self.tree.dirs
        environment = installed.artifacts.environment(dirs)
        async with self._one_at_a_time:
            await self.tree.reset(tree, installed.artifacts)
            started = time.monotonic()
            try:
                with self._timings.measure("setup"):
                    await self._update(recipe, tree, self.installer(environment, online=False))
            except (SetupFailed, FileRefused) as failure:
                error = reports.without_tree(str(failure), dirs.tree)
                return TestRun(
                    command=recipe.command,
                    exit_code=1,
                    tests={},
                    load_errors={recipe.path: error},
                    output=error,
                    seconds=time.monotonic() - started,
                )
            shown, variables = await in_thread(self._instrument, recipe, only)
            log = shlex.quote(str(dirs.reports / _LOG))
            # A file, not a pipe, which a server that the tests leave running would keep open.
            script = f"bash -e -c -- {shlex.quote(shown)} >>{log} 2>&1"
            seconds = min(limit, self.sandbox.settings.test_timeout_seconds)
            command = self.command(
                dirs, environment, in_folder(recipe.path, script), seconds, variables
            )
            started = time.monotonic()
            with self._timings.measure("tests"):
                result = await self.sandbox.run(command)
            run = await in_thread(self._read, recipe, shown, result, time.monotonic() - started)
            self.tree.scan_early()
            return run

    async def run_tool(
        self,
        installed: Installed,
        tree: str,
        script: str,
        paths: Sequence[str],
        package: str | None = None,
    ) -> ToolRun:
        """Run a formatter or a linter on a clean copy, with a Python package's program if given."""
        dirs = self.tree.dirs
        environment = installed.artifacts.environment(dirs).model_copy(deep=True)
        async with self._one_at_a_time:
            with self._timings.measure("lint"):
                if package:
                    installer = self.installer(environment, online=False)
                    environment.path.append(await install_program(package, installer))
                await self.tree.reset(tree, installed.artifacts)
                log = shlex.quote(str(dirs.reports / _LOG))
                logged = f"bash -e -c -- {shlex.quote(script)} >{log} 2>&1"
                seconds = self.sandbox.settings.command_timeout_seconds
                result = await self.sandbox.run(
                    self.command(dirs, environment, logged, seconds, {})
                )
                return await in_thread(self._read_tool, result, paths)

    def _read_tool(self, result: CommandResult, paths: Sequence[str]) -> ToolRun:
        dirs, files = self.tree.dirs, {}
        for path in paths:
            with suppress(FileRefused):
                files[path] = Folder(dirs.tree).read(path)
        output = self.sandbox.settings.redactor(without_colour(Folder(dirs.reports).text(_LOG)))
        output += f"Stopped by the {result.limit}" if result.limit else ""
        return ToolRun(result.exit_code, reports.without_tree(output, dirs.tree), files)

    def installer(
        self, environment: Environment, *, online: bool, dirs: RunDirs | None = None
    ) -> Installer:
        return Installer(
            sandbox=self.sandbox,
            dirs=dirs or self.tree.dirs,
            environment=environment,
            cache=self.cache,
            held=self._held,
            git_objects=self._clone.object_folders,
            online=online,
        )

    def command(
        self,
        dirs: RunDirs,
        environment: Environment,
        script: str,
        seconds: float,
        variables: Mapping[str, str],
    ) -> Command:
        """A command after set-up: without the registries' credentials."""
        has_network = self.sandbox.settings.sandbox_network
        return dirs.command(
            script,
            seconds,
            path=environment.path,
            readable=[
                *environment.readable,
                *environment.cache_entries,
                *self._clone.object_folders,
            ],
            env={**environment.variables, **variables},
            network=self.sandbox.registries.public if has_network else None,
        )

    async def add_dependencies(
        self, recipe: Recipe, installer: Installer, changed: Sequence[str]
    ) -> list[str]:
        """Install what the changed manifests among these files add."""
        base = await self._clone.files(self._base)
        manifests = list(filter(is_manifest, changed))
        contents = await self._clone.read([base.get(path) for path in manifests])
        texts = [(data or b"").decode("utf-8-sig", "replace") for data in contents]
        added: list[str] = []
        for install in recipe.installs:
            toolchain = TOOLCHAINS[install.toolchain]
            before = {
                p: t for p, t in zip(manifests, texts, strict=True) if toolchain.is_manifest(p)
            }
            if before:
                added += await toolchain.add_dependencies(install, installer, before)
        return added

    async def _set_up(self, recipe: Recipe, installer: Installer) -> None:
        for install in recipe.installs:
            await TOOLCHAINS[install.toolchain].install(install, installer)
        if recipe.setup:
            script = f"bash -e -c -- {shlex.quote(recipe.setup)}"
            await installer.run(f"The set-up of {recipe.source}", script, path=recipe.path)

    async def _if_usable(self, entry: Path, holding: AsyncExitStack) -> Artifacts | None:
        """None if a runtime or another entry that it needs is gone."""
        if entry not in self._loaded:
            artifacts = await in_thread(Artifacts.load, entry)
            needs = artifacts.environment(self.tree.dirs)
            if not all(self.cache.hold(other, holding) for other in needs.cache_entries):
                return None
            if not all(map(Path.exists, needs.readable)):
                return None
            self._loaded[entry] = artifacts
        return self._loaded[entry]

    async def _update(self, recipe: Recipe, tree: str, installer: Installer) -> None:
        """Bring the base's environment up to date with a change."""
        base, files = await self._clone.files(self._base), await self._clone.files(tree)
        if changed := await in_thread(changed_paths, base, files):
            added = await self.add_dependencies(recipe, installer, changed)
            known = self.added_dependencies.get(tree, ())
            self.added_dependencies[tree] = list(dict.fromkeys([*known, *added]))
            for install in recipe.installs:
                await TOOLCHAINS[install.toolchain].build(install, installer, changed)

    def _instrument(self, recipe: Recipe, only: Sequence[str]) -> tuple[str, dict[str, str]]:
        """The command to run, and its variables."""
        tree = self.tree.dirs.tree
        # A report that came with the commit, or from set-up, says nothing about this run.
        for path in list((tree / recipe.path).glob(recipe.report)) if recipe.report else ():
            if path.parent.resolve().is_relative_to(tree) and not path.is_dir():
                path.unlink(missing_ok=True)
        only = [path for path in only if (tree / path).is_file()]
        narrowed = None
        variables: dict[str, str] = {}
        for install in recipe.installs:
            toolchain, run = (
                TOOLCHAINS[install.toolchain],
                RunContext(recipe, install, self.tree.dirs),
            )
            narrowed = narrowed or (toolchain.select(run, only) if only else None)
            variables.update(toolchain.instrument(run))
        return narrowed or recipe.command, variables

    def _read(self, recipe: Recipe, command: str, result: CommandResult, seconds: float) -> TestRun:
        dirs, redact = self.tree.dirs, self.sandbox.settings.redactor
        logs, fault = reports.read_reports(dirs.reports, _LOG)
        output = without_colour(b"".join(logs).decode(errors="replace"))
        report = self._report(recipe, output)
        if fault:
            fault = f"the output is unreadable or larger than {reports.MAX_REPORT_BYTES >> 20} MB"
            report = report or Report(fault=fault)
            output = f"[{fault.capitalize()}]"

        def shown(text: str) -> str:
            # Redacted before it is cut, so that no half of a secret is left.
            return clip(reports.without_tree(redact(text), dirs.tree), HEAD_BYTES + TAIL_BYTES)

        output = shown((report and report.output) or output) + result.output
        if result.limit:
            output += f"\n[Stopped by the {result.limit}]"
        run = TestRun(
            command=command, exit_code=result.exit_code, tests=None, output=output, seconds=seconds
        )
        if report is None:
            return run
        results = reports.by_id(report.results, dirs.tree).values()
        load_errors = {
            shown(path): shown(without_colour(error)) for path, error in report.load_errors.items()
        }
        return replace(
            run,
            tests={result.id: result.outcome for result in results},
            files={result.id: result.file for result in results if result.file},
            load_errors=load_errors,
            fault=report.fault,
        )

    def _report(self, recipe: Recipe, output: str) -> Report | None:
        """None if no report was due, and none came."""
        dirs = self.tree.dirs
        if recipe.report:
            pattern = f"{recipe.path}/{recipe.report}".removeprefix("./")
            return reports.junit_files(dirs.tree, pattern) or Report()
        found = [
            TOOLCHAINS[install.toolchain].read_results(RunContext(recipe, install, dirs), output)
            for install in recipe.installs
        ]
        if any(found):
            return Report.joined(list(filter(None, found)))
        if not reports.is_tap(output):
            return None
        return Report(reports.tap(output), fault=reports.tap_fault(output))


@cache
def _own_code_digest() -> str:
    """Another release may install or read results differently, and must not use our entries."""
    sources = sorted(Path(__file__).parent.rglob("*.*"))
    code = (path.read_bytes() for path in sources if path.suffix != ".pyc")
    return hashlib.sha256(b"".join(code)).hexdigest()
