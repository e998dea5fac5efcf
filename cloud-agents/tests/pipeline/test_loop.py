"""The pipeline's decisions. The command's tests run it on the real agents."""

from unittest.mock import Mock

import pytest

from cloud_agents.errors import AgentError
from cloud_agents.forge.references import Reference
from cloud_agents.pipeline.loop import Pipeline
from cloud_agents.pipeline.progress import PipelineOptions
from cloud_agents.pipeline.runner import TaskOutcome, payload

USAGE = {"usage": {"calls": 2, "input_tokens": 10, "output_tokens": 5}}


def pushed(sha, **fields):
    result = {
        "pr_url": "https://github.com/acme/api/pull/7",
        "pr_number": 7,
        "branch": "fix/issue-42",
        "head_sha": sha,
        "summary": "Uses cents.",
        "test_status": "passed",
        "proof": "fails_before_passes_after",
        "preexisting_failures": 0,
        "draft": False,
    }
    return TaskOutcome(result=result | fields, detail=USAGE)


def reviewed(sha, *findings, unread=()):
    result = {
        "review_status": "needs_changes" if findings or unread else "approved",
        "head_sha": sha,
        "summary": "A summary.",
        "findings": list(findings),
        "standards_checked": [],
        "coverage": {"read": [], "skipped": [], "unread": list(unread)},
    }
    return TaskOutcome(result=result, detail=USAGE)


def merged(status, **fields):
    rest = {"issue_closed": False, "merged_pr_url": "", "audit_summary": "the reason"}
    return TaskOutcome(result={"merge_status": status, **rest, **fields})


def checked(*failed):
    fields = {"ready": not failed, "summary": "Checked.", "head_sha": "a", "conflicts": False}
    return TaskOutcome(result=fields | {"failed_checks": list(failed)})


BASE_MOVED = merged("failed", base_moved=True)


async def run(*outcomes, **options):
    replies, requests = iter(outcomes), []

    async def runner(request, on_step):
        requests.append(payload(request))
        return next(replies)

    options = PipelineOptions(issue=Reference("acme/api", 42), **{"merge": True, **options})
    result = await Pipeline(options, runner, runner, Mock()).run()
    assert len(requests) == len(outcomes)
    return result, requests


async def test_findings_go_to_the_coder_and_exactly_the_approved_commit_is_merged():
    result, requests = await run(
        pushed("a"), reviewed("a", "Use cents"), pushed("b"), reviewed("b"), merged("merged")
    )
    assert [each["action"] for each in requests] == ["fix", "review", "revise", "review", "merge"]
    assert requests[2]["findings"] == ["Use cents"]
    assert (requests[4]["head_sha"], requests[4]["issue_number"]) == ("b", 42)
    assert (result.status, result.model_calls, result.tokens) == ("merged", 8, 60)


async def test_the_json_has_its_keys_and_the_extra_fields_of_a_newer_agent():
    fix, review = pushed("a", cost=3), reviewed("a")
    result, _ = await run(fix, review, checked(), merge=False)
    assert result.as_json() == {
        "ending": "approved",
        "reason": result.reason,
        "pull": fix.result,
        "review": review.result,
        "merge": None,
        "revisions": 0,
        "model_calls": 4,
        "tokens": 30,
        "cached_tokens": 0,
        "models": [],
        "seconds": result.seconds,
    }


async def test_a_malformed_result_is_an_error_that_names_the_field():
    with pytest.raises(AgentError, match=r"not a FixResult \(pr_number"):
        await run(pushed("a", pr_number=None))


@pytest.mark.parametrize(
    ("status", "options", "outcomes"),
    [
        ("approved", {"merge": False}, [pushed("a"), reviewed("a"), checked()]),
        (
            "needs_changes",
            {"rounds": 1},
            [pushed("a"), reviewed("a", "x"), pushed("b"), reviewed("b", "x")],
        ),
        ("needs_changes", {}, [pushed("a"), reviewed("a", unread=["big.py"])]),
        ("not_ready", {}, [pushed("a", draft=True), reviewed("a")]),
        ("not_ready", {}, [pushed("a", test_status="failed", proof="no_new_test"), reviewed("a")]),
        (
            "approved",
            {"merge": False},
            [pushed("a", test_status="failed"), reviewed("a"), checked()],
        ),
        ("not_ready", {}, [pushed("a"), reviewed("someone-elses")]),
        ("merge_refused", {}, [pushed("a"), reviewed("a"), merged("failed")]),
        ("failed", {}, [pushed("a"), TaskOutcome(error="no model")]),
    ],
)
async def test_nothing_is_merged_unless_it_is_tested_and_approved(status, options, outcomes):
    result, _ = await run(*outcomes, **options)
    assert result.status == status


