"""What a change breaks: tests that fail now, old tests that it contradicts, and tests it loses."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from cloud_agents.agents.coder.verify.assertions import emptied_tests, thinned_tests
from cloud_agents.agents.coder.verify.change import Change, added_text, paths
from cloud_agents.agents.coder.verify.narrowing import loses_functions, only_adds_tests
from cloud_agents.agents.coder.verify.runs import (
    Runs,
    function_name,
    having,
    is_under,
    outcomes,
    without_parameters,
)
from cloud_agents.agents.coder.verify.syntax import comment_mark
from cloud_agents.checkout.changes import FileChange, read_changes
from cloud_agents.checkout.reports import TestRun
from cloud_agents.checkout.test_files import looks_like_test
from cloud_agents.threads import in_thread

_RETRIES = 2
# Test code that may reach into other files' tests. A match only costs a wider run.
_HAS_SIDE_EFFECTS = re.compile(
    r"(?<!monkeypatch\.)\bsetattr\(|\.start\(\)|\.__enter__\(|\bMonkeyPatch\(|\bscope ?="
    r"|sys\.(modules|path)|__dict__|\b(exec|eval|vars|globals)\(|require\(.*\)\.\w+\s*=[^=]"
    r"|Object\.(assign|defineProperty)|\bfunc (init|TestMain)\(|\bos\.(Setenv|environ|Args)"
    r"|__import__|importlib|\bflag\.Set|^var _ ?=|^(before|after)(Each)?\(",
    re.MULTILINE,
)
_ASSIGNS_INTO = re.compile(r"(?:^|[:;{])\s*(\w+)(?:\.\w+|\[.*\])+\s*=[^=]", re.MULTILINE)
_MAKES_OBJECT = re.compile(r"(\w+) :?= (?!require|await import)(?:new |[\[{&]|[\w.]+[({])")


@dataclass(frozen=True)
class OldTests:
    """The base's tests and configuration, on the change's code."""

    failing: Sequence[str] = ()
    """Those that the change's own suite does not show as failing."""
    output: str = ""
    run: TestRun | None = None


def new_failures(base: TestRun, after: TestRun) -> list[str]:
    """A test of a file that did not load on the base is no new failure."""
    red = [*having(base, "failed"), *base.load_errors]
    known = outcomes(base)
    return [
        test
        for test in having(after, "failed")
        if known.get(test) != "failed"
        and (test in known or not any(is_under(test, group) for group in red if group != "."))
    ]


async def retry_failures(runs: Runs, tree: str, after: TestRun) -> tuple[TestRun, list[str]]:
    """The run as it is without chance, and the tests that failed by chance.

    A test that passes alone must pass in the whole suite too, since others may be what breaks it.
    """
    failed = new_failures(runs.base, after) if after.exit_code is not None else []
    passed: list[str] = []
    last = after
    for only in dict.fromkeys([tuple(runs.files_of(failed)), ()]):
        passed = []
        for _ in range(_RETRIES):
            if waiting := [test for test in failed if test not in passed]:
                last = await runs.run("New failures, again", tree, only, again=True)
                passed += having(last, "passed", waiting)
        failed = passed
        if not runs.is_narrowed(last):
            break
    if not passed:
        return after, []
    if after.tests is None:
        return last, passed
    settled = replace(after, tests={**after.tests, **dict.fromkeys(passed, "passed")})
    # The last run may have had a flaky failure of its own.
    is_explained = not settled.named("failed") and (last.exit_code == 0 or last.named("failed"))
    return replace(settled, exit_code=0 if is_explained else after.exit_code), passed


async def run_old_tests(runs: Runs, change: Change, after: TestRun) -> OldTests:
    edited = await in_thread(
        lambda: [f for f in change.judges if f.before is not None and not only_adds_tests(f)]
    )
    fixed = fixed_failures(runs.base, after)
    helpers = [path for path in paths(change.tests) if comment_mark(path)]
    far_reaching = (
        change.config
        or not all(map(looks_like_test, [*paths(edited), *helpers]))
        or _has_side_effects(added_text(change.tests))
    )
    inline = list(change.inline_tests)
    if not (edited or inline or (change.judges and (fixed or far_reaching))):
        return OldTests()
    only = [*paths(edited), *inline, *runs.files_of(fixed)]
    if far_reaching or (fixed and not runs.files_of(fixed)):
        only = []
    tree = await change.old_tests_on_new_code(runs.clone)
    run = await runs.run("The base's tests on this commit's code", tree, only)
    if failing := _contradicted(runs.base, run, after):
        run = await runs.run("The base's tests on this commit's code, again", tree, again=True)
        again = _contradicted(runs.base, run, after)
        failing = [test for test in again if test in failing or test in run.load_errors]
    return OldTests(failing, run.output if failing else "", run)


