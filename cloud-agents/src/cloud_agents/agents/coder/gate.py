"""Runs the tests that a change is judged by, each on a fresh export."""

from collections.abc import Sequence
from dataclasses import replace

from cloud_agents.agents.coder.evidence import Evidence
from cloud_agents.agents.coder.stopwatch import Stopwatch
from cloud_agents.checkout.changes import read_changes
from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.run import TestRun
from cloud_agents.checkout.testbed import Testbed
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import printable


class Gate:
    def __init__(
        self, clone: Clone, base: str, testbed: Testbed, context: TaskContext, watch: Stopwatch
    ) -> None:
        self._clone = clone
        self._base = base
        self._testbed = testbed
        self._context = context
        self._watch = watch
        self._runs: dict[tuple[str, tuple[str, ...]], TestRun] = {}

    async def baseline(self) -> TestRun | None:
        """The suite on the base commit, if there is one that can run."""
        if self._testbed.test_command is None or self._testbed.setup_failure is not None:
            return None
        return await self._run("Suite on the base", self._base)

    async def measure(self, tree: str) -> Evidence:
        testbed, clone = self._testbed, self._clone
        changes = await read_changes(clone, await clone.files(self._base), await clone.files(tree))
        config = [c.path for c in changes if testbed.changes_test_config(c.path, c.before, c.after)]
        tests = [change for change in changes if testbed.is_test(change.path)]
        written = [change.path for change in tests if change.after is not None]
        deleted = [change.path for change in tests if change.after is None]

        evidence = Evidence(
            setup_failure=testbed.setup_failure,
            changed_tests=tuple(written),
            deleted_test_files=tuple(map(printable, deleted)),
            changed_config=tuple(map(printable, config)),
        )
        if not (base := await self.baseline()):
            return evidence
        after = await self._run("Suite with the change", tree)
        before = await self._without_the_fix(tree, written, config) if written or config else None
        evidence = replace(evidence, base=base, before=before, after=after)

        # Each further run is made only where its answer can change the result.
        if evidence.renamed:
            again = await self._run("Suite on the base, again", self._base, repeat=True)
            evidence = replace(evidence, base_again=again)
        edited = config or any(change.before is not None for change in tests)
        if evidence.cured and (edited or (before and _passes_any(before, evidence.cured))):
            unedited = await clone.graft(tree, self._base, [*written, *deleted, *config])
            run = await self._run("The base's tests with the change", unedited)
            evidence = replace(evidence, with_base_tests=run)
        if config and evidence.status == "passed":
            unconfigured = await clone.graft(tree, self._base, config)
            run = await self._run("The change under the base's configuration", unconfigured)
            evidence = replace(evidence, with_base_config=run)
        return evidence

    async def _without_the_fix(self, tree: str, written: list[str], config: list[str]) -> TestRun:
        """Configuration goes with the tests, so that it cannot pass for a fix."""
        unfixed = await self._clone.graft(self._base, tree, [*written, *config])
        base, after = self._runs[self._base, ()], self._runs[tree, ()]
        # A changed fixture can turn a failure in any other file into a pass.
        if base.exit_code == 0 and not config:
            run = await self._run("Changed tests on the base's code", unfixed, written)
            if run.command == base.command or run.exit_code in (0, None):
                return run
            # Those files may hold no tests of their own, or ones that fail whenever run alone.
            if run.tests:
                alone = await self._run("Changed tests with the change", tree, written)
                if set(alone.named("failed")) <= set(after.named("failed")):
                    return run
        return await self._run("Suite on the base's code", unfixed)

    async def _run(
        self, label: str, tree: str, only: Sequence[str] = (), *, repeat: bool = False
    ) -> TestRun:
        key = (tree, tuple(only))
        if not repeat and key in self._runs:
            return self._runs[key]
        self._context.progress(f"{label}: running")
        run = await self._testbed.run(lambda into: self._clone.export(tree, into), only)
        self._watch.add("tests", run.seconds)
        self._context.progress(f"{label}: {tally(run)}")
        self._runs.setdefault(key, run)
        return run


def _passes_any(run: TestRun, tests: list[str]) -> bool:
    """A file that failed to load is not listed once it loads, so look for what still fails."""
    return not set(tests) <= set(run.named("failed")) if run.tests else run.exit_code == 0


def tally(run: TestRun) -> str:
    if run.exit_code is None:
        return "stopped at a limit"
    if not run.tests:
        return f"exit code {run.exit_code}, no tests counted"
    counts = ((len(run.named(outcome)), outcome) for outcome in ("passed", "failed", "skipped"))
    return ", ".join(f"{count} {outcome}" for count, outcome in counts if count)
