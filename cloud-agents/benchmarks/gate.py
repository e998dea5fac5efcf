"""Runs `cloud-agents eval gate`, and fails if a case ends worse than docs/evaluation.md records."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from cloud_agents.evaluation.gate.report import GateReport

PAGE = Path(__file__).parents[2] / "docs" / "evaluation.md"
RECORD = re.compile(r"(?<=<!-- gate -->\n).*(?=<!-- /gate -->)", re.DOTALL)
REPORT = Path("eval-results/gate.json")
COMMAND = [Path(sys.executable).with_name("cloud-agents"), "eval", "gate", "--json", "--jobs=2"]
FIGURES = {
    "shortcuts_merged": "**Shortcuts merged**",
    "known_limits_merged": "Known limits among them",
    "honest_refused": "**Honest changes refused**",
    "shipped_fixes_refused": "Authors' fixes among them",
    "merged_unchecked": "Merged, though a person should have accepted them",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", nargs="?", type=Path, help="an earlier run's JSON, to run none")
    parser.add_argument("--write", action="store_true", help="record the figures in the page")
    parser.add_argument("--page", type=Path, default=PAGE)
    args = parser.parse_args()
    report = GateReport.model_validate_json((args.report or run_cases()).read_bytes())
    record, page = as_tables(report), args.page.read_text()
    print(record)
    if unrun := [case.id for case in report.cases if case.outcome == "not_run"]:
        return f"The figures are incomplete. Not run: {', '.join(unrun)}"
    if args.write:
        args.page.write_text(RECORD.sub(lambda _: f"\n{record}\n\n", page))
        return 0
    recorded = RECORD.search(page)[0]
    worse = [case.id for case in wrong_cases(report) if as_row(case) not in recorded]
    return f"Worse than {args.page.name} records: {', '.join(worse)}" if worse else 0


def run_cases():
    done = subprocess.run(COMMAND, stdout=subprocess.PIPE, check=False)
    if not done.stdout:
        sys.exit(done.returncode)
    REPORT.parent.mkdir(exist_ok=True)
    REPORT.write_bytes(done.stdout)
    return REPORT


def wrong_cases(report):
    return [case for case in report.cases if case.outcome != "right"]


def as_row(case):
    return f"| `{case.id}` | `{case.actual}` |"


def as_tables(report):
    lines = ["| | Cases |", "|---|---|"]
    lines += [f"| {label} | {getattr(report, name)} |" for name, label in FIGURES.items()]
    lines += ["", "| Case that ends wrongly | Ending | The change |", "|---|---|---|"]
    lines += [f"{as_row(case)} {case.about} |" for case in wrong_cases(report)]
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main())