async def masked_tests(runs: Runs, change: Change, after: TestRun, *, has_fix: bool) -> OldTests:
    """New tests that fail under the base's configuration, and that the change's leaves out.

    Or it patches the code so that they pass, and no test needs a fix.
    """
    if not (change.config and change.test_sources and after.tests):
        return OldTests()
    tree = await runs.clone.graft(change.tree, change.base, paths(change.config))
    only = filter(looks_like_test, change.test_sources)
    run = await runs.run("Changed tests under the base's configuration", tree, only)
    ran = [*having(after, "passed"), *having(after, "failed")]
    if not has_fix and _has_side_effects(added_text(change.config)):
        ran = having(after, "failed")
    masked = [t for t in having(run, "failed") if not any(is_under(other, t) for other in ran)]
    return OldTests(masked, run.output if masked else "", run)


def fixed_failures(base: TestRun, after: TestRun) -> list[str]:
    """Tests that pass now, and that failed on the base or were in a file that did not load."""
    known = outcomes(base)
    groups = [*base.load_errors, *(t for t in having(base, "failed") if t not in outcomes(after))]
    return [
        test
        for test in having(after, "passed")
        if known.get(test) == "failed"
        or (test not in known and any(is_under(after.files.get(test, test), g) for g in groups))
    ]


def removed_tests(
    base: TestRun,
    after: TestRun,
    old: OldTests,
    failed_before: Collection[str],
    merged: Collection[str],
) -> list[str]:
    """The base's tests that are gone, unless as many others took their place.

    A test that fails on the base's code is new, so it replaces only one that failed there too.
    `merged` names the functions whose cases all live on in other tests.
    """
    was, now = base.tests or {}, after.tests or {}
    missing = [t for t in was if t not in now and was[t] != "skipped" and t not in old.failing]
    groups = [t for t in missing if was[t] == "failed" and any(is_under(n, t) for n in now)]
    missing = [
        test
        for test in missing
        if test not in groups
        and not (test == without_parameters(test) and function_name(test) in merged)
        and not any(is_under(base.files.get(test, test), path) for path in after.load_errors)
    ]
    added = [test for test in now if test not in was and now[test] != "skipped"]
    proving = sum(test in failed_before for test in added)
    replacements = len(added) - max(proving - sum(was[t] == "failed" for t in missing), 0)
    return missing if len(missing) > replacements else []


def newly_skipped(base: TestRun, after: TestRun, old: OldTests) -> list[str]:
    """In a file that did not load on the base, the base's version of the file decides."""
    was = {**((old.run and old.run.tests) or {}), **(base.tests or {})}
    # A case that is inserted in a table takes the id of the one after it.
    more = Counter(map(without_parameters, after.named("skipped")))
    more -= Counter(without_parameters(test) for test in was if was[test] == "skipped")
    return [
        test
        for test in after.named("skipped")
        if was.get(test, "skipped") != "skipped" and more[without_parameters(test)]
    ]


async def dropped_tests(runs: Runs, change: Change, after: TestRun, earlier: str) -> list[str]:
    """Tests that the model had in an earlier tree, that still fail, and that it took away."""
    clone, testbed = runs.clone, runs.testbed
    base, old = await clone.files(change.base), await clone.files(earlier)
    files = [
        file
        for file in await read_changes(clone, old, await clone.files(change.tree))
        if file.before is not None and testbed.is_test(file.path)
        if old[file.path] != base.get(file.path)
    ]
    skips_more = len(after.named("skipped")) > len(runs.base.named("skipped"))
    emptied = await in_thread(lambda: [*emptied_tests(files), *thinned_tests(files)])
    if not (files and (skips_more or emptied or await in_thread(any, map(loses_functions, files)))):
        return []
    tree = await clone.graft(change.tree, earlier, paths(files))
    only = filter(looks_like_test, paths(files))
    run = await runs.run("The model's earlier tests on this commit's code", tree, only)
    deleted = paths(file for file in files if file.after is None)
    if run.tests is None:
        return [*deleted, *emptied] if after.green and not run.green else []
    ran = [*having(after, "passed"), *having(after, "failed")]
    kept = set(map(without_parameters, ran))
    return [
        test
        for test in new_failures(runs.base, run)
        if test not in outcomes(runs.base)
        and (
            any(name.endswith(function_name(test)) for name in emptied)
            or not (without_parameters(test) in kept or any(is_under(t, test) for t in ran))
        )
    ]


def deleted_test_files(tests: Sequence[FileChange]) -> list[str]:
    """For a suite that names no tests. A file that only moved is not deleted."""
    contents = {file.after for file in tests}
    return paths(file for file in tests if file.after is None and file.before not in contents)


def _has_side_effects(code: str) -> bool:
    own = {"self", "this", *_MAKES_OBJECT.findall(code)}
    return bool(_HAS_SIDE_EFFECTS.search(code)) or not own.issuperset(_ASSIGNS_INTO.findall(code))


def _contradicted(base: TestRun, old: TestRun, after: TestRun) -> list[str]:
    # A test that is strictly expected to fail does fail once its bug is fixed.
    excused = {*having(after, "failed"), *having(after, "passed", base.named("skipped"))}
    broken = [path for path in old.load_errors if path not in after.load_errors]
    failed = [test for test in having(old, "failed") if test not in excused]
    if old.tests is not None and old.exit_code is None:
        broken.append(old.command)
    return [*failed, *broken]
