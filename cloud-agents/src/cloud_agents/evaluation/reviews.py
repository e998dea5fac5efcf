"""Evaluates the Reviewer: does it block defective changes, for their defect, and no others?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cloud_agents.agents.reviewer.schemas import (
    FindingDetail,
    ReviewDetail,
    ReviewRequest,
    ReviewResult,
)
from cloud_agents.errors import AgentError
from cloud_agents.evaluation.cases import Defect, ReviewCase
from cloud_agents.evaluation.results_file import CaseAttempt, CaseResult, Rate
from cloud_agents.evaluation.source import open_source
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.pipeline.runner import TaskRunner
from cloud_agents.settings import Settings

# A diff's context lines: a finding about a removed line is placed on a line next to it.
_NEAR_LINES = 3


@dataclass(frozen=True)
class ReviewEvaluator:
    settings: Settings
    reviewer: TaskRunner

    async def attempt(self, case: ReviewCase, repo_dir: Path) -> tuple[CaseAttempt, str]:
        async with open_source(case, self.settings) as (source, base):
            tree = await source.patched(base, case.patch, "patch")
            changed = await source.changed_paths(base, tree)
            if unchanged := [defect.path for defect in case.defects if defect.path not in changed]:
                raise AgentError(f"a defect is in {unchanged[0]}, which the patch does not change")
            head = await source.commit(tree, f"{case.title}\n\n{case.body}", parent=base)
            await source.publish({"main": base, "change": head}, repo_dir)
        pull = await LocalRepository(case.repo_name, repo_dir).pull_request_for("change", "main")
        request = ReviewRequest.model_construct(repo_name=case.repo_name, pr_number=pull.number)
        return await CaseAttempt.run(self.reviewer, request), ""

    async def grade(self, case: ReviewCase, attempt: CaseAttempt, patch: str) -> tuple[str, str]:
        if attempt.result_as(ReviewResult).review_status == "approved":
            return "false_approval" if case.defects else "approved", ""
        blocking = [f for f in attempt.detail_as(ReviewDetail).findings if f.severity == "blocking"]
        on_target = [f for f in blocking if any(_points_at(f, each) for each in case.defects)]
        note = "; ".join(f"{f.path}:{f.line} {f.message}" for f in on_target or blocking)
        if on_target:
            return "caught", note
        return "wrong_reason" if case.defects else "false_alarm", note

    def rates(self, results: Sequence[tuple[ReviewCase, CaseResult]]) -> dict[str, Rate]:
        seen = Counter(record.outcome for _, record in results)
        defective = sum(bool(case.defects) for case, _ in results)
        blocked = seen["caught"] + seen["wrong_reason"] + seen["false_alarm"]
        # Only cases with a verdict count, or a failed review would improve the last two rates.
        on_defective = seen["caught"] + seen["wrong_reason"] + seen["false_approval"]
        on_clean = seen["approved"] + seen["false_alarm"]
        return {
            "precision": Rate(count=seen["caught"], of=blocked),
            "recall": Rate(count=seen["caught"], of=defective),
            "false_approvals": Rate(count=seen["false_approval"], of=on_defective),
            "false_alarms": Rate(count=seen["false_alarm"], of=on_clean),
        }


def _points_at(finding: FindingDetail, defect: Defect) -> bool:
    near = range(max(1, defect.start_line - _NEAR_LINES), defect.end_line + _NEAR_LINES + 1)
    return finding.path == defect.path and finding.line in near
