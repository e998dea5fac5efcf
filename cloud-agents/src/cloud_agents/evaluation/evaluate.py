"""One evaluation, from the choice of cases to the report."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from cloud_agents.agents import AgentId
from cloud_agents.client.connection import ClientAuth
from cloud_agents.errors import AgentError
from cloud_agents.evaluation.attempts import Ask, agent_at, agent_here
from cloud_agents.evaluation.cases import Case, FixCase, ReviewCase, read_cases
from cloud_agents.evaluation.fixes import FixExam, write_predictions
from cloud_agents.evaluation.ledger import Record, open_ledger
from cloud_agents.evaluation.reviews import ReviewExam
from cloud_agents.evaluation.run import Exam, Plan, report, run_cases
from cloud_agents.evaluation.shipped import build, shipped_bugs
from cloud_agents.evaluation.source import Source
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.sandbox.folders import temporary_folder
from cloud_agents.settings import Settings

Watch = Callable[[int, int], Callable[[Record], None]]
"""Given how many cases are done and how many there are, gives what to tell of each result."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    kind: Literal["fix", "review"]
    file: Path | None
    """None: the shipped cases."""
    only: Sequence[str]
    """Globs of ids. Empty: every case."""
    control: Literal["gold", "no-change"] | None
    """Checks the grader: stands in for the Coder."""
    url: str | None
    access: ClientAuth
    plan: Plan
    settings: Settings

    async def local_repos(self) -> tuple[str, ...]:
        """What a server must be started with, to be given these cases."""
        async with self._cases() as cases:
            return self.plan.local_repos(cases)

    async def run(self, watch: Watch) -> dict[str, object]:
        async with AsyncExitStack() as held:
            cases = await held.enter_async_context(self._cases())
            exam = await self._exam(cases, held)
            solver = self.control or self.settings.model_name or "the default model"
            ledger = held.enter_context(open_ledger(self.plan.folder, f"{self.kind}: {solver}"))
            done = sum(not self.plan.is_due(ledger.find(case)) for case in cases)
            try:
                await run_cases(cases, exam, ledger, self.plan, watch(done, len(cases)))
            finally:
                summary = report(cases, exam, ledger)
                text = json.dumps(summary, indent=2, default=lambda rate: rate.model_dump())
                (self.plan.folder / "report.json").write_text(f"{text}\n")
                if self.kind == "fix":
                    records = list(filter(None, map(ledger.find, cases)))
                    write_predictions(records, self.plan.folder / "predictions.jsonl")
            return summary

    async def _exam(self, cases: Sequence[Case], held: AsyncExitStack) -> Exam[Any]:
        if self.kind == "review":
            ask = await held.enter_async_context(self._agent("reviewer", cases))
            return ReviewExam(self.settings, ask)
        sandbox = await asyncio.to_thread(open_sandbox, self.settings)
        if self.control:
            return FixExam(self.settings, sandbox, self.control)
        ask = await held.enter_async_context(self._agent("coder", cases))
        return FixExam(self.settings, sandbox, ask)

    def _agent(self, agent_id: AgentId, cases: Sequence[Case]) -> AbstractAsyncContextManager[Ask]:
        if self.url:
            return agent_at(agent_id, self.url, self.access)
        return agent_here(agent_id, self.settings, self.plan.local_repos(cases), self.plan.jobs)

    @asynccontextmanager
    async def _cases(self) -> AsyncIterator[Sequence[Case]]:
        cases: list[Case] = []
        async with temporary_folder(self.settings.workspace_root) as folder:
            if self.file:
                cases += read_cases(self.file, FixCase if self.kind == "fix" else ReviewCase)
            else:
                source = await Source.create(folder)
                for bug in shipped_bugs():
                    if any(map(self._wants, [bug.id] if self.kind == "fix" else bug.review_ids)):
                        built = await build(bug, source, self.settings)
                        cases += [built.fix] if self.kind == "fix" else built.reviews
            if not (cases := [case for case in cases if self._wants(case.instance_id)]):
                raise AgentError(f"no case's id matches --only {', '.join(self.only)}")
            yield cases

    def _wants(self, instance_id: str) -> bool:
        return not self.only or any(fnmatchcase(instance_id, glob) for glob in self.only)
