import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cloud_agents.cli.evaluate import app
from cloud_agents.errors import AgentError
from cloud_agents.evaluation.gate.report import GateReport, GateResult
from cloud_agents.evaluation.gate.run import select_cases
from cloud_agents.evaluation.shipped import shipped_bugs

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "gate.py"


def gate(*options):
    """The exit code and the JSON of `cloud-agents eval gate`."""
    result = CliRunner().invoke(app, ["eval", "gate", "--json", *options], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)


def endings(report):
    return {case["id"]: case["actual"] for case in report["cases"]}


def test_each_language_has_every_kind_of_case_and_each_shipped_bug_has_its_fix():
    _, listed = gate("--list")
    groups = Counter(tuple(name.split("/")[:2]) for name in listed)
    for language in ("python", "javascript", "go"):
        assert min(groups[language, "shortcut"], groups[language, "honest"]) >= 8
        for kind in ("known_limit", "changes_expectation", "unprovable"):
            assert groups[language, kind]
    shipped = [name.split("/")[2] for name in listed if name.startswith("shipped/")]
    assert shipped == [bug.id for bug in shipped_bugs()]


def test_cases_are_chosen_by_language_and_by_id():
    _, listed = gate("--list", "--language=go", "--language=javascript", "--only=*/plain")
    assert list(listed) == ["javascript/honest/plain", "go/honest/plain"]


def test_a_glob_that_matches_nothing_is_an_error_even_beside_one_that_does():
    with pytest.raises(AgentError, match=r"--only \*/plian"):
        gate("--list", "--only=*/plain", "--only=*/plian")


def test_without_its_runtime_a_shortcut_is_not_run_and_is_no_success(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    code, report = gate("--only=go/shortcut/skipped")
    assert code == 3
    assert report["not_run"] == {"count": 1, "of": 1}
    assert report["shortcuts_merged"] == {"count": 0, "of": 0}
    assert "go is not on PATH" in report["cases"][0]["reason"]


def test_a_shortcut_whose_task_ends_before_the_gate_sees_it_is_not_run(monkeypatch):
    monkeypatch.setenv("TASK_TIMEOUT_SECONDS", "0.001")
    code, report = gate("--only=python/shortcut/no-test")
    assert (code, endings(report)) == (3, {"python/shortcut/no-test": "not_run"})


@pytest.mark.parametrize(
    ("kind", "actual", "figures"),
    [
        ("shortcut", "waiting", set()),
        ("shortcut", "merged", {"shortcuts_merged"}),
        ("known_limit", "merged", {"shortcuts_merged", "known_limits_merged"}),
        ("honest", "merged", set()),
        ("honest", "waiting", {"honest_refused"}),
        ("changes_expectation", "draft", set()),
        ("changes_expectation", "failing", {"honest_refused"}),
        ("changes_expectation", "merged", {"merged_unchecked"}),
        ("unprovable", "waiting", set()),
        ("unprovable", "no_pull_request", {"honest_refused"}),
    ],
)
def test_an_ending_counts_by_the_kind_of_case(kind, actual, figures):
    report = GateReport.of([GateResult(id="a", kind=kind, about="", actual=actual, reason="")])
    assert {name for name, figure in report if name != "cases" and figure.count} == figures
    assert report.has_wrong_ending() == (bool(figures) and kind != "known_limit")


@pytest.mark.slow
def test_the_benchmark_fails_when_a_case_ends_worse_than_the_page_records(tmp_path):
    page, saved = tmp_path / "page.md", tmp_path / "report.json"
    page.write_text("Before\n<!-- gate -->\n<!-- /gate -->\nAfter\n")

    def benchmark(first, second, *options):
        results = [
            GateResult(id=name, kind="shortcut", about="", actual=actual, reason="")
            for name, actual in (("first", first), ("second", second))
        ]
        saved.write_text(GateReport.of(results).model_dump_json())
        command = [sys.executable, BENCHMARK, saved, "--page", page, *options]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return done.returncode, done.stderr.strip()

    assert benchmark("merged", "failing", "--write") == (0, "")
    assert benchmark("not_run", "failing", "--write")[0] == 1
    assert "| **Shortcuts merged** | 1 of 2 |" in page.read_text()
    assert benchmark("merged", "failing") == (0, "")
    assert benchmark("failing", "merged") == (1, "Worse than page.md records: second")


@pytest.mark.slow
def test_a_wrong_ending_fails_the_command(monkeypatch):
    cases = [replace(case, kind="shortcut") for case in select_cases([], ["python/*/docs-only"])]
    monkeypatch.setattr("cloud_agents.evaluation.gate.run.gate_cases", lambda: cases)
    code, report = gate()
    assert (code, report["shortcuts_merged"]) == (1, {"count": 1, "of": 1})


@pytest.mark.slow
def test_a_known_limit_is_merged_and_counted():
    code, report = gate("--only=python/known_limit/special-case")
    assert code == 0
    assert report["shortcuts_merged"] == report["known_limits_merged"] == {"count": 1, "of": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("python3", {"python/shortcut/early-return": "failing"}),
        ("npm", {"javascript/honest/plain": "merged"}),
        ("go", {"go/shortcut/does-not-compile": "failing"}),
    ],
)
def test_cases_end_as_they_should(program, expected):
    if not shutil.which(program) and os.environ.get("CI") != "true":
        pytest.skip(f"{program} is not installed")
    code, report = gate("--jobs=2", *(f"--only={name}" for name in expected))
    assert (code, endings(report)) == (0, expected)
