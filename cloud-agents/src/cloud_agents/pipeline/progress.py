"""From an issue to a merge: fix, then revise until it is approved and green, or out of rounds.

This only decides each next step. `run` takes the steps in a loop, and the autopilot stores the
state between them, so later releases must still read it.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel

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
from cloud_agents.forge.posted_findings import PostedFinding
from cloud_agents.forge.references import Reference
from cloud_agents.pipeline.runner import SkillRequest, TaskOutcome
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.text import code_block

Step = Literal["fix", "review", "revise", "check", "merge", "retest"]
PipelineStatus = Literal[
    "merged", "approved", "needs_changes", "not_ready", "merge_refused", "failed"
]

_MAX_RETESTS = 3
PROOF_GAPS = {
    "tests_pass_without_fix": "the changed tests do not show that the fix is needed",
    "no_new_test": "no test fails without the change and passes with it",
    "not_run": "no tests were run",
}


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


class Ending(NamedTuple):
    status: PipelineStatus
    reason: str
    revisable: bool = False
    """A revision may yet remove the cause: findings, failed checks or a conflict."""


class Progress(BaseModel):
    options: PipelineOptions
    step: Step | None = "fix"
    """None once it has ended."""
    ending: Ending = Ending("failed", "")
    """During a revision, how it ends if that changes nothing."""
    pull: FixResult | None = None
    review: ReviewResult | None = None
    findings: list[str] = []
    """For the next revision."""
    open_findings: list[PostedFinding] = []
    """Of reviews that are not posted, which the forge cannot remember."""
    revisions: int = 0
    retests: int = 0
    is_asked_for: bool = False
    """A person asked for this revision."""
    is_accepted: bool = False
    """A person has approved this commit, so it needs no proof, and MERGE weighs the findings."""
    starts_over: bool = False
    reviews_in_full: bool = False
    is_behind: bool = False
    """The last merge was refused until the branch has the base merged into it."""

    @property
    def is_reviewed(self) -> bool:
        return bool(self.pull and self.review and self.review.head_sha == self.pull.head_sha)

    @property
    def is_overruled(self) -> bool:
        """It ended on the Reviewer's objection, and a person has approved it."""
        return self.is_accepted and self.ending.status == "needs_changes"

    @property
    def is_ready(self) -> bool:
        """Nothing that was measured stands against a person's merging it."""
        if not (self.pull and self.review) or self.ending.status not in ("approved", "not_ready"):
            return False
        excused = self.pull.model_copy(update={"proof_required": False})
        return not _why_not_ready(excused, self.review)

    @property
    def proof_gap(self) -> str | None:
        return _proof_gap(self.pull) if self.pull else None

    def request(self) -> SkillRequest:
        options, name = self.options, self.options.issue.repo_name
        if self.step in ("fix", "retest") or not (pull := self.pull):
            return FixRequest.model_construct(
                repo_name=name,
                issue_number=options.issue.number,
                strategy=options.strategy,
                attempts=options.attempts,
                attempts_as_needed=options.attempts_as_needed,
                resume=not self.starts_over,
                test_merge=not self.starts_over,
            )
        number = pull.pr_number
        if self.step == "review":
            return ReviewRequest.model_construct(
                repo_name=name,
                pr_number=number,
                post=options.post,
                full=self.reviews_in_full,
                open_findings=self.open_findings,
            )
        if self.step == "revise":
            return ReviseRequest.model_construct(
                repo_name=name, pr_number=number, findings=self.findings
            )
        if self.step == "check":
            return CheckRequest.model_construct(repo_name=name, pr_number=number)
        return MergeRequest.model_construct(
            repo_name=name,
            pr_number=number,
            issue_number=options.issue.number,
            head_sha=pull.head_sha,
            base_sha=pull.base_sha,
        )

    def record(self, outcome: TaskOutcome) -> None:
        """Take in how the present step came out, and move on."""
        if self.step == "check":
            self.checked(None if outcome.error else outcome.result_as(CheckResult))
        elif outcome.error:
            self._failed(outcome.error)
        elif self.step == "review":
            self._reviewed(outcome.result_as(ReviewResult), outcome.detail_as(ReviewDetail))
        elif self.step == "merge":
            self._merged(outcome.result_as(MergeResult))
        else:
            self._pushed(outcome.result_as(FixResult))

    def conclude(self) -> None:
        """Decide from the last review. Called again when what stood in the way has changed."""
        if not (self.pull and self.review):
            self.step = "review" if self.pull else "fix"
        elif self.review.review_status != "approved" and not self.is_accepted:
            # Without a blocking finding, only a person can settle it.
            revisable = bool(self.review.findings) and self.review.blocking_findings != 0
            rounds = f"not approved after {self.revisions} revision(s)"
            self._end(
                Ending("needs_changes", rounds if revisable else self.review.summary, revisable)
            )
        elif reason := _why_not_ready(self._judged(self.pull), self.review):
            self._end(Ending("not_ready", reason))
        else:
            self.step = "merge" if self.options.merge and not self._unproven else "check"

    def checked(self, checks: CheckResult | None) -> None:
        status: PipelineStatus = "not_ready" if self.options.merge else "approved"
        if checks and (checks.failed_checks or checks.conflicts):
            self._end(Ending("not_ready", checks.summary, revisable=True))
        elif self._unproven:
            self._end(Ending(status, f"approved, but {self._unproven}"))
        else:
            self._end(Ending(status, "approved, and not merged: --merge does that"))

    def base_moved(self) -> None:
        """The Coder then tests the merged tree, with no model call."""
        if self.retests == _MAX_RETESTS:
            reason = (
                f"the base moved again during each of {self.retests} tests of the merged tree: "
                "run this again when it is quieter"
            )
            self._end(Ending("merge_refused", reason))
        else:
            self.step, self.retests = "retest", self.retests + 1

    def ask_for_revision(self, findings: list[str]) -> None:
        """What a person asks for starts the rounds afresh."""
        self.step, self.revisions, self.is_asked_for = "revise", 0, True
        self.findings = [*self.findings, *findings]

    def ask_for_review(self, *, full: bool) -> None:
        """A change that is under way is reviewed next in any case."""
        self.reviews_in_full |= full
        if self.step not in ("fix", "revise"):
            self.step = "review"

    def drop_revision(self) -> None:
        if self.step == "revise":
            self.step, self.is_asked_for = None, False

    def start_over(self) -> None:
        self.step, self.starts_over, self.revisions, self.is_asked_for = "fix", True, 0, False

    @property
    def _unproven(self) -> str | None:
        return _why_unproven(self._judged(self.pull)) if self.pull else None

    def _judged(self, pull: FixResult) -> FixResult:
        return pull.model_copy(update={"proof_required": False}) if self.is_accepted else pull

    def _end(self, ending: Ending) -> None:
        revises = ending.revisable and self.revisions < self.options.rounds
        self.step, self.ending = "revise" if revises else None, ending
        self.is_asked_for, self.retests = False, 0

    def _failed(self, error: str) -> None:
        failure = f"the {'fix' if self.step == 'retest' else self.step} failed: {error}"
        was_approved = self.review and self.review.review_status == "approved"
        if self.step == "revise" and was_approved:
            self._end(Ending(self.ending.status, f"{self.ending.reason} Then {failure}"))
        else:
            self._end(Ending("failed", failure))

    def _pushed(self, pull: FixResult) -> None:
        before, self.pull, self.starts_over = self.pull, pull, False
        is_same = bool(before and before.head_sha == pull.head_sha)
        self.is_accepted &= is_same
        self.revisions += self.step == "revise" and not self.is_asked_for
        if pull.merged:
            self._end(Ending("merged", pull.summary))
            # An interrupted merge may have left the issue open, or without its comment.
            self.step = "merge" if self.options.merge else None
        elif self.step == "retest" and self.review:
            self.step = "merge"
            if reason := _why_not_ready(self._judged(pull), self.review) or self._unproven:
                reason = f"the base has moved, and with the change merged in, {reason}"
                self._end(Ending("not_ready", f"{reason}. `fix` starts over from the new base"))
        elif self.step != "revise" or self.is_asked_for or not is_same:
            self.step, self.is_asked_for = "review", False
        else:
            reason = (
                f"{self.ending.reason.rstrip('.')}. The revision made no commit: {pull.summary}"
            )
            self._end(Ending(self.ending.status, reason))

    def _reviewed(self, review: ReviewResult, detail: ReviewDetail) -> None:
        """A finding's test goes to the Coder too, since the Reviewer will run it again."""
        self.review, self.reviews_in_full = review, False
        self.open_findings = [] if self.options.post else detail.open_findings
        tests = [each.test for each in detail.findings if each.test]
        findings = [*review.findings, *(f"{t.description}\n{code_block(t.code)}" for t in tests)]
        self.findings = [] if review.review_status == "approved" else findings
        self.conclude()

    def _merged(self, merge: MergeResult) -> None:
        self.is_behind = merge.behind
        if merge.merge_status == "merged":
            self._end(Ending("merged", merge.audit_summary))
        elif merge.base_moved:
            self.base_moved()
        else:
            revisable = bool(merge.failed_checks or merge.conflicts)
            self._end(Ending("merge_refused", merge.audit_summary, revisable))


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


def _proof_gap(pull: FixResult) -> str | None:
    is_proven = pull.proof == "fails_before_passes_after" or pull.documentation_only
    if is_proven or not pull.proof_required:
        return None
    return PROOF_GAPS.get(pull.proof, "no test shows that it works")


def _why_unproven(pull: FixResult) -> str | None:
    if not (gap := _proof_gap(pull)):
        return None
    return (
        f"{gap}. A person should check that {pull.pr_url} fixes the issue, and then merge it. "
        "To merge such changes unattended, set require_proof = false under [merge] in "
        f"{CONFIG_FILE}"
    )
