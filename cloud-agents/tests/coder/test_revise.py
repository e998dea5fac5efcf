import pytest

from coder.shop import (
    ADD_TEST,
    BRANCH,
    BUGGY,
    CLEAN,
    FILES,
    FIX_BUG,
    OPEN,
    QUICK_RUNNER,
    Shop,
    outcome,
    shell,
)
from standins.model import say, together

CORRECTED = {"shop.py": BUGGY.replace("+", "*")}


@pytest.fixture
def shop(github):
    return Shop(github, FILES | QUICK_RUNNER | {"gone.txt": "x"})


async def test_a_revision_reads_trusted_feedback_and_adds_one_commit(shop, model):
    repo = shop.repo
    pull = repo.add_pull("topic", CORRECTED | {"gone.txt": None}, "Mine", "My words.", draft=True)
    before = pull.head_sha
    repo.commit("main", {"news.txt": "meanwhile"})
    repo.add_review(pull, "changes_requested", "Needs a regression test")
    repo.add_review_comment(pull, "Name this better", "shop.py", 2)
    repo.add_comment(pull, "And mind zero")
    repo.add_check("topic", "lint", "failure", "E501 line too long")
    repo.add_check("topic", "green-check")
    repo.add_review(pull, "commented", "stranger's review", author="passer-by")
    repo.add_review_comment(pull, "stranger's remark", "shop.py", 2, author="passer-by")
    repo.add_comment(pull, "stranger's comment", author="passer-by")
    model.script(shell("git status --short; ls; cat shop.py"), together(ADD_TEST, OPEN))

    task = await shop.revise(["Keep cents"])

    prompt, checked_out = model.requests[0].prompt, model.requests[1].last
    for heard in ("Keep cents", "regression test", "shop.py:2: Name this", "mind zero", "E501"):
        assert heard in prompt
    assert "stranger" not in prompt
    assert "green-check" not in prompt
    assert checked_out.startswith("run.py\nshop.py\ntests\ndef total")
    assert "price * count" in checked_out
    # The test fails only on the pull request's base, and a person's draft stays a draft.
    assert outcome(task) == ("passed", "fails_before_passes_after", True)
    assert shop.git("rev-parse", "topic^@") == before
    assert (pull.title, pull.draft) == ("Mine", True)
    assert pull.body.startswith("My words.\n")


async def test_a_revision_ends_our_own_draft_and_is_made_once(shop, model):
    model.script(together(ADD_TEST, OPEN), together(FIX_BUG, OPEN))
    shop.repo.has_drafts = False
    await shop.fix(max_gate_tries=1)
    assert shop.pull.title.startswith("[Draft]")

    first, again = await shop.revise(id="once"), await shop.revise(id="once")

    assert outcome(first) == CLEAN
    assert first.result == again.result
    assert shop.git("rev-list", "--count", f"main..{BRANCH}") == "2"
    assert shop.pull.title == "Multiply by the count"
    assert shop.pull.body.startswith("Fixes #42")
    assert shop.pull.body.count("### Evidence") == 1
    assert first.result["head_sha"][:12] in shop.pull.body


async def test_a_revision_that_changes_nothing_fails(shop, model):
    shop.repo.add_pull("topic", CORRECTED)
    model.script(say("The finding is mistaken."))

    assert "The finding is mistaken." in (await shop.revise(["Use floats"])).error


@pytest.mark.parametrize("reason", ["fork", "closed", "default branch"])
async def test_some_pull_requests_are_not_ours_to_revise(shop, model, reason):
    if reason == "default branch":
        shop.repo.commit("release", {})
        shop.repo.add_pull("main", CORRECTED, base="release")
    else:
        pull = shop.repo.add_pull("topic", CORRECTED, fork=reason == "fork")
        pull.state = "closed" if reason == "closed" else "open"

    assert reason in (await shop.revise()).error
    assert not model.requests
