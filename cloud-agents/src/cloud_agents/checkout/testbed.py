"""A task's view of a repository's tests: its suites, clean runs of them, and the model's shell."""

import asyncio
import math
import re
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.linters import Linter, find_linters
from cloud_agents.checkout.linting import Linting, LintResult
from cloud_agents.checkout.projects import (
    CONFIGURED,
    affected,
    custom_recipe,
    find_projects,
    has_tests,
    read_config,
)
from cloud_agents.checkout.recipe import ROOT, Project, RepoFiles, is_inside
from cloud_agents.checkout.reports import TestRun, error_excerpt
from cloud_agents.checkout.run_dirs import RunDirs
from cloud_agents.checkout.runner import Installed, Runner
from cloud_agents.checkout.search import Propose, RecipeSearch, Suite, Trial
from cloud_agents.checkout.shell import Shell
from cloud_agents.checkout.test_files import TestFiles, changes_test_config
from cloud_agents.checkout.timings import Timings
from cloud_agents.checkout.toolchains import TOOLCHAINS
from cloud_agents.errors import AgentError
from cloud_agents.repo_config import CONFIG_FILE, RecipeConfig, RepoConfig
from cloud_agents.sandbox.folders import temporary_folder
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.threads import in_thread, run_to_completion

# More than these are set up only when a command or the change reaches them.
_MAX_PROJECTS_AT_START = 3
_MANY_FILES = 2000


class Testbed:
    __test__ = False  # not a test class, whatever pytest makes of the name

    def __init__(
        self,
        clone: Clone,
        folder: Path,
        search: RecipeSearch,
        projects: Sequence[Project],
        linters: Sequence[Linter],
        base: str,
        work_tree: Awaitable[RunDirs] | None,
    ) -> None:
        self.projects = list(filter(has_tests, projects))
        """Those with tests, the shallowest first."""
        self._all_projects = projects
        self._clone, self._folder, self._work_tree = clone, folder, work_tree
        self._search, self._runner = search, search.runner
        self._test_files = TestFiles(search.files.paths)
        self._suites: dict[Project, Suite] = {}
        self._searching = asyncio.Lock()
        self._shells = 0
        self._linting = Linting(linters, clone, base, self._runner, self._installed_for)

    @property
    def suites(self) -> list[Suite]:
        """Those that have been set up so far."""
        return list(self._suites.values())

    @property
    def is_configured(self) -> bool:
        """Whether the repository gives a command of its own, even one that says it has no suite."""
        return any(project.toolchain == CONFIGURED for project in self._all_projects)

    async def suite(self, project: Project) -> Suite:
        """Find the project's recipe, install it, and run it on the base."""
        async with self._searching:
            if project not in self._suites:
                self._suites[project] = suite = await self._search.find(project)
                if suite.problem:
                    reason = " ".join(suite.problem.split())
                    self._search.progress(
                        f"The tests cannot start; set [tests] in {CONFIG_FILE}. {reason}"
                    )
        return self._suites[project]

    async def likely_suites(self, text: str) -> list[Suite]:
        """Those at the root and those that the text names, or else the first few."""
        likely = [p for p in self.projects if p.path == ROOT or _is_named(p.path, text)]
        chosen = (likely or self.projects)[:_MAX_PROJECTS_AT_START]
        return [await self.suite(project) for project in chosen]

    async def suites_affected_by(self, paths: Iterable[str]) -> list[Suite]:
        return [await self.suite(project) for project in affected(self._all_projects, paths)]

    async def run(
        self,
        suite: Suite,
        tree: str,
        only: Sequence[str] = (),
        seconds: float = math.inf,
        *,
        label: str = "Tests",
    ) -> TestRun:
        """Run the base's recipe on a tree. `only` narrows it to files, if the runner can."""
        if not (suite.trial and suite.base):
            raise AgentError(f"The tests cannot be run: {suite.problem}")
        run = await self._runner.run(suite.trial.installed, tree, only, seconds)
        if run.tests is None and suite.base.tests is not None:
            run = replace(run, tests={})  # it named its tests before, so it has not passed them
        if run.tests == {} and run.exit_code and not run.load_errors:
            run = replace(run, load_errors={suite.project.path: error_excerpt(run.output)})
        self._search.record(run.as_event(label))
        return run

    async def lint(self, tree: str, *, since: str) -> LintResult:
        """Format the files that differ from `since`, and find complaints that the base lacks."""
        return await self._linting.run(tree, since)

    def added_dependencies(self, tree: str) -> Sequence[str]:
        """Those that were installed for the runs of this tree."""
        return self._runner.added_dependencies.get(tree, ())

    def versions(self, suite: Suite) -> dict[str, str]:
        if not suite.trial:
            return {}
        return suite.trial.installed.artifacts.environment(self._runner.tree.dirs).versions

    async def open_shell(self, commit: str) -> Shell:
        """A new copy of a commit for the model, with the environments set up so far."""
        number, self._shells = self._shells, self._shells + 1
        suites = self.suites or [await self._without_tests()]
        paths = await self._clone.files(commit)
        recipes = [*(s.recipe for s in suites), *(r for p in self.projects for r in p.recipes)]
        used = {TOOLCHAINS[i.toolchain] for recipe in recipes if recipe for i in recipe.installs}
        manifests = await in_thread(lambda: [p for t in used for p in filter(t.is_manifest, paths)])
        prepared = None if number else self._work_tree
        dirs = await (prepared or _export(self._clone, commit, self._folder, number))
        shell = Shell(dirs, self._runner, self.projects, self.suite, manifests)
        for suite in suites:
            await shell.add(suite)
        return shell

    def is_test(self, path: str) -> bool:
        """Whether the file is a test, or a helper or data for one."""
        return self._test_files.is_test(path)

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        recipes = (suite.recipe for suite in self.suites if suite.recipe)
        return changes_test_config(path, before, after, recipes)

    def with_tests_from(self, path: str, code: bytes | None, tests: bytes | None) -> bytes | None:
        """One version's code with another's tests, for a file that holds both. Otherwise None."""
        found = (each.with_tests_from(path, code, tests) for each in TOOLCHAINS.values())
        return next((data for data in found if data is not None), None)

    def failing_test(self, name: str, beside: str, source: str) -> tuple[str, str] | None:
        """A path and its content: a test that must fail, and that runs whenever `beside` does."""
        own = (each for each in TOOLCHAINS.values() if beside.endswith(each.suffixes))
        return next(filter(None, (each.failing_test(name, beside, source) for each in own)), None)

    async def _installed_for(self, linter: Linter) -> Installed:
        """The environment of the linter's project, or else of another."""

        def is_own(project: Project) -> bool:
            tools = {install.toolchain for recipe in project.recipes for install in recipe.installs}
            return linter.toolchain in tools and is_inside(linter.folder, project.path)

        own = [await self.suite(project) for project in list(filter(is_own, self.projects))[-1:]]
        trials = [suite.trial for suite in (*own, *self.suites) if suite.trial]
        return (trials[0] if trials else await self._trial_without_tests()).installed

    async def _without_tests(self) -> Suite:
        project = Project(path=ROOT, toolchain="", recipes=())
        return Suite(project, await self._trial_without_tests(), None)

    async def _trial_without_tests(self) -> Trial:
        """The model needs the dependencies even where there is no test to run."""
        setup = read_config(await self._runner.show_base()).setup
        table = RecipeConfig(setup=setup, command="")
        recipe = await in_thread(custom_recipe, self._search.files, ROOT, CONFIG_FILE, table)
        return Trial(await self._runner.install(recipe), None)


