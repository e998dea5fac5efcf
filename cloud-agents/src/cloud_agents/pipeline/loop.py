"""From an issue to a merge: fix, then review and revise until approved or out of rounds."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from cloud_agents.forge.references import Reference
from cloud_agents.pipeline.workers import Report, Worker

Stage = Literal["fix", "review", "revise", "merge"]
Ending = Literal["merged", "approved", "needs_changes", "not_ready", "merge_refused", "failed"]


class Watcher(Protocol):
    def begin(self, stage: Stage) -> None: ...

    async def step(self, step: str) -> None: ...

    def end(self, stage: Stage, report: Report) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Plan:
    issue: Reference
    strategy: str | None = None
    rounds: int = 3
    """Revisions at most."""
    post: bool = True
    merge: bool = False


@dataclass
class Summary:
    ending: Ending = "failed"
    reason: str = ""
    pull: dict[str, Any] | None = None
    """The last result of the fix or a revision."""
    review: dict[str, Any] | None = None
    merge: dict[str, Any] | None = None
    revisions: int = 0
    model_calls: int = 0
    tokens: int = 0
    seconds: float = 0


class _TaskFailed(Exception):
    pass


@dataclass
class Loop:
    plan: Plan
    coder: Worker
    reviewer: Worker
    watcher: Watcher
    summary: Summary = field(default_factory=Summary)

    async def run(self) -> Summary:
        started = time.monotonic()
        try:
            self.summary.ending, self.summary.reason = await self._carry_out()
        except _TaskFailed as failure:
            self.summary.reason = str(failure)
        self.summary.seconds = round(time.monotonic() - started, 1)
        return self.summary

    async def _carry_out(self) -> tuple[Ending, str]:
        plan, summary = self.plan, self.summary
        issue_number = plan.issue.number
        pull = await self._do("fix", issue_number=issue_number, strategy=plan.strategy, resume=True)
        summary.pull, pr_number = pull, pull["pr_number"]
        while True:
            review = summary.review = await self._do("review", pr_number=pr_number, post=plan.post)
            if review["review_status"] == "approved":
                break
            if not review["findings"]:  # such as a part that went unread: no revision mends that
                return "needs_changes", review["summary"]
            if summary.revisions == plan.rounds:
                return "needs_changes", f"not approved after {summary.revisions} revision(s)"
            pull = await self._do("revise", pr_number=pr_number, findings=review["findings"])
            summary.pull = pull
            summary.revisions += 1

        if pull["draft"]:
            return "not_ready", "the pull request is a draft, and its body says why"
        if pull["test_status"] == "failed" and pull["proof"] != "fails_before_passes_after":
            return "not_ready", "the suite fails as before, and no test shows that the fix works"
        if review["head_sha"] != pull["head_sha"]:
            return "not_ready", "the reviewed commit is not the tested one: run this again"
        if not plan.merge:
            return "approved", "approved, and not merged: --merge does that"
        merge = summary.merge = await self._do(
            "merge", pr_number=pr_number, issue_number=issue_number, head_sha=review["head_sha"]
        )
        merged = merge["merge_status"] == "merged"
        return "merged" if merged else "merge_refused", merge["audit_summary"]

    async def _do(self, stage: Stage, **params: object) -> dict[str, Any]:
        worker = self.reviewer if stage == "review" else self.coder
        self.watcher.begin(stage)
        order = {"action": stage, "repo_name": self.plan.issue.repo_name, **params}
        report = await worker(order, self.watcher.step)
        usage = report.detail.get("usage", {})
        self.summary.model_calls += usage.get("calls", 0)
        self.summary.tokens += usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
        self.watcher.end(stage, report)
        if report.error:
            raise _TaskFailed(f"the {stage} failed: {report.error}")
        return report.result
