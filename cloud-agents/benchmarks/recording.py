"""What transcripts and stored tasks cost: the time to record, and the time to list."""

import asyncio
import operator
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import httpx
from figures import Figure
from harness import REPO, open_harness

from cloud_agents.factory import open_engine
from cloud_agents.settings import Settings
from cloud_agents.tasks.database.connection import connect, database_url
from cloud_agents.tasks.database.schema import digest, tasks
from cloud_agents.tasks.engine import settle
from cloud_agents.tasks.events import Step, read_event
from cloud_agents.tasks.task import now
from databases import Postgres
from servers import detail_of
from tasks.fake_agent import Done, FakeAgent

ROUNDS = 7
SIZES = (100_000, 1000)
REPOSITORIES = 10


def overhead():
    with open_harness("coder") as harness:
        harness.fix(harness.new_issue())  # imports, and the install of pytest
        fixes = [harness.fix(harness.new_issue()) for _ in range(3)]
        page = httpx.get(f"{harness.server.url}/a2a/task-events/{fixes[-1]['id']}").json()
    own = median(detail["seconds"] - detail["timings"]["tests"] for detail in map(detail_of, fixes))
    events = [read_event(event) for event in page["events"]]
    assert page["done"]
    assert {"prompt", "tool_result", "test_run"} <= {e.kind for e in events}
    with TemporaryDirectory() as folder:
        for name, url in (("in memory", None), ("in SQLite", f"sqlite:///{folder}/tasks.db")):
            added = asyncio.run(_seconds_to_record(events, Path(folder), url))
            measure = f"Recording a fix's transcript {name}, against its own time"
            basis = f"{added * 1000:.1f} ms, {own * 1000:.0f} ms"
            yield Figure(measure, 100 * added / own, "under", 5, "%", basis)


async def _seconds_to_record(events, folder, url):
    """The CPU time of all threads, over that of a task which reports only its steps."""

    async def replay(job, context):
        started = time.monotonic()
        for event in events:
            due = started + (event.at - events[0].at).total_seconds()
            if (wait := due - time.monotonic()) > 0.001:
                await asyncio.sleep(wait)
            if job.lock == "all" or isinstance(event, Step):
                context.record(type(event)(**dict(event)))
        return Done(name=job.name, pid=0)

    fake = FakeAgent(folder)
    agent = replace(fake.agent, skills=[replace(fake.agent.skills[0], run=replay)])
    seconds = {"all": [], "steps": []}
    async with open_engine(agent, Settings(database_url=url)) as engine:
        for number in range(ROUNDS + 1):
            for what, samples in seconds.items():
                started = time.process_time()
                task = await engine.submit(fake.task(f"{what}-{number}", lock=what))
                task = await settle(engine, task)
                samples.append(time.process_time() - started)
                assert (task.event_count == len(events)) == (what == "all"), task
    return median(map(operator.sub, seconds["all"][1:], seconds["steps"][1:]))


def long_lists():
    with TemporaryDirectory() as folder:
        yield from _lists("SQLite", [f"sqlite:///{folder}/{size}.db" for size in SIZES])
    with Postgres() as server:
        yield from _lists("PostgreSQL", [server.new_database() for _ in SIZES])


def _lists(database, urls):
    with ExitStack() as stack:
        clients = []
        for url, size in zip(urls, SIZES, strict=True):
            harness = stack.enter_context(open_harness("reviewer", DATABASE_URL=url))
            harness.review(harness.new_pull())
            _fill(url, size)
            clients.append(stack.enter_context(httpx.Client(base_url=harness.server.url)))
        for what, paths_at in (("list", _api_paths), ("console's list", _console_paths)):
            timed = {
                name: _milliseconds(clients, [paths_at(size)[name] for size in SIZES], 50)
                for name in paths_at(0)
            }
            name, (large, small) = max(timed.items(), key=lambda item: item[1][0] / item[1][1])
            measure = f"The {what} with 100,000 tasks in {database}, against 1,000"
            basis = f"{name}: {large:.1f} ms, {small:.1f} ms"
            yield Figure(measure, large / small, "at most", 2, "times", basis)
        missing, _ = _milliseconds(clients, ["/a2a/tasks?search=nowhere"] * 2, 0)
    yield Figure(f"A search of those in {database} that finds nothing", missing, "under", 250, "ms")


def _api_paths(size):
    near_the_end = (now() - timedelta(minutes=size - 100)).isoformat()
    queries = {
        "first page": {},
        "last pages": {"before_time": near_the_end},
        "states": {"states": "failed,canceled,input-required"},
        "repository": {"repository": f"{REPO}-3"},
        "search": {"search": "total shop-3"},
    }
    return {name: f"/a2a/tasks?{urlencode(query)}" for name, query in queries.items()}


def _console_paths(size):
    near_the_end = (now() - timedelta(minutes=size - 100)).timestamp()
    queries = {
        "first page": {},
        "last pages": {"before": int(near_the_end * 1e6)},
        "state": {"state": "failed"},
        "repository": {"repository": f"{REPO}-3"},
        "search": {"q": "total shop-3"},
    }
    return {name: f"/console/tasks?{urlencode(query)}" for name, query in queries.items()}


def _milliseconds(clients, paths, expected):
    def once(client, path):
        started = time.perf_counter()
        reply = client.get(path).raise_for_status().text
        assert reply.count('"task_id"') + reply.count('"row-title"') == expected, reply
        return (time.perf_counter() - started) * 1000

    rounds = [[*map(once, clients, paths)] for _ in range(ROUNDS * 3)]
    return tuple(map(median, zip(*rounds, strict=True)))


def _fill(url, size):
    """Copies of the one real task, a minute apart. Only the oldest hundred have failed."""
    pool = connect(database_url(Settings(database_url=url)))
    with pool.connect() as connection:
        real = dict(connection.execute(tasks.select()).mappings().one())

    def copy(number):
        task_id, repository = f"task-{digest(str(number))[:36]}", f"{REPO}-{number % REPOSITORIES}"
        return real | {
            "key": digest(real["agent"], real["owner"], task_id),
            "id": task_id,
            "repository": repository,
            "number": number,
            "search": f"{repository}#{number} {task_id} {real['title'].lower()}",
            "state": "failed" if number >= size - 100 else "completed",
            "created_at": real["created_at"] - timedelta(minutes=number),
        }

    for first in range(1, size, 2000):
        with pool.begin() as connection:
            connection.execute(tasks.insert(), [*map(copy, range(first, min(first + 2000, size)))])
    if pool.name != "sqlite":  # as autovacuum would have, while the tasks came in
        with pool.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE cloud_agents_tasks")
    pool.dispose()
