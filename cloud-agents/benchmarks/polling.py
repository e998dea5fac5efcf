"""How quickly, and how often, a server answers `tasks/get`."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median, quantiles
from tempfile import NamedTemporaryFile

from figures import Figure
from harness import FIX, baseline_process, open_harness
from load import latencies, replies_a_second

from coder.shop import shell
from reviewer.reviewing import finding, proposing
from servers import result_of, until

BUSY_TASKS = 2
RAN = "the command ran"
COMMAND = f"for n in 1 2 3; do python3 -m pytest -v || exit; seq 100000; done; echo {RAN}"


def latency():
    with (
        open_harness("coder") as harness,
        # In this process, the poller would wait for the stand-ins' threads.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as poller,
    ):
        poll = _poll_of(harness, harness.fix(harness.new_issue()))
        idle, busy = [], []
        for _ in range(3):
            idle += poller.submit(latencies, harness.server.url, *poll, seconds=2).result()
            with _commands_running(harness):
                busy += poller.submit(latencies, harness.server.url, *poll, seconds=4).result()
    idle, busy = (quantiles(samples, n=100)[-1] for samples in (idle, busy))
    measure, basis = "`tasks/get` p99 while shell commands run", f"{busy:.1f} ms, {idle:.1f} ms"
    yield Figure(f"{measure}, against idle", busy / idle, "at most", 5, "times", basis)
    yield Figure(measure, busy, "under", 25, "ms")


@contextmanager
def _commands_running(harness):
    """Tasks that run one command after another, and make their fixes when the block ends."""
    started, over = [], threading.Event()

    def reply(request):
        if not request.turn:
            started.append(request)
        elif not over.is_set():
            assert RAN in request.last, request.last
        elif commands := sum(RAN in result for result in request.results):
            return FIX[request.turn - commands]
        return shell(COMMAND)

    harness.model.respond(reply)
    with ThreadPoolExecutor(BUSY_TASKS) as callers:
        tasks = [callers.submit(harness.fix, harness.new_issue()) for _ in range(BUSY_TASKS)]
        try:
            until(lambda: len(started) == BUSY_TASKS)
            yield
        finally:
            over.set()
        for task in tasks:
            task.result()


def throughput():
    with open_harness("reviewer") as harness, NamedTemporaryFile() as file:
        task_id, reply = _poll_of(harness, _review_with_ten_findings(harness))
        file.write(reply)
        file.flush()
        with baseline_process("bare", file.name) as bare:
            rounds = [
                [replies_a_second(each.url, task_id, reply, 1) for each in (harness.server, bare)]
                for _ in range(5)
            ]
    ours, theirs = map(median, zip(*rounds, strict=True))
    measure = "`tasks/get` throughput, ten findings, against a bare route"
    basis = f"{ours:,.0f}/s, {theirs:,.0f}/s"
    yield Figure(measure, ours / theirs, "at least", 0.5, "times", basis)


def _review_with_ten_findings(harness):
    lines = [f"PRICE_OF_ITEM_{number} = {number}.99" for number in range(10)]
    findings = [
        finding(
            path="prices.py",
            line=number + 1,
            quote=line,
            message=f"The price of item {number} is a float, so sums of it lose cents.",
        )
        for number, line in enumerate(lines)
    ]
    harness.model.respond(proposing(*findings))
    task = harness.review(harness.new_pull({"prices.py": "\n".join([*lines, ""])}), "needs_changes")
    assert len(result_of(task)["findings"]) == len(findings), result_of(task)
    return task


def _poll_of(harness, task):
    """The task's id, and the bytes that every poll of it must get."""
    reply = harness.revka.post("tasks/get", {"id": task["id"]})
    assert reply.json()["result"] == task, reply.text
    return task["id"], reply.content
