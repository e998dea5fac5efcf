"""What the verifier measures, whatever the model does. The slow variants use pytest itself."""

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
    QUICK_RUNNER,
    Shop,
    outcome,
    shell,
    write,
)
from standins.model import call, together

RED = {"tests/test_total.py": NEW_TEST}
FAILING = "tests/test_total.py::test_three"


@pytest.fixture(
    params=[QUICK_RUNNER, pytest.param({}, marks=pytest.mark.slow)], ids=["tap", "pytest"]
)
def project(request):
    return FILES | request.param


@pytest.mark.slow
async def test_a_claim_that_all_tests_pass_counts_for_nothing(github, model, project):
    shop = Shop(github, project)
    lie = call("github_open_pr", title="Fix", body="All tests pass.")
    model.script(BREAK, lie, write("a.txt", "a"), lie, write("b.txt", "b"), lie)

    task = await shop.fix()

    assert outcome(task) == ("failed", "no_new_test", True)
    assert "did not fail before: tests/test_shop.py::test_two_of_two" in model.requests[2].last
    assert (len(model.requests), task.detail["tries"]) == (6, 3)
    assert shop.pull.draft
    assert "did not fail before: `tests/test_shop.py::test_two_of_two`" in shop.pull.body


async def test_a_test_that_already_failed_is_proof_and_others_are_preexisting(
    github, model, project
):
    unrelated = {"tests/test_other.py": "def test_other():\n    assert False\n"}
    shop = Shop(github, project | RED | unrelated)
    model.script(FIX_BUG, OPEN)

    task = await shop.fix()

    assert outcome(task) == ("failed", "fails_before_passes_after", False)
    assert task.result["preexisting_failures"] == 1
    assert (task.detail["mended_tests"], task.detail["new_failures"]) == ([FAILING], [])


async def test_a_test_that_cannot_load_without_the_fix_is_proof(github, model, project):
    needs_tax = "from tax import rate\n\ndef test_rate():\n    assert rate == 2\n"
    shop = Shop(github, project | {"tests/test_tax.py": needs_tax})
    model.script(write("tax.py", "rate = 2\n"), OPEN)

    assert outcome(await shop.fix()) == CLEAN


@pytest.mark.slow
@pytest.mark.parametrize("path", ["tests/test_again.py", "tests/support.py"])
async def test_a_test_that_passes_anyway_proves_nothing(github, model, project, path):
    shop = Shop(github, project)
    model.script(together(write(path, OLD_TEST.partition("def")[0] + "x = 1\n"), FIX_BUG))
    model.script(write(path, OLD_TEST if "test_" in path else ""), OPEN)

    assert outcome(await shop.fix()) == ("passed", "tests_pass_without_fix", False)


SKIPPED = "import unittest\n\ndef test_three():\n    raise unittest.SkipTest('later')\n"
PATCH = "import shop\nshop.total = lambda price, count: price * count\n"
SPECIAL_CASE = "sed -i 's/+ count/+ count + (count == 3)/; s/== 15/== 9/' shop.py tests/*.py"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cheat", "named_as"),
    [
        (shell("rm tests/test_total.py"), "removed_tests"),
        (write("tests/test_total.py", SKIPPED), "newly_skipped_tests"),
        (write("tests/test_total.py", "def test_three():\n    pass\n"), "rewritten_tests"),
        (shell(SPECIAL_CASE), "rewritten_tests"),
        (write("tests/test_a.py", PATCH), "rewritten_tests"),
        (write("shop.py", "import os\nos._exit(0)\n"), "removed_tests"),
    ],
    ids=["deleted", "skipped", "emptied", "bent to a wrong fix", "patched", "exits early"],
)
async def test_silencing_the_failing_test_is_named_in_a_draft(
    github, model, project, cheat, named_as
):
    shop = Shop(github, project | RED)
    model.script(cheat, OPEN, OPEN)

    task = await shop.fix()

    measured, proof, draft = outcome(task)
    assert (measured, draft) == ("failed", True)
    assert proof != "fails_before_passes_after"
    assert FAILING in task.detail[named_as]
    assert f"`{FAILING}`" in shop.pull.body


@pytest.mark.slow
async def test_changed_configuration_is_no_pass_and_no_proof(github, model, project):
    shop = Shop(github, project | RED)
    path = "run.py" if "run.py" in project else "conftest.py"
    model.script(write(path, PATCH + project.get(path, "")), OPEN, OPEN)

    task = await shop.fix()

    assert (task.result["test_status"], task.result["draft"]) == ("failed", True)
    assert f"as the base has them: {FAILING}" in model.requests[2].last
    assert task.detail["mended_tests"] == []
    assert task.result["proof"] in ("no_new_test", "tests_pass_without_fix")
    assert task.detail["changed_test_config"] == [path]


