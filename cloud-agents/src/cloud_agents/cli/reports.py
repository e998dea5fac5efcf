"""Shows results in the terminal."""

from collections.abc import Iterator

from rich.console import Console

from cloud_agents.agents.coder.schemas import CheckResult, FixDetail, FixResult, MergeResult
from cloud_agents.agents.reviewer.schemas import FindingDetail, ReviewDetail, ReviewResult
from cloud_agents.cli import printable
from cloud_agents.cli.console import StepProgress, err, out
from cloud_agents.pipeline.loop import PipelineResult
from cloud_agents.pipeline.runner import SkillName, TaskOutcome
from cloud_agents.tasks.skill import Usage
from cloud_agents.tasks.task import add_cost
from cloud_agents.text import counted, dollars, named

_DIFF_LINES = 120
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
_COLOURS = {"blocking": "red", "nit": "yellow", "approved": "green", "needs_changes": "red"}

StyledLines = Iterator[tuple[str, str | None]]


class TaskDisplay(StepProgress):
    """Each task's progress and then, unless quiet, its outcome."""

    def __init__(self, *, quiet: bool) -> None:
        super().__init__()
        self._quiet = quiet
        self.cost_usd: float | None = 0
        """Of the tasks that have ended."""
        self.pr_url: str | None = None

    def end(self, skill: SkillName, outcome: TaskOutcome) -> None:
        self.pause()
        if outcome.usage.calls:
            self.cost_usd = add_cost(self.cost_usd, outcome.usage.cost_usd)
        self.pr_url = (outcome.result or {}).get("pr_url") or self.pr_url
        if self._quiet:
            return
        out.print()
        if outcome.fallback_notice:
            err.print(printable(outcome.fallback_notice), style="yellow")
        if outcome.error:
            _show_failure(skill, outcome)
        elif skill == "check":
            checked = outcome.result_as(CheckResult)
            out.print(printable(checked.summary), style="green" if checked.ready else "yellow")
        elif skill == "review":
            show_review(out, outcome.result_as(ReviewResult), outcome.detail_as(ReviewDetail))
        elif skill == "merge":
            merge = outcome.result_as(MergeResult)
            not_final = merge.base_moved or merge.queued
            style = "green" if merge.merge_status == "merged" else "yellow" if not_final else "red"
            out.print(printable(merge.audit_summary), style=style)
        else:
            _show_fix(outcome.result_as(FixResult), outcome.detail_as(FixDetail))
        if outcome.usage.calls:
            err.print(_usage(outcome.usage), style="dim")


def _usage(usage: Usage) -> str:
    cost = "cost unknown" if usage.cost_usd is None else dollars(usage.cost_usd)
    return f"{counted(usage.calls, 'model call')}, {counted(usage.tokens, 'token')}, {cost}"


def show_pipeline_result(result: PipelineResult, cost_usd: float | None) -> None:
    good = result.status in ("merged", "approved")
    out.print(f"\n{result.status.replace('_', ' ').capitalize()}", style=_verdict_style(good))
    rows = {"Why": result.reason}
    if result.pull:
        pull = result.pull.result_as(FixResult)
        rows["Link"] = pull.pr_url
        rows["Proof"] = pull.proof + ("; documentation only" if pull.documentation_only else "")
        rows["Tests"] = f"{_test_status(pull)}; at {pull.head_sha[:12]}"
        if pull.base_sha:
            rows["Tests"] += f", on the base at {pull.base_sha[:12]}"
    if result.review:
        findings = result.review.result_as(ReviewResult).findings
        listed = "".join(f"\n{'':12}- {finding}" for finding in findings)
        rows["Findings"] = f"{len(findings)} after {counted(result.revisions, 'revision')}{listed}"
    rows["Model"] = f"{counted(result.model_calls, 'call')}, {counted(result.tokens, 'token')}"
    if result.cached_tokens:
        rows["Model"] += f", {result.cached_tokens:,} of them cached"
    if result.models:
        rows["Model"] += f"; answered by {named(result.models)}"
    rows["Cost"] = dollars(cost_usd)
    rows["Time"] = f"{result.seconds} s"
    for label, text in rows.items():
        out.print(f"  {label:<10}{printable(text)}")


def show_review(console: Console, result: ReviewResult, detail: ReviewDetail) -> None:
    """Findings with their code, grouped by file; then coverage and the verdict."""
    for text, style in (*_findings(result, detail), *_conclusion(result, detail)):
        console.print(printable(text), style=style, markup=False, highlight=False, emoji=False)


def _show_failure(skill: SkillName, outcome: TaskOutcome) -> None:
    detail = outcome.detail_as(FixDetail) if skill in ("fix", "revise") else FixDetail()
    if detail.question:
        err.print(f"The Coder has a question: {printable(detail.question)}", style="yellow")
        option = "--strategy" if skill == "fix" else "--finding"
        err.print(f"Answer in a comment or with {option}, and run this again.")
    elif detail.declined:
        err.print(f"The Coder made no change: {printable(detail.declined)}", style="yellow")
    else:
        err.print(f"The {skill} failed: {printable(outcome.error)}", style="red")
    if detail.saved_patch:
        err.print(f"The edits so far are in {printable(detail.saved_patch)}")


