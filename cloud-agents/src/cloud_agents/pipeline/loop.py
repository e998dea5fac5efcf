"""From an issue to a merge: fix, then review and revise until approved or out of rounds."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from cloud_agents.agents.coder.schemas import (
    FixRequest,
    FixResult,
    MergeRequest,
    MergeResult,
    ReviseRequest,
)
from cloud_agents.agents.reviewer.schemas import ReviewRequest, ReviewResult
from cloud_agents.forge.references import Reference
from cloud_agents.pipeline.runner import (
    SkillName,
    SkillRequest,
    TaskOutcome,
    TaskRunner,
    skill_name,
)

PipelineStatus = Literal[
    "merged", "approved", "needs_changes", "not_ready", "merge_refused", "failed"
]


class PipelineListener(Protocol):
    def begin(self, skill: SkillName, /) -> None: ...

    async def step(self, step: str) -> None: ...

    def end(self, skill: SkillName, outcome: TaskOutcome) -> None: ...


@dataclass(frozen=True, kw_only=True)
class PipelineOptions:
    issue: Reference
    strategy: str | None = None
    rounds: int = 3
    """The maximum number of revisions."""
    post: bool = True
    merge: bool = False


@dataclass
class PipelineResult:
    status: PipelineStatus = "failed"
    reason: str = ""
    pull: TaskOutcome | None = None
    """The fix, or the last revision that completed."""
    review: TaskOutcome | None = None
    merge: TaskOutcome | None = None
    revisions: int = 0
    model_calls: int = 0
    tokens: int = 0
    seconds: float = 0

    def as_json(self) -> dict[str, Any]:
        return {
            "ending": self.status,
            "reason": self.reason,
            "pull": self.pull and self.pull.result,
            "review": self.review and self.review.result,
            "merge": self.merge and self.merge.result,
            "revisions": self.revisions,
            "model_calls": self.model_calls,
            "tokens": self.tokens,
            "seconds": self.seconds,
        }


@dataclass
class Pipeline:
    options: PipelineOptions
    coder: TaskRunner
    reviewer: TaskRunner
    listener: PipelineListener
    result: PipelineResult = field(default_factory=PipelineResult)

    async def run(self) -> PipelineResult:
        started = time.monotonic()
        try:
            self.result.status, self.result.reason = await self._run_steps()
        except _TaskFailed as failure:
            self.result.reason = str(failure)
        self.result.seconds = round(time.monotonic() - started, 1)
        return self.result

    async def _run_steps(self) -> tuple[PipelineStatus, str]:
        pull = await self._fix()
        while (review := await self._review(pull)).review_status != "approved":
            if not review.findings:  # For example, a file was not read. No revision fixes that.
                return "needs_changes", review.summary
            if self.result.revisions == self.options.rounds:
                return "needs_changes", f"not approved after {self.result.revisions} revision(s)"
            pull = await self._revise(pull, review)

        if pull.draft:
            return "not_ready", "the pull request is a draft, and its body says why"
        if pull.test_status == "failed" and pull.proof != "fails_before_passes_after":
            return "not_ready", "the suite fails as before, and no test shows that the fix works"
        if review.head_sha != pull.head_sha:
            return "not_ready", "the reviewed commit is not the tested one: run this again"
        if not self.options.merge:
            return "approved", "approved, and not merged: --merge does that"
        merge = await self._merge(pull)
        return "merged" if merge.merge_status == "merged" else "merge_refused", merge.audit_summary

    async def _fix(self) -> FixResult:
        request = FixRequest.model_construct(
            repo_name=self.options.issue.repo_name,
            issue_number=self.options.issue.number,
            strategy=self.options.strategy,
            resume=True,
        )
        self.result.pull = await self._run_task(self.coder, request)
        return self.result.pull.result_as(FixResult)

    async def _review(self, pull: FixResult) -> ReviewResult:
        request = ReviewRequest.model_construct(
            repo_name=self.options.issue.repo_name, pr_number=pull.pr_number, post=self.options.post
        )
        self.result.review = await self._run_task(self.reviewer, request)
        return self.result.review.result_as(ReviewResult)

    async def _revise(self, pull: FixResult, review: ReviewResult) -> FixResult:
        request = ReviseRequest.model_construct(
            repo_name=self.options.issue.repo_name,
            pr_number=pull.pr_number,
            findings=review.findings,
        )
        self.result.pull = await self._run_task(self.coder, request)
        self.result.revisions += 1
        return self.result.pull.result_as(FixResult)

    async def _merge(self, pull: FixResult) -> MergeResult:
        request = MergeRequest.model_construct(
            repo_name=self.options.issue.repo_name,
            pr_number=pull.pr_number,
            issue_number=self.options.issue.number,
            head_sha=pull.head_sha,
        )
        self.result.merge = await self._run_task(self.coder, request)
        return self.result.merge.result_as(MergeResult)

    async def _run_task(self, runner: TaskRunner, request: SkillRequest) -> TaskOutcome:
        skill = skill_name(request)
        self.listener.begin(skill)
        outcome = await runner(request, self.listener.step)
        self.result.model_calls += outcome.usage.calls
        self.result.tokens += outcome.usage.tokens
        self.listener.end(skill, outcome)
        if outcome.error:
            raise _TaskFailed(f"the {skill} failed: {outcome.error}")
        return outcome


class _TaskFailed(Exception):
    pass
