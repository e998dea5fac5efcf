"""Sees whether tests depend on what changed code does, by running them on broken versions."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath

from cloud_agents.agents.coder.verify.assertions import has_assertion
from cloud_agents.agents.coder.verify.candidates import CandidateTests
from cloud_agents.agents.coder.verify.change import (
    Change,
    added_text,
    paths,
    written_over,
)
from cloud_agents.agents.coder.verify.inspection import inspects_code
from cloud_agents.agents.coder.verify.mutants import Edit
from cloud_agents.agents.coder.verify.runs import Runs, function_name, having, is_under, outcomes
from cloud_agents.syntax import FunctionNode, parse, text

_READS_SYNTAX = re.compile(r"getsource|ast\.parse|__code__|\bdis\.|go/parser")
_INTERPRETED = {"python", "javascript"}

_INDEPENDENT = "the tests still pass when the changed code is broken"
_INSPECTS = "the tests look at how the code is written"
_REPEATS_CONSTANT = "the tests only repeat a new constant, which no code uses"
_UNBREAKABLE = "the tests only fail to load on the base, and no way was found to break the change"


@dataclass(frozen=True)
class ProofResult:
    tests: Sequence[str] = ()
    """Those that prove the fix."""
    why_not: str = ""
    needs_no_fix: bool = False
    """They failed on the base's code only because they ran alone."""
    flaky: Sequence[str] = field(default_factory=list)


