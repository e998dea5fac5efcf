"""Finds the tests that fail without a fix, pass with it, and depend on what its code does."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cloud_agents.agents.coder.evidence import BEFORE_RUN
from cloud_agents.agents.coder.verify.change import (
    Change,
    added_text,
    paths,
    read_files,
    written_over,
)
from cloud_agents.agents.coder.verify.inspection import has_assertion, unchanged_functions
from cloud_agents.agents.coder.verify.mutants import Edit, with_other_text
from cloud_agents.agents.coder.verify.regressions import fixed_failures
from cloud_agents.agents.coder.verify.runs import Runs, function_name, having, outcomes
from cloud_agents.agents.coder.verify.syntax import Function, code_of, parse
from cloud_agents.checkout.recipe import is_inside
from cloud_agents.checkout.reports import TestRun
from cloud_agents.checkout.test_files import looks_like_test
from cloud_agents.threads import in_thread

_USES_CHANCE = re.compile(
    r"(?i:rand(om|int|range)?\b|uuid)|\b(getpid|time|time_ns|now|Now|nanoTime|secrets)\b[(.]"
)
_REPEATS_WITH_CHANCE = 4
_READS_SYNTAX = re.compile(r"getsource|ast\.parse|__code__|\bdis\.|go/parser")
_MAX_TEST_FILES = 20

_ONLY_COMMENTS = "the change alters no code, only comments, layout or tests"
_UNSTEADY = "the tests do not give the same result twice, or read the source as text"
_INDEPENDENT = "the tests still pass when the changed code is broken"
_UNBREAKABLE = "the tests only fail to load on the base, and no way was found to break the change"


@dataclass(frozen=True)
class Candidates:
    """Tests that pass with the change, and did not on the base's code."""

    only: Sequence[str] = ()
    """The files that hold them. Empty for the whole suite."""
    before: TestRun | None = None
    failed: Sequence[str] = ()
    unloaded: Sequence[str] = ()
    """Their file did not import or compile."""

    @property
    def tests(self) -> list[str]:
        return [*self.failed, *self.unloaded]


@dataclass(frozen=True)
class Finding:
    tests: Sequence[str] = ()
    """Those that prove the fix."""
    why_not: str = ""
    flaky: Sequence[str] = field(default_factory=list)


async def find_candidates(
    runs: Runs, change: Change, after: TestRun, *, narrow: bool = True
) -> Candidates:
    fixed = fixed_failures(runs.base, after)
    if not (change.judges or change.inline_tests) and (narrow or not fixed):
        return _compared(runs, change, runs.files_of(fixed), runs.base, after)
    added = [test for test in having(after, "passed") if test not in outcomes(runs.base)]
    written = [p for p in change.test_sources if looks_like_test(p) or p in change.inline_tests]
    if after.files:
        only = [*(p for p in written if p in after.files.values()), *runs.files_of(fixed + added)]
    else:
        only = [] if fixed else written
    in_project = any(is_inside(p, runs.suite.project.path) for p in paths(change.judges) + written)
    if not (in_project or fixed or added):
        return Candidates()
    only = sorted(set(only)) if narrow else []
    tree = await change.new_tests_on_old_code(runs.clone)
    before = await runs.run(BEFORE_RUN, tree, only, again=not narrow)
    return _compared(runs, change, only, before, after)


async def with_old_text(runs: Runs, change: Change) -> str:
    """The change's tree, with the lines that it removed as comments."""
    texts = await in_thread(_with_other_texts, change, False)
    return await written_over(runs.clone, change.tree, texts)


async def prove(
    runs: Runs, change: Change, candidates: Candidates, after: TestRun, repeat: TestRun | None
) -> Finding:
    """`repeat` is a run of the candidates on the tree of `with_old_text`, if one was made."""
    if not candidates.tests:
        return Finding()
    steady = await _steady(runs, change, candidates, repeat)
    if not steady.tests and candidates.only and runs.is_narrowed(runs.made[-1][1]):
        # Some tests need the others around them, to fail or to pass.
        whole = await find_candidates(runs, change, after, narrow=False)
        failed = [test for test in whole.failed if test in candidates.failed]
        whole = replace(whole, failed=failed)
        if not whole.tests and not set(candidates.failed) & set(having(runs.base, "failed")):
            return Finding()
        steady = await _steady(runs, change, whole, None) if whole.tests else whole
    old_failures = having(runs.base, "failed", candidates.failed)
    flaky = [test for test in old_failures if test not in steady.tests and not change.judges]
    if not (change.edits or change.changes_unparsed_code or change.data):
        return Finding(why_not=_ONLY_COMMENTS, flaky=flaky)
    if not steady.tests:
        return Finding(why_not=_UNSTEADY, flaky=flaky)
    files = [*change.test_sources, *runs.files_of(steady.tests)][:_MAX_TEST_FILES]
    sources = await read_files(runs.clone, change.tree, files)
    code = await in_thread(lambda: "\n".join(_test_code(change, sources)))
    return replace(await _Mutation(runs, change, steady, code).check(), flaky=flaky)


