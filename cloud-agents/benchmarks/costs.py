"""What one task costs: model calls, bytes, and the Coder's own time."""

import time
from statistics import median

from figures import Figure
from harness import open_harness

from coder.shop import FILES, FIX_BUG, NEW_TEST, OPEN, write
from servers import detail_of, result_of

ROUNDS = 7
SLOW_TESTS = "import time\n\nfrom shop import total\n" + "".join(
    f"\n\ndef test_slow_{n}():\n    time.sleep(1)\n    assert total(0, 0) == 0\n" for n in range(30)
)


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


def verification():
    """The dearest layout: the whole suite is one file, and the new test is added to it."""
    new_test = NEW_TEST.partition("\n")[2]
    replies = (write("tests/test_shop.py", SLOW_TESTS + new_test), FIX_BUG, OPEN)
    with open_harness("coder", files=FILES | {"tests/test_shop.py": SLOW_TESTS}) as harness:
        harness.model.respond(lambda request: replies[request.turn])
        _, task = (harness.long_fix(harness.new_issue()) for _ in range(2))
    seconds, suite = detail_of(task)["seconds"], detail_of(task)["tests"][0]["seconds"]
    measure = "A clean fix with a 30 s suite and the base cached, in suite runs"
    yield Figure(measure, seconds / suite, "at most", 1.5, basis=f"{seconds:.0f} s / {suite:.0f} s")


def _own_seconds(harness):
    """The model answers at once and pytest is cached, so `model` and `setup` are our own work."""
    issue = harness.new_issue()
    started = time.perf_counter()
    task = harness.fix(issue)
    return time.perf_counter() - started - detail_of(task)["timings"]["tests"]
