"""How a review's time and memory grow with its diff.

The real skill runs in a process of its own, against the GitHub and model stand-ins in this one, so
that their work is not counted as its own.
"""

import asyncio
import multiprocessing
import os
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

from figures import Figure
from harness import open_harness

from cloud_agents.agents.reviewer.schemas import ReviewRequest
from cloud_agents.factory import build_agent
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext

REPO = "acme/shop"
KILOBYTES = (6, 60, 600)
ROUNDS = 3


def module(number):
    """About 6 KB of code."""
    return "".join(f"value_{number}_{n} = compute({n}, 'one', 'argument', 3)\n" for n in range(132))


def growth():
    from standins.github import GitHubStandIn
    from standins.model import ModelStandIn, answer

    with (
        tempfile.TemporaryDirectory() as folder,
        GitHubStandIn(folder) as github,
        ModelStandIn() as model,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as reviewer,
    ):
        model.delay = 1
        model.respond(lambda request: answer({"findings": [], "summary": "Adds values."}))
        repo = github.add_repo(REPO, {"README.md": "A shop.\n"})
        pulls = {
            size: repo.add_pull(
                f"kb{size}", {f"m{n}.py": module(n) for n in range(size // 6)}
            ).number
            for size in KILOBYTES
        }
        wall, cpu, memory = reviewer.submit(costs, github.env | model.env, pulls).result()
    for name, cost, smaller, target in [
        ("Wall time", wall, 6, 2),
        ("CPU time", cpu, 60, 10),
        ("Memory", memory, 60, 10),
    ]:
        measure = f"{name} of a 600 KB review, against a {smaller} KB one"
        yield Figure(measure, cost[600] / cost[smaller], "at most", target, "times")


def later_review():
    def function(name, value):
        return f"def {name}(rows):\n    return [compute(row, {value}) for row in rows if row]\n\n\n"

    def files(value):
        return {
            f"m{n}.py": "".join(function(f"f{n}_{k}", value) for k in range(8)) for n in range(100)
        }

    with open_harness("reviewer", files=files(1)) as harness:
        pull = harness.repo.add_pull("large", files(2))
        sent = []
        for push in ({}, {"m7.py": files(2)["m7.py"].replace("2)", "3)", 1)}):
            harness.repo.commit("large", push)
            harness.model.requests.clear()
            harness.review(pull.number, post=True)
            sent.append(sum(request.size for request in harness.model.requests))
    measure = "Sent after a one-line push to 100 files, against the first review"
    yield Figure(measure, sent[1] / sent[0], "at most", 0.1, "times", f"{sent[1]:,}, {sent[0]:,}")


def costs(env, pulls):
    """Seconds of wall time and of CPU, and peak bytes allocated, by the diff's size."""
    os.environ.update(env)
    return asyncio.run(_costs(pulls))


async def _costs(pulls):
    (skill,) = build_agent("reviewer", Settings()).skills

    async def review(size):
        request = ReviewRequest(repo_name=REPO, pr_number=pulls[size])
        wall, cpu = time.perf_counter(), time.process_time()
        result = await skill.run(request, TaskContext("benchmark", "benchmark"))
        if (result.review_status, len(result.coverage.read)) != ("approved", size // 6):
            raise RuntimeError(f"the {size} KB diff was not read whole: {result.summary}")
        return time.perf_counter() - wall, time.process_time() - cpu

    await review(6)  # imports and connections
    wall, cpu, memory = {}, {}, {}
    for size in KILOBYTES:
        rounds = [await review(size) for _ in range(ROUNDS)]
        wall[size], cpu[size] = map(min, zip(*rounds, strict=True))
        tracemalloc.start()
        await review(size)
        memory[size] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return wall, cpu, memory