def _test_code(change: Change, sources: Mapping[str, bytes]) -> list[str]:
    return [
        data.decode(errors="replace") if path in change.inline_tests else code_of(path, data)
        for path, data in sources.items()
    ]


def _compared(
    runs: Runs, change: Change, only: Sequence[str], before: TestRun, after: TestRun
) -> Candidates:
    passing, results = having(after, "passed"), outcomes(before)
    failed = having(before, "failed", passing)
    if before.tests is None and after.tests is not None:  # it stopped before it could report
        results = {}
    unloadable = [path for path in before.load_errors if path not in after.load_errors]
    crashed = [test for test in having(before, "failed") if test not in outcomes(after)]
    if not (unloadable or crashed or before.exit_code is None):
        return Candidates(only, before, failed)
    absent = [
        test
        for test in passing
        if test not in results and (not only or runs.file_of(test) in (None, *only))
    ]
    old = set(having(runs.base, "passed"))
    untouched = {name for file in change.tests for name in unchanged_functions(file)}
    new = [test for test in absent if test not in old]
    edited = [
        test
        for test in absent
        if test in old and not any(test.endswith(name) for name in untouched if name)
        if function_name(test) not in untouched
        if runs.file_of(test) in change.test_sources or not (new or runs.file_of(test))
    ]
    return Candidates(only, before, failed, [*new, *edited])


def _with_other_texts(change: Change, code_before: bool) -> dict[str, bytes]:
    files = (file for file in change.code if file.path not in change.inline_tests)
    texts = ((file.path, with_other_text(file, code_before=code_before)) for file in files)
    return {path: data for path, data in texts if data is not None}


async def _steady(
    runs: Runs, change: Change, candidates: Candidates, repeat: TestRun | None
) -> Candidates:
    """Those that pass and fail again. Each side has the other's text, which no result may need."""
    only, tests, failed = candidates.only, candidates.tests, list(candidates.failed)
    label = "Proving tests with the change, again"
    if not (repeat and outcomes(repeat).keys() >= set(tests)):
        repeat = await runs.run(label, await with_old_text(runs, change), only, again=True)
    if repeat.tests == {}:  # a linter refused the comments
        repeat = await runs.run(label, change.tree, only, again=True)
    tests = having(repeat, "passed", tests)

    uses_chance = _USES_CHANCE.search(added_text([*change.judges, *change.code]))
    unfixed = await change.new_tests_on_old_code(runs.clone) if failed else ""
    texts = await in_thread(_with_other_texts, change, True) if failed else {}
    for number in range(_REPEATS_WITH_CHANCE if uses_chance else 1):
        if number and tests:
            tests = having(await runs.run(label, change.tree, only, again=True), "passed", tests)
        if failed := [test for test in failed if test in tests]:
            tree = await written_over(runs.clone, unfixed, texts)
            run = await runs.run("Proving tests on the base's code, again", tree, only, again=True)
            tests = [test for test in tests if test not in having(run, "passed", failed)]
    return replace(
        candidates,
        failed=[test for test in candidates.failed if test in tests],
        unloaded=[test for test in candidates.unloaded if test in tests],
    )


