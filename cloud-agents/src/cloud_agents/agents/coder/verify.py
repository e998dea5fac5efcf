"""Verify: check a change against the Coder's policy, and run the tests that judge it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cloud_agents.agents.coder.branch import Commit
from cloud_agents.agents.coder.evidence import DraftReason, Evidence, SuiteEvidence
from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.checkout.changes import MAX_BYTES, FileChange, changed_paths, read_changes
from cloud_agents.checkout.clone import Clone, Files
from cloud_agents.checkout.reports import TestRun
from cloud_agents.checkout.search import Suite
from cloud_agents.redact import Redactor
from cloud_agents.settings.groups import CoderSettings
from cloud_agents.text import named, printable

MAX_FILES = 500
UNFINISHED = "The model stopped without saying that it was done"

_WORKFLOWS = ".github/workflows/"


@dataclass(frozen=True)
class VerifiedChange:
    """A tree, what its test runs showed, and the model's description of it."""

    tree: str
    title: str
    description: str
    evidence: Evidence
    unfinished: str | None = None
    """Why the model's work may be incomplete."""

    @property
    def draft_reasons(self) -> list[DraftReason]:
        unfinished = [DraftReason(self.unfinished)] if self.unfinished else []
        return [*self.evidence.draft_reasons, *unfinished]


class Verifier:
    """Judges a tree by each suite that it affects."""

    def __init__(self, task: PreparedTask) -> None:
        self._task = task
        self._verifiers: dict[Suite, _SuiteVerifier] = {}

    async def verify(self, tree: str) -> Evidence:
        task, clone = self._task, self._task.clone
        changes = await read_changes(clone, await clone.files(task.base), await clone.files(tree))
        found = []
        for suite in await task.testbed.suites_affected_by(change.path for change in changes):
            verifier = self._verifiers.setdefault(suite, _SuiteVerifier(task, suite))
            found.append(await verifier.verify(tree, changes))
        return Evidence(found)

    async def verify_pushed(self, pushed: Commit) -> VerifiedChange:
        """Verify the branch's tip, and keep the wording of the commit that was pushed."""
        self._task.context.progress("The work is already pushed: measuring the branch again")
        tree = self._task.branch.commits[0].tree
        unfinished = UNFINISHED if pushed.trailer and pushed.trailer.unfinished else None
        evidence = await self.verify(tree)
        return VerifiedChange(tree, pushed.title, pushed.description, evidence, unfinished)


class _SuiteVerifier:
    """Runs tests on fresh exports, never in the model's checkout, and caches the runs by tree."""

    def __init__(self, task: PreparedTask, suite: Suite) -> None:
        self._clone = task.clone
        self._suite = suite
        self._base = task.base
        self._testbed = task.testbed
        self._context = task.context
        self._runs: dict[tuple[str, tuple[str, ...]], TestRun] = {}
        if suite.base:
            self._runs[task.base, ()] = suite.base

    async def verify(self, tree: str, changes: Sequence[FileChange]) -> SuiteEvidence:
        testbed, clone = self._testbed, self._clone
        config = [c.path for c in changes if testbed.changes_test_config(c.path, c.before, c.after)]
        tests = [change for change in changes if testbed.is_test(change.path)]
        written = [change.path for change in tests if change.after is not None]
        deleted = [change.path for change in tests if change.after is None]

        evidence = SuiteEvidence(
            name=self._suite.project.name if testbed.projects[1:] else "",
            setup_failure=None if self._suite.base else self._suite.problem,
            changed_tests=tuple(written),
            deleted_test_files=tuple(map(printable, deleted)),
            changed_config=tuple(map(printable, config)),
        )
        if not (base := self._suite.base):
            return evidence
        after = await self._run("Suite with the change", tree)
        before = await self._without_the_fix(tree, written, config) if written or config else None
        evidence = replace(evidence, base=base, before=before, after=after)

        # Each extra run is made only if it can change the result.
        if evidence.renamed:
            again = await self._run("Suite on the base, again", self._base, repeat=True)
            evidence = replace(evidence, base_again=again)
        edited = config or any(change.before is not None for change in tests)
        fixed = evidence.base_failures_fixed
        if fixed and (edited or (before and _passes_any(before, fixed))):
            unedited = await clone.graft(tree, self._base, [*written, *deleted, *config])
            run = await self._run("The base's tests with the change", unedited)
            evidence = replace(evidence, with_base_tests=run)
        if config and evidence.status == "passed":
            unconfigured = await clone.graft(tree, self._base, config)
            run = await self._run("The change under the base's configuration", unconfigured)
            evidence = replace(evidence, with_base_config=run)
        return evidence

    async def _without_the_fix(self, tree: str, written: list[str], config: list[str]) -> TestRun:
        """Test configuration is applied with the tests, so that it cannot count as the fix."""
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
        run = await self._testbed.run(self._suite, tree, only)
        self._context.progress(f"{label}: {run.summary()}")
        self._runs.setdefault(key, run)
        return run


def _passes_any(run: TestRun, tests: list[str]) -> bool:
    """A file that failed to load is not listed once it loads, so look for what still fails."""
    return not set(tests) <= set(run.named("failed")) if run.tests else run.exit_code == 0


async def policy_violation(
    clone: Clone, old: Files, new: Files, settings: CoderSettings
) -> str | None:
    """Why the model's change may not be pushed, whatever the tests show."""
    paths = changed_paths(old, new)
    if len(paths) > MAX_FILES:
        return f"it changes {len(paths)} files, and the limit is {MAX_FILES}: {named(paths)}"
    sizes = {path: new[path].size if path in new else 0 for path in paths}
    if sum(sizes.values()) > MAX_BYTES:
        largest = sorted(paths, key=lambda path: -sizes[path])
        return f"its files hold more than {MAX_BYTES // 2**20} MiB: {named(largest, 3)}"
    workflows = [path for path in paths if _affects_workflows(path.lower())]
    if workflows and not settings.allow_workflow_changes:
        return f"it changes {named(workflows)}, and ALLOW_WORKFLOW_CHANGES is not set"
    changes, redactor = await read_changes(clone, old, new), settings.redactor
    leaks = await asyncio.to_thread(lambda: [c.path for c in changes if _adds_secret(c, redactor)])
    if leaks:
        return f"it puts one of this server's secrets in {named(leaks)}"
    return None


def _affects_workflows(path: str) -> bool:
    """A symbolic link in place of `.github` would replace the workflows too."""
    return path.startswith(_WORKFLOWS) or _WORKFLOWS.startswith(f"{path}/")


def _adds_secret(change: FileChange, redactor: Redactor) -> bool:
    holds_secret = redactor.holds_secret
    before, after = (
        (side or b"").decode(errors="replace") for side in (change.before, change.after)
    )
    if holds_secret(before):  # a file that had it already may still be edited
        after = "\n".join(set(after.splitlines()) - set(before.splitlines()))
    return holds_secret(after) or (change.before is None and holds_secret(change.path))
