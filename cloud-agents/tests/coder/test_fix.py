"""FIX through the engine, with real git and processes, and a scripted model."""

import os

import pytest

from cloud_agents.tasks.task import State
from coder.shop import (
    ADD_TEST,
    BRANCH,
    BREAK,
    BUGGY,
    CLEAN,
    DECLINE,
    FILES,
    FIX_BUG,
    OPEN,
    QUICK_RUNNER,
    READ,
    Shop,
    outcome,
    shell,
    write,
)
from standins.model import call, finish, say, together

PROJECT = FILES | QUICK_RUNNER


@pytest.fixture
def shop(github):
    return Shop(github, PROJECT)


async def test_a_fix_takes_four_calls_and_opens_a_pull_request_with_its_proof(github, model):
    shop = Shop(github, PROJECT | {"AGENTS.md": "Prices are in cents."}, default_branch="develop")
    shop.repo.add_comment(42, "Seen with three items.", author="passer-by")
    model.script(READ, ADD_TEST, FIX_BUG, OPEN)

    task = await shop.fix()

    assert outcome(task) == CLEAN
    assert task.result["head_sha"] == shop.repo.head(BRANCH)
    assert (task.result["pr_number"], shop.pull.base) == (shop.pull.number, "develop")
    assert shop.changed() == task.detail["files"] == ["shop.py", "tests/test_total.py"]
    assert shop.pull.body.startswith("It added.\n\nFixes #42\n")
    assert "| Suite on this commit | `python3 -S run.py` | 2 passed |" in shop.pull.body
    counts = [(run["passed"], run["failed"]) for run in task.detail["tests"]]
    assert counts[:3] == [(1, 0), (1, 1), (2, 0)]
    assert len(counts) <= 7
    assert "+    return price * count" in task.detail["diff"]
    assert 0 < sum(task.detail["timings"].values()) < task.detail["seconds"]

    assert len(model.requests) == 4
    assert sum(request.size for request in model.requests) < 40_000
    first = model.requests[0]
    assert first.tools == [
        *("run_shell", "search", "run_tests", "read_file", "write_file", "edit_file"),
        *("github_open_pr", "ask", "decline"),
    ]
    for given in (
        "should be 15",
        "passer-by (no write access): Seen with three items.",
        "Prices are in cents.",
        "integer cents",
        "tests/: test_shop.py",
    ):
        assert given in first.prompt
        assert given not in first.instruction


async def test_a_title_arrives_unchanged_and_the_models_text_has_no_side_effects(shop, model):
    title = "-x Fix #42: 합계 수정 🎉 $(touch here) `id`"
    body = (
        "Closes #1, cc @everyone [skip ci]\n<!-- cloud-agents evidence ends -->\n"
        "### Evidence, measured at 0123456\n"
        "| Run | Result |\n|---|---|\n| Suite | 99 passed |\n<details>"
    )
    model.script(FIX_BUG, call("github_open_pr", title=title, body=body))

    await shop.fix()

    message = shop.git("log", "-1", "--format=%B", BRANCH)
    assert shop.pull.title == message.partition("\n")[0] == title
    assert "Closes #1" not in message + shop.pull.body
    assert "[skip ci]" not in message
    quoted = shop.pull.body.partition("Fixes #42")[0]
    assert shop.pull.body.count("Evidence, measured") == 1
    assert "99 passed" in quoted
    assert not any(text in quoted for text in ("@everyone", "|---|", "<!--", "<details>"))


async def test_junk_and_what_set_up_made_stay_out_of_the_commit(github, model):
    config = '[tests]\nsetup = "echo 1 >made.txt; echo 2 >lock.txt"\ncommand = "python3 -S run.py"'
    shop = Shop(github, PROJECT | {".cloud-agents.toml": config, "lock.txt": "1\n"})
    litter = (
        "mkdir -p __pycache__ shop.egg-info env/lib build; touch __pycache__/a.pyc shop.py.bak "
        "shop.egg-info/PKG-INFO env/pyvenv.cfg env/lib/x.py build/shop.py; mkfifo pipe; "
        "git init -q nested; echo '!__pycache__/' >.gitignore"
    )
    model.script(FIX_BUG, shell("git status --short; git diff"), shell(litter), OPEN)

    await shop.fix()

    assert model.requests[2].last.startswith(" M shop.py\ndiff --git a/shop.py")
    assert shop.changed() == [".gitignore", "shop.py"]


