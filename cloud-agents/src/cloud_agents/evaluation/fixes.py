"""Evaluates the Coder: does its change pass tests that it never saw?"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cloud_agents.errors import AgentError
from cloud_agents.evaluation.attempts import Ask, Attempt
from cloud_agents.evaluation.cases import FixCase
from cloud_agents.evaluation.grading import why_unresolved
from cloud_agents.evaluation.ledger import UNGRADED, Record
from cloud_agents.evaluation.rates import Rate
from cloud_agents.evaluation.source import open_source
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings import Settings

RESOLVED = "resolved"
_LONGEST_TITLE = 256


@dataclass(frozen=True)
class FixExam:
    settings: Settings
    sandbox: Sandbox
    solver: Ask | Literal["gold", "no-change"]

    async def attempt(self, case: FixCase, stage: Path) -> tuple[Attempt, str]:
        if isinstance(self.solver, str):
            if self.solver == "gold" and not case.patch:
                raise AgentError("the case has no `patch`, which is the true fix")
            return Attempt(), case.patch if self.solver == "gold" else ""
        async with open_source(case, self.settings) as (source, base):
            await source.patched(base, case.test_patch, "test_patch")  # before any token is spent
            staged = await source.publish({"main": base}, stage)
        title, _, body = case.problem_statement.partition("\n")
        if len(title) > _LONGEST_TITLE:
            title, body = title[:_LONGEST_TITLE], case.problem_statement
        issue = await LocalRepository(case.repo_name, stage).open_issue(title.strip(), body.strip())
        attempt = await self.solver({"repo_name": case.repo_name, "issue_number": issue.number})
        if attempt.result is None:
            return attempt, ""
        return attempt, await staged.diff(base, attempt.result["head_sha"])

    async def grade(self, case: FixCase, attempt: Attempt, patch: str) -> tuple[str, str]:
        reason = await why_unresolved(patch, case, self.sandbox, self.settings)
        return ("unresolved", reason) if reason else (RESOLVED, "")

    def rates(self, results: Sequence[tuple[FixCase, Record]]) -> dict[str, Rate]:
        records = [record for _, record in results]

        def wrong(field: str, claim: str) -> Rate:
            claims = [
                record
                for record in records
                if record.outcome != UNGRADED
                and record.attempt
                and (record.attempt.result or {}).get(field) == claim
            ]
            return Rate(count=sum(r.outcome != RESOLVED for r in claims), of=len(claims))

        return {
            "resolved": Rate(count=sum(r.outcome == RESOLVED for r in records), of=len(records)),
            "wrong_proofs": wrong("proof", "fails_before_passes_after"),
            "wrong_passes": wrong("test_status", "passed"),
        }


def write_predictions(records: Sequence[Record], file: Path) -> None:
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
