"""Keeps the candidates that give the same results again, and that notice broken code."""

import re
from collections.abc import Mapping
from dataclasses import replace

from cloud_agents.agents.coder.verify.assertions import checked_calls
from cloud_agents.agents.coder.verify.candidates import (
    MAX_TEST_FILES,
    CandidateTests,
    find_candidates,
)
from cloud_agents.agents.coder.verify.change import (
    Change,
    added_text,
    read_files,
    written_over,
)
from cloud_agents.agents.coder.verify.mutants import with_other_text
from cloud_agents.agents.coder.verify.mutation import Mutation, ProofResult
from cloud_agents.agents.coder.verify.runs import Runs, function_name, having, outcomes
from cloud_agents.checkout.reports import TestRun
from cloud_agents.syntax import code_of
from cloud_agents.threads import in_thread

_USES_CHANCE = re.compile(
    r"(?i:rand(om|int|range)?\b|uuid)|\b(getpid|time|time_ns|now|Now|nanoTime|secrets)\b[(.]"
)
_REPEATS_WITH_CHANCE = 4
_REPEATS_OF_OLD_FAILURE = 2


_ONLY_COMMENTS = "the change alters no code, only comments, layout or tests"
_STILL_FAILS = "a test that checks the same call failed on the base, and still fails"
_UNSTEADY = "the tests do not give the same result twice, or read the source as text"


async def with_old_text(runs: Runs, change: Change, candidates: CandidateTests) -> str:
    """The change's tree, with the lines that it removed as comments."""
    texts = await in_thread(_with_other_texts, change, False)
    return await written_over(runs.clone, change.tree, {**texts, **candidates.focus})


async def prove(
    runs: Runs, change: Change, candidates: CandidateTests, after: TestRun, repeat: TestRun | None
) -> ProofResult:
    """`repeat` is a run of the candidates on the tree of `with_old_text`, if one was made."""
    if not candidates.tests:
        return ProofResult()
    steady = await _steady(runs, change, candidates, repeat)
    is_narrowed = candidates.focus or (candidates.only and runs.is_narrowed(runs.made[-1][1]))
    if not steady.tests and is_narrowed:
        # Some tests need the others around them, to fail or to pass.
        whole = await find_candidates(runs, change, after, narrow=False)
        whole = replace(whole, failed=[test for test in whole.failed if test in candidates.tests])
        if not whole.tests and not set(candidates.failed) & set(having(runs.base, "failed")):
            return ProofResult(needs_no_fix=True)
        steady = await _steady(runs, change, whole, None) if whole.tests else whole
    old_failures = having(runs.base, "failed", candidates.failed)
    flaky = [test for test in old_failures if test not in steady.tests and not change.judges]
    if not (change.edits or change.changes_unparsed_code or change.data):
        return ProofResult(why_not=_ONLY_COMMENTS, flaky=flaky)
    if not steady.tests:
        return ProofResult(why_not=_UNSTEADY, flaky=flaky)
    if await _old_test_still_fails(runs, change, after):
        return ProofResult(why_not=_STILL_FAILS, flaky=flaky)
    files = [*change.test_sources, *runs.files_of(steady.tests)][:MAX_TEST_FILES]
    sources = await read_files(runs.clone, change.tree, files)
    code = await in_thread(lambda: "\n".join(_test_code(change, sources)))
    return replace(await Mutation(runs, change, steady, code).check(), flaky=flaky)


async def _old_test_still_fails(runs: Runs, change: Change, after: TestRun) -> bool:
    """The base's own test of the bug, where a new test expects something else of the same call."""
    if not (failing := having(after, "failed", having(runs.base, "failed"))):
        return False
    changed = {function.name for edit in change.edits for function in edit.changed_functions}
    files = sorted({path for test in failing if (path := runs.file_of(test))})
    sources = await read_files(runs.clone, change.tree, files[:MAX_TEST_FILES])

    def find() -> bool:
        new = {
            call
            for file in change.tests
            for _, call in checked_calls(file.path, file.after, changed)
            - checked_calls(file.path, file.before, changed)
        }
        old = (checked_calls(path, data, changed) for path, data in sources.items())
        owners = {owner for calls in old for owner, call in calls if call in new}
        return not owners.isdisjoint(map(function_name, failing))

    return await in_thread(find)


def _test_code(change: Change, sources: Mapping[str, bytes]) -> list[str]:
    return [
        data.decode(errors="replace") if path in change.inline_tests else code_of(path, data)
        for path, data in sources.items()
    ]


def _with_other_texts(change: Change, code_before: bool) -> dict[str, bytes]:
    files = (file for file in change.code if file.path not in change.inline_tests)
    texts = ((file.path, with_other_text(file, code_before=code_before)) for file in files)
    return {path: data for path, data in texts if data is not None}


async def _steady(
    runs: Runs, change: Change, candidates: CandidateTests, repeat: TestRun | None
) -> CandidateTests:
    """Those that pass and fail again. Each side has the other's text, which no result may need."""
    tests, failed = candidates.tests, list(candidates.failed)
    label = "Proving tests with the change, again"
    if not (repeat and outcomes(repeat).keys() >= set(tests)):
        repeat = await candidates.run(runs, label, await with_old_text(runs, change, candidates))
    if repeat.tests == {}:  # a linter refused the comments
        repeat = await candidates.run(runs, label, change.tree)
    tests = having(repeat, "passed", tests)

    unfixed = await change.new_tests_on_old_code(runs.clone) if failed else ""
    texts = await in_thread(_with_other_texts, change, True) if failed else {}
    for number in range(await _repeats(runs, change, candidates)):
        if number and tests:
            tests = having(await candidates.run(runs, label, change.tree), "passed", tests)
        if failed := [test for test in failed if test in tests]:
            tree = await written_over(runs.clone, unfixed, texts)
            run = await candidates.run(runs, "Proving tests on the base's code, again", tree)
            tests = [test for test in tests if test not in having(run, "passed", failed)]
    return replace(
        candidates,
        failed=[test for test in candidates.failed if test in tests],
        unloaded=[test for test in candidates.unloaded if test in tests],
    )


async def _repeats(runs: Runs, change: Change, candidates: CandidateTests) -> int:
    """More where the code names a source of chance, or where no test was written for the fix."""
    old = having(runs.base, "failed", candidates.failed)
    sources = await read_files(runs.clone, change.tree, runs.files_of(old)[:MAX_TEST_FILES])
    texts = [data.decode(errors="replace") for data in sources.values()]
    if any(map(_USES_CHANCE.search, [added_text([*change.judges, *change.code]), *texts])):
        return _REPEATS_WITH_CHANCE
    return _REPEATS_OF_OLD_FAILURE if old and runs.base.tests else 1