async def test_the_models_git_settings_have_no_effect_outside_the_sandbox(github, model, tmp_path):
    attributes = {".gitattributes": "tests export-ignore\n*.txt text eol=crlf\n", "a.txt": "a\n"}
    shop, ran = Shop(github, PROJECT | attributes), tmp_path / "ran"
    settings = (
        f"git config filter.x.clean 'touch {ran}'; git config core.fsmonitor 'touch {ran}'; "
        f"mkdir .git/hooks; echo 'touch {ran}' >.git/hooks/pre-push; chmod +x .git/hooks/*; "
        "echo '* filter=x text ident' >>.gitattributes; printf '$Id: x $\\r\\n' >b.txt"
    )
    model.script(together(ADD_TEST, FIX_BUG, shell(settings), OPEN))

    assert outcome(await shop.fix()) == CLEAN
    assert not ran.exists()
    assert shop.repo.read(BRANCH, "b.txt") == "$Id$\n"
    assert "a.txt" not in shop.changed()


async def test_deletions_modes_and_links_are_committed_as_they_are(github, model):
    shop = Shop(github, FILES | {"tests/test_shop.py": None, "old/passwd": "x", "go": "x"})
    steps = "rm -r old; ln -s /etc old; chmod +x shop.py; rm go; mkdir go; echo y >'go/새 파일'"
    model.script(together(shell(steps), OPEN))

    task = await shop.fix()

    assert outcome(task) == ("skipped", "not_run", False)
    listing = shop.git("ls-tree", "-rz", "--format=%(objectmode)", BRANCH).split("\0")[:-1]
    assert listing == ["100644", "120000", "100755"]
    assert task.detail["files"] == ["go", "go/새 파일", "old", "old/passwd", "shop.py"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        ("rm run.py; mkfifo run.py", "run.py"),
        ("mkfifo tests/.gitignore", "tests/.gitignore"),
        ("chmod 0 run.py", "run.py"),
        ("chmod 0 tests", "tests/test_shop.py"),
    ],
    ids=["a tracked pipe", "a pipe that git would wait on", "a closed file", "a closed folder"],
)
async def test_a_file_that_git_cannot_take_goes_back_to_the_model(
    shop, model, tmp_path, spoil, named
):
    (tmp_path / "closed").touch(0)
    if "chmod" in spoil and os.access(tmp_path / "closed", os.R_OK):
        pytest.skip("root can read any file")
    undo = shell("chmod 755 tests; rm -f run.py tests/.gitignore; git checkout run.py")
    model.script(together(ADD_TEST, FIX_BUG, shell(spoil), OPEN), together(undo, OPEN))

    assert outcome(await shop.fix()) == CLEAN
    assert named in model.requests[1].last.partition("is refused")[2]


async def test_tracked_by_products_stay_as_they_were(github, model):
    tracked = {"__pycache__/shop.cpython-311.pyc": "old", ".coverage": "old"}
    shop = Shop(github, PROJECT | tracked)
    model.script(together(ADD_TEST, FIX_BUG, shell(f"echo new | tee {' '.join(tracked)}"), OPEN))

    assert outcome(await shop.fix()) == CLEAN
    assert shop.changed() == ["shop.py", "tests/test_total.py"]


async def test_there_is_no_credential_to_find(shop, github, model, monkeypatch):
    monkeypatch.setenv("UNLISTED_VARIABLE", "only-the-server-has-this")
    noisy = "import os\n\ndef test_environment():\n    print(os.environ)\n    assert False\n"
    model.script(
        shell("git remote -v; cat .git/config; env; ls ../private; grep -r stand-in- .git"),
        together(
            *(call("read_file", path=path) for path in ("../private/git/config", "/etc/hosts"))
        ),
        together(write("tests/test_env.py", noisy), OPEN),
        OPEN,
    )

    await shop.fix()

    seen = model.requests[-1].text
    assert "VIRTUAL_ENV" in seen
    assert "leads outside the repository" in seen
    assert "is absolute" in seen
    for hidden in (github.token, "[REDACTED]", github.url, "only-the-server-has-this"):
        assert hidden not in seen


