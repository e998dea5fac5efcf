"""A run's outcomes, by any of the names that a case may know a test by."""

import re
from collections import defaultdict

from cloud_agents.checkout.run import TestOutcome, TestRun

_REPEAT_NUMBER = re.compile(r" #\d+$")


class Outcomes:
    def __init__(self, run: TestRun) -> None:
        self._by_name: dict[str, set[TestOutcome]] = defaultdict(set)
        self._by_alias: dict[str, set[TestOutcome]] = defaultdict(set)
        for test, outcome in (run.tests or {}).items():
            whole = _REPEAT_NUMBER.sub("", test)
            place, bracket, parameters = whole.partition("[")
            function = place.rpartition("::")[2] + bracket + parameters
            for name in (test, whole):
                self._by_name[_dotted(name)].add(outcome)
            # SWE-bench cuts an id at its first space, and may give only the function.
            for alias in (whole.partition(" ")[0], function):
                self._by_alias[_dotted(alias)].add(outcome)

    def of(self, test: str) -> set[TestOutcome]:
        name = _dotted(test)
        return self._by_name.get(name) or self._by_alias.get(name, set())

    def passed(self, test: str) -> bool:
        return self.holds(test) and "passed" in self.of(test)

    def holds(self, test: str) -> bool:
        """An expected failure is reported as skipped, and SWE-bench lists those as passing."""
        return bool(self.of(test)) and "failed" not in self.of(test)


def _dotted(test: str) -> str:
    """pytest's report has `a.b.C::t` for `a/b.py::C::t`, if `C` inherits it from another file."""
    file, python, rest = test.partition(".py::")
    return (f"{file.replace('/', '.')}.{rest}" if python else test).replace("::", ".")
