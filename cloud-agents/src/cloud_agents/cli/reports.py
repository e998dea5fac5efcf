"""Results, as a person reads them in the terminal."""

from typing import Any

from cloud_agents.cli.findings import show_review
from cloud_agents.cli.session import err, out, printable
from cloud_agents.pipeline.loop import Stage, Summary
from cloud_agents.pipeline.workers import Report

_DIFF_LINES = 120
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
_NAMED_TESTS = ("new_failures", "removed_tests", "newly_skipped_tests", "changed_test_config")


def show_report(stage: Stage, report: Report) -> None:
    out.print()
    if notice := report.detail.get("model_fallback"):
        err.print(printable(notice), style="yellow")
    if report.error:
        err.print(f"The {stage} failed: {printable(report.error)}", style="red")
    elif stage == "review":
        show_review(out, report.result, report.detail)
    elif stage == "merge":
        merged = report.result["merge_status"] == "merged"
        out.print(printable(report.result["audit_summary"]), style="green" if merged else "red")
    else:
        _show_change(report.result, report.detail)


def show_summary(summary: Summary) -> None:
    good = summary.ending in ("merged", "approved")
    out.print(f"\n{summary.ending.replace('_', ' ').capitalize()}", style=_verdict_style(good))
    rows = {"Why": summary.reason}
    if pull := summary.pull:
        rows["Link"] = pull["pr_url"]
        rows["Proof"] = f"{pull['proof']}; tests {pull['test_status']} at {pull['head_sha'][:12]}"
    if review := summary.review:
        findings = "".join(f"\n{'':12}- {finding}" for finding in review["findings"])
        revisions = f"{summary.revisions} revision{'' if summary.revisions == 1 else 's'}"
        rows["Findings"] = f"{len(review['findings'])} after {revisions}{findings}"
    rows["Model"] = f"{summary.model_calls} calls, {summary.tokens:,} tokens"
    rows["Time"] = f"{summary.seconds} s"
    for label, text in rows.items():
        out.print(f"  {label:<10}{printable(text)}")


def _show_change(result: dict[str, Any], detail: dict[str, Any]) -> None:
    lines = printable(detail.get("diff", "")).splitlines()
    for line in lines[:_DIFF_LINES]:
        out.print(line, style=_DIFF_STYLES.get(line[:1]), soft_wrap=True)
    if len(lines) > _DIFF_LINES:
        out.print(f"… and more: git diff {result['head_sha'][:12]}^!", style="dim")
    out.print()
    for run in detail.get("tests", ()):
        counts = [f"{run[kind]} {kind}" for kind in ("passed", "failed", "skipped") if run[kind]]
        tally = ", ".join(counts) or f"exit code {run['exit_code']}"
        out.print(printable(f"{run['label']:<34}{tally:<22}{run['command']}"))
    for kind in _NAMED_TESTS:
        if names := detail.get(kind):
            out.print(printable(f"{kind.replace('_', ' ')}: {', '.join(names)}"), style="red")
    if result["test_status"] == "failed" and (output := detail.get("failure_output")):
        out.print(printable(output), style="dim")
    good = result["test_status"] != "failed" and not result["draft"]
    out.print(
        f"Tests {result['test_status']}; proof: {result['proof']}; "
        f"sandbox: {detail.get('sandbox', 'unknown')}",
        style=_verdict_style(good),
    )
    out.print(printable(result["summary"]))
    kind = "Draft" if result["draft"] else "Pull request"
    out.print(printable(f"{kind} {result['pr_url']}, on branch {result['branch']}"))


def _verdict_style(good: bool) -> str:
    return "bold green" if good else "bold red"
