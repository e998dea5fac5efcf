"""From an issue to a merge: fix, then revise until it is approved and green, or out of rounds."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from cloud_agents.agents.coder.schemas import (
    CheckRequest,
    CheckResult,
    FixRequest,
    FixResult,
    MergeRequest,
    MergeResult,
    ReviseRequest,
)
from cloud_agents.agents.reviewer.schemas import ReviewDetail, ReviewRequest, ReviewResult
from cloud_agents.errors import AgentError
from cloud_agents.forge.references import Reference
from cloud_agents.pipeline.runner import (
    SkillName,
    SkillRequest,
    TaskOutcome,
    TaskRunner,
    skill_name,
)
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.text import code_block

PipelineStatus = Literal[
    "merged", "approved", "needs_changes", "not_ready", "merge_refused", "failed"
]

_MAX_RETESTS = 3
_PROOF_GAPS = {
    "tests_pass_without_fix": "the changed tests do not show that the fix is needed",
    "no_new_test": "no test fails without the change and passes with it",
    "not_run": "no tests were run",
}


class PipelineListener(Protocol):
    def begin(self, skill: SkillName, /) -> None: ...

    async def step(self, step: str) -> None: ...

    def end(self, skill: SkillName, outcome: TaskOutcome) -> None: ...


@dataclass(frozen=True, kw_only=True)
class PipelineOptions:
    issue: Reference
    strategy: str | None = None
    attempts: int = 1
    attempts_as_needed: bool = False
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
    cached_tokens: int = 0
    models: list[str] = field(default_factory=list)
    """Those that answered."""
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
            "cached_tokens": self.cached_tokens,
            "models": self.models,
            "seconds": self.seconds,
        }


class _Ending(NamedTuple):
    status: PipelineStatus
    reason: str
    revisable: bool = False
    """A revision may yet remove the cause: findings, failed checks or a conflict."""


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
            self.result.status, self.result.reason, _ = await self._run_steps()
        except _TaskFailed as failure:
            self.result.reason = str(failure)
        self.result.seconds = round(time.monotonic() - started, 1)
        return self.result

    async def _run_steps(self) -> _Ending:
        pull = await self._fix()
        if pull.merged:
            # An interrupted merge may have left the issue open, or without its comment.
            if self.options.merge:
                return _ending(await self._merge(pull))
            return _Ending("merged", pull.summary)
        while True:
            review = await self._review(pull)
            approved = review.review_status == "approved"
            ending = await self._finish(pull, review) if approved else self._rejected(review)
            if not ending.revisable or self.result.revisions == self.options.rounds:
                return ending
            try:
                revised = await self._revise(pull, [] if approved else self._findings(review))
            except _TaskFailed as failure:
                if not approved:
                    raise
                return ending._replace(reason=f"{ending.reason} Then {failure}")
            if revised.head_sha == pull.head_sha:
                reason = (
                    f"{ending.reason.rstrip('.')}. The revision made no commit: {revised.summary}"
                )
                return ending._replace(reason=reason)
            pull = revised

    def _rejected(self, review: ReviewResult) -> _Ending:
        if not review.findings or review.blocking_findings == 0:  # only a person can settle it
            return _Ending("needs_changes", review.summary)
        reason = f"not approved after {self.result.revisions} revision(s)"
        return _Ending("needs_changes", reason, revisable=True)

    async def _finish(self, pull: FixResult, review: ReviewResult) -> _Ending:
        if reason := _why_not_ready(pull, review):
            return _Ending("not_ready", reason)
        unproven = _why_unproven(pull)
        if self.options.merge and not unproven:
            return await self._merge_tested_tree(pull, review)
        checked = await self._check(pull)
        if checked and (checked.failed_checks or checked.conflicts):
            return _Ending("not_ready", checked.summary, revisable=True)
        status: PipelineStatus = "not_ready" if self.options.merge else "approved"
        if unproven:
            return _Ending(status, f"approved, but {unproven}")
        return _Ending(status, "approved, and not merged: --merge does that")

    async def _merge_tested_tree(self, pull: FixResult, review: ReviewResult) -> _Ending:
        """Each time the base has moved, the Coder tests the merged tree, with no model call."""
        retests = 0
        while (merge := await self._merge(pull)).base_moved:
            if retests == _MAX_RETESTS:
                return _Ending(
                    "merge_refused",
                    f"the base moved again during each of {retests} tests of the merged tree: "
                    "run this again when it is quieter",
                )
            retests += 1
            pull = await self._fix()
            if not pull.merged and (reason := _why_not_ready(pull, review) or _why_unproven(pull)):
                return _Ending(
                    "not_ready",
                    f"the base has moved, and with the change merged in, {reason}. "
                    "`fix` starts over from the new base",
                )
        return _ending(merge)

    async def _fix(self) -> FixResult:
        request = FixRequest.model_construct(
            repo_name=self.options.issue.repo_name,
            issue_number=self.options.issue.number,
            strategy=self.options.strategy,
            attempts=self.options.attempts,
            attempts_as_needed=self.options.attempts_as_needed,
            resume=True,
            test_merge=True,
        )
        self.result.pull = await self._run_task(self.coder, request)
        return self.result.pull.result_as(FixResult)

    async def _review(self, pull: FixResult) -> ReviewResult:
        last = None if self.options.post else self.result.review  # or the forge remembers them
        request = ReviewRequest.model_construct(
            repo_name=self.options.issue.repo_name,
            pr_number=pull.pr_number,
            post=self.options.post,
            open_findings=last.detail_as(ReviewDetail).open_findings if last else [],
        )
        self.result.review = await self._run_task(self.reviewer, request)
        return self.result.review.result_as(ReviewResult)

    def _findings(self, review: ReviewResult) -> list[str]:
        """With the tests that show them, which the Reviewer will run again."""
        details = self.result.review.detail_as(ReviewDetail).findings if self.result.review else []
        tests = [each.test for each in details if each.test]
        return [*review.findings, *(f"{t.description}\n{code_block(t.code)}" for t in tests)]

    async def _revise(self, pull: FixResult, findings: list[str]) -> FixResult:
        request = ReviseRequest.model_construct(
            repo_name=self.options.issue.repo_name,
            pr_number=pull.pr_number,
            findings=findings,
        )
        self.result.pull = await self._run_task(self.coder, request)
        self.result.revisions += 1
        return self.result.pull.result_as(FixResult)

    async def _check(self, pull: FixResult) -> CheckResult | None:
        """None from a Coder that lacks the skill, or does not let this caller use it."""
        request = CheckRequest.model_construct(
            repo_name=self.options.issue.repo_name, pr_number=pull.pr_number
        )
        try:
            return (await self._run_task(self.coder, request)).result_as(CheckResult)
        except (_TaskFailed, AgentError):
            return None

    async def _merge(self, pull: FixResult) -> MergeResult:
        request = MergeRequest.model_construct(
            repo_name=self.options.issue.repo_name,
            pr_number=pull.pr_number,
            issue_number=self.options.issue.number,
            head_sha=pull.head_sha,
            base_sha=pull.base_sha,
        )
        self.result.merge = await self._run_task(self.coder, request)
        return self.result.merge.result_as(MergeResult)

    async def _run_task(self, runner: TaskRunner, request: SkillRequest) -> TaskOutcome:
        skill = skill_name(request)
        self.listener.begin(skill)
        outcome = await runner(request, self.listener.step)
        self.result.model_calls += outcome.usage.calls
        self.result.tokens += outcome.usage.tokens
        self.result.cached_tokens += outcome.usage.cached_tokens
        self.result.models = list(dict.fromkeys([*self.result.models, *outcome.usage.answered_by]))
        self.listener.end(skill, outcome)
        if outcome.error:
            raise _TaskFailed(f"the {skill} failed: {outcome.error}")
        return outcome


def _why_not_ready(pull: FixResult, review: ReviewResult) -> str | None:
    if pull.draft:
        return "the pull request is a draft, and its body says why"
    proven = pull.proof == "fails_before_passes_after"
    excused = pull.documentation_only or (pull.no_new_failures and not pull.proof_required)
    if pull.test_status == "failed" and not (proven or excused):
        return (
            "there are no new failures, but the suite fails on the base too, and no test shows "
            f"that the fix works. A person should check that {pull.pr_url} fixes the issue"
        )
    if review.head_sha != pull.head_sha:
        return "the reviewed commit is not the tested one: run this again"
    return None


def _why_unproven(pull: FixResult) -> str | None:
    if pull.proof == "fails_before_passes_after" or pull.documentation_only:
        return None
    if not pull.proof_required:
        return None
    gap = _PROOF_GAPS.get(pull.proof, "no test shows that it works")
    return (
        f"{gap}. A person should check that {pull.pr_url} fixes the issue, and then merge it. "
        "To merge such changes unattended, set require_proof = false under [merge] in "
        f"{CONFIG_FILE}"
    )


def _ending(merge: MergeResult) -> _Ending:
    if merge.merge_status == "merged":
        return _Ending("merged", merge.audit_summary)
    revisable = bool(merge.failed_checks or merge.conflicts)
    return _Ending("merge_refused", merge.audit_summary, revisable)


class _TaskFailed(Exception):
    pass
