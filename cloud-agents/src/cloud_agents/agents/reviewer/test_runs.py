"""Runs one new test file on a pull request's merge base and head, in the sandbox."""

import re
import shutil
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from cloud_agents.agents.reviewer.change import PullRequestChange
from cloud_agents.agents.reviewer.findings import Finding
from cloud_agents.checkout.cache import Cache
from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.contents import ContentFetcher
from cloud_agents.checkout.mirror import FETCH, list_refs, open_clone
from cloud_agents.checkout.reports import TestOutcome
from cloud_agents.checkout.search import Suite
from cloud_agents.checkout.submodules import Source
from cloud_agents.checkout.test_files import looks_like_test
from cloud_agents.checkout.testbed import Testbed, open_testbed
from cloud_agents.errors import AgentError
from cloud_agents.forge.posted_findings import FailingTest
from cloud_agents.forge.protocol import Forge, Repository
from cloud_agents.sandbox.folders import temporary_folder
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import clip, code_block, named
from cloud_agents.threads import in_thread

_CODE_CHARS = 2500
_OUTPUT_CHARS = 3000
_EXAMPLE_CHARS = 1500
_MAX_IDS = 3
# How Python, JavaScript, Ruby and PHP say that a name is gone, or takes other arguments.
_MISSING = re.compile(
    r"(?:cannot import name|No module named|(?<!'NoneType' object )has no attribute"
    r"|Cannot find module|provide an export named|undefined (?:method|function)"
    r"|uninitialized constant) ['\"`]?([\w./:\\-]{1,200})"
    r"|\b(\w{1,80})(?:\)? is not a (?:function|constructor)"
    r"|\(\) (?:missing \d+ required|got an unexpected keyword|takes \w+ ))"
)


@dataclass(frozen=True)
class TestVerdict:
    __test__ = False

    summary: str
    output: str = ""
    test: FailingTest | None = None
    """Set if it shows a defect."""
    is_final: bool = False
    """It ran, and passed."""


