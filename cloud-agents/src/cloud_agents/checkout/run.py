"""One run of a repository's tests, as measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

TestOutcome = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True, kw_only=True)
class TestRun:
    __test__ = False  # not a test class, whatever pytest makes of the name

    command: str
    exit_code: int | None
    """None where a limit ended the run."""
    tests: Mapping[str, TestOutcome] | None
    """By an id that is stable between runs. None where the suite gives no report to count from."""
    output: str
    """The head and the tail."""
    seconds: float

    def named(self, outcome: TestOutcome) -> list[str]:
        return [test for test, result in (self.tests or {}).items() if result == outcome]
