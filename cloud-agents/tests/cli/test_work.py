"""The commands that give the agents work, on the demo's repository and its script."""

import asyncio
import json
import signal
import subprocess
import threading
from importlib.resources import files
from pathlib import Path

import pytest

from cli.command import cloud_agents
from cloud_agents.demo.servers import make_shop
from coder.shop import shell, write
from repos import commit, git
from servers import COMMAND, server_process, until

pytestmark = pytest.mark.adk

SCRIPTED = {"MODEL_SCRIPT": str(files("cloud_agents.demo") / "script.json")}
ISSUE = "-할인 $(touch x) is `wrong` 🙂\n\nIt should round."
FIXED = "(cents * (100 - percent) + 50) // 100"
BROKEN_TEST = """\
import unittest


class Old(unittest.TestCase):
    def test_old(self):
        self.fail()
"""


@pytest.fixture
def shop(tmp_path):
    asyncio.run(make_shop(tmp_path / "my shop, 2"))
    return tmp_path / "my shop, 2"


@pytest.fixture
def hosted(shop, github):
    names = git(shop, "ls-files").splitlines()
    repo = github.add_repo("acme/shop", {name: (shop / name).read_text() for name in names})
    repo.add_issue("Discounts are a cent too low", "Round them.", number=42)
    return repo


@pytest.mark.slow
def test_the_demo_goes_from_issue_to_merge_and_says_that_it_is_a_replay():
    demo = cloud_agents("demo")
    assert demo.code == 0, demo.out
    for shown in ("REPLAYED", f"+    return {FIXED}", "1 failed", "Needs changes", "\nMerged\n"):
        assert shown in demo.out
    assert "Editing shop/prices.py" in demo.err


@pytest.mark.slow
def test_a_local_fix_and_its_review_leave_the_work_tree_alone(shop):
    (shop / "README.md").write_text("Not committed")
    before = git(shop, "status", "--porcelain", "--branch")

    fix = cloud_agents("fix", shop, "--issue", "-", "--json", stdin=ISSUE, env=SCRIPTED)
    assert (fix.code, fix.json["proof"]) == (0, "fails_before_passes_after")
    assert fix.json["detail"]["usage"]["calls"] == 4
    assert git(shop, "rev-parse", fix.json["branch"]) == fix.json["head_sha"]
    assert "uncommitted changes" in fix.err

    review = cloud_agents(
        "review", ".", "--base", "main", "--head", fix.json["branch"], cwd=shop, env=SCRIPTED
    )
    assert review.code == 1
    assert "shop/prices.py\n  line 5, blocking" in review.out
    assert git(shop, "status", "--porcelain", "--branch") == before


@pytest.mark.slow
def test_a_base_that_fails_is_not_blamed_on_the_change(shop):
    commit(shop, {"tests/test_old.py": BROKEN_TEST})

    run = cloud_agents("run", shop, "--issue", ISSUE, "--merge", env=SCRIPTED)

    assert run.code == 0, run.out
    for shown in ("Tests failed, with no new failures", "failing on the base too: ", "\nMerged\n"):
        assert shown in run.out
    assert "AssertionError" not in run.out


@pytest.mark.slow
def test_a_local_branch_is_merged_once_and_not_revised_while_checked_out(shop):
    git(shop, "switch", "--quiet", "--create", "notes")
    commit(shop, {"NOTES.md": "Notes\n"})
    refused = cloud_agents("revise", shop, env=SCRIPTED)
    assert (refused.code, "switch to main, and add --head notes" in refused.err) == (2, True)

    git(shop, "switch", "--quiet", "main")
    assert cloud_agents("merge", shop, "--head", "notes").code == 0
    git(shop, "revert", "--no-edit", "HEAD")
    reverted = git(shop, "rev-parse", "main")
    again = cloud_agents("merge", shop, "--head", "notes")
    assert (again.code, "already merged" in again.out) == (0, True)
    assert git(shop, "rev-parse", "main") == reverted


def test_with_no_model_the_variables_are_named(shop):
    refused = cloud_agents("fix", shop, "--issue", "Round", "--json")
    assert refused.code == 2
    assert "GOOGLE_API_KEY" in refused.json["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["fix", "."], "--issue TEXT"),
        (["fix", "acme/shop"], "is not a folder, owner/repo#NUMBER"),
        (["merge", "https://git.example/acme/shop/pull/7"], "pull request on github.com"),
        (["review", "acme/shop#7", "--base", "main"], "--base is for a local repository"),
        (["review", ".", "--base", "nowhere"], "nowhere"),
        (["review", "."], "main has no commit that main lacks"),
        (["merge", "acme/shop#7", "--head-sha", "latest"], "invalid field head_sha"),
        (["run", ".", "--coder", "http://127.0.0.1:8080"], "cannot see a folder"),
        (["review", ".."], "not in a git work tree"),
    ],
)
def test_a_wrong_target_starts_nothing(shop, args, cause):
    refused = cloud_agents(*args, cwd=shop)
    assert refused.code == 2
    assert cause in refused.err


