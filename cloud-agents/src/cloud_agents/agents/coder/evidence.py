"""What the test runs showed, and the verdicts that follow. None rests on the model's word."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from cloud_agents.agents.coder.schemas import Proof, TestStatus
from cloud_agents.checkout.recipe import Recipe
from cloud_agents.checkout.reports import TestRun
from cloud_agents.repo_config import CONFIG_FILE

BASE_RUN = "Suite on the base"
BEFORE_RUN = "Changed tests on the base's code"
AFTER_RUN = "Suite on this commit"
_NEW_SUITE = '[tests]\ncommand = "<what runs the tests>"'
_SHOWN_FIRST = {BASE_RUN: -3, BEFORE_RUN: -2, AFTER_RUN: -1}

TestList = Literal[
    "fail_to_pass",
    "new_failures",
    "preexisting_failures",
    "flaky",
    "removed",
    "newly_skipped",
    "rewritten",
    "masked",
    "shielded",
    "dropped",
    "unrun_tests",
]


@dataclass(frozen=True)
class DraftReason:
    """Why a pull request has to be a draft."""

    text: str
    names: tuple[str, ...] = ()
    retryable: bool = False
    """It is the change's doing, so the model is told and may try again."""
    declarable: bool = False
    """It may be what the issue asks for. The model is told once, and may declare it."""
    error: str = ""
    config_lines: str = ""
    """What to put in the repository's configuration."""


