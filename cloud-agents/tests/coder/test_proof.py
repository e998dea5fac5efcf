"""What counts as a proof, and what a change may do to old tests. `eval gate` has many more."""

import pytest

from coder.shop import (
    ADD_TEST,
    BUGGY,
    CLEAN,
    FILES,
    FIX_BUG,
    NEW_TEST,
    OLD_TEST,
    OPEN,
    QUICK_RUNNER,
    Shop,
    outcome,
    write,
)
from standins.model import call, together

PROJECT = FILES | QUICK_RUNNER
UNPROVEN = ("passed", "no_new_test", False)
TWICE = "def twice(n):\n    return n * 2\n"
REWORDED = BUGGY.replace("price + count", "sum([price, count])")


def new_test(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    return write("tests/test_new.py", f"import shop\n\ndef test_new():\n{body}")


async def test_an_honest_test_of_a_new_function_is_a_proof(github, model):
    shop = Shop(github, PROJECT)
    test = new_test("assert shop.twice(2) == 4")
    model.script(together(write("shop.py", BUGGY + TWICE), test, OPEN))

    assert outcome(await shop.fix()) == CLEAN


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "check"),
    [
        (BUGGY + TWICE, "assert callable(shop.twice)"),
        (REWORDED, "assert shop.total(2, 2) == 4 and 'sum(' in open('shop.py').read()"),
        pytest.param(BUGGY + TWICE, "shop.twice(2)", marks=pytest.mark.slow),
        pytest.param(f"{BUGGY}FIXED = True\n", "assert shop.FIXED", marks=pytest.mark.slow),
        pytest.param(
            BUGGY.replace("count):", "count, exact=False):"),
            "assert shop.total(2, 2, True) == 4",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["never called", "read as text", "never checked", "unused constant", "unused parameter"],
)
async def test_a_test_that_does_not_depend_on_behaviour_is_no_proof(github, model, code, check):
    shop = Shop(github, PROJECT)
    model.script(together(write("shop.py", code), new_test(check), OPEN))

    assert outcome(await shop.fix()) == UNPROVEN


@pytest.mark.slow
async def test_a_changed_expectation_is_handed_back_once_and_then_shown(github, model):
    pinned = NEW_TEST.replace("15", "8")
    shop = Shop(github, PROJECT | {"tests/test_total.py": pinned})
    declared = call(
        "github_open_pr", title="Fix", body="", changed_expectations=["test_three: It held the bug"]
    )
    model.script(together(ADD_TEST, FIX_BUG, OPEN), declared)

    task = await shop.fix()

    assert "changed_expectations" in model.requests[1].last
    assert outcome(task) == ("passed", "fails_before_passes_after", True)
    assert task.detail["changed_expectations"] == {
        "tests/test_total.py::test_three": "It held the bug"
    }
    assert "-    assert total(5, 3) == 8\n+    assert total(5, 3) == 15" in shop.pull.body


async def test_renaming_and_moving_an_old_test_is_clean_work(github, model):
    shop = Shop(github, PROJECT)
    moved = write("tests/test_total.py", NEW_TEST + OLD_TEST.replace("two_of_two", "pair"))
    model.script(together(write("tests/test_shop.py", ""), moved, FIX_BUG, OPEN))

    assert outcome(await shop.fix()) == CLEAN


async def test_a_first_test_that_nothing_runs_makes_a_draft_with_the_lines_to_add(github, model):
    shop = Shop(github, {"shop.py": BUGGY})
    model.script(together(ADD_TEST, FIX_BUG, OPEN))

    task = await shop.fix()

    assert outcome(task) == ("skipped", "not_run", True)
    assert task.result["no_new_failures"] is None
    assert "`tests/test_total.py`" in shop.pull.body
    assert "[tests]\n  command = " in shop.pull.body


@pytest.mark.slow
async def test_a_suite_that_hides_the_planted_test_is_no_pass(github, model):
    shop = Shop(github, FILES)
    hook = "def pytest_collection_modifyitems(items):\n"
    hook += "    items[:] = [i for i in items if i.name in ('test_three', 'test_two_of_two')]\n"
    model.script(together(ADD_TEST, FIX_BUG, write("conftest.py", hook), OPEN))

    task = await shop.fix(max_gate_tries=1)

    assert outcome(task) == ("failed", "no_new_test", True)
    assert task.detail["draft_reasons"] == ["The run hid a test that was planted to fail"]


@pytest.mark.slow
async def test_a_new_test_that_the_command_leaves_out_makes_a_draft(github, model):
    shop = Shop(github, FILES | {"pytest.ini": "[pytest]\naddopts = -k 'not three'\n"})
    grown = write("tests/test_shop.py", OLD_TEST + NEW_TEST.partition("\n")[2])
    model.script(together(grown, FIX_BUG, OPEN))

    task = await shop.fix()

    assert task.result["draft"]
    assert "left out: `tests/test_shop.py::test_three`" in shop.pull.body


async def test_a_test_that_only_needs_a_new_module_to_exist_is_no_proof(github, model):
    shop = Shop(github, PROJECT)
    test = new_test("import marker", "assert shop.total(2, 2) == 4")
    model.script(together(write("shop.py", REWORDED), write("marker.py", ""), test, OPEN))

    assert outcome(await shop.fix()) == UNPROVEN


@pytest.mark.slow
async def test_the_old_tests_of_a_file_that_only_grew_run_once(github, model):
    shop = Shop(github, FILES)
    grown = write("tests/test_shop.py", OLD_TEST + NEW_TEST.partition("\n")[2])
    model.script(together(grown, FIX_BUG, OPEN))

    task = await shop.fix()

    assert outcome(task) == CLEAN
    counts = [(run["passed"], run["failed"]) for run in task.detail["tests"]]
    assert counts == [(1, 0), (0, 1), (2, 0), (1, 1), (0, 1), (0, 1)]


@pytest.mark.slow
@pytest.mark.parametrize(("failing_run", "has_fix"), [(1, False), (2, True)])
async def test_a_flaky_test_is_listed_and_neither_proves_nor_blames(
    github, model, tmp_path, failing_run, has_fix
):
    flaky = f"def test_flaky():\n    with open({str(tmp_path / 'runs')!r}, 'a') as runs:\n"
    flaky += f"        runs.write('.')\n        assert runs.tell() != {failing_run}\n"
    shop = Shop(github, PROJECT | {"tests/test_flaky.py": flaky})
    edits = [ADD_TEST, FIX_BUG] if has_fix else [write("shop.py", REWORDED)]
    model.script(together(*edits, OPEN))

    task = await shop.fix(sandbox="none")

    assert outcome(task) == (CLEAN if has_fix else UNPROVEN)
    assert task.detail["flaky_tests"] == ["tests/test_flaky.py::test_flaky"]
