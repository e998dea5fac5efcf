"""Runs one suite on the trees of a task, and keeps what each run was for."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from cloud_agents.agents.coder.evidence import BASE_RUN
from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.checkout.reports import TestOutcome, TestRun
from cloud_agents.checkout.search import Suite

WHOLE_SUITE = "the whole suite"
"""Stands for the tests of a suite that names none."""

# Broken code may never end.
_TIMES_AS_LONG = 5
_MIN_SECONDS = 60

RunCache = dict[tuple[Suite, str, tuple[str, ...]], TestRun]


class Runs:
    def __init__(self, task: PreparedTask, suite: Suite, base: TestRun, cache: RunCache) -> None:
        self.clone, self.testbed, self.suite, self.base = task.clone, task.testbed, suite, base
        self.made = [(BASE_RUN, base)]
        self._progress, self._cache = task.context.progress, cache
        self._files = dict(base.files)

    async def run(
        self,
        label: str,
        tree: str,
        only: Iterable[str] = (),
        *,
        again: bool = False,
        may_hang: bool = False,
    ) -> TestRun:
        """`may_hang` is for code with a bug in it, which gets less time."""
        # An exit code alone says nothing unless it is that of the same command.
        files = tuple(sorted(set(only))) if self.base.tests is not None else ()
        key = (self.suite, tree, files)
        if again or key not in self._cache:
            longest = max(run.seconds for _, run in self.made)
            seconds = max(_MIN_SECONDS, _TIMES_AS_LONG * longest) if may_hang else math.inf
            self._progress(f"{label}: running")
            self._cache[key] = await self.testbed.run(self.suite, tree, files, seconds, label=label)
            self._progress(f"{label}: {self._cache[key].summary()}")
        run = self._cache[key]
        if not any(label == earlier and run is made for earlier, made in self.made):
            self.made.append((label, run))
        self._files |= run.files
        return run

    def file_of(self, test: str) -> str | None:
        return self._files.get(test)

    def files_of(self, tests: Collection[str]) -> list[str]:
        """Empty, which stands for the whole suite, unless each test's file is known."""
        files = [self._files.get(test) for test in tests]
        return sorted(set(filter(None, files))) if all(files) else []

    def is_narrowed(self, run: TestRun) -> bool:
        return run.command != self.base.command


def outcomes(run: TestRun) -> Mapping[str, TestOutcome]:
    if run.tests is None:
        return {WHOLE_SUITE: "passed" if run.green else "failed"}
    return run.tests


def having(run: TestRun, outcome: TestOutcome, among: Sequence[str] | None = None) -> list[str]:
    results = outcomes(run)
    return [test for test in (results if among is None else among) if results.get(test) == outcome]


def is_under(test: str, group: str) -> bool:
    """Whether `group` is the test, or the file, folder, class or parent test that holds it."""
    return group in (test, ".") or test.startswith(
        tuple(group + s for s in ("::", "/", " > ", "["))
    )


def without_parameters(test: str) -> str:
    return test.partition("[")[0]


def function_name(test: str) -> str:
    """Without the file, the classes and the parameters."""
    return without_parameters(test).rpartition("::")[2].rpartition(" > ")[2]