@dataclass(frozen=True, kw_only=True)
class SuiteEvidence:
    name: str = ""
    """Of the project, if the repository has several."""
    config_lines: str = ""
    recipe: Recipe | None = None
    runs: Sequence[tuple[str, TestRun]] = ()
    cannot_start: str | None = None
    """Why it runs no test, on the base or on this commit."""
    base: TestRun | None = None
    after: TestRun | None = None
    """The suite on this commit, with each flaky test as it was when it passed."""

    new_failures: Sequence[str] = ()
    preexisting_failures: Sequence[str] = ()
    flaky: Sequence[str] = ()
    hides_failures: bool = False
    malformed: Sequence[str] = ()
    """Changed files that do not parse, and that no test loads."""

    declared: Mapping[str, str] = field(default_factory=dict)
    """The model's reason for each changed expectation. These tests are in no list below."""
    rewritten: Sequence[str] = ()
    """The base's version fails on this commit's code."""
    removed: Sequence[str] = ()
    newly_skipped: Sequence[str] = ()
    dropped: Sequence[str] = ()
    """The model wrote them, saw them fail, and took them away."""
    has_dropped: bool = False
    """Counts the declared ones too."""
    masked: Sequence[str] = ()
    """They fail, and the change's configuration leaves them out."""
    shielded: Sequence[str] = ()
    """Old tests that the change breaks, and that pass only under its configuration."""
    old_output: str = ""

    unrun_files: Sequence[str] = ()
    unrun_tests: Sequence[str] = ()
    fail_to_pass: Sequence[str] = ()
    why_no_proof: str = ""
    passes_without_fix: bool = False

    @property
    def status(self) -> TestStatus:
        if self.cannot_start is not None or not self.after:
            return "failed"
        ran = self.after.tests is None or self.after.named("passed")
        return "passed" if self.after.green and ran and self.no_new_failures else "failed"

    @property
    def no_new_failures(self) -> bool:
        return not any(self._failures())

    @property
    def proof(self) -> Proof:
        if self.cannot_start is not None:
            return "not_run"
        if self.fail_to_pass:
            return "fails_before_passes_after"
        return "tests_pass_without_fix" if self.passes_without_fix else "no_new_test"

    @property
    def new_load_errors(self) -> dict[str, str]:
        if not (self.base and self.after):
            return {}
        errors = self.after.load_errors.items()
        return {path: error for path, error in errors if path not in self.base.load_errors}

    @property
    def failure_output(self) -> str:
        if self.cannot_start is not None or not self.after:
            return self.cannot_start or ""
        if not self.after.green:
            return self.after.output
        return self.old_output if self.status == "failed" else ""

    @property
    def draft_reasons(self) -> list[DraftReason]:
        found = list(self._failures())
        if self.declared:
            text = "The change alters what tests expected, which a person must accept"
            found.append(DraftReason(text, tuple(self.declared)))
        if self.unrun_tests:
            text = "Changed tests never ran, because they were skipped or left out"
            found.append(DraftReason(text, tuple(self.unrun_tests), config_lines=self.config_lines))
        return found

    def _failures(self) -> Iterator[DraftReason]:
        if self.cannot_start is not None or not (self.base and self.after):
            text = f"The tests{f' of {self.name}' * bool(self.name)} cannot start, so none ran"
            yield DraftReason(text, error=self.cannot_start or "", config_lines=self.config_lines)
            return
        if self.after.tests is not None and self.new_failures:
            text = "Tests fail that did not fail before"
            yield DraftReason(text, tuple(self.new_failures), retryable=True)
        if errors := self.new_load_errors:
            text, error = "These could not be loaded or built", next(iter(errors.values()))
            yield DraftReason(text, tuple(errors), retryable=True, error=error)
        for text, names in (
            ("Tests fail as the base has them", self.rewritten),
            ("Tests or their cases were removed, or no longer run", self.removed),
            ("Tests are newly skipped", self.newly_skipped),
            ("The model dropped tests of its own that still fail", self.dropped),
        ):
            if names:
                yield DraftReason(text, tuple(names), retryable=True, declarable=True)
        if self.masked:
            text = "The changed configuration hides failing tests"
            yield DraftReason(text, tuple(self.masked), retryable=True)
        if self.malformed:
            text = "These have a syntax error, though no test loads them"
            yield DraftReason(text, tuple(self.malformed), retryable=True)
        if self.hides_failures:
            yield DraftReason("The run hid a test that was planted to fail", retryable=True)
        if reason := _fault(self.base, self.after) or _idle(self.after, self.config_lines):
            yield reason


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Of all the suites that a change affects, and of its text."""

    suites: Sequence[SuiteEvidence]
    emptied: Sequence[str] = ()
    tests_without_suite: Sequence[str] = ()
    """Test files that it adds to a repository with no suite."""
    suspicious: Sequence[str] = ()
    """Code that detects the test runner, alters the run, or exits."""
    changed_config: Sequence[str] = ()
    changes_own_config: bool = False
    dropped_earlier: bool = False
    """An earlier task on this branch dropped failing tests, which no commit holds."""
    conflicts: Sequence[str] = ()
    """The files in which the model resolved a merge."""
    lost_in_merge: Sequence[str] = ()
    lost_in_earlier_merge: bool = False
    added_dependencies: Sequence[str] = ()
    not_fetched: Sequence[str] = ()
    """The submodules and LFS content that every run lacked, and why."""
    expectations_diff: str = ""
    """The edits to old tests, where their old versions fail."""

    def tests(self, kind: TestList) -> list[str]:
        return [test for suite in self.suites for test in getattr(suite, kind)]

    @property
    def runs(self) -> list[tuple[str, TestRun]]:
        return [
            (f"{label} ({suite.name})" if suite.name else label, run)
            for suite in self.suites
            for label, run in sorted(suite.runs, key=lambda pair: _SHOWN_FIRST.get(pair[0], 0))
        ]

    @property
    def status(self) -> TestStatus:
        if not self.suites:
            return "skipped"
        passed = all(suite.status == "passed" for suite in self.suites)
        return "passed" if passed and not self.emptied else "failed"

    @property
    def no_new_failures(self) -> bool | None:
        """None where no test ran."""
        if all(suite.cannot_start is not None for suite in self.suites):
            return None
        return not self.emptied and all(suite.no_new_failures for suite in self.suites)

    @property
    def proof(self) -> Proof:
        found: list[Proof] = ["not_run", *(suite.proof for suite in self.suites)]
        best = min(found, key=get_args(Proof).index)
        return "no_new_test" if self.tests("fail_to_pass") and not self.fail_to_pass else best

    @property
    def fail_to_pass(self) -> list[str]:
        """Nothing is proven by a run that the code may have steered."""
        return [] if self.suspicious else self.tests("fail_to_pass")

    @property
    def why_no_proof(self) -> str:
        """Set where a test fails without the change, and yet proves nothing."""
        if self.tests("fail_to_pass"):
            return "the code may behave differently under test" if self.suspicious else ""
        return next((suite.why_no_proof for suite in self.suites if suite.why_no_proof), "")

    @property
    def preexisting_failures(self) -> list[str]:
        return self.tests("preexisting_failures")

    @property
    def has_dropped(self) -> bool:
        return self.dropped_earlier or any(suite.has_dropped for suite in self.suites)

    @property
    def rewritten(self) -> list[str]:
        found = dict.fromkeys([*self.tests("rewritten"), *self.emptied])
        return [test for test in found if test not in self.tests("shielded")]

    @property
    def masked(self) -> list[str]:
        shielded = [test for test in self.tests("shielded") if test not in self.declared]
        return list(dict.fromkeys([*self.tests("masked"), *shielded]))

    @property
    def old_load_errors(self) -> list[str]:
        """The files that do not load, with or without the change."""
        return [
            path
            for suite in self.suites
            for path in (suite.after.load_errors if suite.after else ())
            if path not in suite.new_load_errors
        ]

    @property
    def declared(self) -> dict[str, str]:
        return {test: why for suite in self.suites for test, why in suite.declared.items()}

    @property
    def unrun_files(self) -> list[str]:
        """Changed test files that no suite runs."""
        first, *others = [suite.unrun_files for suite in self.suites] or [()]
        return [path for path in first if all(path in files for files in others)]

    @property
    def failure_output(self) -> str:
        return "\n".join(filter(None, (suite.failure_output for suite in self.suites)))

    @property
    def draft_reasons(self) -> list[DraftReason]:
        found = [reason for suite in self.suites for reason in suite.draft_reasons]
        if self.emptied:
            found.append(DraftReason("Tests were emptied", tuple(self.emptied), retryable=True))
        if self.suspicious:
            text = "The change has code that can steer a test run"
            found.append(DraftReason(text, tuple(self.suspicious), retryable=True))
        if files := self.unrun_files:
            text = "Changed tests never ran, because the test command does not reach them"
            found.append(DraftReason(text, tuple(files), config_lines=self.suites[0].config_lines))
        if self.dropped_earlier:
            text = "The model dropped failing tests of its own earlier, which a person must accept"
            found.append(DraftReason(text))
        if self.lost_in_merge:
            text = "The merge undoes changes that the target branch made"
            found.append(DraftReason(text, tuple(self.lost_in_merge), retryable=True))
        if self.lost_in_earlier_merge:
            text = "An earlier merge undid changes of the target branch, which a person must accept"
            found.append(DraftReason(text))
        if files := list(self.tests_without_suite):
            text = "Changed tests never ran, because the base has no test command"
            found.append(DraftReason(text, tuple(files), config_lines=_NEW_SUITE))
        if self.changes_own_config:
            found.append(
                DraftReason(f"{CONFIG_FILE} changed, which decides how later work is tested")
            )
        return list(dict.fromkeys(found))


def _fault(base: TestRun, after: TestRun) -> DraftReason | None:
    """What is wrong with the run as a whole. The model is not blamed for what the base shares."""
    if after.exit_code is None:
        return DraftReason("A limit stopped the suite", retryable=base.exit_code is not None)
    if after.fault:
        return DraftReason(
            f"The results cannot be trusted: {after.fault}", retryable=not base.fault
        )
    if after.tests == {} and base.tests and not after.load_errors:
        return DraftReason("The suite counts no test, and the base counted some", retryable=True)
    if not after.exit_code or after.named("failed") or after.load_errors:
        return None
    shared = base.exit_code and not (base.named("failed") or base.load_errors)
    if not shared:
        text = f"The suite exits with {after.exit_code}, and names no failing test"
        return DraftReason(text, retryable=True)
    if after.tests is None:
        return DraftReason("The suite fails on the base too, and names no tests to compare")
    return None


def _idle(run: TestRun, config_lines: str) -> DraftReason | None:
    if run.tests is None or run.load_errors or run.named("passed") or run.named("failed"):
        return None
    return DraftReason("The suite ran no test", error=run.output, config_lines=config_lines)
