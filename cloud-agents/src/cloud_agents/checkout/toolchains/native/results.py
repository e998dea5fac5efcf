"""Reads what CTest, GoogleTest, Unity and Automake print, and the errors of C and C++ compilers."""

import glob
import re

from cloud_agents.checkout.recipe import join
from cloud_agents.checkout.reports import (
    Report,
    TestOutcome,
    TestResult,
    error_excerpt,
    read_reports,
)
from cloud_agents.checkout.toolchain import RunContext
from cloud_agents.text import without_colour

_CTEST_START = re.compile(r"^Test project (.+)$", re.MULTILINE)
_CTEST_RESULT = re.compile(
    r"^ *\d+/(\d+) Test +#(\d+): (.+?) \.+(?: +(Passed)|\*\*\*(.*?)) +[\d.]+ sec$", re.MULTILINE
)
_CTEST_LOGGED = re.compile(r"^(\d+)/\d+ Testing: .*$", re.MULTILINE)
_GOOGLETEST = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ([\w/]+\.[\w/]+)")
_UNITY = re.compile(r"^[^\s:][^:\n]*:\d+:(\w+):(PASS|FAIL|IGNORE)\b", re.MULTILINE)
_UNITY_END = re.compile(r"^\d+ Tests \d+ Failures \d+ Ignored", re.MULTILINE)
_AUTOMAKE = re.compile(r"^(PASS|FAIL|SKIP|XFAIL|XPASS|ERROR): (.+)", re.MULTILINE)
_COMPILER_ERROR = re.compile(r"^([^\s:][^:\n]*):\d+:\d+: (?:fatal )?error: .*(?:\n .*)*", re.M)
_OUTCOMES: dict[str, TestOutcome] = {
    "OK": "passed",
    "PASS": "passed",
    "SKIPPED": "skipped",
    "SKIP": "skipped",
    "IGNORE": "skipped",
    "XFAIL": "skipped",
}


def read_ctest(run: RunContext, output: str) -> Report | None:
    """A program's own tests stand for it, if they account for its result."""
    parts = _CTEST_START.split(output)[1:]
    reports = []
    for folder, text in zip(parts[::2], parts[1::2], strict=True):
        found, logs = _CTEST_RESULT.findall(text), _logged_output(run, folder)
        if found and len(found) < int(found[0][0][:9]):
            reports.append(Report(fault="CTest ended before it had run every test"))
        for _, number, name, passed, state in sorted(found, key=lambda row: row[1].zfill(9)):
            skipped = "Skipped" in state or "Disabled" in state
            outcome: TestOutcome = "passed" if passed else "skipped" if skipped else "failed"
            if state.strip() == "Not Run":
                reports.append(Report(load_errors={name: f"CTest could not start {name}"}))
            else:
                reports.append(_program(name, outcome, logs.get(number, "")))
    return Report.joined(reports) if parts else None


def read_make(output: str) -> Report | None:
    if "Testsuite summary" in output:
        # The summary repeats the failures if VERBOSE is set.
        ends = {name: _OUTCOMES.get(state, "failed") for state, name in _AUTOMAKE.findall(output)}
        return Report([TestResult(*item) for item in ends.items()])
    return _frameworks(output)


def compiler_errors(run: RunContext, output: str) -> dict[str, str]:
    """By the file of the repository that each is in."""
    errors: dict[str, list[str]] = {}
    for error in _COMPILER_ERROR.finditer(output):
        path = join(run.recipe.path, error[1]).removeprefix(f"{run.dirs.tree}/")
        errors.setdefault(run.recipe.path if path[0] == "/" else path, []).append(error[0])
    return {path: error_excerpt("\n".join(texts)) for path, texts in errors.items()}


def _program(name: str, outcome: TestOutcome, output: str) -> Report:
    whole = TestResult(name, outcome)
    if not (inner := _frameworks(output)):
        return Report([whole])
    fault = inner.fault if outcome == "passed" else None
    failed = any(result.outcome == "failed" for result in inner.results)
    # CTest knows the test by name already, or expects the program to fail.
    if [r.id for r in inner.results] == [name] or (failed and outcome != "failed"):
        return Report([whole], fault=fault)
    results = [TestResult(f"{name}::{result.id}", result.outcome) for result in inner.results]
    return Report([*results, *[whole] * (outcome == "failed" and not failed)], fault=fault)


def _frameworks(output: str) -> Report | None:
    results: list[TestResult] = []
    running = False
    for state, name in _GOOGLETEST.findall(output):
        if state == "RUN":
            results.append(TestResult(name, "failed"))
            running = True
        elif running and results[-1].id == name:  # not the list of failures at the end
            results[-1], running = TestResult(name, _OUTCOMES.get(state, "failed")), False
    unity = [TestResult(n, _OUTCOMES.get(state, "failed")) for n, state in _UNITY.findall(output)]
    if not (results or unity):
        return None
    cut = running or (unity and not _UNITY_END.search(output))
    return Report(results + unity, fault="a test program ended early" if cut else None)


def _logged_output(run: RunContext, folder: str) -> dict[str, str]:
    """What each test printed, by its number. CTest shows that only for failures."""
    inside = join(folder, "Testing/Temporary/LastTest.log").removeprefix(f"{run.dirs.tree}/")
    if inside.startswith("/"):
        return {}
    logs, _ = read_reports(run.dirs.tree, glob.escape(inside))
    parts = _CTEST_LOGGED.split(without_colour(b"".join(logs).decode(errors="replace")))[1:]
    return dict(zip(parts[::2], parts[1::2], strict=True))