@pytest.mark.parametrize("proof", ["no_new_test", "tests_pass_without_fix", "not_run"])
@pytest.mark.parametrize(("merge", "status"), [(True, "not_ready"), (False, "approved")])
async def test_without_a_proof_a_person_is_told_what_to_check(proof, merge, status):
    result, _ = await run(pushed("a", proof=proof), reviewed("a"), checked(), merge=merge)
    assert result.status == status
    assert "A person should check that https://github.com/acme/api/pull/7" in result.reason


@pytest.mark.parametrize("fields", [{"documentation_only": True}, {"proof_required": False}])
@pytest.mark.parametrize("status", ["passed", "failed"])
async def test_documentation_and_a_loosened_rule_need_no_proof(fields, status):
    fix = pushed("a", proof="no_new_test", test_status=status, no_new_failures=True, **fields)
    assert (await run(fix, reviewed("a"), merged("merged")))[0].status == "merged"


async def test_a_base_that_moved_is_tested_and_then_pinned():
    first, second = pushed("a", base_sha="old"), pushed("a", base_sha="new")
    result, requests = await run(first, reviewed("a"), BASE_MOVED, second, merged("merged"))
    assert result.status == "merged"
    assert [each["base_sha"] for each in requests if each["action"] == "merge"] == ["old", "new"]
    assert (requests[3]["resume"], requests[3]["test_merge"]) == (True, True)


@pytest.mark.parametrize(
    ("status", "later"),
    [
        ("not_ready", [pushed("a", test_status="failed", draft=True)]),
        ("not_ready", [pushed("a", proof="tests_pass_without_fix")]),
        ("not_ready", [pushed("unreviewed")]),
        ("merge_refused", [pushed("a"), BASE_MOVED] * 3),
    ],
)
async def test_the_merged_tree_must_meet_the_same_bar(status, later):
    assert (await run(pushed("a"), reviewed("a"), BASE_MOVED, *later))[0].status == status


async def test_a_merged_pull_request_is_not_reviewed_again():
    done = pushed("a", merged=True)
    assert (await run(done, merged("merged")))[0].status == "merged"
    assert (await run(done, merge=False))[0].status == "merged"


@pytest.mark.parametrize(
    ("merge", "refused", "last", "status"),
    [
        (True, merged("failed", failed_checks=["unit"]), merged("merged"), "merged"),
        (True, merged("failed", conflicts=True), merged("merged"), "merged"),
        (True, *[merged("failed", failed_checks=["unit"])] * 2, "merge_refused"),
        (False, checked("unit"), checked(), "approved"),
        (False, checked("unit"), checked("unit"), "not_ready"),
    ],
)
async def test_red_checks_and_conflicts_are_revised_within_the_rounds(merge, refused, last, status):
    outcomes = pushed("a"), reviewed("a"), refused, pushed("b"), reviewed("b"), last
    result, requests = await run(*outcomes, merge=merge, rounds=1)
    assert (result.status, requests[3]["action"]) == (status, "revise")


async def test_a_revision_with_no_commit_ends_the_rounds():
    result, _ = await run(pushed("a"), reviewed("a", "x"), pushed("a"))
    assert (result.status, "made no commit" in result.reason) == ("needs_changes", True)


async def test_an_older_coder_that_cannot_check_changes_no_ending():
    result, _ = await run(pushed("a"), reviewed("a"), TaskOutcome(error="unknown"), merge=False)
    assert result.status == "approved"


async def test_nits_beside_what_needs_a_person_start_no_revision():
    review = reviewed("a", "a.py:1: nit: Rename it.", unread=["tool"])
    review.result["blocking_findings"] = 0
    result, _ = await run(pushed("a"), review)
    assert (result.status, result.revisions) == ("needs_changes", 0)


async def test_a_findings_test_goes_to_the_coder_and_an_unposted_finding_to_the_next_review():
    test = {"path": "t.py", "code": "assert f(1)", "failed": ["t"], "passes_on_base": True}
    entry = {"key": "k", "path": "a.py", "message": "Wrong.", "quote": "f"}
    first = reviewed("a", "Wrong.")
    first.detail = {"findings": [{"test": test}], "open_findings": [entry]}
    outcomes = pushed("a"), first, pushed("b"), reviewed("b"), merged("merged")
    _, requests = await run(*outcomes, post=False)
    assert "assert f(1)" in requests[2]["findings"][1]
    assert requests[3]["open_findings"] == [entry]
