"""JavaScript and TypeScript, with npm, pnpm or Yarn."""

import re
from collections.abc import Iterator, Mapping, Sequence

from cloud_agents.checkout.environment import Installer
from cloud_agents.checkout.manifests import json_object
from cloud_agents.checkout.recipe import Install, Project, RepoFiles, is_inside, join, relative
from cloud_agents.checkout.reports import Report
from cloud_agents.checkout.scripts import ci_jobs
from cloud_agents.checkout.toolchain import RunContext, Toolchain
from cloud_agents.checkout.toolchains.node import commands, recipes, results, test_files
from cloud_agents.checkout.toolchains.node.install import SETTINGS_FILES, Packages
from cloud_agents.checkout.toolchains.node.packages import (
    LOCKS,
    MANIFEST,
    Options,
    scripts_of,
    workspace_around,
)
from cloud_agents.checkout.toolchains.node.runtime import provide_tools
from cloud_agents.checkout.toolchains.node.steps import steps_of


class Node(Toolchain):
    name = recipes.NAME
    suffixes = (*test_files.SUFFIXES, ".vue", ".svelte")

    def detect(self, files: RepoFiles) -> Iterator[Project]:
        return recipes.find_projects(files)

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install | None:
        root = workspace_around(files, path)
        calls_node = re.search(r"\b(node|npm|npx|pnpm|yarn)\b", script)
        is_for_clib = {"repo", "src"} <= json_object(files.text(path, MANIFEST)).keys()
        if root and (calls_node or (join(path, MANIFEST) in files and not is_for_clib)):
            options = root.options(ci_jobs(files)).model_copy(update={"complete": True})
            return recipes.install_of(root.path, options)
        return recipes.install_of(path, Options()) if calls_node else None

    async def install(self, install: Install, installer: Installer) -> None:
        packages, environment = _packages(install, installer), installer.environment
        await provide_tools(installer, install.path, packages.options)
        environment.path.append(installer.dirs.tree / install.path / "node_modules/.bin")
        environment.variables |= packages.variables
        environment.variables["NPM_CONFIG_CACHE"] = str(installer.dirs.tmp / "npm")
        if not install.runtime_only:
            await packages.install()

    async def add_dependencies(
        self, install: Install, installer: Installer, before: Mapping[str, str]
    ) -> Sequence[str]:
        return () if install.runtime_only else await _packages(install, installer).add(before)

    async def build(self, install: Install, installer: Installer, changed: Sequence[str]) -> None:
        if not install.runtime_only and any(is_inside(path, install.path) for path in changed):
            await _packages(install, installer).build_again()

    def instrument(self, run: RunContext) -> Mapping[str, str]:
        return {} if run.recipe.report else results.instrument(run)

    def select(self, run: RunContext, files: Sequence[str]) -> str | None:
        folder, manager = run.recipe.path, Options.model_validate(run.install.options).manager
        is_ours = all(is_inside(f, folder) and f.endswith(self.suffixes) for f in files)
        if run.recipe.report or not is_ours:
            return None
        scripts = scripts_of(json_object(run.files.text(join(folder, MANIFEST))))
        steps = steps_of(commands.without_exit(run.recipe.command), scripts, manager)
        narrowed = commands.narrowed(steps, [relative(file, folder) for file in files])
        return commands.command_of(narrowed, manager) if narrowed else None

    def read_results(self, run: RunContext, output: str) -> Report | None:
        return results.read_results(run, output)

    def is_test_file(self, path: str) -> bool:
        return test_files.is_test_file(path)

    def is_manifest(self, path: str) -> bool:
        return path.rpartition("/")[2] in (MANIFEST, *LOCKS, *SETTINGS_FILES)

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        return test_files.changes_test_config(path, before, after)

    def failing_test(self, name: str, beside: str, source: str) -> tuple[str, str] | None:
        is_ours = beside.endswith(test_files.SUFFIXES)
        content = test_files.with_failing_test(name, source) if is_ours else None
        return (beside, content) if content else None


def _packages(install: Install, installer: Installer) -> Packages:
    return Packages(installer, install.path, Options.model_validate(install.options))