@asynccontextmanager
async def open_testbed(
    sandbox: Sandbox,
    clone: Clone,
    base: str,
    repo_name: str,
    context: TaskContext,
    *,
    start: str | None = None,
    timings: Timings | None = None,
    propose: Propose | None = None,
) -> AsyncIterator[Testbed]:
    """`base` is a commit. Nothing is installed until a suite is asked for.

    `start` is the commit that `open_shell` will be asked for. It is checked out meanwhile.
    """
    settings, scope = sandbox.settings, (context.owner, repo_name.lower())
    paths = await clone.files(base)
    if (
        sum(entry.size for entry in (await clone.checked_out(base)).values())
        > settings.workspace_max_mb << 20
    ):
        limit = settings.workspace_max_mb
        raise AgentError(f"{repo_name} is larger than WORKSPACE_MAX_MB, which is {limit}")
    scratch = temporary_folder(settings.workspace_root, is_large=len(paths) > _MANY_FILES)
    async with scratch as folder, AsyncExitStack() as held:
        work_tree = asyncio.create_task(_export(clone, start, folder)) if start else None
        if work_tree:
            held.push_async_callback(_stop, work_tree)
        runner = Runner(
            sandbox=sandbox,
            clone=clone,
            base=base,
            folder=folder,
            scope=scope,
            held=held,
            timings=timings or Timings(),
        )
        files = RepoFiles(paths, await runner.show_base())
        search = RecipeSearch(
            runner=runner,
            files=files,
            scope=scope,
            progress=context.progress,
            record=context.record,
            propose=propose,
        )
        projects = await in_thread(lambda: find_projects(files, read_config(files.folder)))
        linters = await in_thread(_linters, files, projects)
        yield await in_thread(Testbed, clone, folder, search, projects, linters, base, work_tree)


def _linters(files: RepoFiles, projects: Sequence[Project]) -> list[Linter]:
    config = RepoConfig(files.text(CONFIG_FILE).encode()).lint
    return find_linters(files, [project.path for project in projects], config)


async def _export(clone: Clone, commit: str, folder: Path, number: int = 0) -> RunDirs:
    # As long as `test`, for the artifacts' sake.
    dirs = RunDirs(folder / (f"w{number:03}" if number else "work"))
    await in_thread(dirs.create)
    await clone.export(commit, dirs.tree)
    return dirs


async def _stop(task: asyncio.Task[RunDirs]) -> None:
    task.cancel()
    await run_to_completion(asyncio.gather(task, return_exceptions=True))


def _is_named(folder: str, text: str) -> bool:
    name = re.escape(folder.rpartition("/")[2])
    return bool(re.search(rf"(?<![\w-]){name}(?![\w-])", text, re.IGNORECASE))
