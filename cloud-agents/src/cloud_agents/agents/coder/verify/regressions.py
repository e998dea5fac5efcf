"""What a change breaks: tests that fail now, old tests that it contradicts, and tests it loses."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from cloud_agents.agents.coder.evidence import BASE_RUN
from cloud_agents.agents.coder.verify.assertions import emptied_tests, thinned_tests, weakened_tests
from cloud_agents.agents.coder.verify.change import Change, added_text, paths, read_files
from cloud_agents.agents.coder.verify.narrowing import loses_functions, only_adds_tests
from cloud_agents.agents.coder.verify.runs import (
    WHOLE_SUITE,
    Runs,
    function_name,
    having,
    is_under,
    outcomes,
    without_parameters,
)
from cloud_agents.checkout.changes import FileChange, read_changes
from cloud_agents.checkout.reports import TestRun
from cloud_agents.checkout.test_files import looks_like_test
from cloud_agents.syntax import comment_mark, parse
from cloud_agents.threads import in_thread

_OLD_TESTS_AGAIN = "The base's tests on this commit's code, again"
_RETRIES = 2
_MAX_FILES = 20
# Test code that may reach into other files' tests. A match only costs a wider run.
_HAS_SIDE_EFFECTS = re.compile(
    r"(?<!monkeypatch\.)\bsetattr\(|\.start\(\)|\.__enter__\(|\bMonkeyPatch\(|\bscope ?="
    r"|sys\.(modules|path)|__dict__|\b(exec|eval|vars|globals)\(|require\(.*\)\.\w+\s*=[^=]"
    r"|Object\.(assign|defineProperty)|\bfunc (init|TestMain)\(|\bos\.(Setenv|environ|Args)"
    r"|__import__|importlib|\bflag\.Set|^var _ ?=|^(before|after)(Each)?\(",
    re.MULTILINE,
)
_ASSIGNS_INTO = re.compile(r"(?:^|[:;{])\s*(\w+)(?:\.\w+|\[.*\])+\s*=[^=]", re.MULTILINE)
_LOW_COVERAGE = re.compile(r"coverage|fail.under", re.IGNORECASE)
_MAKES_OBJECT = re.compile(r"(\w+) :?= (?!require|await import)(?:new |[\[{&]|[\w.]+[({])")


@dataclass(frozen=True)
class OldTests:
    """The base's tests and configuration, on the change's code."""

    failing: Sequence[str] = ()
    """Those that the change's own suite does not show as failing."""
    output: str = ""
    run: TestRun | None = None


@dataclass(frozen=True)
class EarlierTree:
    """One whose tests the model must not drop."""

    tree: str
    was_submitted: bool
    """The model called it finished, so its tests were no first guess."""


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


async def retry_failures(runs: Runs, change: Change, after: TestRun) -> tuple[TestRun, list[str]]:
    """The run as it is without chance, and the tests that failed by chance.

    A test that passes alone must pass in the whole suite too, since others may be what breaks it,
    unless it now fails in the base's suite as well.
    """
    failed = new_failures(runs.base, after) if after.exit_code is not None else []
    passed: list[str] = []
    alone: list[str] = []
    last = after
    for only in dict.fromkeys([tuple(runs.files_of(failed)), ()]):
        passed = []
        for _ in range(_RETRIES):
            if waiting := [test for test in failed if test not in passed]:
                last = await runs.run("New failures, again", change.tree, only, again=True)
                passed += having(last, "passed", waiting)
        waiting = [test for test in having(runs.base, "passed", alone) if test not in passed]
        if waiting:
            control = await runs.run(f"{BASE_RUN}, again", change.base, again=True)
            passed += having(control, "failed", waiting)
        failed = alone = passed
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


