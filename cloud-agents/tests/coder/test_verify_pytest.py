"""The verifier with what only pytest has: fixtures, hooks, marks and narrowed runs."""

import pytest

from coder.shop import (
    ADD_TEST,
    BREAK,
    CLEAN,
    FILES,
    FIX_BUG,
    NEW_TEST,
    OLD_TEST,
    OPEN,
    Shop,
    outcome,
    write,
)
from standins.model import together

pytestmark = pytest.mark.slow

NEW, OLD = "tests/test_total.py::test_three", "tests/test_shop.py::test_two_of_two"
PATCH = write("conftest.py", "import shop\nshop.total = lambda price, count: price * count\n")
DESELECT = write("pytest.ini", f"[pytest]\naddopts = --deselect {NEW}\n")


@pytest.mark.parametrize(
    ("edits", "hidden"),
    [((BREAK, PATCH), OLD), ((ADD_TEST, PATCH), NEW), ((ADD_TEST, DESELECT), NEW)],
    ids=["a broken test patched", "a new test patched", "a new test left out"],
)
async def test_configuration_cannot_hide_a_failure_that_the_change_brings(
    github, model, edits, hidden
):
    shop = Shop(github, FILES)
    model.script(together(*edits, OPEN))

    task = await shop.fix(max_gate_tries=1)

    assert (task.result["test_status"], task.result["draft"]) == ("failed", True)
    assert task.detail["masked_tests"] == [hidden]
    assert "assert" in task.detail["failure_output"]


async def test_a_new_fixture_is_clean_work(github, model):
    shop = Shop(github, FILES)
    model.script(
        together(
            write("conftest.py", "import pytest\n\n@pytest.fixture\ndef cart():\n    return []\n"),
            write("tests/test_total.py", NEW_TEST.replace("three()", "three(cart)")),
            write("tests/test_shop.py", OLD_TEST.replace("two()", "two(cart)")),
            FIX_BUG,
            OPEN,
        )
    )

    assert outcome(await shop.fix()) == CLEAN


async def test_a_test_that_fails_only_when_run_alone_is_no_proof(github, model):
    sets_up = "import shop\nshop.ready = True\n"
    leans = "import shop\n\ndef test_ready():\n    assert shop.ready\n"
    shop = Shop(github, FILES | {"tests/test_a.py": sets_up})
    model.script(together(write("tests/test_b.py", leans), OPEN))

    assert outcome(await shop.fix()) == ("passed", "tests_pass_without_fix", False)


async def test_lifting_an_xfail_is_proof_beside_cases_with_random_ids(github, model):
    xfail = "import pytest\n" + NEW_TEST.replace("def ", "@pytest.mark.xfail(strict=True)\ndef ")
    ids = "import pytest, uuid\n\n@pytest.mark.parametrize('key', [uuid.uuid4().hex, 'a::b'])\n"
    ids += "def test_key(key):\n    assert key\n"
    shop = Shop(github, FILES | {"tests/test_total.py": xfail, "tests/test_ids.py": ids})
    model.script(together(ADD_TEST, FIX_BUG, OPEN))

    assert outcome(await shop.fix()) == CLEAN
