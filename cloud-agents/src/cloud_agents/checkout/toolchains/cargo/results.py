"""Reads what `cargo test` prints. Stable Rust has no report for programs."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import PurePosixPath

from cloud_agents.checkout.recipe import join, parent
from cloud_agents.checkout.reports import (
    Report,
    TestOutcome,
    TestResult,
    error_excerpt,
    without_tree,
)
from cloud_agents.checkout.toolchain import RunContext
from cloud_agents.sandbox.files import Folder

_TARGET = re.compile(r"^ +(?:Running (?:unittests )?(.+\.rs) \((.+)\)|Doc-tests \S+)$", re.M)
_START = re.compile(r"^running \d+ tests?$", re.MULTILINE)
_SUMMARY = re.compile(r"^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored", re.M)
_TEST = re.compile(r"test (\S+|.{1,500}? \(line \d+\))(?: - [a-z ]+)? \.\.\. (ok|ignored|FAILED)?")
_DOCTEST = re.compile(r"(.+?) - (.*?) ?\(line (\d+)\)")
_DETAILS = re.compile(r"^(?:failures|successes):$", re.MULTILINE)
_TARGET_FAILED = re.compile(r"^error: (doc)?test failed", re.MULTILINE)
_ERROR = re.compile(r"^error(?:\[\w+\])?: .*\n +--> (.+):\d+:\d+\n(?:.+\n)*", re.MULTILINE)


def read_results(run: RunContext, workspace: str, output: str) -> Report | None:
    before, *parts = _TARGET.split(output)
    not_compiled = "error: could not compile" in output
    if not (parts or not_compiled):
        return None
    reports = []
    for source, program, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        root = _crate_root(run, workspace, source, program) if source else run.recipe.path
        named = _unit_tests(run, root) if source else lambda name: _doctest(workspace, name)
        if runs := _START.split(text)[1:]:
            reports += [_read_run(root, each, named) for each in runs]
        elif source:  # `harness = false`
            outcome: TestOutcome = "failed" if _TARGET_FAILED.search(text) else "passed"
            reports.append(Report([TestResult(root, outcome, root)]))
        elif _TARGET_FAILED.search(text):
            reports.append(Report(load_errors={root: error_excerpt(text)}))
    errors: dict[str, list[str]] = {}
    # What a test prints, such as a doctest's compiler error, comes before its summary.
    for text in (before, *parts[2::3]) if not_compiled else ():
        for error in _ERROR.finditer(_SUMMARY.split(text)[-1]):
            path = join(workspace, without_tree(error[1], run.dirs.tree / workspace))
            errors.setdefault(run.recipe.path if path[0] == "/" else path, []).append(error[0])
    if not_compiled and not errors:
        errors[run.recipe.path] = [output]
    load_errors = {path: error_excerpt("\n".join(texts)) for path, texts in errors.items()}
    return Report.joined([*reports, Report(load_errors=load_errors)])


def _read_run(root: str, text: str, named: Callable[[str], tuple[str, str]]) -> Report:
    """A test's own output can come between its name and its result, so the lists decide."""
    progress, *details = _DETAILS.split(text)
    states = dict(_TEST.findall(progress))
    summary = [*_SUMMARY.finditer(text)][-1:]
    listed = {line.strip() for line in details[-1].split("\n")} if details else set()
    outcomes: dict[str, TestOutcome] = {}
    for name in sorted(states, key=_by_line):
        is_listed = summary and summary[0][2] != "0" and name in listed
        if is_listed or states[name] == "FAILED" or not (summary or states[name]):
            outcomes[name] = "failed"
        else:
            outcomes[name] = "skipped" if states[name] == "ignored" else "passed"
    overflowed = [] if summary else re.findall(r"thread '(\S+)'.{0,20} has overflowed", text)
    outcomes.update((name, "failed") for name in overflowed)
    results = [TestResult(named(name)[0], end, named(name)[1]) for name, end in outcomes.items()]
    ends = list(outcomes.values())
    if summary:
        counts = tuple(str(ends.count(end)) for end in ("passed", "failed", "skipped"))
        garbled = f"the results of {root} do not add up to its summary"
        return Report(results, fault=None if counts == summary[0].groups() else garbled)
    if not _TARGET_FAILED.search(text):
        return Report(results, fault=f"the tests of {root} ended before they had all run")
    return Report(results, {} if "failed" in ends else {root: error_excerpt(text)})


def _by_line(name: str) -> tuple[str, int]:
    """An item's doctests share an id, and are numbered in this order."""
    found = _DOCTEST.fullmatch(name)
    return (found[1], int(found[3][:9])) if found else (name, 0)


def _doctest(workspace: str, name: str) -> tuple[str, str]:
    """Its id and its file. The id leaves out the line, which any edit above it moves."""
    path, item = found.group(1, 2) if (found := _DOCTEST.fullmatch(name)) else (name, "")
    file = join(workspace, path)
    return f"{file}::{item or 'crate'} (doctest)", file


def _unit_tests(run: RunContext, root: str) -> Callable[[str], tuple[str, str]]:
    """Gives a test's id and its file, which is that of the innermost module that has one."""

    @cache
    def file_of(module: str) -> str:
        if not module:
            return root
        stem = join(parent(root), module.replace("r#", "").replace("::", "/"))
        found = (path for path in (f"{stem}.rs", f"{stem}/mod.rs") if run.files.text(path))
        return next(found, None) or file_of(module.rpartition("::")[0])

    def named(name: str) -> tuple[str, str]:
        file = file_of(name[:500].rpartition("::")[0])
        return f"{file}::{name}", file

    return named


def _crate_root(run: RunContext, workspace: str, source: str, program: str) -> str:
    """Cargo does not say which package a file is of, but the compiler lists a program's sources."""
    path = PurePosixPath(program)
    if path.is_relative_to(run.dirs.env):
        listed = Folder(run.dirs.env).text(f"{path.relative_to(run.dirs.env)}.d")
        if first := re.search(r"\.d: ((?:\\ |\S)+)", listed):
            return join(workspace, first[1].replace("\\ ", " "))
    return join(run.recipe.path, source)
