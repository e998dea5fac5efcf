"""`serve autopilot`: starting it, its webhook, restarts, and agents behind URLs."""

import subprocess
from contextlib import ExitStack

import pytest

from coder.shop import ADD_TEST, FILES, FIX_BUG, OPEN, QUICK_RUNNER
from pipeline.team import Team, autopilot_env, deliver, delivery, signed
from programs import needs
from reviewer.reviewing import proposal
from servers import COMMAND, server_process, until
from standins.loopback import free_port

pytestmark = pytest.mark.adk

PROVEN = 'merge = "proven"'
UP_TO_DATE = {"block_on_outdated_branch": True}


def test_a_signed_delivery_starts_the_work_and_no_other_costs_a_request(github, model, tmp_path):
    team = Team(github, model, config=PROVEN)
    with server_process("autopilot", autopilot_env(tmp_path, SWEEP_SECONDS="3600")) as server:
        until(lambda: any(".cloud-agents.toml" in each.path for each in github.requests))
        before, issue = len(github.requests), team.issue()
        body, headers = delivery("acme/shop", issue.number)
        large, form = body + b" " * 6_000_000, b"payload=%7B%7D"
        refused = [
            delivery("acme/shop", issue.number, secret="a guess"),
            (body, {"X-GitHub-Event": "issues"}),
            (body + b" ", headers),
            delivery("other/shop", issue.number),
            (large, headers | signed(large)),
            (form, headers | signed(form)),
            (b"[", headers | signed(b"[")),
        ]
        statuses = [deliver(server.url, *each).status_code for each in refused]
        assert statuses == [401, 401, 401, 403, 413, 415, 200]
        assert len(github.requests) == before

        assert [deliver(server.url, body, headers).status_code for _ in range(3)] == [202] * 3
        team.wait(issue, "### Merged")
    assert team.pull.merged
    assert len(team.asked["fix"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unset", "named"), [("WEBHOOK_SECRET", "--poll"), ("ALLOWED_REPOS", "ALLOWED_REPOS")]
)
def test_it_names_a_missing_setting(github, model, tmp_path, monkeypatch, unset, named):
    for name, value in (autopilot_env(tmp_path) | {unset: ""}).items():
        monkeypatch.setenv(name, value)
    ended = subprocess.run([COMMAND, "serve", "autopilot"], capture_output=True, text=True)
    assert (ended.returncode, named in ended.stderr) == (2, True), ended.stderr


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_a_restart_continues_the_work_and_doubles_nothing(github, model, tmp_path, how):
    team, env = Team(github, model), autopilot_env(tmp_path, TAKEOVER_SECONDS="2")
    command = [COMMAND, "serve", "autopilot", "--poll"]
    team.may_reply.clear()
    issue = team.issue()
    with server_process("autopilot", env, command=command) as server:
        assert deliver(server.url, *delivery("acme/shop", issue.number)).status_code == 404
        until(lambda: team.asked["fix"])
        getattr(server.process, how)()
    team.may_reply.set()
    with server_process("autopilot", env, command=command) as server:
        team.wait(issue, "Waiting for approval")
        getattr(server.process, how)()
    team.repo.add_review(team.pull, "approved")
    with server_process("autopilot", env, command=command):
        status = team.wait(issue, "### Merged")
    assert (status.count("**fix**"), len(team.asked["review"])) == (1, 1)


@pytest.mark.slow
def test_with_urls_it_needs_no_model_and_outlasts_an_agent_that_is_down(github, model, tmp_path):
    team, token, port = Team(github, model, config=PROVEN), {"AUTH_TOKEN": "a" * 32}, free_port()
    with ExitStack() as stack:
        reviewer = stack.enter_context(server_process("reviewer", token))
        urls = [f"--coder=http://127.0.0.1:{port}", f"--reviewer={reviewer.url}"]
        env = autopilot_env(tmp_path, GOOGLE_API_KEY="", CLOUD_AGENTS_AUTH_TOKEN="a" * 32)
        command = [COMMAND, "serve", "autopilot", *urls]
        stack.enter_context(server_process("autopilot", env, command=command))
        issue = team.issue()
        team.wait(issue, "cannot reach")

        team.may_reply.clear()
        with server_process("coder", token, port=port) as coder:
            until(lambda: team.asked["fix"])
            coder.process.kill()
        team.may_reply.set()
        stack.enter_context(server_process("coder", token, port=port))
        assert "cannot reach" not in team.wait(issue, "### Merged")


@pytest.mark.slow
@needs("gitea")
def test_on_gitea_a_branch_that_must_be_up_to_date_is_updated_and_keeps_its_approval(
    gitea, model, tmp_path
):
    repo = gitea.ann.add_repo("acme/shop", FILES | QUICK_RUNNER)
    repo.add_collaborator(gitea.bot)
    repo.api("POST", "/branch_protections", {"rule_name": "main", "enable_push": True} | UP_TO_DATE)
    steps = [ADD_TEST, FIX_BUG, OPEN]
    model.respond(lambda it: steps[it.turn] if "github_open_pr" in str(it.tools) else proposal())
    env = autopilot_env(tmp_path, SWEEP_SECONDS="1", MERGE_CHECKS_GRACE_SECONDS="0")
    with server_process("autopilot", env):
        issue = repo.add_issue("Wrong total", "total(5, 3) should be 15.", labels=["agent"])
        until(lambda: "Waiting for approval" in "".join(repo.comments(issue)), 150)
        moved = repo.commit("main", {"NOTES.md": "Main has moved.\n"})
        repo.review(issue + 1, "APPROVED")
        until(lambda: "### Merged" in "".join(repo.comments(issue)), 150)
    last = repo.api("GET", f"/pulls/{issue + 1}/commits")[0]
    assert moved in [parent["sha"] for parent in last["parents"]]
