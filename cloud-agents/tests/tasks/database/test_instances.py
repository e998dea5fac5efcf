"""Many instances on one database, each a real server in a process of its own."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from cloud_agents.tasks.engine import TaskQuery, settle
from cloud_agents.tasks.task import State
from databases import Postgres, Proxy, redis_server
from servers import Revka, RpcError, result_of, until
from tasks.database.helpers import QUICK, engine_on, instances, sql, state_of
from tasks.fake_agent import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def start(stack, fake):
    return partial(instances, stack, fake=fake)


def job(server, name, *acts, **more):
    return server.revka.send({"name": name, "acts": acts, **more}, id=name)


def holder_first(servers, fake, name, event="start"):
    pid = until(lambda: fake.pids(event, name))[-1]
    return sorted(servers, key=lambda server: server.process.pid != pid)


def test_instances_that_start_together_act_as_one(url, start, fake):
    servers = start(3, database_url=url, **QUICK)

    with ThreadPoolExecutor(9) as threads:
        list(threads.map(lambda server: job(server, "resent"), servers * 3))
        list(threads.map(lambda n: job(servers[n % 3], f"n{n}", "say hi", lock="one"), range(9)))
    names = ["resent", *(f"n{n}" for n in range(9))]

    for server in servers:
        assert {result_of(server.revka.wait(name))["name"] for name in names} == set(names)
        assert len(server.revka.list()) == len(names)
        with pytest.raises(RpcError, match="other input"):
            job(server, "resent", "say more")
    assert len(fake.pids("start", "resent")) == 1
    locked = [event for event, name, _ in fake.events() if name != "resent"]
    assert locked == ["start", "end"] * 9
    assert "message/send" in {
        method for (method,) in sql(url, "SELECT method FROM cloud_agents_calls")
    }


async def test_any_instance_streams_and_cancels_any_task(postgres_url, start, fake):
    [other] = start(1, database_url=postgres_url, max_concurrent_tasks=3)
    job(other, "watched", "say one", "wait one", "say two", "wait two")
    job(other, "canceled", "wait never")
    job(other, "writing", "write", "wait written")
    await fake.until("write", "writing")
    await fake.until("start", "watched")
    await fake.until("start", "canceled")

    async def open_gate(step):
        fake.open(step)

    async with engine_on(postgres_url, fake.agent) as engine:
        [owner] = {owner for (owner,) in sql(postgres_url, "SELECT owner FROM cloud_agents_tasks")}
        watched = await settle(engine, await engine.get(owner, "watched"), open_gate)
        too_late = asyncio.create_task(engine.cancel(owner, "writing"))
        assert (await engine.cancel(owner, "canceled")).state is State.CANCELED
        assert fake.pids("end", "canceled") == [other.process.pid]
        fake.open("written")

        assert (await too_late).state is State.COMPLETED
        assert (watched.steps, watched.result["pid"]) == (("one", "two"), other.process.pid)
        assert (await engine.list(owner, TaskQuery(count=True))).total == 3


def test_by_default_a_dead_instances_work_is_taken_over_in_30_s(postgres_url, start, fake):
    servers = start(2, database_url=postgres_url)
    job(servers[0], "first", "wait go", lock="one")
    job(servers[0], "second", lock="one")
    dead, live = holder_first(servers, fake, "first")

    dead.process.kill()
    killed = time.monotonic()
    until(lambda: len(fake.pids("start", "first")) == 2, timeout=30)
    print(f"taken over in {time.monotonic() - killed:.1f} s")

    assert not fake.pids("start", "second")
    fake.open("go")
    for name in ("first", "second"):
        assert result_of(live.revka.wait(name))["pid"] == live.process.pid


def test_after_a_crash_only_what_had_written_nothing_is_canceled(sqlite_url, start, fake):
    [crashed] = start(1, database_url=sqlite_url, **QUICK)
    job(crashed, "thinking", "wait never")
    job(crashed, "writing", "wait again", "write", "wait go")
    fake.open("again")
    until(lambda: fake.pids("start", "thinking") and fake.pids("write", "writing"))
    crashed.process.kill()
    (fake.folder / "gate-again").unlink()

    [restarted] = start(1, database_url=sqlite_url, **QUICK)
    with ThreadPoolExecutor() as threads:
        too_late = threads.submit(restarted.revka.post, "tasks/cancel", {"id": "writing"})
        assert state_of(restarted.revka.cancel("thinking")) == "canceled"
        until(lambda: len(fake.pids("start", "writing")) == 2)
        fake.open("again")
        fake.open("go")

    assert too_late.result().status_code == 200
    assert state_of(restarted.revka.get("writing")) == "completed"


def test_an_instance_wrongly_declared_dead_stops_and_rejoins(postgres_url, start, fake):
    [frozen] = start(1, database_url=postgres_url, **QUICK)
    job(frozen, "thinking", "wait never")
    job(frozen, "about to write", "wait go", "write")
    until(lambda: len(fake.events()) == 2)
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        [live] = start(1, database_url=postgres_url, **QUICK)
        until(lambda: len(fake.events()) == 4)
        fake.open("go")
    finally:
        frozen.process.send_signal(signal.SIGCONT)

    until(lambda: fake.pids("end", "thinking") == [frozen.process.pid])
    until(lambda: len(fake.pids("end", "about to write")) == 2)
    assert fake.pids("write", "about to write") == [live.process.pid]
    assert result_of(frozen.revka.wait("about to write"))["pid"] == live.process.pid
    assert state_of(frozen.revka.get("thinking")) == "working"

    live.process.terminate()
    until(lambda: fake.pids("start", "thinking")[2:] == [frozen.process.pid])


def test_a_task_that_kills_its_instances_fails_and_its_neighbour_does_not(
    postgres_url, start, fake
):
    settings = {"database_url": postgres_url, **QUICK, "takeover_seconds": 3}
    [server] = start(1, **settings)
    job(server, "neighbour", "wait poisoned twice", "say done")
    until(lambda: fake.pids("start", "neighbour"))
    job(server, "poison", "wait sent", "kill")
    fake.open("sent")

    for deaths in range(1, 5):
        assert server.process.wait(60) == -signal.SIGKILL
        if deaths == 2:
            fake.open("poisoned twice")
        [server] = start(1, **settings)

    assert "started 4 times (MAX_TASK_TRIES)" in result_of(server.revka.wait("poison"))["error"]
    assert state_of(server.revka.wait("neighbour")) == "completed"


def test_sigterm_releases_tasks_within_10_s(postgres_url, start, fake):
    # No take-over could come in time, and no second try would be allowed.
    settings = {"database_url": postgres_url, "max_task_tries": 1}
    [leaving] = start(1, **settings, takeover_seconds=600, max_concurrent_tasks=3)
    job(leaving, "thinking", "wait go")
    job(leaving, "quick write", "write", "wait stopping")
    job(leaving, "stuck write", "write", "wait go")
    until(lambda: len(fake.events()) == 5)
    [staying] = start(1, **settings)

    leaving.process.terminate()
    until(lambda: fake.pids("end", "thinking"))
    assert leaving.revka.post("message/send", message_of("late")).status_code == 503
    fake.open("stopping")
    leaving.process.wait(10)
    fake.open("go")

    ran_on = {"thinking": staying, "stuck write": staying, "quick write": leaving}
    for name, server in ran_on.items():
        assert result_of(staying.revka.wait(name))["pid"] == server.process.pid


def test_sigterm_gives_waiting_callers_their_task_and_logs_their_calls(sqlite_url, start, fake):
    [leaving] = start(1, database_url=sqlite_url, max_concurrent_tasks=3)
    jobs = {name: {"name": name, "acts": ["wait go"]} for name in ("a2a", "plain", "skill")}
    message = {"messageId": "m", "role": "user", "parts": [{"kind": "data", "data": jobs["a2a"]}]}
    calls = {
        "message/send": {"message": message, "configuration": {"blocking": True}},
        "task.create": {"skill_id": "job", "params": jobs["plain"], "wait": True},
        "job": jobs["skill"],
    }
    with ThreadPoolExecutor() as threads:
        replies = threads.map(leaving.revka.post, calls, calls.values())
        until(lambda: len(fake.events()) == 3)
        leaving.process.terminate()
        a2a, plain, skill = (reply.raise_for_status().json() for reply in replies)
    leaving.process.wait(10)

    assert "is still running" in skill["error"]["message"]
    ids = [a2a["result"]["id"], plain["result"]["task_id"], skill["error"]["data"]["task_id"]]
    logged = sql(sqlite_url, "SELECT method, task_id FROM cloud_agents_calls")
    assert set(zip(calls, ids, strict=True)) <= set(logged)
    fake.open("go")
    [restarted] = start(1, database_url=sqlite_url)
    assert [result_of(restarted.revka.wait(id))["name"] for id in ids] == list(jobs)


def test_an_outage_refuses_new_tasks_and_loses_none(stack, start, fake):
    postgres = stack.enter_context(Postgres())
    servers = start(2, database_url=postgres.new_database(), **QUICK)
    acts = {
        "ends": ["wait down"],
        "writes": ["wait long", "note ready", "write"],
        "lasts": ["wait up", "write"],
    }
    for name in acts:
        job(servers[0], name, *acts[name], lock=name)
    job(servers[0], "waits", lock="lasts")
    until(lambda: len(fake.events()) == 3)

    postgres.crash()
    fake.open("down")
    outlasts_heartbeats = time.monotonic() + QUICK["takeover_seconds"] + 1
    while time.monotonic() < outlasts_heartbeats:
        for server in servers:
            assert server.revka.post("message/send", message_of("refused")).status_code == 503
        time.sleep(0.2)
    fake.open("long")
    until(lambda: fake.pids("ready", "writes"))
    assert servers[0].revka.post("message/send", message_of("refused")).status_code == 503
    assert not fake.pids("write", "writes")
    postgres.start()

    assert state_of(servers[1].revka.wait("writes")) == "completed"
    fake.open("up")
    for name in (*acts, "waits"):
        assert state_of(servers[1].revka.wait(name)) == "completed"
    starts = {name: len(fake.pids("start", name)) for name in (*acts, "waits", "refused")}
    assert starts == {"ends": 1, "writes": 1, "lasts": 1, "waits": 1, "refused": 0}
    assert len(servers[0].revka.list()) == 4

    job(servers[0], "last", "wait never")
    holder, _ = holder_first(servers, fake, "last")
    postgres.crash()
    holder.process.terminate()
    assert holder.process.wait(10) == 0


async def test_an_engine_that_stopped_in_an_outage_does_not_harm_the_next(stack, sqlite_url, fake):
    postgres = stack.enter_context(Postgres())
    async with engine_on(postgres.new_database(), fake.agent) as engine:
        await settle(engine, await engine.submit(fake.task("before")))
        postgres.crash()
        await asyncio.sleep(1)  # for the queue's next poll to meet the outage
        running = set(threading.enumerate())
    still_stopping = [thread for thread in set(threading.enumerate()) - running if thread.daemon]

    async with engine_on(sqlite_url, fake.agent) as engine:
        await eventually(lambda: not any(thread.is_alive() for thread in still_stopping))
        await engine.submit(fake.task("after"))
        await fake.until("end", "after")


def test_a_database_that_stops_answering_times_out_and_is_reconnected(
    postgres_url, stack, start, fake
):
    proxy = stack.enter_context(Proxy(postgres_url))
    [server] = start(1, database_url=proxy.url, **QUICK)
    job(server, "ends", "wait silent", lock="one")
    job(server, "waits", "write", lock="one")
    until(lambda: fake.pids("start", "ends"))

    def send(name):
        return server.revka.post("message/send", message_of(name)).status_code

    with proxy.silent(), ThreadPoolExecutor(8) as threads:
        fake.open("silent")
        assert list(threads.map(send, ["refused"] * 8)) == [503] * 8

    until(lambda: send("later") == 200)
    for name in ("ends", "waits", "later"):
        assert state_of(server.revka.wait(name, timeout=60)) == "completed"
    starts = [name for event, name, _ in fake.events() if event == "start"]
    assert sorted(starts) == ["ends", "later", "waits"]

    # DBOS notes a task's end just after we do, and if cut off then, holds the process for 9.5 s.
    until(lambda: not sql(postgres_url, "SELECT 1 FROM workflow_status WHERE status = 'PENDING'"))
    with proxy.silent():
        server.process.terminate()
        assert server.process.wait(15) == 0


def test_with_redis_a_limit_holds_across_instances(postgres_url, stack, start):
    limits = {"rate_limit_url": stack.enter_context(redis_server()), "skill_calls_per_minute": 4}
    servers = start(2, database_url=postgres_url, auth_token="a-callers-token", **limits)
    callers = [Revka(server.url, "a-callers-token") for server in servers]

    replies = [callers[n % 2].post("message/send", message_of(f"n{n}")) for n in range(6)]

    assert [reply.status_code for reply in replies] == [200] * 4 + [429] * 2
    assert callers[1].post("message/send", message_of("n0")).status_code == 200


def message_of(name):
    parts = [{"type": "data", "data": {"name": name}}]
    return {"id": name, "message": {"role": "user", "parts": parts}}