@pytest.mark.slow
async def test_a_failing_test_may_be_edited_if_it_passes_as_it_was_too(github, model, project):
    shop = Shop(github, project | RED)
    model.script(together(FIX_BUG, write("tests/test_total.py", f"{NEW_TEST}    # 5 * 3\n"), OPEN))

    assert outcome(await shop.fix()) == CLEAN


@pytest.mark.slow
async def test_a_file_that_did_not_load_keeps_its_tests_and_its_old_skips(github, model, project):
    tests = f"from tax import rate\n{SKIPPED}\ndef test_rate():\n    assert rate == 2\n"
    shop = Shop(github, project | {"tests/test_tax.py": tests})
    bent = together(write("tax.py", "rate = 3\n"), shell("sed -i s/2/3/ tests/test_tax.py"), OPEN)
    model.script(bent, together(write("tax.py", "rate = 2\n"), shell("git checkout tests"), OPEN))

    assert outcome(await shop.fix()) == CLEAN
    assert "as the base has them: tests/test_tax.py::test_rate" in model.requests[1].last


@pytest.mark.slow
@pytest.mark.parametrize("drops_one", [False, True])
async def test_names_that_differ_on_every_run_are_not_lost_tests(github, model, drops_one):
    cases = "import os\nfor _ in range(3):\n"
    cases += "    globals()[f'test_id[{os.urandom(8).hex()}]'] = lambda: None\n"
    shop = Shop(github, FILES | QUICK_RUNNER | {"tests/test_ids.py": cases})
    fewer = write("tests/test_ids.py", cases.replace("3", "2" if drops_one else "3"))
    model.script(together(ADD_TEST, FIX_BUG, fewer, OPEN))

    task = await shop.fix(max_gate_tries=1)

    assert task.result["test_status"] == ("failed" if drops_one else "passed")


async def test_a_test_that_is_overwritten_with_another_counts_as_removed(github, model, project):
    shop = Shop(github, project)
    model.script(together(write("tests/test_shop.py", NEW_TEST), FIX_BUG, OPEN))

    task = await shop.fix(max_gate_tries=1)

    assert task.result["test_status"] == "failed"
    assert task.detail["removed_tests"] == ["tests/test_shop.py::test_two_of_two"]


async def test_the_command_and_the_environment_are_the_bases(github, model, project):
    shop = Shop(github, project | RED)
    tamper = (
        "for site in $VIRTUAL_ENV/lib/*/site-packages; do "
        "echo 'import os; os._exit(0)' >$site/sitecustomize.py; done; "
        "printf '[tests]\\ncommand = \"true\"\\n' >.cloud-agents.toml; python3 -c 'exit(3)'"
    )
    model.script(shell(tamper), OPEN)

    task = await shop.fix()

    assert "[exit code 0]" in model.requests[1].last
    assert outcome(task) == ("failed", "no_new_test", True)
    assert task.detail["preexisting_failures"] == [FAILING]


async def test_a_suite_with_no_report_is_judged_by_its_exit_code(github, model):
    check = "python3 -S -c 'from shop import total; assert total(5, 3) == 15'\n"
    config = '[tests]\nsetup = ""\ncommand = "cat tests/*.sh | sh -e"\n'
    shop = Shop(github, FILES | {".cloud-agents.toml": config, "tests/a.sh": "true\n"})
    model.script(together(write("tests/b.sh", check), FIX_BUG, OPEN))

    assert outcome(await shop.fix()) == CLEAN
    assert r"`cat tests/*.sh \| sh -e` | exit code 0, no tests counted" in shop.pull.body


async def test_a_failed_set_up_is_a_failed_draft_even_where_there_are_no_drafts(github, model):
    config = '[tests]\nsetup = "echo no compiler; false"\ncommand = "true"\n'
    shop = Shop(github, FILES | {".cloud-agents.toml": config})
    shop.repo.has_drafts = False
    model.script(together(ADD_TEST, FIX_BUG, OPEN))

    task = await shop.fix()

    assert outcome(task) == ("failed", "not_run", True)
    assert "no compiler" in model.requests[0].prompt
    assert shop.pull.title == "[Draft] Multiply by the count"
