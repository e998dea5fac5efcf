"""Checks the suite itself, with tests that must fail: does it run a file, and show a failure?"""

import re
import secrets
import string
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import PurePosixPath

from cloud_agents.agents.coder.verify.assertions import has_assertion
from cloud_agents.agents.coder.verify.change import Change, paths, read_files
from cloud_agents.agents.coder.verify.narrowing import added_tests, edited_functions
from cloud_agents.agents.coder.verify.runs import (
    Runs,
    function_name,
    having,
    outcomes,
    without_parameters,
)
from cloud_agents.checkout.recipe import is_inside
from cloud_agents.checkout.reports import TestRun
from cloud_agents.checkout.test_files import looks_like_test
from cloud_agents.syntax import code_of, comment_mark, is_malformed
from cloud_agents.threads import in_thread

_LABEL = "With a planted failing test"
_FAILS_ANYWHERE = b"exit 1 (\n"
"""A syntax error in every language."""
_LAST_STATEMENTS = {".py": "raise SystemExit(1)", ".js": "throw 1", ".mjs": "throw 1"}
_ENDS_ITSELF = re.compile(r"\b(exit|main|SystemExit)\b")
_DEFINES_TESTS = re.compile(
    r"\b(def|func|fn|void) (test|Test|Example|Fuzz)|\b(it|test|describe)[.\w]*\(|@Test|#\[test|TEST"
)
_COMPARES = re.compile(r"\$\(|`|\b(diff|cmp|grep|assert\w*)\b")
_MAX_PROBES = 3
_MAX_BROKEN_FILES = 20


@dataclass(frozen=True)
class Planted:
    hidden: bool = False
    """The run did not show the failure."""
    exits_with_success: bool = False
    run: TestRun | None = None
    """Of the tree that was given. It counts as a repeat of the tests beside the planted one."""


async def plant_failing_test(
    runs: Runs, change: Change, tree: str, only: Sequence[str] | None, after: TestRun
) -> Planted:
    """`tree` behaves as the change does. `only` is what must run too: None if nothing must.

    A command that lists its files, so that the base does not run the test either, is not blamed.
    """
    beside = await _neighbour(runs, change, change.tree, only or (), after)
    if not beside:
        return Planted()
    files = [beside] if only is None else [*only, beside] if only else []
    first = None
    # A runner of the project's own may take a whole file for a test, and call no function in it.
    for whole_file in (False,) if after.files else (False, True):
        for candidate in dict.fromkeys([tree, change.tree]):  # a linter may refuse the first
            if not (found := await _planted(runs, candidate, beside, files, whole_file)):
                break
            run, outcome = found
            first = first or run
            if outcome == "failed":
                return Planted(exits_with_success=run.exit_code == 0, run=first)
            if outcome and after.files:
                return Planted(hidden=True, run=first)
            # In some runners another failure ends the file, before the planted test is reached.
            may_be_cut = set(run.named("failed")) - set(after.named("failed"))
            if run.tests and not may_be_cut and run.load_errors.keys() <= after.load_errors.keys():
                break
    return Planted(hidden=await _base_shows_one(runs, change, beside), run=first)


async def _base_shows_one(runs: Runs, change: Change, beside: str) -> bool:
    if control := await _neighbour(runs, change, change.base, [beside], runs.base):
        for whole_file in (False,) if runs.base.files else (False, True):
            found = await _planted(runs, change.base, control, [control], whole_file, "the base")
            if found and found[1] == "failed":
                return True
    return False


async def plant_last_statement(runs: Runs, change: Change, scripts: Sequence[str]) -> Planted:
    """For a suite that has only an exit code: does a test script still run to its end?"""
    sources = await read_files(runs.clone, change.tree, scripts)
    for path, data in sources.items():
        statement = _LAST_STATEMENTS.get(PurePosixPath(path).suffix)
        if statement and not _ENDS_ITSELF.search(code_of(path, data)):
            planted = {path: data + f"\n{statement}\n".encode()}
            run = await runs.run(_LABEL, await runs.clone.with_files(change.tree, planted))
            return Planted(hidden=run.green)
    return Planted()


async def can_fail(runs: Runs, change: Change, scripts: Sequence[str]) -> bool:
    """For a suite that has only an exit code: does it run any test, or any changed code?"""
    if any(not run.green for _, run in runs.made):
        return True
    files = await runs.clone.files(change.tree)
    by_language = defaultdict(list)
    for path in filter(runs.testbed.is_test, files):
        if comment_mark(path) and is_inside(path, runs.suite.project.path):
            by_language[PurePosixPath(path).suffix].append(path)
    tests = [path for turn in zip_longest(*by_language.values()) for path in turn if path]
    # A shell script that only starts others would fail when broken, even if it tests nothing.
    texts = await read_files(runs.clone, change.tree, scripts)
    checks = [p for p in texts if not p.endswith(".sh") or _COMPARES.search(code_of(p, texts[p]))]
    broken = [path for path in (*checks, *paths(change.code), *tests) if path in files]
    contents = dict.fromkeys(broken[:_MAX_BROKEN_FILES], _FAILS_ANYWHERE)
    tree = await runs.clone.with_files(change.tree, contents)
    return not (await runs.run("With the tests and the changed code broken", tree)).green


