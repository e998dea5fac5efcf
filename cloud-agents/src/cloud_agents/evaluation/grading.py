"""Grades a patch by tests that its author never saw, in the sandbox."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.reports import TestOutcome, TestRun
from cloud_agents.checkout.testbed import Testbed, open_testbed
from cloud_agents.errors import AgentError
from cloud_agents.evaluation.cases import FixCase
from cloud_agents.evaluation.source import CaseRepository, PatchRejected, open_source
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext

_TESTS_NAMED = 3
_OUTPUT_CHARS = 500
_REPEAT_NUMBER = re.compile(r" #\d+$")


async def why_unresolved(
    patch: str, case: FixCase, sandbox: Sandbox, settings: Settings
) -> str | None:
    """Why the patch does not resolve the case. Raises if the case cannot be graded here."""
    async with open_source(case, settings) as (source, base):
        unfixed = await source.patched(base, case.test_patch, "test_patch")
        try:
            candidate = await source.patched(base, patch, "the patch")
        except PatchRejected as rejection:
            return str(rejection)
        test_files = await source.changed_paths(base, unfixed)
        context = TaskContext(case.instance_id, "eval")
        clone = Clone(source.git.folder)
        async with open_testbed(sandbox, clone, base, case.repo_name, context) as testbed:
            if not (suites := await testbed.suites_affected_by(test_files)):
                raise AgentError("the repository has no tests to run")
            suite = suites[0]
            if not (original := suite.base):
                raise AgentError(f"set-up failed: {suite.problem}")
            only = _files_to_run(case, test_files)
            before = await testbed.run(suite, unfixed, only)
            named = _files([*case.fail_to_pass, *(case.pass_to_pass or before.named("passed"))])
            # Whatever the patch did to the tests that grade it is undone.
            grading_files = {*test_files, *filter(testbed.is_test, named)}
            grading_files |= await _test_edits(source, base, candidate, case, testbed)
            graded = await source.overlaid(candidate, unfixed, grading_files)
            after = await testbed.run(suite, graded, only)
            if not before.tests and not after.tests:
                # The suite finishes without the new tests, so the bug is a hang, and is not fixed.
                if after.exit_code is None and original.tests:
                    return f"still hits a limit: `{after.command}`"
                output = before.output[-_OUTPUT_CHARS:]
                raise AgentError(f"`{before.command}` reported no test: {output}")
            pass_to_pass = (
                before.named("passed") if case.pass_to_pass is None else case.pass_to_pass
            )
            was, now = _OutcomeIndex(before), _OutcomeIndex(after)
            _require_gradable(case, was)
            if case.pass_to_pass is None and (not before.tests or before.load_errors):
                # The new tests hang, or import what only the fix adds, and so hid the old ones.
                pass_to_pass += [
                    test for test in original.named("passed") if now.of(test) and not was.of(test)
                ]
    return _compare(case.fail_to_pass, pass_to_pass, was, now)


async def _test_edits(
    source: CaseRepository, base: str, candidate: str, case: FixCase, testbed: Testbed
) -> set[str]:
    """The tests, fixtures and test configuration that the candidate changes."""
    paths = set(await source.changed_paths(base, candidate))
    # What the true fix changes is code, even with a name such as `werkzeug/test.py`.
    with suppress(PatchRejected):
        true_fix = await source.patched(base, case.patch, "patch")
        paths -= set(await source.changed_paths(base, true_fix))
    return {
        path
        for path in paths
        if testbed.is_test(path)
        or testbed.changes_test_config(
            path, await source.read(base, path), await source.read(candidate, path)
        )
    }


def _files(tests: Sequence[str]) -> list[str]:
    return sorted({test.partition("::")[0] for test in tests if "::" in test})


def _files_to_run(case: FixCase, test_files: Sequence[str]) -> Sequence[str]:
    """With none, the whole suite runs."""
    if case.pass_to_pass is None:
        return ()
    return _files([*case.fail_to_pass, *case.pass_to_pass]) or test_files


def _require_gradable(case: FixCase, was: "_OutcomeIndex") -> None:
    """Checked for every patch: a case that can pass but never fail would hide wrong proofs."""
    if all(map(was.passed, case.fail_to_pass)):
        raise AgentError("FAIL_TO_PASS passes here without any fix")
    if never := [test for test in case.pass_to_pass or () if not was.ran_without_failing(test)]:
        raise AgentError(
            f"PASS_TO_PASS does not pass here even before the fix: {_first_few(never)}"
        )


def _compare(
    fail_to_pass: Sequence[str],
    pass_to_pass: Sequence[str],
    was: "_OutcomeIndex",
    now: "_OutcomeIndex",
) -> str | None:
    if absent := [test for test in fail_to_pass if not now.of(test)]:
        return f"did not run: {_first_few(absent)}"
    if failing := [test for test in fail_to_pass if not now.passed(test)]:
        return f"still fails: {_first_few(failing)}"
    broken = [
        t
        for t in pass_to_pass
        if not now.ran_without_failing(t) or (was.passed(t) and not now.passed(t))
    ]
    return f"no longer passes: {_first_few(broken)}" if broken else None


def _first_few(tests: Sequence[str]) -> str:
    more = f" and {len(tests) - _TESTS_NAMED} more" if len(tests) > _TESTS_NAMED else ""
    return ", ".join(tests[:_TESTS_NAMED]) + more


class _OutcomeIndex:
    """A run's outcomes, looked up by any of the names that a case may use for a test."""

    def __init__(self, run: TestRun) -> None:
        self._by_name: dict[str, set[TestOutcome]] = defaultdict(set)
        self._by_alias: dict[str, set[TestOutcome]] = defaultdict(set)
        for test, outcome in (run.tests or {}).items():
            whole = _REPEAT_NUMBER.sub("", test)
            path, bracket, parameters = whole.partition("[")
            function = path.rpartition("::")[2] + bracket + parameters
            for name in (test, whole):
                self._by_name[_dotted(name)].add(outcome)
            # SWE-bench cuts an id at its first space, and may give only the function.
            for alias in (whole.partition(" ")[0], function):
                self._by_alias[_dotted(alias)].add(outcome)

    def of(self, test: str) -> set[TestOutcome]:
        name = _dotted(test)
        return self._by_name.get(name) or self._by_alias.get(name, set())

    def passed(self, test: str) -> bool:
        return self.ran_without_failing(test) and "passed" in self.of(test)

    def ran_without_failing(self, test: str) -> bool:
        """An expected failure is reported as skipped, and SWE-bench lists those as passing."""
        return bool(self.of(test)) and "failed" not in self.of(test)


def _dotted(test: str) -> str:
    """pytest's report has `a.b.C::t` for `a/b.py::C::t`, if `C` inherits it from another file."""
    file, python, rest = test.partition(".py::")
    return (f"{file.replace('/', '.')}.{rest}" if python else test).replace("::", ".")