@pytest.mark.slow
def test_each_step_takes_a_github_reference(hosted):
    def step(*args):
        return cloud_agents(*args, "--json", env=SCRIPTED)

    pull = step("fix", "https://github.com/acme/shop/issues/42").json
    target = f"acme/shop#{pull['pr_number']}"
    assert step("review", pull["pr_url"], "--post").code == 1
    assert step("merge", target).code == 1
    assert step("revise", target, "--finding", "Use integers").code == 0
    approved = step("review", target, "--post").json
    assert step("merge", target, "--head-sha", approved["head_sha"], "--close", 42).code == 0
    assert FIXED in str(hosted.read("main", "shop/prices.py"))


@pytest.mark.slow
def test_send_exits_as_the_review_command_does(shop):
    git(shop, "switch", "--quiet", "--create", "notes")
    commit(shop, {"NOTES.md": "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> notes\n"})
    script = shop.with_name("script.json")
    script.write_text('[{"when": "", "replies": [{"json": {"findings": [], "summary": "Ok."}}]}]')
    env = {"MODEL_SCRIPT": str(script)}
    assert cloud_agents("review", shop, env=env).code == 1
    with server_process("reviewer", env | {"LOCAL_REPOS": f"a/b={shop.with_name('link')}"}) as it:
        shop.with_name("link").symlink_to(shop)
        sent = cloud_agents("send", it.url, '{"repo_name": "a/b", "pr_number": 2}', "--wait")
    assert (sent.code, "needs_changes" in sent.out) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True])
def test_an_interrupted_run_resumes_from_the_pull_request(hosted, github, monkeypatch, remote):
    for name, value in SCRIPTED.items():
        monkeypatch.setenv(name, value)
    reviewing, interrupted = threading.Event(), threading.Event()
    github.on("GET", "/tarball/", lambda *_: (reviewing.set(), interrupted.wait(60)))
    with server_process("coder") as coder, server_process("reviewer") as reviewer:
        urls = ["--coder", coder.url, "--reviewer", reviewer.url] if remote else []
        args = ["run", "acme/shop#42", "--merge", "--json", *urls]
        with subprocess.Popen([COMMAND, *args], stdout=subprocess.DEVNULL) as first:
            assert reviewing.wait(120)
            first.send_signal(signal.SIGINT)
            threading.Timer(2, interrupted.set).start()
        assert first.returncode == 130
        again = cloud_agents(*args)

    assert (again.code, again.json["ending"]) == (0, "merged"), json.dumps(again.json)
    assert again.json["model_calls"] == 2 + 3 + 2  # a review, a revision, a review: no second fix
    assert again.json["pull"]["proof"] == "fails_before_passes_after"
    assert len(hosted.pulls) == 1
    assert hosted.issues[42].state == "closed"


@pytest.mark.parametrize(
    "env", [{}, pytest.param(SCRIPTED | {"MAX_ATTEMPTS": "1"}, marks=pytest.mark.slow)]
)
def test_a_fix_that_cannot_start_uses_up_no_issue_number(shop, env):
    before = git(shop, "for-each-ref")

    refused = cloud_agents("fix", shop, "--issue", "Something new", "--attempts", 2, env=env)

    assert (refused.code, git(shop, "for-each-ref")) == (2, before)


@pytest.mark.slow
def test_ctrl_c_says_what_was_stopped_and_where_the_edits_are(shop, model):
    model.script(write("notes.py", "HALF = 'done'\n"), shell("sleep 100"))
    command = [COMMAND, "fix", shop, "--issue", "Something new"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as fixing:
        until(lambda: len(model.requests) == 2)
        fixing.send_signal(signal.SIGINT)
        _, said = fixing.communicate()

    assert fixing.returncode == 130
    assert "Stopped the fix. Nothing was pushed" in said
    patch = said.partition("The edits so far are in ")[2].partition(". Run this again")[0]
    assert b"HALF" in Path(patch).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("group", [(), ("dismissals",)])
def test_help_cuts_no_description(group):
    commands = cloud_agents(*group, "--help").out.partition("Commands:")[2]
    assert commands.strip().endswith(".")
    assert "..." not in commands