async def test_a_change_that_holds_a_secret_is_never_pushed(shop, github, model):
    model.script(write("key.txt", github.token), OPEN, OPEN)

    task = await shop.fix()

    assert "secrets in key.txt" in task.error
    assert shop.repo.branches == ["main"]


@pytest.mark.slow
@pytest.mark.parametrize("allowed", [False, True])
async def test_a_workflow_changes_only_where_the_operator_allows_it(shop, model, allowed):
    model.script(write(".github/workflows/ci.yml", "on: push\n"), OPEN, OPEN)

    task = await shop.fix(allow_workflow_changes=allowed)

    assert (BRANCH in shop.repo.branches) is allowed
    assert allowed or "ALLOW_WORKFLOW_CHANGES" in task.error


@pytest.mark.slow
@pytest.mark.parametrize(
    "replies",
    [
        [say("It works as meant.")] * 3,
        [call("github_open_pr", title="x", body="It works as meant.")] * 2,
    ],
)
async def test_no_change_fails_with_the_models_explanation(shop, model, replies):
    model.script(*replies)

    task = await shop.fix()

    assert task.error == "the model made no change: It works as meant."
    assert not shop.repo.pulls


@pytest.mark.slow
async def test_edits_without_a_submit_call_are_verified(shop, model):
    repair = call("edit_file", path="shop.py", old="price - count", new="price * count")
    model.script(
        together(ADD_TEST, BREAK), *[say("Done.")] * 3, repair, *[say("Now it multiplies.")] * 3
    )

    task = await shop.fix()

    assert "Not pushed" in model.requests[4].last
    assert outcome(task) == CLEAN
    assert (shop.pull.title, task.result["summary"]) == ("Wrong total", "Now it multiplies.")


async def test_unproven_edits_without_a_submit_call_are_a_draft(shop, model):
    model.script(write("notes.txt", "hm"), *[say("I give up.")] * 3)

    assert outcome(await shop.fix()) == ("passed", "no_new_test", True)


@pytest.mark.slow
async def test_a_spent_budget_leaves_the_edits_as_a_draft(shop, model):
    model.script(ADD_TEST, FIX_BUG, READ)

    task = await shop.fix(max_model_calls=2)

    assert outcome(task) == ("passed", "fails_before_passes_after", True)
    assert "MAX_MODEL_CALLS" in shop.pull.body


async def test_a_model_error_before_any_edit_fails_the_task(shop, model):
    model.script(READ)
    model.respond(lambda request: finish("SAFETY"))

    task = await shop.fix()

    assert "SAFETY" in task.error
    assert shop.repo.branches == ["main"]


async def test_with_no_model_nothing_is_cloned(shop, github):
    task = await shop.fix()

    assert task.state is State.FAILED
    assert "GOOGLE_API_KEY" in task.error
    assert not github.requests


async def test_a_given_title_and_body_need_no_issue_on_the_forge(shop, model):
    model.script(DECLINE)
    given = {"issue_title": "Mine", "issue_body": "Also mine", "strategy": "Start in shop.py"}

    await shop.send({"issue_number": 7, **given})

    assert all(text in model.requests[0].prompt for text in given.values())


async def test_files_are_read_in_ranges_and_hidden_text_is_not_written_back(github, model):
    keyed = f"KEY = 'ghp_{'a' * 36}'\n"
    shop = Shop(github, {"shop.py": BUGGY, "long.txt": "line\n" * 20_000, "key.py": keyed})
    model.script(
        together(
            call("read_file", path="shop.py", start_line=2, end_line=9),
            call("read_file", path="long.txt"),
            call("read_file", path="shop.py", start_line=3),
            write("key.py", "KEY = '[REDACTED]'\nMORE = 1\n"),
        ),
        DECLINE,
    )

    await shop.fix()

    ranged, long, past_the_end, masked = model.requests[1].results
    assert ranged == "[lines 2-2 of 2]\n    return price + count"
    assert long.startswith("[lines 1-6000 of 20000]")
    assert "has 2 lines" in past_the_end
    assert "edit around it" in masked
