"""Asks the model how to run tests that no detected recipe could start.

It is shown the base commit and the errors, and never the issue: set-up has the network, so the
author of an issue must have no say in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files as package_files

from pydantic import BaseModel, ValidationError

from cloud_agents.checkout.recipe import Project, RepoFiles, parent, relative
from cloud_agents.checkout.scripts import MAKEFILES, ci_jobs
from cloud_agents.checkout.search import Trial
from cloud_agents.checkout.test_files import is_manifest, looks_like_test
from cloud_agents.checkout.timings import Timings
from cloud_agents.llm.model import Model, ModelError
from cloud_agents.repo_config import RecipeConfig
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import clip, named
from cloud_agents.threads import in_thread

_GUIDES = ("tox.ini", "noxfile.py", *MAKEFILES, "AGENTS.md", "CONTRIBUTING.md", "README.md")
_SHOWN_FILES = 6
_FILE_CHARS = 2500


class ProposedRecipe(BaseModel):
    setup: str | None = None
    command: str
    report: str | None = None


@dataclass(frozen=True)
class RecipeProposer:
    model: Model
    context: TaskContext
    timings: Timings

    async def __call__(
        self, project: Project, files: RepoFiles, trials: Sequence[Trial]
    ) -> RecipeConfig | None:
        self.context.progress("Asking the model how to run the tests")
        instruction = (package_files(__package__) / "prompts/recipe.md").read_text("utf-8")
        message = await in_thread(_message, project, files, trials)
        try:
            with self.timings.measure("model"):
                chat = self.model.chat("recipe", instruction, self.context)
                answer = await chat.ask(message, ProposedRecipe)
            proposed = RecipeConfig(**answer.model_dump())
        except (ModelError, ValidationError) as error:
            # The task goes on, and reports the errors of the recipes that were tried.
            self.context.progress(f"The model proposed no recipe: {error}")
            return None
        return proposed if proposed.command else None


def _message(project: Project, files: RepoFiles, trials: Sequence[Trial]) -> str:
    paths = {relative(path, project.path): path for path in sorted(files.under(project.path))}
    top = dict.fromkeys("".join(name.partition("/")[:2]) for name in paths)
    manifests = [
        name
        for name, path in paths.items()
        if parent(path) == project.path and is_manifest(path) and "lock" not in name
    ]
    shown = [*manifests, *(name for name in _GUIDES if name in paths)][:_SHOWN_FILES]
    ci = "\n".join(step.script for job in ci_jobs(files) for step in job.steps)
    sections = {
        "Files": named(list(top), 60),
        "Test files": named([name for name, path in paths.items() if looks_like_test(path)]),
        **{name: clip(files.text(paths[name]), _FILE_CHARS) for name in shown},
        "What CI runs": clip(ci, _FILE_CHARS),
        **{f"Attempt {number}": _describe(trial) for number, trial in enumerate(trials, 1)},
    }
    return "\n\n".join(f"## {heading}\n{text}" for heading, text in sections.items() if text)


def _describe(trial: Trial) -> str:
    recipe, run = trial.recipe, trial.run
    error = trial.error or (f"No test was seen to pass ({run.summary()})." if run else "")
    return f"setup: {recipe.setup or 'automatic'}\ncommand: {recipe.command}\n{error}"
