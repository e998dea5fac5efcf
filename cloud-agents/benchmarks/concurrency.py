"""How much sooner a batch of tasks ends when several work at once."""

import time

from figures import Figure
from harness import Harness, open_harness, run_concurrently

TASKS = 32


def reviews():
    yield _speedup("reviews", "reviewer", Harness.new_pull, Harness.review, width=32, target=12)


def fixes():
    yield _speedup("one-file fixes", "coder", Harness.new_issue, Harness.fix, width=8, target=3.5)


def _speedup(name, agent_id, new_input, work, width, target):
    with open_harness(agent_id, MAX_CONCURRENT_TASKS=str(width)) as harness:

        def seconds(count, callers):
            inputs = [new_input(harness) for _ in range(count)]
            started = time.perf_counter()
            run_concurrently(callers, lambda number: work(harness, number), inputs)
            return time.perf_counter() - started

        seconds(1, 1)  # imports, and the install of pytest
        harness.model.delay = 1
        # The baseline is in two halves around the subject, so that a drift in speed cancels out.
        alone = seconds(TASKS // 2, 1)
        together = seconds(TASKS, width)
        alone += seconds(TASKS // 2, 1)
    measure = f"{TASKS} {name} at concurrency {width}, against one at a time"
    basis = f"{together:.1f} s, {alone:.1f} s"
    return Figure(measure, alone / together, "at least", target, "times", basis)
