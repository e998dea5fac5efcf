"""Lets the model show a suspected defect with a test. Code runs it, and says what it showed."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, TypeVar

from cloud_agents.agents.reviewer.credentials import credentials_in
from cloud_agents.agents.reviewer.findings import Finding, ProposedTest
from cloud_agents.agents.reviewer.judge import Judge
from cloud_agents.errors import AgentError
from cloud_agents.forge.posted_findings import FailingTest
from cloud_agents.tasks.skill import TaskContext

if TYPE_CHECKING:
    from cloud_agents.agents.reviewer.test_runs import ReviewTestbed

_MAX_FINDINGS = 5
_TRIES = 3
_SHARE_OF_TIME = 0.6
T = TypeVar("T")


@dataclass
class Demonstrator:
    """Where no test can be run, it shows nothing, and the review goes on as it would without."""

    open_testbed: Callable[[AsyncExitStack], Awaitable["ReviewTestbed"]] | None
    judge: Judge
    context: TaskContext
    warnings: list[str]
    outcomes: list[str] = field(default_factory=list)
    _held: AsyncExitStack = field(default_factory=AsyncExitStack)
    _testbed: "ReviewTestbed | None" = None
    _one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)
    _tried: int = 0
    _has_given_up: bool = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Nothing is fetched or installed until a test is wanted."""
        async with self._held:
            yield

    async def demonstrate(self, finding: Finding) -> Finding | None:
        """The finding with a test that shows it, if the model can write one."""
        self._tried += 1
        if self._tried > _MAX_FINDINGS:
            return None
        shown = await self._with_testbed(lambda testbed: self._write_test(testbed, finding))
        return shown and replace(finding, test=shown[0])

    async def test_requirement(self, place: Finding) -> Finding | None:
        """Tries what the linked issue asks for, with other inputs than the author's tests have."""
        shown = await self._with_testbed(lambda testbed: self._write_test(testbed, None))
        return shown and replace(place, test=shown[0], message=shown[1] or place.message)

    async def rerun(self, test: FailingTest) -> Literal["passes", "fails", "unusable", "not run"]:
        """At the head. It is unusable if it no longer fits the code, or if tests are off."""
        if not self.open_testbed:
            return "unusable"
        return await self._with_testbed(lambda testbed: testbed.rerun(test)) or "not run"

    async def _write_test(
        self, testbed: "ReviewTestbed", finding: Finding | None
    ) -> tuple[FailingTest, str] | None:
        subject = f"{finding.path}:{finding.line}" if finding else "the linked issue"
        suite = await testbed.describe(finding)
        self.judge.mask.learn(credentials_in("", suite))
        chat, message = await self.judge.test_writer(finding, suite)
        for _ in range(_TRIES):
            proposed = await chat.ask(message, ProposedTest)
            if not proposed.test_code.strip():
                return None
            self.context.progress(f"Running a test for {subject}")
            verdict = await testbed.judge(proposed.test_path, self.judge.mask(proposed.test_code))
            self.outcomes.append(f"{subject}: {verdict.summary}")
            if verdict.test:
                return verdict.test, self.judge.clean(proposed.message)
            if verdict.is_final and not finding:
                return None
            self.judge.mask.learn(credentials_in("", verdict.output))
            message = self.judge.mask(f"{verdict.summary}\n{verdict.output}")
        return None

    async def _with_testbed(self, work: Callable[["ReviewTestbed"], Awaitable[T]]) -> T | None:
        async with self._one_at_a_time:
            if not self.open_testbed or self._has_given_up:
                return None
            seconds = min((self.context.deadline - time.monotonic()) * _SHARE_OF_TIME, 86_400)
            try:
                async with asyncio.timeout(seconds):
                    self._testbed = self._testbed or await self.open_testbed(self._held)
                    return await work(self._testbed)
            except (AgentError, TimeoutError) as error:
                self.warnings.append(f"A test could not be run: {str(error) or 'time ran out'}.")
                self._has_given_up = isinstance(error, TimeoutError) or not self._testbed
                return None