class _Mutation:
    """Breaks the change in up to seven ways, and stops at the first that a test notices."""

    def __init__(self, runs: Runs, change: Change, candidates: Candidates, test_code: str) -> None:
        self._runs, self._change, self._candidates = runs, change, candidates
        self._test_code = test_code
        self._words = set(re.findall(r"\w+", test_code))
        self._tree, self._edits = change.tree, change.edits

    async def check(self) -> Finding:
        candidates = self._candidates
        new_names = {name for edit in self._edits for name in edit.new_names}
        needs_new_name = new_names & self._words if self._words else new_names
        if self._edits and (needs_new_name or not candidates.failed):
            return await self._check_new_code()
        if candidates.failed:
            self._candidates = replace(candidates, unloaded=())
        return await self._check_old_code()

    async def _check_old_code(self) -> Finding:
        """The base was a version that loads, so it remains to see that the tests use the code."""
        change, tests = self._change, self._candidates.tests
        declarations = any(edit.changes_declarations for edit in self._edits)
        reads_syntax = _READS_SYNTAX.search(added_text(change.tests))
        if change.changes_unparsed_code or (declarations and not reads_syntax):
            return Finding(tests)
        if any(edit.changed_functions for edit in self._edits):
            noticed = await self._abort()
            if noticed == []:  # a test may expect any error, or a caller may swallow it
                noticed = await self._return_early(lambda edit: edit.changed_functions)
            elif noticed is None:  # it runs while the code loads
                noticed = tests
            if noticed:
                return Finding(noticed)
        readers = {p: d for files in change.without_readers.values() for p, d in files.items()}
        if readers and (noticed := await self._try("the changed data unread", readers)) != []:
            return Finding(noticed or tests)
        unnamed = [
            path
            for path in paths(change.data)
            if path not in change.without_readers and path.rpartition("/")[2] not in self._test_code
        ]
        return Finding(tests) if unnamed else Finding(why_not=_INDEPENDENT)

    async def _check_new_code(self) -> Finding:
        """The tests may have failed for want of a name alone."""
        undecided = False
        if any(edit.edited_functions for edit in self._edits):
            reverted = self._each(Edit.reverted)
            noticed = await self._try("the changed functions as they were", reverted)
            if noticed:
                return Finding(noticed)
            if not (undecided := noticed is None):  # so the tests must use what is new directly
                await self._continue_from(reverted)
        if any(edit.exposed_functions for edit in self._edits):
            if noticed := await self._return_early(lambda edit: edit.exposed_functions):
                return Finding(noticed)
            undecided = undecided or noticed is None
        if self._test_code and not has_assertion(self._test_code):
            return Finding(why_not=_INDEPENDENT)
        if noticed := await self._try("other values", self._each(Edit.with_other_values)):
            return Finding(noticed)
        rebound = self._each(lambda edit: edit.with_names_rebound(self._words))
        if noticed := await self._try("the new names rebound", rebound):
            return Finding(noticed)
        if undecided and (noticed := await self._abort()):
            return Finding(noticed)
        tried = any(label.startswith("Mutant") for label, _ in self._runs.made)
        return Finding(why_not=_INDEPENDENT if tried else _UNBREAKABLE)

    async def _abort(self) -> list[str] | None:
        files = self._each(lambda edit: edit.aborting(edit.changed_functions))
        return await self._try("the changed functions abort", files)

    async def _return_early(self, functions: Callable[[Edit], list[Function]]) -> list[str] | None:
        first = self._each(lambda edit: edit.returning(functions(edit), empty=False))
        if noticed := await self._try("the changed functions return another value", first):
            return noticed
        second = self._each(lambda edit: edit.returning(functions(edit), empty=True))
        if second == first:
            return noticed
        again = await self._try("the changed functions return nothing", second)
        return noticed if again is None else again

    def _each(self, mutate: Callable[[Edit], bytes]) -> dict[str, bytes]:
        mutants = ((edit, mutate(edit)) for edit in self._edits)
        return {edit.path: data for edit, data in mutants if data != edit.after.data}

    async def _continue_from(self, files: Mapping[str, bytes]) -> None:
        self._tree = await written_over(self._runs.clone, self._tree, files)
        self._edits = [
            Edit(edit.path, edit.before, parse(edit.path, files[edit.path]) or edit.after)
            if edit.path in files
            else edit
            for edit in self._edits
        ]

    async def _try(self, label: str, files: Mapping[str, bytes]) -> list[str] | None:
        """The tests that fail on the mutant. None if there is none, or it does not load."""
        if not files:
            return None
        tree, tests = await self._runs.clone.with_files(self._tree, files), self._candidates.tests
        run = await self._runs.run(f"Mutant: {label}", tree, self._candidates.only, altered=True)
        if failed := having(run, "failed", tests):
            return failed
        return [] if having(run, "passed", tests) else None