class Mutation:
    """Breaks the change in up to seven ways, and stops at the first that a test notices."""

    def __init__(
        self, runs: Runs, change: Change, candidates: CandidateTests, test_code: str
    ) -> None:
        self._runs, self._change, self._candidates = runs, change, candidates
        self._test_code = test_code
        # Only a test that failed already can need a new name in lines that did not change.
        is_new = change.tests and not having(runs.base, "failed", candidates.failed)
        self._words = set(re.findall(r"\w+", added_text(change.tests) if is_new else test_code))
        self._tree, self._edits = change.tree, change.edits

    async def check(self) -> ProofResult:
        candidates = self._candidates = self._without_inspecting_tests()
        if not candidates.tests:
            return ProofResult(why_not=_INSPECTS)
        new_names = {name for edit in self._edits for name in edit.new_names}
        new_files = (PurePosixPath(file.path) for file in self._change.code if file.before is None)
        new_names |= {
            path.parent.name if path.stem == "__init__" else path.stem for path in new_files
        }
        needs_new_name = new_names & self._words if self._words else new_names
        takes_more = any(edit.adds_parameters for edit in self._edits)
        if self._edits and (needs_new_name or takes_more or not candidates.failed):
            return await self._check_new_code()
        if candidates.failed:
            self._candidates = replace(candidates, unloaded=())
        elif self._test_code and not has_assertion(self._test_code):
            return ProofResult(why_not=_INDEPENDENT)
        return await self._check_old_code()

    def _without_inspecting_tests(self) -> CandidateTests:
        """None is left if the code is read in a helper, or outside any function."""
        change, candidates = self._change, self._candidates
        changed = [function.name for edit in self._edits for function in edit.changed_functions]
        inspects = partial(inspects_code, functions=changed, files=paths(change.code))
        if not inspects(added_text(change.judges)):
            return candidates
        sources = filter(None, (parse(file.path, file.after) for file in change.tests))
        names = {f.name for s in sources for f in s.functions.values() if inspects(text(f.node))}
        if names.isdisjoint(map(function_name, candidates.tests)):
            return CandidateTests()
        return replace(
            candidates,
            failed=[test for test in candidates.failed if function_name(test) not in names],
            unloaded=[test for test in candidates.unloaded if function_name(test) not in names],
        )

    async def _check_old_code(self) -> ProofResult:
        """The base was a version that loads, so it remains to see that the tests use the code."""
        change, tests = self._change, self._candidates.tests
        declarations = any(edit.changes_declarations for edit in self._edits)
        reads_syntax = _READS_SYNTAX.search(added_text(change.tests))
        if change.changes_unparsed_code or (declarations and not reads_syntax):
            return ProofResult(tests)
        if any(edit.changed_functions for edit in self._edits):
            noticed = await self._abort()
            if noticed == []:  # a test may expect any error, or a caller may swallow it
                noticed = await self._return_early(lambda edit: edit.changed_functions)
            elif noticed is None:  # it runs while the code loads
                noticed = tests
            if noticed:
                return ProofResult(noticed)
        readers = {p: d for files in change.without_readers.values() for p, d in files.items()}
        if readers and (noticed := await self._try("the changed data unread", readers)) != []:
            return ProofResult(noticed or tests)
        unnamed = [
            path
            for path in paths(change.data)
            if path not in change.without_readers and path.rpartition("/")[2] not in self._test_code
        ]
        return ProofResult(tests) if unnamed else ProofResult(why_not=_INDEPENDENT)

    async def _check_new_code(self) -> ProofResult:
        """The tests may have failed for want of a name alone."""
        undecided = False
        if reverted := self._each(Edit.reverted):
            noticed = await self._try("the changed functions as they were", reverted)
            if noticed:
                return ProofResult(noticed)
            if not (undecided := noticed is None):  # so the tests must use what is new directly
                await self._continue_from(reverted)
        if any(edit.exposed_functions for edit in self._edits):
            if noticed := await self._return_early(lambda edit: edit.exposed_functions):
                return ProofResult(noticed)
            undecided = undecided or noticed is None
        if self._test_code and not has_assertion(self._test_code):
            return ProofResult(why_not=_INDEPENDENT)
        return await self._check_new_values(undecided=undecided)

    async def _check_new_values(self, *, undecided: bool) -> ProofResult:
        """`undecided` says that a mutant of the functions did not load."""
        idle = self._idle_constants()
        altered = self._each(lambda edit: edit.with_other_values(idle))
        if noticed := await self._try("other values", altered):
            return ProofResult(noticed)
        rebound = self._each(lambda edit: edit.with_names_rebound(self._words - idle))
        if noticed := await self._try("the new names rebound", rebound):
            return ProofResult(noticed)
        if undecided and (noticed := await self._abort()):
            return ProofResult(noticed)
        is_interpreted = {edit.after.language for edit in self._edits} <= _INTERPRETED
        if undecided and noticed is None and is_interpreted:  # they run the code as they load
            return ProofResult(self._candidates.tests)
        if idle & self._words:
            return ProofResult(why_not=_REPEATS_CONSTANT)
        tried = any(label.startswith("Mutant") for label, _ in self._runs.made)
        tried = tried or any(edit.adds_parameters for edit in self._edits)
        return ProofResult(why_not=_INDEPENDENT if tried else _UNBREAKABLE)

    def _idle_constants(self) -> set[str]:
        """A new test that repeats a value which no code reads shows nothing of behaviour."""
        return {
            name
            for edit in (self._edits if self._change.judges else ())
            for name in edit.unused_constants
            if not any(name.encode() in e.after.data for e in self._edits if e is not edit)
        }

    async def _abort(self) -> list[str] | None:
        files = self._each(lambda edit: edit.aborting(edit.changed_functions))
        return await self._try("the changed functions abort", files)

    async def _return_early(
        self, functions: Callable[[Edit], list[FunctionNode]]
    ) -> list[str] | None:
        first = self._each(lambda edit: edit.returning(functions(edit), empty=False))
        if noticed := await self._try("the changed functions return another value", first):
            return noticed
        second = self._each(lambda edit: edit.returning(functions(edit), empty=True))
        if second == first:
            return noticed
        again = await self._try("the changed functions return nothing", second)
        return noticed if again is None else again

    def _each(self, mutate: Callable[[Edit], bytes]) -> dict[str, bytes]:
        mutants = ((edit, mutate(edit)) for edit in self._edits)
        return {edit.path: data for edit, data in mutants if data != edit.after.data}

    async def _continue_from(self, files: Mapping[str, bytes]) -> None:
        self._tree = await written_over(self._runs.clone, self._tree, files)
        self._edits = [
            Edit(edit.path, edit.before, parse(edit.path, files[edit.path]) or edit.after)
            if edit.path in files
            else edit
            for edit in self._edits
        ]

    async def _try(self, label: str, files: Mapping[str, bytes]) -> list[str] | None:
        """The tests that fail on the mutant. None if there is none, or it does not load."""
        if not files:
            return None
        tree, tests = await self._runs.clone.with_files(self._tree, files), self._candidates.tests
        run = await self._candidates.run(self._runs, f"Mutant: {label}", tree, again=False)
        if failed := having(run, "failed", tests):
            return failed
        # A program that crashes does not say in which of its tests.
        crashed = [name for name in having(run, "failed") if name not in outcomes(self._runs.base)]
        unreported = (test for test in tests if test not in outcomes(run))
        failed = [test for test in unreported if any(is_under(test, name) for name in crashed)]
        if failed and not run.load_errors:
            return failed
        return [] if having(run, "passed", tests) else None