async def unrun_files(runs: Runs, change: Change, after: TestRun, *, some_ran: bool) -> list[str]:
    """The changed test files that this suite does not run."""
    written = {c.path: c.after for c in change.tests if c.path in change.test_sources}
    seen = {*after.files.values(), *after.load_errors}
    tests = "\n".join(outcomes(after))
    unseen = [path for path in written if path not in seen and path not in tests]
    unseen = [path for path in unseen if not any(is_inside(path, f) for f in after.load_errors)]
    if after.files or any(map(looks_like_test, written)):  # the others are helpers
        unseen = [path for path in unseen if looks_like_test(path)]
    unseen = [p for p in unseen if looks_like_test(p) or has_assertion(code_of(p, written[p]))]
    if after.files:
        return [path for path in unseen if _DEFINES_TESTS.search(code_of(path, written[path]))]
    outside = [path for path in unseen if not is_inside(path, runs.suite.project.path)]
    unseen = [path for path in unseen if path not in outside]
    if some_ran and (len(written) == 1 or not any(map(looks_like_test, unseen))):
        return outside
    return outside + [p for p in unseen[:_MAX_PROBES] if await _is_unread(runs, change, after, p)]


def unrun_tests(runs: Runs, change: Change, after: TestRun) -> list[str]:
    """New or edited tests, that the run left out, or of which it skipped every case."""
    ran = {without_parameters(t) for t, outcome in outcomes(after).items() if outcome != "skipped"}
    edited = {file.path: edited_functions(file) for file in change.tests}
    more_skips = len(after.named("skipped")) > len(runs.base.named("skipped"))
    skipped = [
        test
        for test in after.named("skipped")
        if without_parameters(test) not in ran and change.test_sources
        if runs.file_of(test) in (None, *change.test_sources)
        if (more_skips and test not in outcomes(runs.base))
        or (
            outcomes(runs.base).get(test) == "skipped"
            and function_name(test) in edited.get(runs.file_of(test) or "", ())
        )
    ]
    ran_files, reported = set(after.files.values()), "\n".join(outcomes(after))
    files = (file for file in change.tests if file.path in ran_files)
    new = ((file.path, name) for file in files for name in sorted(added_tests(file)))
    return [*skipped, *(f"{path}::{name}" for path, name in new if name not in reported)]


async def malformed_files(runs: Runs, change: Change, after: TestRun) -> list[str]:
    """Changed code that does not parse, where no test would notice.

    A file that the suite does load is right, and only has syntax that the parser here lacks.
    """
    if after.load_errors.keys() - runs.base.load_errors.keys():
        return []
    others = [p.path for p in runs.testbed.projects if p != runs.suite.project]
    files = [
        file
        for file in change.code
        if is_inside(file.path, runs.suite.project.path)
        or not any(is_inside(file.path, folder) for folder in others)
    ]
    suspects = await in_thread(
        lambda: paths(
            f for f in files if is_malformed(f.path, f.after) and not is_malformed(f.path, f.before)
        )
    )
    return [path for path in suspects[:_MAX_PROBES] if await _is_unread(runs, change, after, path)]


async def _is_unread(runs: Runs, change: Change, after: TestRun, path: str) -> bool:
    tree = await runs.clone.with_files(change.tree, {path: _FAILS_ANYWHERE})
    run = await runs.run("With a changed file broken", tree)
    return (outcomes(run), run.exit_code) == (outcomes(after), after.exit_code)


async def _neighbour(
    runs: Runs, change: Change, tree: str, preferred: Sequence[str], run: TestRun
) -> str | None:
    """A test file that runs, and if possible one that loads the changed code."""
    files = await runs.clone.files(tree)
    ran = {run.files[test] for test in having(run, "passed") if test in run.files}
    if not ran:
        ran = {p for p in files if is_inside(p, runs.suite.project.path) and looks_like_test(p)}
    stems = [PurePosixPath(path).stem for path in paths(change.code)]
    return min(
        (path for path in ran if path in files),
        key=lambda path: (path not in preferred, not any(s in path for s in stems), path),
        default=None,
    )


async def _planted(
    runs: Runs, tree: str, beside: str, only: Sequence[str], whole_file: bool, where: str = ""
) -> tuple[TestRun, str | None] | None:
    """The run, and the planted test's outcome in it. None if no such test can be written."""
    name = "".join(secrets.choice(string.ascii_lowercase) for _ in range(12))
    if whole_file:
        file = PurePosixPath(beside)
        stem, dot, rest = file.name.partition(".")
        stem = stem + name if stem.lower().startswith("test") else name + stem
        path, content = str(file.with_name(stem + dot + rest)), _FAILS_ANYWHERE
    else:
        source = (await read_files(runs.clone, tree, [beside]))[beside].decode(errors="replace")
        if not (test := runs.testbed.failing_test(name, beside, source)):
            return None
        path, content = test[0], test[1].encode()
    planted = await runs.clone.with_files(tree, {path: content})
    label = f"{_LABEL}, on {where}" if where else _LABEL
    run = await runs.run(label, planted, [*only, path] if only else ())
    found = [result for test, result in outcomes(run).items() if name in test.lower()]
    return run, "failed" if "failed" in found else next(iter(found), None)
