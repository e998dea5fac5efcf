"""One evaluation: selects the cases, attempts and grades each, and writes the report.

Several cases run at once, and a run resumes from its results file.
"""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from cloud_agents.agents import AgentId
from cloud_agents.client.connection import ClientAuth
from cloud_agents.errors import AgentError
from cloud_agents.evaluation.cases import Case, FixCase, ReviewCase, read_cases
from cloud_agents.evaluation.fixes import Control, FixEvaluator, write_predictions
from cloud_agents.evaluation.results_file import (
    FAILED,
    UNGRADED,
    CaseAttempt,
    CaseResult,
    Rate,
    ResultsFile,
    open_results_file,
)
from cloud_agents.evaluation.reviews import ReviewEvaluator
from cloud_agents.evaluation.shipped import build_cases, shipped_bugs
from cloud_agents.evaluation.source import CaseRepository
from cloud_agents.factory import build_agent
from cloud_agents.llm.factory import open_model
from cloud_agents.pipeline.remote import remote_runner
from cloud_agents.pipeline.runner import TaskRunner, local_runner
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.sandbox.folders import temporary_folder
from cloud_agents.settings import Settings

_Case = TypeVar("_Case", bound=Case, contravariant=True)


class Evaluator(Protocol[_Case]):
    """What differs between evaluating fixes and evaluating reviews."""

    async def attempt(self, case: _Case, repo_dir: Path) -> tuple[CaseAttempt, str]:
        """Put the case in a repository at `repo_dir` and run the agent. Also returns any patch."""

    async def grade(self, case: _Case, attempt: CaseAttempt, patch: str) -> tuple[str, str]:
        """The outcome, and the reason for it."""

    def rates(self, results: Sequence[tuple[_Case, CaseResult]]) -> dict[str, Rate]: ...


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    kind: Literal["fix", "review"]
    file: Path | None
    """None: the shipped cases."""
    only: Sequence[str]
    """Globs of ids. Empty: every case."""
    control: Control | None
    """Replaces the Coder, to check the grader."""
    url: str | None
    auth: ClientAuth
    folder: Path
    jobs: int
    max_tokens: int | None
    retry_failed: bool
    settings: Settings

    async def run(
        self, on_start: Callable[[int, int], None], on_result: Callable[[CaseResult], None]
    ) -> dict[str, Any]:
        """Returns the report. `on_start` gets the number of cases already done, and the total."""
        async with AsyncExitStack() as stack:
            cases = await stack.enter_async_context(self._cases())
            evaluator = await self._evaluator(cases, stack)
            solver = self.control or self.settings.model_name or "the default model"
            results = stack.enter_context(open_results_file(self.folder, f"{self.kind}: {solver}"))
            pending = [case for case in cases if self._is_pending(results.find(case))]
            on_start(len(cases) - len(pending), len(cases))
            queue = iter(pending)

            async def work() -> None:
                for case in queue:
                    if result := await self._run_case(case, evaluator, results):
                        results.add(result)
                        on_result(result)

            try:
                async with asyncio.TaskGroup() as workers:
                    for _ in range(min(self.jobs, len(cases))):
                        workers.create_task(work())
            finally:
                report = self._write_report(cases, evaluator, results)
            return report

    async def local_repos(self) -> tuple[str, ...]:
        """The LOCAL_REPOS that a server needs to run these cases."""
        async with self._cases() as cases:
            return self._local_repos(cases)

    async def _run_case(
        self, case: Case, evaluator: Evaluator[Any], results: ResultsFile
    ) -> CaseResult | None:
        """None if the token cap keeps the case from starting."""
        result = results.find(case)
        # An attempt that only lacks its grade is not paid for again.
        if not (result and result.attempt and result.outcome == UNGRADED):
            if self.max_tokens is not None and results.tokens >= self.max_tokens:
                return None
            result = results.blank(case)
        try:
            if not (attempt := result.attempt):
                attempt, patch = await evaluator.attempt(case, self._repo_dir(case))
                result = result.model_copy(update={"attempt": attempt, "patch": patch})
                results.add(result)
            if attempt.error is not None:
                outcome, note = FAILED, attempt.error
            else:
                outcome, note = await evaluator.grade(case, attempt, result.patch)
        except AgentError as error:
            outcome, note = UNGRADED, str(error)
        return result.model_copy(update={"outcome": outcome, "note": note})

    def _write_report(
        self, cases: Sequence[Case], evaluator: Evaluator[Any], results: ResultsFile
    ) -> dict[str, Any]:
        found = [(case, result) for case in cases if (result := results.find(case))]
        attempts = [result.attempt for _, result in found if result.attempt]
        usages = [attempt.usage for attempt in attempts]
        report = {
            "cases": len(cases),
            "not_run": len(cases) - len(found),
            "outcomes": dict(Counter(result.outcome for _, result in found).most_common()),
            **evaluator.rates(found),
            "models": sorted({usage.model for usage in usages if usage.model}),
            "model_calls": sum(usage.calls for usage in usages),
            "input_tokens": sum(usage.input_tokens for usage in usages),
            "output_tokens": sum(usage.output_tokens for usage in usages),
            "agent_seconds": round(sum(attempt.seconds for attempt in attempts), 1),
        }
        text = json.dumps(report, indent=2, default=lambda rate: rate.model_dump())
        (self.folder / "report.json").write_text(f"{text}\n")
        if self.kind == "fix":
            write_predictions([result for _, result in found], self.folder / "predictions.jsonl")
        return report

    @asynccontextmanager
    async def _cases(self) -> AsyncIterator[Sequence[Case]]:
        cases: list[Case] = []
        async with temporary_folder(self.settings.workspace_root) as folder:
            if self.file:
                cases += read_cases(self.file, FixCase if self.kind == "fix" else ReviewCase)
            else:
                source = await CaseRepository.create(folder)
                for bug in shipped_bugs():
                    ids = [bug.id] if self.kind == "fix" else bug.review_ids
                    if any(map(self._is_selected, ids)):
                        built = await build_cases(bug, source, self.settings)
                        cases += [built.fix] if self.kind == "fix" else built.reviews
            if not (cases := [case for case in cases if self._is_selected(case.instance_id)]):
                raise AgentError(f"no case's id matches --only {', '.join(self.only)}")
            yield cases

    async def _evaluator(self, cases: Sequence[Case], stack: AsyncExitStack) -> Evaluator[Any]:
        if self.kind == "review":
            reviewer = await self._connect_agent("reviewer", cases, stack)
            return ReviewEvaluator(self.settings, reviewer)
        sandbox = await asyncio.to_thread(open_sandbox, self.settings)
        solver = self.control or await self._connect_agent("coder", cases, stack)
        return FixEvaluator(self.settings, sandbox, solver)

    async def _connect_agent(
        self, agent_id: AgentId, cases: Sequence[Case], stack: AsyncExitStack
    ) -> TaskRunner:
        if self.url:
            return await stack.enter_async_context(remote_runner(agent_id, self.url, self.auth))
        await open_model(self.settings).check()
        overrides = {
            "local_repos": self._local_repos(cases),
            "allowed_repos": (),
            "max_concurrent_tasks": self.jobs,
            "max_tasks": max(self.jobs, self.settings.max_tasks),
        }
        settings = self.settings.model_copy(update=overrides)
        agent = build_agent(agent_id, settings)
        return await stack.enter_async_context(local_runner(agent, settings))

    def _is_selected(self, instance_id: str) -> bool:
        return not self.only or any(fnmatchcase(instance_id, glob) for glob in self.only)

    def _is_pending(self, result: CaseResult | None) -> bool:
        retried = (UNGRADED, FAILED) if self.retry_failed else (UNGRADED,)
        return result is None or result.outcome in retried

    def _repo_dir(self, case: Case) -> Path:
        return self.folder / "repos" / Path(case.repo_name).name

    def _local_repos(self, cases: Sequence[Case]) -> tuple[str, ...]:
        return tuple(f"{case.repo_name}={self._repo_dir(case)}" for case in cases)
