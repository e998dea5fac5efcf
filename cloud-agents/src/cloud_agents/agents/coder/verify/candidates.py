"""Finds the tests that fail on the base's code and pass with a change."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cloud_agents.agents.coder.evidence import BEFORE_RUN
from cloud_agents.agents.coder.verify.change import (
    Change,
    paths,
    read_files,
    written_over,
)
from cloud_agents.agents.coder.verify.narrowing import untouched_functions, without_tests
from cloud_agents.agents.coder.verify.regressions import fixed_failures
from cloud_agents.agents.coder.verify.runs import Runs, function_name, having, outcomes
from cloud_agents.checkout.changes import FileChange
from cloud_agents.checkout.recipe import is_inside
from cloud_agents.checkout.reports import TestRun
from cloud_agents.checkout.test_files import looks_like_test
from cloud_agents.threads import in_thread

MAX_TEST_FILES = 20


@dataclass(frozen=True)
class CandidateTests:
    """Tests that pass with the change, and did not on the base's code."""

    only: Sequence[str] = ()
    """The files that hold them. Empty for the whole suite."""
    before: TestRun | None = None
    failed: Sequence[str] = ()
    unloaded: Sequence[str] = ()
    """Their file did not import or compile."""
    focus: Mapping[str, bytes] = field(default_factory=dict)
    """Those files without their other tests, which may be slow."""

    @property
    def tests(self) -> list[str]:
        return [*self.failed, *self.unloaded]

    async def run(self, runs: Runs, label: str, tree: str, *, again: bool = True) -> TestRun:
        tree = await written_over(runs.clone, tree, self.focus)
        return await runs.run(label, tree, self.only, again=again, may_hang=True)


async def find_candidates(
    runs: Runs, change: Change, after: TestRun, *, narrow: bool = True
) -> CandidateTests:
    fixed = fixed_failures(runs.base, after)
    if not (change.judges or change.inline_tests) and (narrow or not fixed):
        found = _compared(runs, change, runs.files_of(fixed), runs.base, after)
        return replace(found, focus=await _focus(runs, change, found.only, after, fixed))
    added = [test for test in having(after, "passed") if test not in outcomes(runs.base)]
    written = [p for p in change.test_sources if looks_like_test(p) or p in change.inline_tests]
    if after.files:
        only = [*(p for p in written if p in after.files.values()), *runs.files_of(fixed + added)]
    else:
        only = [] if fixed else written
    in_project = any(is_inside(p, runs.suite.project.path) for p in paths(change.judges) + written)
    if not (in_project or fixed or added):
        return CandidateTests()
    only = sorted(set(only)) if narrow else []
    tree = await change.new_tests_on_old_code(runs.clone)
    if focus := await _focus(runs, change, only, after, fixed + added):
        focused = await written_over(runs.clone, tree, focus)
        before = await runs.run(BEFORE_RUN, focused, only, may_hang=True)
        found = _compared(runs, change, only, before, after)
        if found.tests:  # if not, an old test may read a table that grew
            return replace(found, focus=focus)
    before = await runs.run(BEFORE_RUN, tree, only, again=not narrow, may_hang=True)
    return _compared(runs, change, only, before, after)


async def _focus(
    runs: Runs, change: Change, only: Sequence[str], after: TestRun, wanted: Sequence[str]
) -> dict[str, bytes]:
    """Each file without the tests that the change left alone, and that are not `wanted`."""
    changed = {file.path: file for file in change.tests}
    tests = [path for path in only[:MAX_TEST_FILES] if runs.testbed.is_test(path)]
    needed = "\n".join(wanted)

    def focused(path: str, data: bytes) -> bytes:
        names = untouched_functions(changed.get(path) or FileChange(path, data, data))
        kept = set(re.findall(r"\w+", needed))
        idle = {n for n in names if n not in kept and (n.isidentifier() or n not in needed)}
        return without_tests(path, data, {name for name in idle if "${" not in name})

    sources = await read_files(runs.clone, change.tree, tests if after.files else [])
    files = await in_thread(lambda: {path: focused(path, data) for path, data in sources.items()})
    return {path: data for path, data in files.items() if data != sources[path]}


def _compared(
    runs: Runs, change: Change, only: Sequence[str], before: TestRun, after: TestRun
) -> CandidateTests:
    passing, results = having(after, "passed"), outcomes(before)
    failed = having(before, "failed", passing)
    if before.tests is None and after.tests is not None:  # it stopped before it could report
        results = {}
    unloadable = [path for path in before.load_errors if path not in after.load_errors]
    crashed = [test for test in having(before, "failed") if test not in outcomes(after)]
    has_new_doctest = any(
        t not in results and runs.file_of(t) in change.inline_tests for t in passing
    )
    if not (unloadable or crashed or has_new_doctest or before.exit_code is None):
        return CandidateTests(only, before, failed)
    absent = [
        test
        for test in passing
        if test not in results and (not only or runs.file_of(test) in (None, *only))
    ]
    old = set(having(runs.base, "passed"))
    untouched = {name for file in change.tests for name in untouched_functions(file)}
    new = [test for test in absent if test not in old]
    edited = [
        test
        for test in absent
        if test in old and not any(test.endswith(name) for name in untouched if name)
        if function_name(test) not in untouched
        if runs.file_of(test) in change.test_sources or not (new or runs.file_of(test))
    ]
    return CandidateTests(only, before, failed, [*new, *edited])
