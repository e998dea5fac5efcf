import pytest

from coder.shop import (
    ADD_TEST,
    BRANCH,
    CLEAN,
    FILES,
    FIX_BUG,
    NEW_TEST,
    OPEN,
    QUICK_RUNNER,
    Shop,
    outcome,
    write,
)
from standins.model import call, together

# It passes its own test and the old one, and its diff is the smallest.
NARROW = call("edit_file", path="shop.py", old="price + count", new="price**2")
SQUARE_TEST = write("tests/test_total.py", NEW_TEST.replace("(5, 3) == 15", "(3, 3) == 9"))


@pytest.fixture
def shop(github):
    return Shop(github, FILES | QUICK_RUNNER)


@pytest.mark.slow
async def test_of_proven_attempts_the_one_that_passes_the_others_tests_wins(shop, model):
    model.script(
        together(SQUARE_TEST, NARROW, OPEN),
        together(ADD_TEST, FIX_BUG, OPEN),
        together(FIX_BUG, OPEN),
    )

    task = await shop.fix({"attempts": 3}, max_model_calls=1)

    assert outcome(task) == CLEAN
    assert "price * count" in shop.repo.read(BRANCH, "shop.py")
    scores = {(each["chosen"], each["other_attempts_passed"]) for each in task.detail["attempts"]}
    assert scores == {(True, 1), (False, 0), (False, None)}


@pytest.mark.slow
@pytest.mark.parametrize(("first", "calls"), [((ADD_TEST, FIX_BUG), 1), ((FIX_BUG,), 2)])
async def test_further_attempts_can_wait_until_the_first_has_no_proof(shop, model, first, calls):
    model.script(together(*first, OPEN), together(ADD_TEST, FIX_BUG, OPEN))

    task = await shop.fix({"attempts": 2, "attempts_as_needed": True})

    assert (outcome(task), len(model.requests)) == (CLEAN, calls)
