"""What pytest and unittest report, however they are started."""

import pytest

from checkout.testbeds import opened, run_base
from cloud_agents.checkout.toolchains import TOOLCHAINS

CASES = """\
import unittest

class Shop(unittest.TestCase):
    def test_passes(self): pass
    def test_fails(self): self.fail()
    @unittest.skip("later")
    def test_skipped(self): pass

if __name__ == "__main__":
    unittest.main()
"""
RESULTS = {
    "tests/test_shop.py::Shop::test_fails": "failed",
    "tests/test_shop.py::Shop::test_passes": "passed",
    "tests/test_shop.py::Shop::test_skipped": "skipped",
}
PASSING = "def test_a(): pass\n"


def configured(command):
    return {".cloud-agents.toml": f"[tests]\ncommand = '''{command}'''"}


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("cd tests && pytest -x", marks=pytest.mark.slow),
        "python -m unittest discover -f -s tests",
    ],
)
async def test_any_command_reports_each_test_and_each_file_that_does_not_load(command):
    files = {"tests/test_shop.py": CASES, "tests/test_broken.py": "import missing"}
    run = await run_base(files | configured("make test") | {"Makefile": f"test:\n\t{command}"})
    assert (run.tests, run.fault) == (RESULTS, None)
    assert set(run.files.values()) == {"tests/test_shop.py"}
    assert "No module named 'missing'" in run.load_errors["tests/test_broken.py"]


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("pytest -q -k 'not slow' tests", marks=pytest.mark.slow),
        "python -m unittest discover -s tests",
    ],
)
async def test_a_narrowed_run_has_the_same_ids_and_runs_the_planted_test(command):
    files = {
        "tests/test_shop.py": CASES,
        "tests/test_other.py": CASES,
        "tests/pytest.ini": "[pytest]",
    }
    path, text = TOOLCHAINS["python"].failing_test("planted", "tests/test_shop.py", CASES)
    async with opened(files | configured(command)) as testbed:
        run = await testbed.run({path: text}, only=["tests/test_shop.py"])
    assert RESULTS.items() < testbed.suite.base.tests.items()
    assert run.tests == RESULTS | {"tests/test_shop.py::Testplanted::test_planted": "failed"}


@pytest.mark.parametrize(
    ("command", "leave"),
    [
        pytest.param("pytest", "import os; os._exit(0)", marks=pytest.mark.slow),
        pytest.param("pytest", "import pytest; pytest.exit('', 0)", marks=pytest.mark.slow),
        ("python test_a.py", "import os; os._exit(0)"),
    ],
)
async def test_a_runner_that_exits_midway_is_a_fault(command, leave):
    run = await run_base(configured(command) | {"test_a.py": CASES.replace("self.fail()", leave)})
    assert "stopped before it had run all tests" in run.fault


async def test_subtests_and_class_fixtures_fail_under_a_name_of_their_own_file():
    source = """\
import unittest
class Parts(unittest.TestCase):
    def test_each(self):
        for n in (1, 0, 1):
            with self.subTest(n): assert n
class Fixture(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError
    def test_never(self): pass
"""
    run = await run_base(configured("python -m unittest") | {"test_a.py": source})
    names = ["test_a.py::Parts::test_each", "test_a.py::Fixture::setUpClass"]
    assert run.tests == dict.fromkeys(names, "failed")


async def test_a_runner_that_a_test_starts_is_not_counted():
    source = "import os, unittest\nclass Outer(unittest.TestCase):\n"
    source += "  def test_it(self): assert os.system('python inner.py')"
    files = {"test_a.py": source, "inner.py": CASES}
    run = await run_base(configured("python -m unittest") | files)
    assert run.tests == {"test_a.py::Outer::test_it": "passed"}


@pytest.mark.slow
async def test_a_conftest_that_does_not_load_is_named():
    run = await run_base({"tests/test_a.py": PASSING, "tests/conftest.py": "import missing"})
    assert (run.tests, list(run.load_errors), run.fault) == ({}, ["tests/conftest.py"], None)


@pytest.mark.slow
async def test_tests_in_workers_are_counted_once():
    files = {"tests/test_shop.py": CASES, "requirements.txt": "pytest-xdist"}
    run = await run_base(files | configured("pytest -n 1"))
    assert (run.tests, run.fault) == (RESULTS, None)
