"""What the test runs show. Nothing here relies on what the model says."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from cloud_agents.agents.coder.schemas import Proof, TestStatus
from cloud_agents.checkout.reports import TestOutcome, TestRun


@dataclass(frozen=True)
class DraftReason:
    """Why a pull request has to be a draft."""

    text: str
    names: tuple[str, ...] = ()
    retryable: bool = False
    """The model is told, and may try again."""


@dataclass(frozen=True, kw_only=True)
class SuiteEvidence:
    name: str = ""
    """Of the project, if the repository has several."""
    base: TestRun | None = None
    """The suite on the base commit. None, like the other runs, where there is none to run."""
    before: TestRun | None = None
    """The new and changed tests on the base's code. None where no test changed."""
    after: TestRun | None = None
    """The suite on the commit that is pushed."""
    base_again: TestRun | None = None
    """Only where tests went missing, to tell which names differ from run to run."""
    with_base_tests: TestRun | None = None
    """The commit's code with the base's tests and configuration, where a failure went away."""
    with_base_config: TestRun | None = None
    """The commit under the base's test configuration, where that changed."""
    setup_failure: str | None = None
    changed_tests: tuple[str, ...] = ()
    """Test files and their data that were added or edited."""
    deleted_test_files: tuple[str, ...] = ()
    changed_config: tuple[str, ...] = ()

    @property
    def runs(self) -> list[tuple[str, TestRun]]:
        labelled = (
            ("Suite on the base", self.base),
            ("Suite on the base, again", self.base_again),
            ("Changed tests on the base's code", self.before),
            ("The base's tests on this commit's code", self.with_base_tests),
            ("This commit under the base's configuration", self.with_base_config),
            ("Suite on this commit", self.after),
        )
        return [
            (f"{label} ({self.name})" if self.name else label, run)
            for label, run in labelled
            if run
        ]

    @property
    def status(self) -> TestStatus:
        if self.after is None:
            return "skipped" if self.setup_failure is None else "failed"
        ran = self.after.tests is None or self.after.named("passed")
        lost = self.removed or self.newly_skipped or self.rewritten or self.masked
        return "passed" if _succeeded(self.after) and ran and not lost else "failed"

    @property
    def failure_output(self) -> str:
        """The output of the run that makes the status `failed`."""
        run = self.after
        if self.rewritten or self.masked:
            run = self.with_base_tests if self.rewritten else self.with_base_config
        return run.output if run and self.status == "failed" else self.setup_failure or ""

    @property
    def proof(self) -> Proof:
        if self.after is None:
            return "not_run"
        if self._fixes_a_failure(self.after):
            return "fails_before_passes_after"
        return "tests_pass_without_fix" if self._new_tests_pass_anyway() else "no_new_test"

    @cached_property
    def fail_to_pass(self) -> list[str]:
        """Tests that fail on the base's code and pass on this commit."""
        failing = {test for test, result in self._unfixed.items() if result == "failed"}
        rewritten = set(self.rewritten)
        return [
            test
            for test, result in _tests(self.after).items()
            if result == "passed"
            and self._before.get(test) != "passed"
            and not failing.isdisjoint([test, *_parents(test)])
            and rewritten.isdisjoint([test, *_parents(test)])
        ]

    @cached_property
    def new_failures(self) -> list[str]:
        return [test for test in _failed(self.after) if self._base.get(test) != "failed"]

    @cached_property
    def preexisting_failures(self) -> list[str]:
        return [test for test in _failed(self.after) if self._base.get(test) == "failed"]

    @cached_property
    def removed(self) -> list[str]:
        if not self._base:  # with no names to compare, only deleted files can be detected
            return list(self.deleted_test_files) if self.after else []
        again = self.base_again and self.base_again.tests
        random = {test for test in self.renamed if again and test not in again}
        return [test for test in self._missing if test not in random]

    @cached_property
    def renamed(self) -> list[str]:
        """Missing tests that as many new ones replace, as when a name holds a random value."""
        had, has = (Counter(map(_test_group, _tests(run))) for run in (self.base, self.after))
        return [test for test in self._missing if has[_test_group(test)] >= had[_test_group(test)]]

    @cached_property
    def newly_skipped(self) -> list[str]:
        ran = {test for test, result in self._base.items() if result != "skipped"}
        # A file that did not load may have held a skip all along.
        as_written = _tests(self.with_base_tests or self.after)
        running = {
            p for t, result in as_written.items() if result != "skipped" for p in _parents(t)
        }

        def ran_before(test: str) -> bool:
            parents = ran.intersection(_parents(test))
            old_skip = as_written.get(test) == "skipped" and parents <= running
            return test in ran or (bool(parents) and not old_skip)

        return list(filter(ran_before, self.after.named("skipped") if self.after else []))

    @cached_property
    def base_failures_fixed(self) -> list[str]:
        """The base's failures that are gone. If the suite names no tests, its command."""
        if not (self.base and self.after):
            return []
        if self.base.tests is None or self.base.exit_code is None:
            return (
                [self.base.command] if _succeeded(self.after) and not _succeeded(self.base) else []
            )
        kept, after = _tests_and_parents(self.after), _tests(self.after)
        return [t for t in _failed(self.base) if t in kept and after.get(t, "passed") == "passed"]

    @cached_property
    def rewritten(self) -> list[str]:
        """Tests that failed, and pass only since they or their configuration were changed."""
        if not (run := self.with_base_tests):
            return []
        if self.base_failures_fixed == [run.command]:
            return [] if _succeeded(run) else self.base_failures_fixed
        fixed = set(self.base_failures_fixed)
        loaded, tests = _tests_and_parents(run), _tests(run)
        still = [
            t
            for t in self.base_failures_fixed
            if t not in loaded or tests.get(t, "passed") != "passed"
        ]
        hidden = [
            test
            for test in _failed(run)
            if not fixed.isdisjoint(_parents(test)) and _tests(self.after).get(test) != "failed"
        ]
        return still + hidden

    @cached_property
    def masked(self) -> list[str]:
        """Tests that the change's configuration leaves out, or makes pass with no fix."""
        if not (run := self.with_base_config) or _succeeded(run):
            return []
        if not _failed(run):
            return [run.command]
        present, after = _tests_and_parents(self.after), _tests(self.after)
        proven = {name for test in self.fail_to_pass for name in (test, *_parents(test))}

        def needs_new_config(test: str) -> bool:
            # ERROR is pytest's word for a test that could not start, e.g. a missing fixture.
            unstarted = test.startswith(self.changed_tests) and f"ERROR {test}" in run.output
            passes = test in present and after.get(test, "passed") == "passed"
            return passes and (unstarted or test in proven)

        return [t for t in _failed(run) if not needs_new_config(t)]

    @cached_property
    def draft_reasons(self) -> list[DraftReason]:
        named = (
            ("Tests fail that did not fail before", self.new_failures, True),
            ("Tests were removed, or no longer run", self.removed, True),
            ("Tests are newly skipped", self.newly_skipped, True),
            ("Tests still fail as the base has them", self.rewritten, True),
            ("Tests fail under the base's configuration", self.masked, True),
            ("Test configuration changed", self.changed_config, False),
        )
        found = [
            DraftReason(text, tuple(names), retryable) for text, names, retryable in named if names
        ]
        if self.setup_failure is not None:
            found.append(DraftReason("Set-up failed, so nothing was tested"))
        elif self.after and self.after.exit_code is None:
            found.append(DraftReason("A limit stopped the suite", retryable=True))
        elif self.after and self.after.exit_code and not _failed(self.after):
            text = f"The suite exits with {self.after.exit_code}, and names no failing test"
            found.append(DraftReason(text, retryable=True))
        return found

    @cached_property
    def _base(self) -> Mapping[str, TestOutcome]:
        return _tests(self.base)

    @cached_property
    def _before(self) -> Mapping[str, TestOutcome]:
        return _tests(self.before)

    @cached_property
    def _missing(self) -> list[str]:
        kept = _tests_and_parents(self.after)
        return [test for test in self._base if test not in kept]

    @cached_property
    def _unfixed(self) -> Mapping[str, TestOutcome]:
        return {**self._base, **self._before}

    def _fixes_a_failure(self, after: TestRun) -> bool:
        unfixed = self.before or self.base
        if unfixed and not unfixed.tests:  # it gave no report, so only its exit code counts
            if after.tests is None:
                return not _succeeded(unfixed) and self.status == "passed"
            new = self.before is None or set(after.named("passed")) - set(self._base)
            return not _succeeded(unfixed) and bool(new) and self.status == "passed"
        return bool(self.fail_to_pass)

    def _new_tests_pass_anyway(self) -> bool:
        """False too where they fail on both sides: such a test shows nothing either way."""
        if self.before is None or not self.changed_tests:
            return False
        if not self.before.tests:
            return _succeeded(self.before)
        failing = set(_failed(self.before)) - set(_failed(self.base))
        return bool(self.before.named("passed")) and not failing