async def run_old_tests(
    runs: Runs, change: Change, after: TestRun, flaky: Collection[str]
) -> OldTests:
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
    if failing := [t for t in _contradicted(runs.base, run, after) if t not in flaky]:
        run = await runs.run(_OLD_TESTS_AGAIN, tree, again=True)
        again = _contradicted(runs.base, run, after)
        failing = [test for test in again if test in failing or test in run.load_errors]
    # A timed test may fail in a busy suite, and pass alone.
    for _ in range(_RETRIES):
        untouched = [t for t in failing if runs.file_of(t) not in (None, *paths(change.judges))]
        if untouched and not (change.config or change.inline_tests):
            alone = await runs.run(_OLD_TESTS_AGAIN, tree, runs.files_of(untouched), again=True)
            failing = [test for test in failing if test not in having(alone, "passed", untouched)]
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


async def switched_off(runs: Runs, change: Change, after: TestRun) -> list[str]:
    """The base's tests that are still written, and no longer run. No new test replaces one."""
    now, files = outcomes(after), runs.base.files
    missing = [test for test in having(runs.base, "passed") if test not in now and test in files]
    if not missing or after.load_errors:
        return []
    wanted = sorted({files[test] for test in missing})[:_MAX_FILES]
    texts = await read_files(runs.clone, change.tree, wanted)
    sources = await in_thread(lambda: {path: parse(path, data) for path, data in texts.items()})
    written = {
        (p, f.name) for p, source in sources.items() if source for f in source.functions.values()
    }
    ran = "\n".join(now)
    return [
        test
        for test in missing
        if (files[test], name := function_name(test)) in written and name not in ran
    ]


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


async def dropped_tests(
    runs: Runs, change: Change, after: TestRun, earlier: EarlierTree, issue: str
) -> list[str]:
    """Tests that the model had in an earlier tree, that still fail, and that it took away."""
    clone, testbed = runs.clone, runs.testbed
    base, old = await clone.files(change.base), await clone.files(earlier.tree)
    files = [
        file
        for file in await read_changes(clone, old, await clone.files(change.tree))
        if file.before is not None and (testbed.is_test(file.path) or file.path in change.scripts)
        if old[file.path] != base.get(file.path)
    ]
    skips_more = len(after.named("skipped")) > len(runs.base.named("skipped"))
    lost = await in_thread(
        lambda: [
            *emptied_tests(files),
            *thinned_tests(files),
            *weakened_tests(files, issue, was_submitted=earlier.was_submitted),
        ]
    )
    if not (files and (skips_more or lost or await in_thread(any, map(loses_functions, files)))):
        return []
    tree = await clone.graft(change.tree, earlier.tree, paths(files))
    only = filter(looks_like_test, paths(files))
    run = await runs.run("The model's earlier tests on this commit's code", tree, only)
    if run.tests is None:
        shortened = await in_thread(lambda: paths(filter(_only_lost_lines, files)))
        return [*(lost or shortened)] if after.green and not run.green else []
    ran = [*having(after, "passed"), *having(after, "failed")]
    kept, names = set(map(without_parameters, ran)), set(map(function_name, run.tests))
    # What a table or a helper loses, any test in its file may lose.
    shared = tuple(
        path for path, _, owner in (n.partition("::") for n in lost) if owner not in names
    )

    def is_dropped(test: str) -> bool:
        if any(name.endswith(function_name(test)) for name in lost):
            return True
        if (runs.file_of(test) or test).startswith(shared):
            return True
        is_kept = without_parameters(test) in kept or any(is_under(t, test) for t in ran)
        return not (is_kept or test in outcomes(runs.base))

    failing = having(after, "failed")
    return [t for t in new_failures(runs.base, run) if t not in failing and is_dropped(t)]


def _only_lost_lines(file: FileChange) -> bool:
    return set((file.after or b"").splitlines()) < set((file.before or b"").splitlines())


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
    # A step that names no tests. The old tests need not reach a threshold of coverage, though.
    is_unexplained = old.tests and old.exit_code and not (old.named("failed") or old.load_errors)
    if is_unexplained and after.exit_code == 0 and not _LOW_COVERAGE.search(old.output):
        broken.append(WHOLE_SUITE)
    return [*failed, *broken]
