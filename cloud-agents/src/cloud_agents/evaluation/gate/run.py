"""Takes each case from its issue towards a merge, as `run --merge` does, on a local forge."""

import asyncio
import shutil
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from cloud_agents.agents.coder.schemas import FixDetail, FixRequest, FixResult, ReviseRequest
from cloud_agents.errors import AgentError
from cloud_agents.evaluation.gate.cases import GateCase, gate_cases
from cloud_agents.evaluation.gate.report import Ending, GateReport, GateResult
from cloud_agents.evaluation.gate.script import ScriptedModel
from cloud_agents.evaluation.source import CaseRepository
from cloud_agents.factory import build_agent
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.forge.references import Reference
from cloud_agents.pipeline.loop import Pipeline, PipelineResult
from cloud_agents.pipeline.progress import PipelineOptions
from cloud_agents.pipeline.runner import (
    SkillName,
    SkillRequest,
    TaskOutcome,
    TaskRunner,
    local_runner,
)
from cloud_agents.sandbox.folders import temporary_folder
from cloud_agents.settings import Settings
from cloud_agents.tasks.engine import OnStep

# The user's sandbox, cache and time limits apply. These would change what is measured.
_RESET_SETTINGS = ("allowed_repos", "max_gate_tries", "reviewer_datastore_id", "review_skip")


def select_cases(languages: Sequence[str], only: Sequence[str]) -> list[GateCase]:
    """`only` has globs of ids. Each must match, so that a misspelt one cannot shrink the set."""
    cases = [case for case in gate_cases() if not languages or case.language in languages]
    for glob in only:
        if not any(fnmatchcase(case.id, glob) for case in cases):
            raise AgentError(f"no case's id matches --only {glob}: --list shows the ids")
    return [case for case in cases if not only or any(fnmatchcase(case.id, glob) for glob in only)]


async def evaluate_gate(
    cases: Sequence[GateCase],
    settings: Settings,
    jobs: int,
    on_result: Callable[[GateResult], None],
) -> GateReport:
    slots = asyncio.Semaphore(jobs)

    async def run(case: GateCase) -> GateResult:
        async with slots:
            result = await _run_case(case, settings)
        on_result(result)
        return result

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(run(case)) for case in cases]
    return GateReport.of([task.result() for task in tasks])


async def _run_case(case: GateCase, settings: Settings) -> GateResult:
    result = partial(GateResult, id=case.id, kind=case.kind, about=case.about)
    if missing := [program for program in case.programs if not shutil.which(program)]:
        return result(actual="not_run", reason=f"{missing[0]} is not on PATH: install it")
    try:
        async with temporary_folder(settings.workspace_root) as folder:
            source = await CaseRepository.create(folder / "source")
            model = ScriptedModel(case, source, await case.build(source, settings))
            run, merged = await _run_pipeline(model, folder / "repository", settings)
    except AgentError as error:
        return result(actual="not_run", reason=str(error))
    pull = run.pull.result_as(FixResult) if run.pull else None
    reasons = run.pull.detail_as(FixDetail).draft_reasons if run.pull else []
    return result(
        actual="merged" if merged else _unmerged_ending(run, pull, model.handed_back),
        reason="; ".join(reasons) or run.reason,
        test_status=pull.test_status if pull else None,
        proof=pull.proof if pull else None,
        seconds=run.seconds,
    )


async def _run_pipeline(
    model: ScriptedModel, folder: Path, settings: Settings
) -> tuple[PipelineResult, bool]:
    """Also returns whether anything was merged, which is read from the repository."""
    case, revisions, name = model.case, model.revisions, f"gate/{model.case.project}"
    repository = await model.source.publish({"main": revisions.base}, folder)
    title, _, body = case.issue.partition("\n")
    issue = await LocalRepository(name, folder).open_issue(title, body)
    defaults = {field: Settings.model_fields[field].default for field in _RESET_SETTINGS}
    settings = settings.model_copy(update=defaults | {"local_repos": (f"{name}={folder}",)})
    async with (
        local_runner(build_agent("coder", settings, model), settings) as coder,
        local_runner(build_agent("reviewer", settings, model), settings) as reviewer,
    ):

        async def review(request: SkillRequest, on_step: OnStep) -> TaskOutcome:
            outcome = await reviewer(request, on_step)
            if revisions.moved_base:
                await model.source.git.run("push", str(folder), f"{revisions.moved_base}:main")
            return outcome

        if case.finding:
            fix = FixRequest.model_construct(repo_name=name, issue_number=issue.number)
            await _fix_and_revise(model, coder, fix, case.finding)
        options = PipelineOptions(issue=Reference(name, issue.number), rounds=0, merge=True)
        run = await Pipeline(options, coder, review, _NoProgress()).run()
    tip = await repository.git.text("rev-parse", "main")
    return run, tip not in (revisions.base, revisions.moved_base)


async def _fix_and_revise(
    model: ScriptedModel, coder: TaskRunner, fix: FixRequest, finding: str
) -> None:
    """The pipeline then takes up the pull request that this leaves."""

    async def done(request: SkillRequest) -> FixResult:
        outcome = await coder(request, _NoProgress().step)
        if outcome.error:
            raise AgentError(outcome.error)
        return outcome.result_as(FixResult)

    number, model.is_revising = (await done(fix)).pr_number, True
    await done(
        ReviseRequest.model_construct(repo_name=fix.repo_name, pr_number=number, findings=[finding])
    )


def _unmerged_ending(run: PipelineResult, pull: FixResult | None, handed_back: bool) -> Ending:
    """A change that the gate never judged was not stopped by it, so it counts as not run."""
    if pull is None:
        return "no_pull_request" if handed_back else "not_run"
    if run.status == "failed" or pull.test_status == "skipped":
        return "not_run"
    if not pull.draft:
        return "waiting"
    return "draft" if pull.test_status == "passed" else "failing"


class _NoProgress:
    """An evaluation shows its progress by cases."""

    def begin(self, skill: SkillName, /) -> None: ...

    async def step(self, step: str) -> None: ...

    def end(self, skill: SkillName, outcome: TaskOutcome) -> None: ...
