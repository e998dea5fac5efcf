"""Whether a server grows with the number of tasks that it has run."""

import itertools
import subprocess

from figures import Figure
from harness import open_harness, run_concurrently

CALLERS = 16
BATCH = 200
TASKS = 1000


def growth():
    with open_harness("reviewer") as harness:
        pulls = itertools.cycle([harness.new_pull() for _ in range(2 * CALLERS)])
        sizes = []
        for _ in range(TASKS // BATCH):
            run_concurrently(CALLERS, harness.review, itertools.islice(pulls, BATCH))
            assert len(harness.model.requests) == BATCH, "not every review asked the model once"
            harness.model.requests.clear()
            harness.github.requests.clear()
            sizes.append(resident_mib(harness.server.process.pid))
    first, last = sizes[0], sizes[-1]
    measure = f"Memory after {TASKS:,} reviews"
    percent, basis = 100 * (last / first - 1), f"{last:.1f} MiB, {first:.1f} MiB"
    yield Figure(f"{measure}, over that after {BATCH}", percent, "at most", 5, "%", basis)
    yield Figure(measure, last, "under", 250, "MiB")


def resident_mib(pid):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024
