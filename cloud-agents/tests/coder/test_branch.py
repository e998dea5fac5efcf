"""One branch and one pull request, whatever was there before and whenever a crash happened."""

import pytest

from coder.shop import (
    ADD_TEST,
    BRANCH,
    BREAK,
    BUGGY,
    CLEAN,
    FILES,
    FIX_BUG,
    OPEN,
    QUICK_RUNNER,
    Shop,
    outcome,
    write,
)
from repos import git, make_repo
from standins.model import together

FIX = together(ADD_TEST, FIX_BUG, OPEN)


@pytest.fixture
def shop(github):
    return Shop(github, FILES | QUICK_RUNNER)


@pytest.mark.slow
async def test_a_second_fix_starts_over_and_updates_the_one_pull_request(shop, model):
    model.script(together(BREAK, write("stray.txt", "x"), OPEN), FIX)
    first = await shop.fix(max_gate_tries=1)
    assert shop.pull.draft
    shop.repo.commit("main", {"news.txt": "meanwhile"})

    second = await shop.fix()

    assert outcome(second) == CLEAN
    assert (shop.pull.head_sha, shop.pull.draft) == (second.result["head_sha"], False)
    assert shop.changed() == ["shop.py", "tests/test_total.py"]
    assert first.result["head_sha"] in shop.git("rev-list", BRANCH)
    assert "Why this is a draft" not in shop.pull.body


@pytest.mark.slow
async def test_a_persons_commit_survives_a_second_fix(shop, model):
    model.script(FIX, together(write("more.txt", "x"), OPEN))
    await shop.fix()
    theirs = shop.repo.commit(BRANCH, {"theirs.txt": "mine"})

    assert outcome(await shop.fix()) == CLEAN
    assert shop.git("rev-parse", f"{BRANCH}^") == theirs
    assert shop.changed() == ["more.txt", "shop.py", "tests/test_total.py", "theirs.txt"]


async def test_a_commit_pushed_in_the_meantime_is_not_overwritten(shop, model):
    def overtaken(request):
        shop.repo.commit(BRANCH, {"theirs.txt": "mine"})
        return FIX

    model.script(overtaken)

    task = await shop.fix()

    assert f"someone pushed to {BRANCH}" in task.error
    assert shop.changed() == ["theirs.txt"]


@pytest.mark.slow
async def test_a_task_run_again_after_its_push_adds_no_commit(shop, github, model):
    model.script(FIX)
    github.fail("POST", "/pulls$", 403)
    assert (await shop.fix(id="once")).error
    pushed = shop.repo.head(BRANCH)
    shop.repo.commit("main", {"news.txt": "meanwhile"})

    task = await shop.fix(id="once")

    assert outcome(task) == CLEAN
    assert task.result["head_sha"] == shop.repo.head(BRANCH) == pushed
    assert (shop.pull.title, task.result["summary"]) == ("Multiply by the count", "It added.")
    assert len(model.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("branch_kept", [True, False])
async def test_a_task_run_again_after_its_merge_opens_no_second_pull_request(
    shop, model, branch_kept
):
    model.script(FIX)
    await shop.fix(id="once")
    shop.repo.squash(shop.pull)
    if not branch_kept:
        # GitHub's squashed commit repeats the messages of those that it replaces.
        shop.repo.commit("main", {}, message=shop.git("log", "-1", "--format=%B", BRANCH))
        shop.repo.commit("main", {"news.txt": "meanwhile"})
        shop.git("update-ref", "-d", f"refs/heads/{BRANCH}")

    task = await shop.fix(id="once")

    assert "merged or its issue closed since" in task.error
    assert (len(shop.repo.pulls), len(model.requests)) == (1, 1)


@pytest.mark.slow
async def test_a_pull_request_merged_while_a_second_fix_works_is_not_opened_again(shop, model):
    def overtaken(request):
        shop.repo.squash(shop.pull)
        return together(write("more.txt", "x"), ADD_TEST, FIX_BUG, OPEN)

    model.script(FIX, overtaken)
    first = await shop.fix()

    assert "merged or closed while this task worked" in (await shop.fix()).error
    assert (len(shop.repo.pulls), shop.repo.head(BRANCH)) == (1, first.result["head_sha"])


@pytest.mark.slow
async def test_a_second_fix_keeps_to_the_target_that_a_person_chose(shop, model):
    model.script(FIX, FIX)
    shop.repo.commit("release", {})
    await shop.fix()
    shop.pull.base = "release"
    shop.repo.commit("main", {"unreleased.txt": "x"})

    assert outcome(await shop.fix()) == CLEAN
    assert "unreleased.txt" not in shop.git("ls-tree", "--name-only", BRANCH)


async def test_a_branch_that_is_checked_out_locally_is_named(model, tmp_path):
    folder = make_repo(tmp_path / "shop", {"shop.py": BUGGY})
    git(folder, "switch", "--quiet", "--create", BRANCH)
    model.script(together(FIX_BUG, OPEN))
    issue = {"issue_number": 42, "issue_title": "Wrong total", "issue_body": "It adds."}

    task = await Shop.send(issue, local_repos=f"acme/shop={folder}")

    assert task.error.startswith(f"{BRANCH} is checked out: switch to another branch")


async def test_answers_lost_after_the_writes_took_effect_change_nothing(shop, github, model):
    github.fail("POST", "git-receive-pack", 502, after_effect=True)
    github.fail("POST", "/pulls$", 502, after_effect=True)
    model.script(FIX)

    task = await shop.fix()

    assert outcome(task) == CLEAN
    assert task.result["pr_url"].endswith(f"/pull/{shop.pull.number}")


async def test_a_token_that_cannot_push_is_told_what_it_needs(shop, github, model):
    shop.repo.collaborators["reader"] = "read"
    model.script(FIX)

    task = await shop.fix(github_token=github.add_token("reader"))

    assert task.error.startswith("GITHUB_TOKEN cannot push to acme/shop: it needs Contents: write")


@pytest.mark.slow
async def test_unfinished_work_is_still_a_draft_when_its_task_runs_again(shop, model):
    model.script(together(ADD_TEST, FIX_BUG))
    await shop.fix(id="once", max_model_calls=1)

    assert outcome(await shop.fix(id="once")) == ("passed", "fails_before_passes_after", True)


@pytest.mark.slow
async def test_resuming_tests_the_open_pull_request_again_and_asks_no_model(github, model):
    shop = Shop(github, FILES | QUICK_RUNNER)
    resume = {"repo_name": shop.repo.name, "issue_number": 42, "resume": True}
    model.script(ADD_TEST, FIX_BUG, OPEN)
    first = await shop.send(resume)
    title = shop.pull.title

    assert (await shop.send(resume)).result == first.result
    broken = shop.repo.commit(BRANCH, {"shop.py": BUGGY}, message="Undo it")
    again = await shop.send(resume)

    assert (again.result["head_sha"], again.result["test_status"]) == (broken, "failed")
    assert (shop.pull.title, shop.pull.draft) == (title, True)
    assert len(model.requests) == 3


async def test_resuming_a_closed_issue_starts_no_new_fix(github, model):
    shop = Shop(github, FILES | QUICK_RUNNER)
    shop.repo.issues[42].state = "closed"
    task = await shop.send({"repo_name": shop.repo.name, "issue_number": 42, "resume": True})
    assert "is closed" in task.error
    assert not model.requests
