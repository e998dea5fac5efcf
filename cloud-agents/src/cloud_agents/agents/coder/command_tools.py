"""The model's tools that run something. The model reads their docstrings."""

import re
import shlex
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from cloud_agents.agents.coder.file_tools import FileTools
from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.recipe import is_inside, join
from cloud_agents.checkout.reports import TestRun
from cloud_agents.checkout.search import Suite
from cloud_agents.checkout.shell import Shell
from cloud_agents.checkout.test_files import looks_like_test
from cloud_agents.checkout.worktree import Checkout, Uncommittable
from cloud_agents.llm.model import ToolError
from cloud_agents.sandbox.command import CommandResult
from cloud_agents.sandbox.files import FileRefused
from cloud_agents.text import clip, named

_FAILING_TESTS = re.compile(
    r"\b(FAIL(ED|URES?)?|not ok|[1-9]\d* fail(ed|ing)|fail [1-9])\b"
    r"|AssertionError|Assertion .* failed|\*\*\* .*test.* Error"
)
_REDIRECTED = re.compile(r"""(?:>|\btee(?: -a)?) *["']?([\w.][\w./-]{0,200})""")
_MAX_MATCHES, _MATCH_CHARS = 60, 200
_TEST_OUTPUT_CHARS = 3000
# As Perl's expression, or POSIX's where git lacks those; and as plain text if that finds nothing.
# A few matches are shown with the lines that follow, which often saves reading the file.
_SEARCH = """
look() {{ git --no-pager grep --untracked --no-color -In "$@" -e {pattern} -- {path}; }}
for syntax in -P -E -F; do
  matches=$(look $syntax 2>/dev/null | head -n 4 | wc -l)
  [ $matches = 0 ] || {{ look $syntax -A $((matches > 3 ? 0 : 8)) | grep -avx -e --; break; }}
done | awk 'NR <= {most} {{ print substr($0, 1, {width}) }}
  END {{ if (NR > {most}) print "[" NR - {most} " more: narrow the search]" }}'"""


class CommandTools:
    def __init__(
        self,
        task: PreparedTask,
        shell: Shell,
        checkout: Checkout,
        files: FileTools,
        on_failing_tests: Callable[[], Awaitable[None]],
    ) -> None:
        self._task = task
        self._shell = shell
        self._checkout = checkout
        self._files = files
        self._on_failing_tests = on_failing_tests

    async def run_shell(self, command: str) -> str:
        """Run a shell command in the repository. Each starts afresh, with no input."""
        self._task.context.progress(f"$ {command}")
        outcome = await self._run(command)
        if _FAILING_TESTS.search(outcome.output):
            await self._on_failing_tests()
        ending = (
            f"stopped by the {outcome.limit}" if outcome.limit else f"exit code {outcome.exit_code}"
        )
        notes = ""
        for path in list(dict.fromkeys(_REDIRECTED.findall(command)))[:10]:
            with suppress(FileRefused):
                await self._shell.read(path)
                notes += await self._files.if_ignored(path)
        return f"{outcome.output.rstrip()}\n[{ending}]{notes}".lstrip("\n")

    async def search(self, pattern: str, path: str = ".") -> str:
        """Find the lines that match a regular expression, in a folder, a file or a glob."""
        self._task.context.progress(f"Searching for {pattern}")
        script = _SEARCH.format(
            pattern=shlex.quote(pattern),
            path=shlex.quote(path or "."),
            most=_MAX_MATCHES,
            width=_MATCH_CHARS,
        )
        return (await self._run(script)).output.rstrip() or f"No line matches, in {path or '.'}"

    async def run_tests(self, files: Sequence[str] | str = ()) -> str:
        """Run these test files, or all tests if none is given."""
        task, clone = self._task, self._task.clone
        try:
            tree = await self._checkout.snapshot()
        except Uncommittable as error:
            raise ToolError(f"The tests cannot run: {error}.") from error
        present = await clone.files(tree)
        names = re.findall(r"""[^\s,"'\[\]]+""", files) if isinstance(files, str) else files
        wanted = [join(name.partition("::")[0]) for name in names]
        only = []
        for name in wanted:
            inside = [
                p
                for p in present
                if (is_inside(p, name) or fnmatchcase(p, name)) and looks_like_test(p)
            ]
            if not inside:
                tests = named(list(filter(looks_like_test, present)), 5) or "none yet"
                raise ToolError(f"{name} is not a test file of the repository. It has: {tests}.")
            only += inside
        reached = only or changed_paths(await clone.files(task.base), present)
        suites = await task.testbed.suites_affected_by(reached) if reached else task.testbed.suites
        if only:
            suites = [s for s in suites if any(is_inside(p, s.project.path) for p in only)]
        reports = [await self._run_suite(suite, tree, only) for suite in suites]
        return "\n\n".join(reports) or "The repository has no test suite."

    async def _run_suite(self, suite: Suite, tree: str, only: Sequence[str]) -> str:
        if not suite.base:
            return f"The tests cannot start:\n{clip(suite.problem or '', _TEST_OUTPUT_CHARS)}"
        self._task.context.progress(f"Running {named(only, 3) or 'the tests'}")
        own = [path for path in only if is_inside(path, suite.project.path)]
        run = await self._task.testbed.run(suite, tree, own)
        if not run.green:
            await self._on_failing_tests()
        return _report(run, suite.base)

    async def _run(self, script: str) -> CommandResult:
        if "\0" in script:
            raise ToolError("A command cannot hold a NUL character.")
        with self._task.timings.measure("shell"):
            return await self._shell.run(script)


def _report(run: TestRun, base: TestRun) -> str:
    lines = [f"`{run.command}`: {run.summary()}"]
    if run.green:
        return lines[0]
    failed, before = (
        [*run.named("failed"), *run.load_errors],
        {*base.named("failed"), *base.load_errors},
    )
    if new := [test for test in failed if test not in before]:
        lines.append(f"Failing: {named(new)}")
    if old := [test for test in failed if test in before]:
        lines.append(f"Failing on the base too: {named(old)}")
    return "\n".join([*lines, clip(run.output.strip(), _TEST_OUTPUT_CHARS)])