def _show_fix(result: FixResult, detail: FixDetail) -> None:
    if result.merged:
        out.print(printable(result.summary))
        return
    lines = printable(detail.diff).splitlines()
    for line in lines[:_DIFF_LINES]:
        out.print(line, style=_DIFF_STYLES.get(line[:1]), soft_wrap=True)
    if len(lines) > _DIFF_LINES:
        out.print(f"… and more: git diff {result.head_sha[:12]}^!", style="dim")
    out.print()
    for run in detail.tests:
        counts = {"passed": run.passed, "failed": run.failed, "skipped": run.skipped}
        tally = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        tally = tally or f"exit code {run.exit_code}"
        out.print(printable(f"{run.label:<40}{tally:<22}{run.command}"))
    for label, names in (
        ("new failures", detail.new_failures),
        ("removed tests", detail.removed_tests),
        ("newly skipped tests", detail.newly_skipped_tests),
        ("dropped tests", detail.dropped_tests),
        ("changed test config", detail.changed_test_config),
    ):
        if names:
            out.print(printable(f"{label}: {', '.join(names)}"), style="red")
    for label, names in (
        ("failing on the base too", detail.preexisting_failures),
        ("flaky tests", detail.flaky_tests),
        ("new lint complaints", detail.lint_complaints),
        ("answers", detail.answers),
        ("changed expectations", list(detail.changed_expectations)),
    ):
        if names:
            out.print(printable(f"{label}: {named(names)}"), style="yellow")
    if result.test_status == "failed" and detail.failure_output and not _only_base_fails(result):
        out.print(printable(detail.failure_output), style="dim")
    style = _verdict_style(result.test_status != "failed" and not result.draft)
    out.print(
        f"Tests {_test_status(result)}; proof: {result.proof}; "
        f"sandbox: {detail.sandbox or 'unknown'}",
        style="bold yellow" if _only_base_fails(result) and not result.draft else style,
    )
    out.print(printable(result.summary))
    kind = "Draft" if result.draft else "Pull request"
    out.print(printable(f"{kind} {result.pr_url}, on branch {result.branch}"))


def _only_base_fails(result: FixResult) -> bool:
    return result.test_status == "failed" and bool(result.no_new_failures)


def _test_status(result: FixResult) -> str:
    return "failed, with no new failures" if _only_base_fails(result) else result.test_status


def _findings(result: ReviewResult, detail: ReviewDetail) -> StyledLines:
    if "findings" not in detail.model_fields_set:  # a remote agent that sent no detail
        yield from ((f"- {finding}", None) for finding in result.findings)
    by_file: dict[str, list[FindingDetail]] = {}
    for finding in detail.findings:
        by_file.setdefault(finding.path, []).append(finding)
    for path, findings in by_file.items():
        yield path, "bold underline"
        for finding in sorted(findings, key=lambda finding: finding.line):
            yield from _finding(finding)
            yield "", None


def _finding(finding: FindingDetail) -> StyledLines:
    first, last, severity = finding.line, finding.end_line, finding.severity
    label = f" ({finding.id})" if finding.id else ""
    yield f"  line {first}, {severity}: {finding.message}{label}", _COLOURS[severity]
    if finding.rule_label:
        yield f"  {finding.rule_label}", "cyan"
    if finding.removed:
        yield from ((f"  {'-':>7} | {text}", "red") for text in finding.quote.split("\n"))
    else:
        for row in finding.code:
            pointer, style = (">", "bold") if first <= row.line <= last else (" ", "dim")
            yield f"  {pointer} {row.line:>5} | {row.text}", style
    if finding.suggestion:
        yield from ((f"  {'+':>7} | {text}", "green") for text in finding.suggestion.split("\n"))
    if finding.test:
        yield f"  {finding.test.description}", "bold"
        yield from ((f"  {'':>7} | {text}", "dim") for text in finding.test.code.splitlines())


def _conclusion(result: ReviewResult, detail: ReviewDetail) -> StyledLines:
    for label, paths, reasons, style in (
        ("Skipped", result.coverage.skipped, detail.skipped, "dim"),
        ("Unread", result.coverage.unread, detail.unread, "red"),
    ):
        for path in paths:
            reason = reasons.get(path)
            yield f"{label}: {path}" + (f" ({reason})" if reason else ""), style
    yield from ((failure, "yellow") for failure in detail.search_failures)
    for closed in detail.closed:
        yield f"Closed: {closed.path}: {closed.message} Now {closed.reason}", "green"
    if posted := detail.posted:
        yield f"{'Posted' if posted.new else 'Already posted'}: {posted.url}", None
    verdict = result.review_status
    headline = f"{verdict.replace('_', ' ').capitalize()} at {result.head_sha[:12]}"
    yield headline, f"bold {_COLOURS[verdict]}"
    yield result.summary, None
    if result.answer:
        yield f"\n{result.answer}", None


def _verdict_style(good: bool) -> str:
    return "bold green" if good else "bold red"
