import time

import pytest

from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.forge.markers import verdict_marker
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from coder.merging import run, writes
from forge.hosts import NAME, LocalHost, propose

NEEDS_CHANGES, APPROVED = verdict_marker("needs_changes"), verdict_marker("approved")


async def test_it_merges_the_commit_it_checked_and_closes_the_issue(github, repo, issue, pull):
    repo.add_check("fix", "tests")
    context = TaskContext("task", "owner")

    result = await run(context, run_id="run-7", head_sha=pull.head_sha[:7].upper())

    assert (result.merge_status, result.issue_closed) == ("merged", True)
    assert result.merged_pr_url == f"{github.url}/acme/api/pull/2"
    assert writes(github)[0].json == {"merge_method": "squash", "sha": pull.head_sha}
    assert (repo.read("main", "app.py"), issue.state) == ("fixed\n", "closed")
    assert ["run-7" in comment.body for comment in issue.comments] == [True]
    assert context.detail["merge"]["checks"] == [{"name": "tests", "state": "passed"}]
    assert (context.usage.calls, len(github.requests)) == (0, 15)


async def test_with_no_issue_it_only_merges(github, pull):
    result = await run(issue_number=None)
    assert (result.merge_status, result.issue_closed, len(writes(github))) == ("merged", False, 1)


BLOCKERS = {
    "is a draft": lambda repo, pull: setattr(pull, "draft", True),
    "marks it as a draft": lambda repo, pull: setattr(pull, "title", "[Draft] Fix it"),
    "closed without being merged": lambda repo, pull: setattr(pull, "state", "closed"),
    "conflicts with main": lambda repo, pull: repo.commit("main", {"app.py": "other\n"}),
    "failing checks: tests": lambda repo, pull: repo.add_check("fix", "tests", "timed_out"),
    "failing checks: ci": lambda repo, pull: repo.add_check("fix", "ci", "error", status=True),
    "not the expected head_sha": lambda repo, pull: repo.commit("fix", {"late.py": ""}),
    "requested by maintainer": lambda repo, pull: repo.add_review(pull, "CHANGES_REQUESTED"),
    "needs_changes": lambda repo, pull: repo.add_review(pull, "COMMENTED", NEEDS_CHANGES, "agent"),
}


@pytest.mark.parametrize("reason", BLOCKERS)
async def test_a_blocker_is_named_and_nothing_is_written(github, repo, pull, reason):
    head, context = pull.head_sha, TaskContext("task", "owner")
    BLOCKERS[reason](repo, pull)

    result = await run(context, head_sha=head)

    assert (result.merge_status, result.issue_closed, result.merged_pr_url) == ("failed", False, "")
    assert reason in result.audit_summary
    assert (writes(github), context.interruptible) == ([], True)


BLOCK, OLD = ("CHANGES_REQUESTED", "", "maintainer"), "0" * 40


@pytest.mark.parametrize(
    ("reviews", "status"),
    [
        ([BLOCK, ("APPROVED", "", "maintainer")], "merged"),
        ([BLOCK, ("COMMENTED", "Any news?", "maintainer")], "failed"),
        ([BLOCK, ("APPROVED", "", "acme")], "failed"),
        ([BLOCK, ("COMMENTED", APPROVED, "agent")], "failed"),
        ([(*BLOCK, OLD)], "failed"),
        ([("DISMISSED", NEEDS_CHANGES, "maintainer")], "merged"),
        ([("PENDING", NEEDS_CHANGES, "agent")], "merged"),
        ([("CHANGES_REQUESTED", NEEDS_CHANGES, "stranger")], "merged"),
        ([("CHANGES_REQUESTED", NEEDS_CHANGES, "reviewer[bot]")], "failed"),
        ([("COMMENTED", NEEDS_CHANGES, "agent", OLD)], "merged"),
        ([("COMMENTED", f"It said:\n{NEEDS_CHANGES}", "agent")], "merged"),
        ([("COMMENTED", NEEDS_CHANGES, "agent"), ("COMMENTED", APPROVED, "agent")], "merged"),
        ([("COMMENTED", NEEDS_CHANGES, "agent"), ("APPROVED", APPROVED, "stranger")], "failed"),
    ],
)
async def test_only_an_unresolved_change_request_blocks(repo, pull, reviews, status):
    for review in reviews:
        repo.add_review(pull, *review)
    assert (await run()).merge_status == status


@pytest.mark.parametrize(("conclusion", "status"), [("success", "merged"), ("failure", "failed")])
async def test_a_pending_check_is_waited_for(github, repo, pull, conclusion, status):
    check, steps = repo.add_check("fix", "tests", None), []
    github.on("GET", "/check-runs$", lambda: setattr(check, "conclusion", conclusion), True)

    result = await run(TaskContext("task", "owner", steps.append))

    assert result.merge_status == status
    assert "Waiting for pending checks: tests" in steps


async def test_it_waits_for_github_to_find_the_conflict(github, repo, pull):
    repo.commit("main", {"app.py": "other\n"})
    pull.unknown_reads = 2
    assert "conflicts with main" in (await run()).audit_summary
    assert writes(github) == []


@pytest.mark.parametrize("awaited", ["pending checks: tests", "the forge to look for conflicts"])
async def test_waiting_times_out(repo, pull, awaited):
    pull.unknown_reads = 1000
    if "checks" in awaited:
        repo.add_check("fix", "tests", None)
    result = await run(settings=Settings(merge_wait_seconds=0.1))
    assert (result.merge_status, pull.merged) == ("failed", False)
    assert f"still waiting for {awaited}" in result.audit_summary


