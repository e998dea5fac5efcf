"""What one task costs: model calls, bytes, and the Coder's own time."""

import time
from statistics import median

from figures import Figure
from harness import open_harness

from servers import detail_of, result_of

ROUNDS = 7


def model_use():
    with open_harness("reviewer") as harness:
        harness.review(harness.new_pull())
        review = [request.size for request in harness.model.requests]
    with open_harness("coder") as harness:
        issue = harness.new_issue()
        pull = result_of(harness.fix(issue))["pr_number"]
        fix = [request.size for request in harness.model.requests]
        harness.merge(pull, issue)
        merge_calls = len(harness.model.requests) - len(fix)
    yield Figure("Model calls for a merge", merge_calls, "exactly", 0)
    yield Figure("Model calls for a small clean review", len(review), "exactly", 1)
    yield Figure("Model calls for a one-file fix", len(fix), "exactly", 4)
    yield Figure("Sent to the model for a one-file fix", sum(fix), "under", 40_000, "bytes")
    yield Figure("Sent to the model for a small review", sum(review), "under", 12_000, "bytes")


def overhead():
    with open_harness("coder") as harness:
        harness.fix(harness.new_issue())  # imports, and the install of pytest
        seconds = median(_own_seconds(harness) for _ in range(ROUNDS))
    yield Figure("A one-file fix, less its test runs", seconds, "under", 1, "s")


def _own_seconds(harness):
    """The model answers at once and pytest is cached, so `model` and `setup` are our own work."""
    issue = harness.new_issue()
    started = time.perf_counter()
    task = harness.fix(issue)
    return time.perf_counter() - started - detail_of(task)["timings"]["tests"]
