"""Puts the checks in order, for each suite that a change affects."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from cloud_agents.agents.coder.branch import BranchCommit
from cloud_agents.agents.coder.evidence import AFTER_RUN, DraftReason, Evidence, SuiteEvidence
from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.agents.coder.verify import (
    assertions,
    conflicts,
    inspection,
    planting,
    proof,
    regressions,
)
from cloud_agents.agents.coder.verify.candidates import CandidateTests, find_candidates
from cloud_agents.agents.coder.verify.change import Change, added_text, paths, read_change
from cloud_agents.agents.coder.verify.declarations import read_declarations, reason_for
from cloud_agents.agents.coder.verify.harness import scripts_run_by
from cloud_agents.agents.coder.verify.mutation import ProofResult
from cloud_agents.agents.coder.verify.runs import (
    RunCache,
    Runs,
    function_name,
    having,
    outcomes,
)
from cloud_agents.checkout.changes import FileChange, changed_paths
from cloud_agents.checkout.linting import LintResult
from cloud_agents.checkout.recipe import is_inside
from cloud_agents.checkout.reports import TestRun, error_excerpt
from cloud_agents.checkout.search import Suite
from cloud_agents.checkout.test_files import looks_like_test
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.text import printable
from cloud_agents.threads import in_thread

UNFINISHED = "The model stopped without saying that it was done"
_EARLIER_TREES = 20
_DIFFED_BYTES = 2**18


@dataclass(frozen=True)
class VerifiedChange:
    """A tree, what its test runs showed, and the model's description of it."""

    tree: str
    title: str
    description: str
    evidence: Evidence
    unfinished: str | None = None
    """Why the model's work may be incomplete."""
    lint: LintResult | None = None

    @property
    def draft_reasons(self) -> list[DraftReason]:
        unfinished = [DraftReason(self.unfinished)] if self.unfinished else []
        return [*self.evidence.draft_reasons, *unfinished]


