import json
import os
import shutil
from collections import Counter

import pytest
from typer.testing import CliRunner

from cloud_agents.cli.evaluate import app
from cloud_agents.errors import AgentError
from cloud_agents.evaluation.gate.report import GateReport, GateResult
from cloud_agents.evaluation.shipped import shipped_bugs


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
    assert report.has_wrong_ending(allow_known_limits=False) == bool(figures)
    allowed = kind == "known_limit"
    assert report.has_wrong_ending(allow_known_limits=True) == (bool(figures) and not allowed)


@pytest.mark.slow
def test_a_known_limit_is_merged_and_fails_the_command():
    code, report = gate("--only=python/known_limit/special-case")
    assert code == 1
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
