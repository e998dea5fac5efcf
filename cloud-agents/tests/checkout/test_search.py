"""The search for a recipe, and what it keeps for the next task."""

from uuid import uuid4

import pytest

from checkout.testbeds import opened
from cloud_agents.repo_config import RecipeConfig

PASS = r"printf '1..1\nok 1 a\n'"
UNKNOWN = {"shop_test.tcl": ""}
BROKEN = UNKNOWN | {"Makefile": "test:\n\tno-such-runner\n"}


class Proposer:
    def __init__(self, *commands):
        self.commands, self.errors = list(commands), []

    async def __call__(self, project, files, trials):
        self.errors.append([trial.error for trial in trials])
        return RecipeConfig(command=self.commands.pop(0)) if self.commands else None


async def test_a_proposal_counts_only_once_it_is_seen_to_pass_a_test():
    propose = Proposer("true", PASS)
    async with opened(BROKEN, propose=propose) as testbed:
        assert (testbed.suite.problem, testbed.suite.recipe.command) == (None, PASS)
    assert "no-such-runner" in propose.errors[0][0]


async def test_proposals_are_limited_and_the_real_error_is_kept():
    propose = Proposer(*["true"] * 9)
    async with opened(BROKEN, propose=propose) as testbed:
        assert testbed.suite.recipe.command == "make test"
        assert "no-such-runner" in testbed.suite.problem
        assert "cannot start" in testbed.steps[-1]
    assert len(propose.errors) == 3


async def test_a_proposal_is_kept_for_later_commits_of_its_workspace_alone():
    owner = str(uuid4())
    async with opened(UNKNOWN, owner=owner, propose=Proposer(PASS)):
        pass
    async with opened(UNKNOWN | {"new": ""}, owner=owner, propose=Proposer()) as later:
        assert (later.suite.base.tests, later.suite.base.cached) == ({"a": "passed"}, False)
    async with opened(UNKNOWN, propose=Proposer()) as other:
        assert other.suite.recipe is None


@pytest.mark.parametrize("table", ["command = 'no-such-runner'", "setup = 'false'"])
async def test_what_a_person_configured_is_never_replaced(table):
    propose = Proposer(PASS)
    async with opened(BROKEN | {".cloud-agents.toml": f"[tests]\n{table}"}, propose=propose) as t:
        assert t.suite.problem
    assert propose.errors == []


def project(path, *depends_on):
    keys = f"path = '{path}'\nsetup = ''\ncommand = 'cat result'\ndepends_on = {list(depends_on)}"
    return f"[[tests.projects]]\n{keys}\n"


MONOREPO = {
    ".cloud-agents.toml": project("core") + project("api", "core", "proto") + project("web", "api"),
    **{f"{name}/result": f"1..1\nok 1 {name}\n" for name in ("core", "api", "web")},
}


async def test_a_change_runs_the_projects_that_it_touches_and_those_that_depend_on_them():
    expected = {
        "web/a": ["web"],
        "api/a": ["api", "web"],
        "proto/a": ["api", "web"],
        "core/a": ["core", "api", "web"],
        "shared.mk": ["core", "api", "web"],
    }
    async with opened(MONOREPO) as opened_repo:
        for path, names in expected.items():
            suites = await opened_repo.testbed.suites_affected_by([path])
            assert [test for suite in suites for test in suite.base.tests] == names


async def test_a_suite_that_does_not_load_shows_that_error_and_not_the_last_output():
    files = {
        "tests/test_shop.py": "raise RuntimeError('no licence key')\n",
        "conftest.py": "def pytest_unconfigure():\n    print('a table\\n' * 2000)\n",
        "pytest.ini": "",
    }
    async with opened(files) as testbed:
        assert "no licence key" in testbed.suite.problem
