"""The loop's decisions. The command's tests run it on the real agents."""

from unittest.mock import Mock

import pytest

from cloud_agents.forge.references import Reference
from cloud_agents.pipeline.loop import Loop, Plan
from cloud_agents.pipeline.workers import Report

USAGE = {"usage": {"calls": 2, "input_tokens": 10, "output_tokens": 5}}
UNREAD = Report({"review_status": "needs_changes", "findings": [], "summary": "1 unread"}, USAGE)


def pushed(sha, **facts):
    clean = {"draft": False, "test_status": "passed", "proof": "fails_before_passes_after"}
    return Report({"pr_number": 7, "head_sha": sha, **clean, **facts}, USAGE)


def reviewed(sha, *findings):
    status = "needs_changes" if findings else "approved"
    return Report({"review_status": status, "head_sha": sha, "findings": list(findings)}, USAGE)


def merged(status):
    return Report({"merge_status": status, "audit_summary": "the reason"}, {})


async def run(*reports, **plan):
    replies, orders = iter(reports), []

    async def worker(order, on_step):
        orders.append(order)
        return next(replies)

    plan = Plan(issue=Reference("acme/api", 42), **{"merge": True, **plan})
    summary = await Loop(plan, worker, worker, Mock()).run()
    assert len(orders) == len(reports)
    return summary, orders


async def test_findings_go_to_the_coder_and_exactly_the_approved_commit_is_merged():
    summary, orders = await run(
        pushed("a"), reviewed("a", "Use cents"), pushed("b"), reviewed("b"), merged("merged")
    )
    assert [order["action"] for order in orders] == ["fix", "review", "revise", "review", "merge"]
    assert orders[2]["findings"] == ["Use cents"]
    assert (orders[4]["head_sha"], orders[4]["issue_number"]) == ("b", 42)
    assert (summary.ending, summary.model_calls, summary.tokens) == ("merged", 8, 60)


@pytest.mark.parametrize(
    ("ending", "plan", "reports"),
    [
        ("approved", {"merge": False}, [pushed("a"), reviewed("a")]),
        ("needs_changes", {"rounds": 1}, [pushed("a"), reviewed("a", "x")] * 2),
        ("needs_changes", {}, [pushed("a"), UNREAD]),
        ("not_ready", {}, [pushed("a", draft=True), reviewed("a")]),
        ("not_ready", {}, [pushed("a", test_status="failed", proof="no_new_test"), reviewed("a")]),
        ("approved", {"merge": False}, [pushed("a", test_status="failed"), reviewed("a")]),
        ("not_ready", {}, [pushed("a"), reviewed("someone-elses")]),
        ("merge_refused", {}, [pushed("a"), reviewed("a"), merged("failed")]),
        ("failed", {}, [pushed("a"), Report({}, {}, "no model")]),
    ],
)
async def test_anything_less_merges_nothing(ending, plan, reports):
    summary, _ = await run(*reports, **plan)
    assert summary.ending == ending