async def test_a_fresh_push_has_time_to_register_a_check(github, repo, pull):
    github.on("GET", "/check-runs$", lambda: repo.add_check("fix", "late", "failure"), True, 1)
    result = await run(settings=Settings(merge_checks_grace_seconds=100))
    assert "failing checks: late" in result.audit_summary


@pytest.mark.parametrize(("age", "grace"), [(3600, 100), (-3600, 0.2)], ids=["old", "fresh"])
async def test_having_no_checks_does_not_block_the_merge(github, pull, age, grace):
    pull.updated_at -= age
    started = time.monotonic()
    result = await run(settings=Settings(merge_checks_grace_seconds=grace))
    assert result.merge_status == "merged"
    assert len(github.requests) == 15 if age > 0 else time.monotonic() - started >= grace


@pytest.mark.parametrize(
    ("method", "path", "reason"),
    [("GET", "/check-runs$", "expected head_sha"), ("PUT", "", "Head branch was modified")],
)
async def test_a_push_during_the_merge_is_not_merged(github, repo, pull, method, path, reason):
    pull.unknown_reads = 1
    github.on(method, path, lambda: repo.commit("fix", {"late.py": ""}), times=1)
    assert reason in (await run()).audit_summary
    assert not pull.merged


async def test_githubs_own_refusal_is_a_result(github, repo, issue, pull):
    no_write = Settings(github_token=github.add_token("agent", lacks={"contents:write"}))
    assert "needs Contents: write" in (await run(settings=no_write)).audit_summary
    repo.merge_rule = "At least 1 approving review is required"
    result = await run()
    assert (result.merge_status, issue.state, issue.comments) == ("failed", "open", [])
    assert repo.merge_rule in result.audit_summary


async def test_a_merge_is_retried_when_the_base_moves(github, pull):
    message = "Base branch was modified. Review and try the merge again."
    github.fail("PUT", "", 405, message=message)
    assert (await run()).merge_status == "merged"


async def test_it_can_be_interrupted_until_just_before_the_merge(github, pull):
    context, seen = TaskContext("task", "owner"), []
    for method, path in (("GET", "/reviews$"), ("PUT", "/merge$")):
        github.on(method, path, lambda: seen.append(context.interruptible))
    await run(context)
    assert seen == [True, False]


async def test_merging_again_is_merged_and_comments_once(github, issue, pull):
    pull.body = "Fixes #1"
    results = [await run(run_id=run_id) for run_id in ("first", "second")]

    assert {(result.merge_status, result.issue_closed) for result in results} == {("merged", True)}
    assert "already merged" in results[1].audit_summary
    assert [request.method for request in writes(github)] == ["PUT", "POST"]
    assert len(issue.comments) == 1


async def test_an_earlier_merge_of_another_commit_is_pointed_out(repo, pull):
    repo.squash(pull)
    result = await run(head_sha="abcdef0")
    assert result.merge_status == "merged"
    assert "not the given head_sha abcdef0" in result.audit_summary


@pytest.mark.parametrize(
    ("method", "closed", "words"),
    [
        ("POST", True, "Could not comment"),
        ("PATCH", False, "Could not close"),
        ("GET", False, "not commented on"),
    ],
)
async def test_trouble_with_the_issue_does_not_hide_the_merge(github, pull, method, closed, words):
    github.fail(method, "/issues/", 500, times=99)
    result = await run()
    assert (result.merge_status, result.issue_closed) == ("merged", closed)
    assert words in result.audit_summary


async def test_an_issue_number_that_is_a_pull_request_is_left_open(repo, pull):
    other = repo.add_pull("other", {"other.py": ""})
    result = await run(issue_number=other.number)
    assert (result.merge_status, result.issue_closed) == ("merged", False)
    assert (other.state, other.comments) == ("open", [])


async def test_the_run_id_stays_text(issue, pull):
    await run(run_id="`\n\n@everyone ![](x)")
    assert "Run: `` ` @everyone ![](x) ``\n" in issue.comments[0].body


async def test_a_pull_request_that_cannot_be_read_fails_the_task(repo):
    with pytest.raises(ForgeError, match="no pull request #2"):
        await run()


async def test_the_local_forge_merges_once_the_reviewer_approves(tmp_path):
    host = LocalHost(tmp_path / "shop")
    repository = LocalRepository(NAME, host.path)
    await host.add_issue("Bug", "")
    host.commit("fix/issue-1", {"app.py": "fixed\n"})
    pull, statuses = await propose(repository), []

    for approve, mark in ((False, NEEDS_CHANGES), (True, APPROVED)):
        await repository.post_review(pull, approve=approve, body=mark, comments=[])
        statuses.append((await run(settings=host.settings())).merge_status)

    assert statuses == ["failed", "merged"]
    assert (host.path / "app.py").read_text() == "fixed\n"
    assert not (await repository.issue(1)).open


@pytest.mark.parametrize(("objector", "status"), [("agent", "merged"), ("maintainer", "failed")])
async def test_an_approval_in_a_comment_lifts_only_the_reviewers_own_request(
    repo, pull, objector, status
):
    repo.add_review(pull, "changes_requested", author=objector)
    repo.add_review(pull, "commented", APPROVED, author="agent")
    assert (await run()).merge_status == status
