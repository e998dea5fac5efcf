import pytest

from coder.shop import (
    ADD_TEST,
    BRANCH,
    BUGGY,
    CLEAN,
    DECLINE,
    FILES,
    FIX_BUG,
    NEW_TEST,
    OPEN,
    QUICK_RUNNER,
    Shop,
    outcome,
    shell,
    write,
)
from standins.model import call, say, together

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
    repo.add_check("topic", "green-check")
    repo.add_review(pull, "commented", "stranger's review", author="passer-by")
    repo.add_review_comment(pull, "stranger's remark", "shop.py", 2, author="passer-by")
    repo.add_comment(pull, "stranger's comment", author="passer-by")
    model.script(shell("git status --short; ls; cat shop.py"), together(ADD_TEST, OPEN), OPEN)

    task = await shop.revise(["Keep cents"])

    prompt, checked_out = model.requests[0].prompt, model.requests[1].last
    for heard in ("Keep cents", "regression test", "shop.py:2", "Name this", "mind zero"):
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


@pytest.mark.slow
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
    assert shop.pull.body.startswith("It added.\n\nFixes #42")
    assert shop.pull.body.count("### Evidence") == 1
    assert first.result["head_sha"][:12] in shop.pull.body


async def test_a_revision_that_changes_nothing_fails(shop, model):
    shop.repo.add_pull("topic", CORRECTED)
    model.script(call("decline", reason="The finding is mistaken."))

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


async def test_a_revision_is_given_the_issue_and_the_cause_of_a_failed_job(shop, model):
    shop.repo.add_pull("topic", CORRECTED, body="Closes #42")
    job = shop.repo.add_check("topic", "unit", "failure", "E501 line too long")
    job.annotations = [("shop.py", 2, "Unused result")]
    lines = [
        *(f"step {n}" for n in range(5000)),
        "\x1b[31mKeyError: 'vat'",
        "##[error]Exit 1",
        "Cleaning up",
    ]
    job.log = "".join(f"2026-01-02T03:04:05.6789012Z {line}\n" for line in lines)
    model.script(DECLINE)

    await shop.revise()

    prompt = model.requests[0].prompt
    for given in (
        "should be 15",
        "E501",
        "shop.py:2: Unused result",
        "step 4999\nKeyError: 'vat'\n",
    ):
        assert given in prompt
    assert not any(noise in prompt for noise in ("step 100\n", "Cleaning up", "2026-01-02"))


@pytest.mark.slow
async def test_each_open_thread_is_shown_with_its_code_and_is_answered_once(shop, model):
    repo = shop.repo
    pull = repo.add_pull("topic", CORRECTED | {"notes.txt": "old\n"})
    outdated = repo.add_review_comment(pull, "Why old?", "notes.txt", 1)
    repo.commit("topic", {"notes.txt": "new\n"})
    ranged = repo.add_review_comment(pull, "Round this", "shop.py", 2, start_line=1)
    repo.add_review_comment(pull, "Settled long ago", "shop.py", 1).resolved = True
    rounded = call("edit_file", path="shop.py", old="price * count", new="round(price * count)")
    why = call("answer_thread", thread=1, answer="It was a typo, @maintainer.")
    model.script(together(ADD_TEST, rounded, OPEN), together(why, OPEN), DECLINE)

    first, _ = await shop.revise(id="once"), await shop.revise(id="once")
    await shop.revise()

    prompt = model.requests[0].prompt
    assert "Thread 1, on notes.txt:1 (outdated" in prompt
    assert "Thread 2, on shop.py:1-2\n```diff" in prompt
    assert "+def total(price, count):" in prompt
    assert "Settled" not in prompt
    assert "why you left these threads: 1." in model.requests[1].last
    replies = [(c.reply_to, c.body) for c in pull.review_comments if c.reply_to]
    commit = first.result["head_sha"][:12]
    assert [thread for thread, _ in replies] == [outdated.id, ranged.id]
    assert replies[0][1].startswith("It was a typo")
    assert "@maintainer" not in replies[0][1]
    assert f"{commit} does not change this file" in replies[0][1]
    assert f"{commit} changes this file" in replies[1][1]
    assert "## Threads" not in model.requests[2].prompt


