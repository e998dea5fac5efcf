"""MERGE under a repository's rules on GitHub."""

import pytest

from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from coder.merging import run, writes

CLASSIC = pytest.mark.parametrize("classic", [True, False], ids=["classic", "ruleset"])


def merges(github):
    return [request for request in writes(github) if request.method == "PUT"]


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        ({"classic": True, "approvals": 1}, "require 1 approving review"),
        ({"classic": True, "signatures": True}, "require signed commits"),
        ({"classic": True, "checks": ("ci",), "strict": True}, "up to date"),
        ({"approvals": 2}, "require 2 approving reviews"),
    ],
)
async def test_an_admins_token_bypasses_no_rule(github, repo, pull, rules, reason):
    repo.collaborators["agent"] = "admin"
    repo.protect("main", **rules)
    repo.add_check("fix", "ci")
    repo.commit("main", {"news.txt": ""})
    pull.unknown_reads = 0

    assert reason in (await run()).audit_summary
    assert merges(github) == []


@CLASSIC
async def test_a_required_check_is_waited_for_until_it_registers(github, repo, pull, classic):
    repo.protect("main", classic=classic, checks=("deploy",))
    github.on("GET", "/reviews$", lambda: repo.add_check("fix", "deploy"), times=1)
    steps = []

    assert (await run(TaskContext("task", "owner", steps.append))).merge_status == "merged"
    assert "Waiting for required checks to register: deploy" in steps


async def test_a_check_that_passes_between_two_reads_does_not_block(github, repo, pull):
    repo.protect("main", checks=("ci",))
    github.on("GET", "/check-runs$", lambda: repo.add_check("fix", "ci"), times=1)
    assert (await run()).merge_status == "merged"


@pytest.mark.parametrize("lacks", [(), ("checks:read",)], ids=["classic token", "fine-grained"])
@pytest.mark.parametrize(("late", "status"), [("success", "merged"), ("failure", "failed")])
async def test_a_job_that_needs_another_is_waited_for(github, repo, pull, lacks, late, status):
    workflow = repo.add_workflow_run("fix", "CI")
    repo.add_check("fix", "build", workflow=workflow)

    def finish():
        repo.add_check("fix", "test", late, workflow=workflow)
        workflow.conclusion = late

    github.on("GET", "/reviews$", finish, times=1)
    result = await run(settings=Settings(github_token=github.add_token("agent", lacks)))

    assert result.merge_status == status
    assert ("failing checks: test." in result.audit_summary) is (late == "failure")


async def test_a_workflow_that_failed_with_no_job_blocks(repo, pull):
    repo.add_workflow_run("fix", "CI", "startup_failure")
    assert "failing checks: workflow CI" in (await run()).audit_summary


@pytest.mark.parametrize(("conclusion", "status"), [("success", "merged"), ("failure", "failed")])
async def test_a_check_that_the_token_cannot_read_still_counts(
    github, repo, pull, conclusion, status
):
    repo.add_check("fix", "another app", conclusion)
    token = github.add_token("agent", {"checks:read", "actions:read", "statuses:read"})
    result = await run(settings=Settings(github_token=token, merge_wait_seconds=0))
    assert result.merge_status == status
    assert "token can" in result.audit_summary


@pytest.mark.parametrize(
    ("allowed", "rules", "method"),
    [
        ({"merge", "rebase"}, {}, "merge"),
        ({"merge", "rebase"}, {"classic": True, "linear": True}, "rebase"),
        ({"squash", "merge"}, {"methods": ("merge",)}, "merge"),
        ({"merge"}, {"linear": True}, None),
    ],
)
async def test_the_merge_method_is_one_that_is_allowed(github, repo, pull, allowed, rules, method):
    repo.merge_methods = allowed
    repo.protect("main", **rules)

    result = await run()

    assert [request.json["merge_method"] for request in merges(github)] == [method] * bool(method)
    assert pull.merged is bool(method)
    assert ("allow no merge method" in result.audit_summary) is (method is None)


async def test_a_plan_without_rulesets_merges(repo, pull):
    repo.has_rulesets = False
    assert (await run()).merge_status == "merged"


@CLASSIC
async def test_the_merge_queue_is_used_and_followed(github, repo, issue, pull, classic):
    repo.collaborators["agent"] = "admin"
    repo.protect("main", classic=classic, queue=True)

    first = await run(settings=Settings(merge_wait_seconds=0))
    assert (first.merge_status, first.queued, issue.state) == ("failed", True, "open")

    def step(text):
        if text == "Waiting for the merge queue":
            repo.squash(pull)

    again = await run(TaskContext("task", "owner", step))
    assert (again.merge_status, again.queued, issue.state) == ("merged", False, "closed")
    assert [request.json for request in merges(github)] == [
        {"sha": pull.head_sha, "merge_action": "merge_queue", "bypass_rules": False}
    ]


async def test_a_removal_from_the_queue_is_a_refusal(github, repo, pull):
    repo.protect("main", queue=True)
    github.on("GET", "/merge-async/", lambda: setattr(pull, "queued", False), after_effect=True)
    assert "the merge queue removed it" in (await run()).audit_summary


async def test_the_queues_own_refusal_is_passed_on(repo, pull):
    repo.protect("main", queue=True, approvals=1)
    assert "the merge queue did not take it: Repository rule" in (await run()).audit_summary
