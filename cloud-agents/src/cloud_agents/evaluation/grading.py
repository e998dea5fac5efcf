"""Grades a patch by tests that its author never saw, in the sandbox."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from cloud_agents.checkout.testbed import Testbed, open_testbed
from cloud_agents.errors import AgentError
from cloud_agents.evaluation.cases import FixCase
from cloud_agents.evaluation.outcomes import Outcomes
from cloud_agents.evaluation.source import PatchRejected, Source, open_source
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext

_NAMED = 3
_OUTPUT_CHARS = 500


async def objection_to(
    patch: str, case: FixCase, sandbox: Sandbox, settings: Settings
) -> str | None:
    """Why the patch does not resolve the case. Raises where the case cannot tell, here."""
    async with open_source(case, settings) as (source, base):
        unfixed = await source.patched(base, case.test_patch, "test_patch")
        try:
            candidate = await source.patched(base, patch, "the patch")
        except PatchRejected as rejection:
            return str(rejection)
        test_files = await source.changed_paths(base, unfixed)
        context = TaskContext(case.instance_id, "eval")
        export_base = partial(source.export, base)
        async with open_testbed(sandbox, settings, case.repo_name, export_base, context) as testbed:
            if testbed.setup_failure:
                raise AgentError(f"set-up failed: {testbed.setup_failure}")
            only = _files_to_run(case, test_files)
            before = await testbed.run(partial(source.export, unfixed), only)
            named = _files([*case.fail_to_pass, *(case.pass_to_pass or before.named("passed"))])
            # Whatever the patch did to the tests that grade it is undone.
            graders = {*test_files, *filter(testbed.is_test, named)}
            graders |= await _test_edits(source, base, candidate, case, testbed)
            graded = await source.overlaid(candidate, unfixed, graders)
            after = await testbed.run(partial(source.export, graded), only)
            if not before.tests and not after.tests:
                # If the suite ends without the new tests, the bug is a hang, and it is still there.
                if after.exit_code is None and (await testbed.run(export_base)).tests:
                    return f"still hits a limit: `{after.command}`"
                output = before.output[-_OUTPUT_CHARS:]
                raise AgentError(f"`{before.command}` reported no test: {output}")
            keep = before.named("passed") if case.pass_to_pass is None else case.pass_to_pass
            was, now = Outcomes(before), Outcomes(after)
            _require_fit(case, was)
            if case.pass_to_pass is None and (not before.tests or any(map(was.of, test_files))):
                # The new tests hang, or import what only the fix adds, and so hid the old ones.
                plain = await testbed.run(export_base)
                keep += [
                    test for test in plain.named("passed") if now.of(test) and not was.of(test)
                ]
    return _objection(case.fail_to_pass, keep, was, now)


async def _test_edits(
    source: Source, base: str, candidate: str, case: FixCase, testbed: Testbed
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


def _require_fit(case: FixCase, was: Outcomes) -> None:
    """Whatever the patch: a case that could be resolved but not refuted would hide wrong proofs."""
    if all(map(was.passed, case.fail_to_pass)):
        raise AgentError("FAIL_TO_PASS passes here without any fix")
    if never := [test for test in case.pass_to_pass or () if not was.holds(test)]:
        raise AgentError(f"PASS_TO_PASS does not pass here even before the fix: {_some(never)}")


def _objection(
    mend: Sequence[str], keep: Sequence[str], was: Outcomes, now: Outcomes
) -> str | None:
    if absent := [test for test in mend if not now.of(test)]:
        return f"did not run: {_some(absent)}"
    if failing := [test for test in mend if not now.passed(test)]:
        return f"still fails: {_some(failing)}"
    broken = [t for t in keep if not now.holds(t) or (was.passed(t) and not now.passed(t))]
    return f"no longer passes: {_some(broken)}" if broken else None


def _some(tests: Sequence[str]) -> str:
    more = f" and {len(tests) - _NAMED} more" if len(tests) > _NAMED else ""
    return ", ".join(tests[:_NAMED]) + more