@dataclass(frozen=True)
class Evidence:
    """Of all the suites that a change affects."""

    suites: Sequence[SuiteEvidence]

    @property
    def runs(self) -> list[tuple[str, TestRun]]:
        return [run for suite in self.suites for run in suite.runs]

    @property
    def status(self) -> TestStatus:
        worst_first: list[TestStatus] = ["failed", "passed", "skipped"]
        return min((s.status for s in self.suites), key=worst_first.index, default="skipped")

    @property
    def proof(self) -> Proof:
        return min((s.proof for s in self.suites), key=get_args(Proof).index, default="not_run")

    @property
    def failure_output(self) -> str:
        return "\n".join(filter(None, (suite.failure_output for suite in self.suites)))

    @property
    def draft_reasons(self) -> list[DraftReason]:
        return list(dict.fromkeys(r for suite in self.suites for r in suite.draft_reasons))

    @property
    def fail_to_pass(self) -> list[str]:
        return [test for suite in self.suites for test in suite.fail_to_pass]

    @property
    def preexisting_failures(self) -> list[str]:
        return [test for suite in self.suites for test in suite.preexisting_failures]


def _tests(run: TestRun | None) -> Mapping[str, TestOutcome]:
    """A file that did not load stands for its tests, as a failure."""
    return {**(run.tests or {}), **dict.fromkeys(run.load_errors, "failed")} if run else {}


def _failed(run: TestRun | None) -> list[str]:
    return [*run.named("failed"), *run.load_errors] if run else []


def _succeeded(run: TestRun) -> bool:
    return run.green


def _tests_and_parents(run: TestRun | None) -> set[str]:
    """A file that did not load is reported as one test; once it loads, its tests represent it."""
    return {name for test in _tests(run) for name in (test, *_parents(test))}


def _test_group(test: str) -> str:
    """The function of a parametrized case. Of any other test, the file or class."""
    function, parametrized, _ = test.partition("[")
    return function if parametrized else test.rpartition("::")[0]


def _parents(test: str) -> Iterator[str]:
    """The file and the classes that a test is in, as they would be named if they did not load."""
    file = test.partition("::")[0]
    while test := test.rpartition("::")[0]:
        yield test
    while file := file.rpartition("/")[0]:
        yield file
    yield "."