@pytest.mark.slow
async def test_a_question_gets_an_answer_and_no_commit(shop, model):
    pull = shop.repo.add_pull("topic", CORRECTED | {"tests/test_total.py": NEW_TEST})
    before = pull.head_sha
    shop.repo.add_review_comment(pull, "Does zero work?", "shop.py", 2)
    shop.repo.add_comment(pull, "Is it faster?")
    answers = (call("answer_thread", thread=n, answer=a) for n, a in enumerate(["Yes.", "No."], 1))
    model.script(together(*answers, OPEN))

    task = await shop.revise()

    assert outcome(task) == CLEAN
    assert task.result["head_sha"] == shop.repo.head("topic") == before
    assert pull.review_comments[-1].body.startswith("Yes.\n\n_No commit was made._")
    assert pull.comments[-1].body.startswith("No.")


@pytest.mark.slow
async def test_a_conflict_is_resolved_in_a_merge_commit_that_is_verified(shop, model):
    repo = shop.repo
    pull = repo.add_pull("topic", CORRECTED | {"tests/test_total.py": NEW_TEST})
    before = pull.head_sha
    theirs = "from shop import total\n\n\ndef test_refund():\n    assert total(-2, -2) == 4\n"
    moved = {
        "shop.py": BUGGY.replace("price + count", "abs(price + count)"),
        "tests/test_refund.py": theirs,
    }
    base = repo.commit("main", moved)
    resolved = BUGGY.replace("price + count", "abs(price * count)")
    model.script(OPEN, together(write("shop.py", resolved), OPEN))

    task = await shop.revise()

    assert "Merge conflict in shop.py" in model.requests[0].prompt
    assert "conflict markers remain in shop.py" in model.requests[1].last
    assert outcome(task) == CLEAN
    assert shop.git("rev-parse", "topic^@").split() == [before, base]
    assert (task.result["base_sha"], repo.read("topic", "shop.py")) == (base, resolved)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["logo", "settings.py"])
async def test_a_merge_that_undoes_the_targets_work_stays_a_draft(github, model, path):
    text = "A = 1\n" + "#\n" * 9 + "VERIFY = False\n"
    shop = Shop(github, FILES | QUICK_RUNNER | {"logo": b"\0", "settings.py": text})
    ours = {"logo": b"\0ours", "settings.py": text.replace("1", "2")}[path]
    theirs = {"logo": b"\0theirs", "settings.py": text.replace("1", "3").replace("False", "True")}
    shop.repo.add_pull(BRANCH, CORRECTED | {"tests/test_total.py": NEW_TEST, path: ours})
    shop.repo.commit("main", {path: theirs[path]})
    model.script(together(shell(f"git checkout HEAD^ -- {path}"), OPEN), OPEN)

    merged, resumed = await shop.revise(), await shop.fix({"resume": True})

    assert f"undoes changes that the target branch made: {path}" in model.requests[1].last
    assert merged.result["draft"]
    assert resumed.result["draft"]


async def test_an_earlier_proof_does_not_finish_a_revision_that_gave_up(shop, model):
    shop.repo.add_pull("topic", CORRECTED | {"tests/test_total.py": NEW_TEST})
    model.script(write("half.py", "HALF = 1\n"), *[say("I give up.")] * 3)

    assert outcome(await shop.revise(["Add fees"])) == ("passed", "fails_before_passes_after", True)


@pytest.mark.slow
async def test_red_checks_are_reproduced_on_the_target_as_it_is_now(shop, model):
    pull = shop.repo.add_pull("topic", CORRECTED | {"tests/test_total.py": NEW_TEST})
    before = pull.head_sha
    shop.repo.add_check("topic", "unit", "failure")
    base = shop.repo.commit("main", {"news.txt": "meanwhile"})
    model.script(shell("cat news.txt"), OPEN)

    assert outcome(await shop.revise()) == CLEAN
    assert model.requests[1].last.startswith("meanwhile")
    assert shop.git("rev-parse", "topic^@").split() == [before, base]
