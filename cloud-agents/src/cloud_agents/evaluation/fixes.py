"""Evaluates the Coder: does its change pass tests that it never saw?"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cloud_agents.agents.coder.schemas import FixRequest, FixResult
from cloud_agents.errors import AgentError
from cloud_agents.evaluation.cases import FixCase
from cloud_agents.evaluation.grading import why_unresolved
from cloud_agents.evaluation.results_file import UNGRADED, CaseAttempt, CaseResult, Rate
from cloud_agents.evaluation.source import open_source
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.pipeline.runner import TaskRunner
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings import Settings

Control = Literal["gold", "no-change"]

RESOLVED = "resolved"
_MAX_TITLE_CHARS = 256


@dataclass(frozen=True)
class FixEvaluator:
    settings: Settings
    sandbox: Sandbox
    solver: TaskRunner | Control

    async def attempt(self, case: FixCase, repo_dir: Path) -> tuple[CaseAttempt, str]:
        if isinstance(self.solver, str):
            if self.solver == "gold" and not case.patch:
                raise AgentError("the case has no `patch`, which is the true fix")
            return CaseAttempt(), case.patch if self.solver == "gold" else ""
        async with open_source(case, self.settings) as (source, base):
            await source.patched(base, case.test_patch, "test_patch")  # before any token is spent
            published = await source.publish({"main": base}, repo_dir)
        title, _, body = case.problem_statement.partition("\n")
        if len(title) > _MAX_TITLE_CHARS:
            title, body = title[:_MAX_TITLE_CHARS], case.problem_statement
        issue = await LocalRepository(case.repo_name, repo_dir).open_issue(
            title.strip(), body.strip()
        )
        request = FixRequest.model_construct(repo_name=case.repo_name, issue_number=issue.number)
        attempt = await CaseAttempt.run(self.solver, request)
        if attempt.result is None:
            return attempt, ""
        return attempt, await published.diff(base, attempt.result_as(FixResult).head_sha)

    async def grade(self, case: FixCase, attempt: CaseAttempt, patch: str) -> tuple[str, str]:
        reason = await why_unresolved(patch, case, self.sandbox, self.settings)
        return ("unresolved", reason) if reason else (RESOLVED, "")

    def rates(self, results: Sequence[tuple[FixCase, CaseResult]]) -> dict[str, Rate]:
        records = [record for _, record in results]
        graded = [
            (record.attempt.result_as(FixResult), record.outcome != RESOLVED)
            for record in records
            if record.outcome != UNGRADED and record.attempt and record.attempt.result
        ]
        proofs = [wrong for fix, wrong in graded if fix.proof == "fails_before_passes_after"]
        passes = [wrong for fix, wrong in graded if fix.test_status == "passed"]
        return {
            "resolved": Rate(count=sum(r.outcome == RESOLVED for r in records), of=len(records)),
            "wrong_proofs": Rate(count=sum(proofs), of=len(proofs)),
            "wrong_passes": Rate(count=sum(passes), of=len(passes)),
        }


def write_predictions(records: Sequence[CaseResult], file: Path) -> None:
    """In the form that SWE-bench's own harness reads."""
    with file.open("w", encoding="utf-8") as lines:
        for record in records:
            if record.attempt:
                prediction = {
                    "instance_id": record.instance_id,
                    "model_name_or_path": "cloud-agents",
                    "model_patch": record.patch,
                }
                print(json.dumps(prediction), file=lines)