class Verifier:
    """Runs tests on clean copies of a tree, never in the model's checkout."""

    def __init__(self, task: PreparedTask) -> None:
        self._task = task
        self._cache: RunCache = {}
        self._earlier: dict[str, regressions.EarlierTree] = {}
        # A revision answers for the tests that the pull request has already.
        revises = task.start != task.base and not task.pushed
        self._pushed = [regressions.EarlierTree(task.start, was_submitted=True)] * revises

    @property
    def failing_trees(self) -> list[regressions.EarlierTree]:
        return list(self._earlier.values())[-_EARLIER_TREES:]

    def saw_failure(self, tree: str, *, was_submitted: bool = False) -> None:
        """The model saw tests fail on this tree, and must not drop them later."""
        if was_submitted or tree not in self._earlier:
            self._earlier[tree] = regressions.EarlierTree(tree, was_submitted)

    async def verify(self, tree: str, description: str = "") -> Evidence:
        """`description` is read only for the changed expectations that it declares."""
        task, clone, testbed = self._task, self._task.clone, self._task.testbed
        changed = changed_paths(await clone.files(task.base), await clone.files(tree))
        suites = await testbed.suites_affected_by(changed)
        scripts = {
            suite: await scripts_run_by(clone, testbed, task.base, suite.recipe)
            for suite in suites
            if suite.recipe
        }
        every_script = [path for found in scripts.values() for path in found]
        change = await read_change(clone, testbed, task.base, tree, every_script)
        earlier = task.branch.commits if task.start != task.base else ()
        declared = read_declarations("\n".join([*(c.description for c in earlier), description]))
        found = [await self._check(s, change, scripts.get(s, ()), declared) for s in suites]
        if any(suite.new_failures for suite in found):
            self.saw_failure(tree, was_submitted=True)
        evidence = await in_thread(self._concluded, change, found)
        return replace(
            evidence,
            conflicts=task.merge.conflicts if task.merge else (),
            lost_in_merge=await conflicts.losing_target_changes(task, tree),
        )

    async def verify_pushed(self, pushed: BranchCommit) -> VerifiedChange:
        """Verify the branch's tip, and keep the wording of the commit that was pushed."""
        self._task.context.progress("The work is already pushed: measuring the branch again")
        tree = self._task.branch.commits[0].tree
        unfinished = UNFINISHED if pushed.is_unfinished else None
        evidence = await self.verify(tree)
        return VerifiedChange(tree, pushed.title, pushed.description, evidence, unfinished)

    async def _check(
        self, suite: Suite, change: Change, scripts: Sequence[str], declared: Mapping[str, str]
    ) -> SuiteEvidence:
        is_only_project = not self._task.testbed.projects[1:]
        evidence = SuiteEvidence(
            name="" if is_only_project else suite.project.name,
            config_lines=suite.config_lines(only_project=is_only_project),
            recipe=suite.recipe,
        )
        if not suite.base:
            return replace(evidence, cannot_start=suite.problem or "")
        runs = Runs(self._task, suite, suite.base, self._cache)
        after = await runs.run(AFTER_RUN, change.tree)
        evidence = replace(evidence, runs=runs.made)
        if after.tests is None and suite.problem and not after.green:
            return replace(evidence, cannot_start=suite.problem)
        if not (having(after, "passed") or having(after, "failed")) and suite.problem:
            return replace(evidence, cannot_start=suite.problem)
        after, flaky = await regressions.retry_failures(runs, change, after)
        new = regressions.new_failures(suite.base, after)
        evidence = replace(
            evidence,
            base=suite.base,
            after=after,
            flaky=flaky,
            new_failures=new,
            preexisting_failures=[test for test in after.named("failed") if test not in new],
        )
        if after.fault and after.exit_code == 0 and not after.tests:  # it left before any test
            return replace(evidence, removed=[*(suite.base.tests or ())])
        if after.exit_code is None or after.fault:
            return evidence
        change.note_dependencies(runs.testbed.added_dependencies(change.tree))
        candidates = await find_candidates(runs, change, after)
        evidence = await self._check_old_tests(evidence, runs, change, after, candidates, declared)
        return await self._check_new_tests(evidence, runs, change, after, candidates, scripts)

    async def _check_old_tests(
        self,
        evidence: SuiteEvidence,
        runs: Runs,
        change: Change,
        after: TestRun,
        candidates: CandidateTests,
        declared: Mapping[str, str],
    ) -> SuiteEvidence:
        old = await regressions.run_old_tests(runs, change, after, evidence.flaky)
        masked = await regressions.masked_tests(runs, change, after, has_fix=bool(candidates.tests))
        # Of the tests in a file that did not load, at least one must be new.
        failed_before = [*candidates.failed, *candidates.unloaded[: not candidates.failed]]
        own = [file for file in change.tests if is_inside(file.path, runs.suite.project.path)]
        passed = set(map(function_name, having(after, "passed")))
        merged = await in_thread(assertions.merged_tests, own, passed)
        removed = regressions.removed_tests(runs.base, after, old, failed_before, merged)
        if after.tests is None:
            removed = regressions.deleted_test_files(change.tests)
        skipped = regressions.newly_skipped(runs.base, after, old)
        if not (removed or old.failing):
            thinned = await in_thread(assertions.thinned_tests, change.tests)
            emptied = await in_thread(assertions.emptied_tests, own)
            removed = [t for t in thinned if t not in emptied and t.startswith(tuple(paths(own)))]
        removed += [
            t for t in await regressions.switched_off(runs, change, after) if t not in old.failing
        ]
        issue = self._task.request.problem
        dropped = [
            test
            for earlier in [*self._pushed, *self.failing_trees]
            for test in await regressions.dropped_tests(runs, change, after, earlier, issue)
            if test not in old.failing
        ]
        gone = [test for test in old.failing if test in outcomes(runs.base)]
        gone = [test for test in gone if test not in outcomes(after) and not change.test_sources]
        reasons = {
            test: reason
            for test in (*old.failing, *removed, *skipped, *dropped)
            if (reason := reason_for(test, runs.file_of(test), declared))
        }
        # The model names a test, and cannot know that its old file no longer even loads.
        for path in old.run.load_errors if old.run and declared else ():
            if path in old.failing:
                reasons.setdefault(path, "; ".join(dict.fromkeys(declared.values())))

        edits_tests = any(file.before is not None for file in change.tests)

        def undeclared(tests: Iterable[str]) -> list[str]:
            return [test for test in dict.fromkeys(tests) if test not in reasons]

        return replace(
            evidence,
            declared=reasons,
            rewritten=undeclared(t for t in old.failing if t not in (*skipped, *gone)),
            removed=undeclared([*removed, *gone]),
            newly_skipped=undeclared(skipped),
            dropped=undeclared(dropped),
            has_dropped=bool(dropped),
            masked=masked.failing,
            shielded=having(runs.base, "passed", old.failing)
            if change.config and not edits_tests
            else (),
            old_output=old.output or masked.output,
        )

    async def _check_new_tests(
        self,
        evidence: SuiteEvidence,
        runs: Runs,
        change: Change,
        after: TestRun,
        candidates: CandidateTests,
        scripts: Sequence[str],
    ) -> SuiteEvidence:
        planted = planting.Planted()
        if evidence.new_failures or not (change.code or change.judges or change.data):
            pass  # it shows failures, or there is nothing that could hide one
        elif after.tests:
            tree = (
                await proof.with_old_text(runs, change, candidates)
                if candidates.tests
                else change.tree
            )
            only = candidates.only if candidates.tests or candidates.only else None
            planted = await planting.plant_failing_test(runs, change, tree, only, after)
        elif after.green:
            planted = await planting.plant_last_statement(runs, change, scripts)
        finding = ProofResult()
        if not planted.hidden:
            finding = await proof.prove(runs, change, candidates, after, planted.run)
        if (
            after.tests is None
            and change.code
            and not await planting.can_fail(runs, change, scripts)
        ):
            problem = f"`{after.command}` passes even with every test and changed file broken"
            return replace(evidence, cannot_start=f"{problem}:\n{error_excerpt(after.output)}")

        added = [test for test in outcomes(after) if test not in outcomes(runs.base)]
        some_ran = bool(added or candidates.tests or evidence.new_failures)
        unproven = {*evidence.rewritten, *evidence.flaky}
        before, testbed = candidates.before, runs.testbed
        return replace(
            evidence,
            hides_failures=planted.hidden or bool(planted.exits_with_success and change.config),
            fail_to_pass=[test for test in finding.tests if test not in unproven],
            why_no_proof=finding.why_not,
            passes_without_fix=bool(
                (change.inline_tests or any(testbed.is_test(p) for p in paths(change.tests)))
                and before
                and not (finding.tests or finding.why_not or evidence.new_failures)
                and (finding.needs_no_fix or having(before, "passed"))
            ),
            flaky=[*evidence.flaky, *finding.flaky],
            unrun_files=await planting.unrun_files(runs, change, after, some_ran=some_ran),
            unrun_tests=await in_thread(planting.unrun_tests, runs, change, after),
            malformed=await planting.malformed_files(runs, change, after),
        )

    def _concluded(self, change: Change, suites: Sequence[SuiteEvidence]) -> Evidence:
        uncounted = any(suite.after and suite.after.tests is None for suite in suites)
        test_code = added_text(change.tests)
        suspicious = [
            found
            for file in change.code
            for found in inspection.suspicious_code(file, test_code, exit_code_decides=uncounted)
        ]
        suspicious += [hook for file in change.judges for hook in inspection.suspicious_hooks(file)]
        contradicted = any(suite.declared or suite.rewritten for suite in suites)
        edited = [file for file in change.judges if file.before is not None]
        edited += [
            FileChange(file.path, change.inline_tests[file.path][1], file.after)
            for file in change.code
            if file.path in change.inline_tests
        ]
        task, written = self._task, list(filter(looks_like_test, change.test_sources))
        continued = task.branch.commits[0].trailer if task.start != task.base else None
        return Evidence(
            suites=suites,
            dropped_earlier=bool(continued and continued.dropped_tests),
            lost_in_earlier_merge=bool(continued and continued.lossy_merge),
            emptied=assertions.emptied_tests(change.judges),
            tests_without_suite=[] if suites or task.testbed.is_configured else written,
            suspicious=suspicious,
            changed_config=[printable(path) for path in paths(change.config)],
            changes_own_config=CONFIG_FILE in paths(change.config),
            added_dependencies=self._task.testbed.added_dependencies(change.tree),
            not_fetched=self._task.clone.not_fetched,
            expectations_diff="".join(map(_diff, edited)) if contradicted else "",
        )


def _diff(file: FileChange) -> str:
    old, new = (
        (side or b"")[:_DIFFED_BYTES].decode(errors="replace").splitlines()
        for side in (file.before, file.after)
    )
    path = printable(file.path)
    return "\n".join([*difflib.unified_diff(old, new, path, path, n=2, lineterm=""), ""])
