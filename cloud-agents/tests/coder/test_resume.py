"""The evidence stays true while the base moves, a write fails, or the merge is done already."""

import pytest

from cloud_agents.agents.coder.evidence_marker import read_evidence
from coder.shop import (
    ADD_TEST,
    BRANCH,
    CLEAN,
    FILES,
    FIX_BUG,
    OPEN,
    QUICK_RUNNER,
    Shop,
    outcome,
    shell,
    write,
)
from standins.model import together

pytestmark = pytest.mark.slow

RESUME = {"issue_number": 42, "resume": True, "test_merge": True}
RELIES_ON_THE_BUG = "from shop import total\n\n\ndef test_fee():\n    assert total(1, 0) == 1\n"


@pytest.fixture
async def shop(github, model):
    shop = Shop(github, FILES | QUICK_RUNNER)
    model.script(together(ADD_TEST, FIX_BUG, OPEN))
    assert outcome(await shop.fix()) == CLEAN
    model.requests.clear()
    return shop


async def test_the_merged_tree_is_tested_and_nothing_is_pushed(shop, model):
    head = shop.repo.head(BRANCH)
    loosened = QUICK_RUNNER[".cloud-agents.toml"] + "[merge]\nrequire_proof = false\n"
    base = shop.repo.commit("main", {".cloud-agents.toml": loosened})

    harmless = await shop.send(RESUME)
    assert outcome(harmless) == CLEAN
    assert (harmless.result["base_sha"], harmless.result["proof_required"]) == (base, False)

    base = shop.repo.commit("main", {"tests/test_fee.py": RELIES_ON_THE_BUG})
    status, _, draft = outcome(await shop.send(RESUME))
    evidence = read_evidence(shop.pull.body)
    assert (status, draft, shop.pull.draft) == ("failed", True, True)
    assert (evidence.commit, evidence.base, shop.repo.head(BRANCH)) == (head, base, head)
    assert not model.requests


async def test_the_draft_comes_before_a_failing_commit(shop, github, model):
    drafts = []
    github.on("POST", "git-receive-pack", lambda: drafts.append(shop.pull.draft))
    model.script(together(write("shop.py", "def total(price, count):\n    return 0\n"), OPEN))

    await shop.revise(["Simplify"], max_gate_tries=1)

    assert set(drafts) == {True}


async def test_a_commit_whose_evidence_was_not_written_is_not_merged(shop, github, model):
    model.script(together(write("NOTES.md", "It multiplies.\n"), OPEN))
    github.fail("PATCH", "/pulls/", 502, times=99)
    assert "502" in (await shop.revise(["Explain"])).error

    task = await shop.send({"action": "merge", "pr_number": shop.pull.number})

    assert "not at the Coder's commit" in task.result["audit_summary"]
    assert not shop.pull.merged


async def test_a_draft_for_a_dropped_test_lasts_until_a_fix_starts_over(github, model):
    shop = Shop(github, FILES | QUICK_RUNNER)
    hard = write("tests/test_hard.py", RELIES_ON_THE_BUG)
    drop = shell("rm tests/test_hard.py")
    model.script(together(ADD_TEST, hard, FIX_BUG, OPEN), together(drop, OPEN))
    await shop.fix(max_gate_tries=2)
    assert "dropped tests of its own" in shop.pull.body

    model.script(together(write("NOTES.md", "It multiplies.\n"), OPEN))
    for task in (await shop.send(RESUME), await shop.revise(["Explain"]), await shop.send(RESUME)):
        assert task.result["draft"]
        assert "dropped failing tests of its own earlier" in task.result["summary"]

    model.script(together(ADD_TEST, FIX_BUG, OPEN))
    assert outcome(await shop.fix()) == CLEAN


async def test_a_merged_fix_is_reported_until_its_issue_is_reopened(shop, model):
    shop.repo.squash(shop.pull)

    task = await shop.send(RESUME)
    assert (outcome(task), task.result["merged"], model.requests) == (CLEAN, True, [])

    shop.issue.state = "open"
    model.script(together(write("README.md", "It multiplies.\n"), OPEN))
    again = (await shop.send(RESUME)).result
    assert (again["merged"], again["documentation_only"]) == (False, True)
    assert again["pr_number"] != task.result["pr_number"]