@dataclass
class ReviewTestbed:
    change: PullRequestChange
    clone: Clone
    testbed: Testbed

    async def describe(self, finding: Finding | None) -> str:
        """How the tests are run, and the start of one to go by."""
        paths = [finding.path] if finding else list(self.change.files)
        suite = await self._suite(paths)
        stems = [PurePosixPath(path).stem for path in paths]
        files = await self.clone.files(self.change.head.sha)
        own = suite.base.files.values() if suite.base else ()
        tests = [path for path in {*own} or filter(looks_like_test, files) if path in files]
        text = f"The tests are run with `{suite.recipe and suite.recipe.command}`."
        for path in sorted(tests, key=lambda path: (not any(s in path for s in stems), path))[:1]:
            [data] = await self.clone.read([files[path]])
            start = (data or b"")[:_EXAMPLE_CHARS].decode(errors="replace")
            text += f" One of them, {path}, starts:\n{code_block(start)}"
        return text

    async def judge(self, path: str, code: str) -> TestVerdict:
        """A test shows a defect if it fails with the change, twice, and is no test that must fail.

        So it must pass on the base; or else another test in its file must pass only with the
        change, which shows that the file does reach the changed code.
        """
        if problem := await self._why_unfit(path := path.strip().removeprefix("./"), code):
            return TestVerdict(problem)
        head, output = await self._run(self.change.head.sha, path, code)
        failed = [test for test, outcome in head.items() if outcome == "failed"]
        if not failed and "passed" in head.values():
            return TestVerdict("It passes with the change, so it shows no defect.", is_final=True)
        if not failed:
            return TestVerdict("No test in the file ran with the change.", output)
        base, _ = await self._run(self.change.start.sha, path, code)
        regressions = [test for test in failed if base.get(test) == "passed"]
        controls = [test for test in head if head[test] == "passed" != base.get(test)]
        if not (regressions or controls):
            problem = "It does not pass on the base either, and no test beside it passes only now."
            return TestVerdict(problem, output)
        again, output = await self._run(self.change.head.sha, path, code)
        shown = (regressions or failed)[:_MAX_IDS]
        if any(again.get(test) != "failed" for test in shown):
            return TestVerdict("It failed once and then passed, so it shows nothing.")
        test = FailingTest(path=path, code=code, failed=shown, passes_on_base=bool(regressions))
        test.missing = sorted(_missing_names(code, output))
        return TestVerdict(f"{named(shown)} fails with the change.", test=test)

    async def rerun(self, test: FailingTest) -> Literal["passes", "fails", "unusable"]:
        """A test cannot judge a fix that renames or removes what it calls."""
        head, output = await self._run(self.change.head.sha, test.path, test.code)
        outcomes = {head.get(name) for name in test.failed}
        if outcomes == {"passed"}:
            return "passes"
        is_stale = outcomes == {None} or _missing_names(test.code, output) - set(test.missing)
        return "unusable" if is_stale else "fails"

    async def _why_unfit(self, path: str, code: str) -> str | None:
        if len(code) > _CODE_CHARS:
            return f"The file is over {_CODE_CHARS} characters: write less."
        parts = path.lower().split("/")
        is_plain = path.isprintable() and {"", ".", "..", ".git"}.isdisjoint(parts)
        if not (is_plain and len(path) < 200 and self.testbed.is_test(path)):
            return "Give a path at which the repository's runner finds a test file."
        taken = {path, *map(str, PurePosixPath(path).parents)}
        for commit in (self.change.start, self.change.head):
            if not taken.isdisjoint(await self.clone.files(commit.sha)):
                return f"{path} exists: give the path of a new file."
        return None

    async def _suite(self, paths: list[str]) -> Suite:
        suites = await self.testbed.suites_affected_by(paths)
        for suite in suites:
            if suite.base and suite.base.tests is not None and not suite.problem:
                return suite
        problem = next((each.problem for each in suites if each.problem), None)
        raise AgentError(clip(problem or "no suite here reports its tests one by one", 300))

    async def _run(self, commit: str, path: str, code: str) -> tuple[dict[str, TestOutcome], str]:
        """The outcomes of that file's tests alone."""
        suite = await self._suite([path])
        tree = await self.clone.with_files(commit, {path: code.encode(errors="replace")})
        run = await self.testbed.run(suite, tree, [path])
        tests, output = run.tests or {}, clip(run.output, _OUTPUT_CHARS)
        if run.files or not tests:
            return {test: tests[test] for test in tests if run.files.get(test) == path}, output
        bare = await self.clone.with_entries(commit, {path: None})
        others = (await self.testbed.run(suite, bare)).tests or {}
        return {test: tests[test] for test in tests if test not in others}, output


def _missing_names(code: str, output: str) -> set[str]:
    """The names in a test's code that its run could not import or call."""
    named_there = (re.findall(r"\w+", "".join(match)) for match in _MISSING.findall(output))
    return {words[-1] for words in named_there if words} & set(re.findall(r"\w+", code))


async def open_review_testbed(
    held: AsyncExitStack,
    *,
    open_sandbox: Callable[[], Sandbox],
    forge: Forge,
    repo: Repository,
    change: PullRequestChange,
    context: TaskContext,
) -> ReviewTestbed:
    """Only the merge base's own code has a part in set-up, which alone has the network."""
    if not shutil.which("git"):
        raise AgentError("git is not installed here")
    sandbox = await in_thread(open_sandbox)
    context.progress(f"Cloning {repo.name}, to run tests")
    scratch = await held.enter_async_context(temporary_folder(sandbox.settings.workspace_root))
    remote, cache, base = await repo.remote(), Cache.of(sandbox.settings), change.start.sha
    refs = await list_refs(remote)
    clone = await open_clone(scratch / "git", remote, refs, cache, context.owner, held)
    await clone.git.run(*FETCH, "--", remote.url, base, change.head.sha, remote=remote)
    contents = ContentFetcher(cache, context.owner, held, sandbox.settings.workspace_max_mb << 20)
    await contents.fetch(clone, Source(remote, forge), [base])
    testbed = await held.enter_async_context(open_testbed(sandbox, clone, base, repo.name, context))
    return ReviewTestbed(change, clone, testbed)
