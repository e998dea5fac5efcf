"""Finds the recipe that really runs a project's tests on the base commit."""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from cloud_agents.checkout.projects import CONFIGURED, custom_recipe
from cloud_agents.checkout.recipe import ROOT, Project, Recipe, RepoFiles
from cloud_agents.checkout.reports import TestRun, error_excerpt
from cloud_agents.checkout.runner import Installed, Runner
from cloud_agents.checkout.test_files import looks_like_test
from cloud_agents.repo_config import CONFIG_FILE, RecipeConfig
from cloud_agents.tasks.events import Event
from cloud_agents.text import named

FROM_MODEL = "the model"

_MAX_DETECTED = 5
_MAX_PROPOSED = 3
_MISSING = re.compile(
    r"ModuleNotFoundError|ImportError|No module named|fixture '\w+' not found|not installed"
    r"|Cannot find (module|package)|: (command )?not found|\] Error 127"
    r"|async def functions are not natively",
)


@dataclass(frozen=True)
class Trial:
    """A recipe, tried on the base."""

    installed: Installed
    run: TestRun | None
    """None if set-up failed."""

    @property
    def recipe(self) -> Recipe:
        return self.installed.recipe

    @property
    def error(self) -> str | None:
        """Why it ran no test. None if it ran some, or if only an exit code can tell."""
        if (run := self.run) is None:
            return self.installed.failure
        if run.exit_code is None or run.named("passed") or run.named("failed"):
            return None
        if run.tests is None and not (run.exit_code and _MISSING.search(run.output)):
            return None
        error = next(filter(None, run.load_errors.values()), run.output)
        return f"`{run.command}` ran no test ({run.summary()}):\n{error_excerpt(error)}"

    @property
    def is_complete(self) -> bool:
        """Whether nothing suggests that another recipe would run more of the tests."""
        if (run := self.run) is None or self.error or run.load_errors or run.tests is None:
            return False
        return run.green or bool(run.named("passed") and not _MISSING.search(run.output))

    @property
    def score(self) -> tuple[bool, bool, int, bool]:
        run = self.run
        passed = len(run.named("passed")) if run else 0
        return bool(run), self.error is None, passed, bool(run and run.green)


Propose = Callable[[Project, RepoFiles, Sequence[Trial]], Awaitable[RecipeConfig | None]]
"""Suggests another recipe from the failed trials, or gives up."""


@dataclass(frozen=True, eq=False)
class Suite:
    """A project's tests, as far as they can be run."""

    project: Project
    trial: Trial | None
    """The best one. None if there was no recipe to try."""
    problem: str | None
    """Why the base's tests cannot start."""

    @property
    def recipe(self) -> Recipe | None:
        return self.trial.recipe if self.trial else None

    @property
    def base(self) -> TestRun | None:
        """None if the suite could not be installed, so that nothing can be run."""
        return self.trial.run if self.trial else None

    def config_lines(self, *, only_project: bool = True) -> str:
        """The table of `.cloud-agents.toml` for this recipe, or one to fill in."""
        path, recipe = self.project.path, self.recipe
        whole = only_project and path == ROOT
        values = {
            "path": None if whole else path,
            "setup": (recipe and recipe.setup) or None,
            "command": recipe.command if recipe else None,
            "report": recipe and recipe.report,
        }
        if self.problem:
            values["setup"] = values["setup"] or "<what installs the tests' dependencies>"
            values["command"] = values["command"] or "<what runs the tests>"
        lines = (f"{key} = {_toml(value)}" for key, value in values.items() if value)
        return "\n".join(["[tests]" if whole else "[[tests.projects]]", *lines])


@dataclass(frozen=True, kw_only=True)
class RecipeSearch:
    runner: Runner
    files: RepoFiles
    scope: Sequence[str]
    progress: Callable[[str], None]
    record: Callable[[Event], None]
    propose: Propose | None

    async def find(self, project: Project) -> Suite:
        """The recipe that won before is tried first, on any commit with the same candidates."""
        candidates = project.recipes[:_MAX_DETECTED]
        key = [self.scope, project.path, [recipe.model_dump() for recipe in candidates]]
        trials = []
        if earlier := _recipe_from(await self.runner.cache.load(key)):
            trials.append(await self._try(earlier))
            if trials[0].is_complete or (trials[0].run and trials[0].run.cached):
                return self._suite(project, trials)
        for recipe in (recipe for recipe in candidates if recipe != earlier):
            failed = (t.recipe for t in trials if not (t.run or t.recipe.setup))
            if any(other.installs == recipe.installs for other in failed):
                continue
            trials.append(trial := await self._try(recipe))
            if trial.is_complete or (trial.run and trial.run.exit_code is None):
                break
        await self._ask_for_more(project, trials)
        suite = self._suite(project, trials)
        if suite.recipe and not suite.problem and suite.recipe != earlier:
            await self.runner.cache.store(key, suite.recipe.model_dump_json().encode())
        return suite

    async def _ask_for_more(self, project: Project, trials: list[Trial]) -> None:
        """What a person configured is never replaced."""
        configured = project.toolchain == CONFIGURED or any(
            recipe.source == CONFIG_FILE for recipe in project.recipes
        )
        for _ in range(0 if configured else _MAX_PROPOSED):
            if not (self.propose and self._suite(project, trials).problem):
                return
            await self.runner.show_base()
            if not (proposed := await self.propose(project, self.files, trials)):
                return
            recipe = custom_recipe(self.files, project.path, FROM_MODEL, proposed)
            trial = await self._try(recipe)
            trials.append(trial)

    async def _try(self, recipe: Recipe) -> Trial:
        where = "" if recipe.path == ROOT else f" in {recipe.path}"
        self.progress(f"Setting up `{recipe.command}`{where}, from {recipe.source}")
        installed = await self.runner.install(recipe)
        if installed.failure:
            self.progress(f"Set-up failed: {installed.failure.splitlines()[0].rstrip(':')}")
            return Trial(installed, None)
        self.progress("Suite on the base: running")
        run = await self.runner.run_base(installed)
        self.record(run.as_event("Suite on the base"))
        self.progress(f"Suite on the base: {run.summary()}{' (cached)' * run.cached}")
        return Trial(installed, run)

    def _suite(self, project: Project, trials: Sequence[Trial]) -> Suite:
        # The model's recipe must be seen to pass a test: `true` exits with 0 too.
        usable = [
            trial
            for trial in trials
            if trial.recipe.source != FROM_MODEL or (trial.run and trial.run.named("passed"))
        ]
        # Among equals the likeliest wins, even if another won before and so was tried first.
        order = [*project.recipes, *(trial.recipe for trial in usable)]
        usable.sort(key=lambda trial: order.index(trial.recipe))
        tests = list(filter(looks_like_test, self.files.under(project.path)))
        if not (best := max(usable, key=lambda trial: trial.score, default=None)):
            return Suite(project, None, f"No known command runs these tests: {named(tests, 3)}")
        # A project may have its runner set up before it has a test.
        return Suite(project, best, best.error if tests or not best.run else None)


def _recipe_from(saved: bytes | None) -> Recipe | None:
    try:
        return Recipe.model_validate_json(saved) if saved else None
    except ValidationError:  # another release stored it
        return None


def _toml(text: str) -> str:
    """JSON's strings are TOML's too."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
