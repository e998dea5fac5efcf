"""What every engine promises, wherever its tasks are kept.

A durable engine takes long to start, so the tests of a class share one, each as its own owner.
"""

import asyncio
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from uuid import uuid4

import pytest
import pytest_asyncio

from cloud_agents.errors import AgentError
from cloud_agents.factory import open_engine
from cloud_agents.settings import Settings
from cloud_agents.tasks.costs import CostQuery
from cloud_agents.tasks.engine import (
    MAX_AWAITING_INPUT,
    EngineUnavailable,
    EventQuery,
    QueueFull,
    TaskConflict,
    TaskFinished,
    TaskNotFound,
    TaskQuery,
    follow,
    settle,
)
from cloud_agents.tasks.task import ParsedRequest, State, Task, now
from cloud_agents.tasks.transcript import MAX_EVENTS, MAX_TEXT_CHARS
from databases import postgres_server
from tasks.fake_agent import NEEDS_INPUT, FakeAgent, eventually

pytestmark = pytest.mark.asyncio(loop_scope="class")

SECRET = "the-github-token-of-this-test"


@pytest.fixture(
    scope="module", params=["memory", "sqlite", pytest.param("postgresql", marks=pytest.mark.slow)]
)
def database_url(request, tmp_path_factory):
    if request.param == "memory":
        yield None
        return
    pytest.importorskip("dbos")
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path_factory.mktemp('contract')}/tasks.db"
        return
    with postgres_server() as url:
        yield url


@pytest.fixture(scope="class")
def fake(request, tmp_path_factory, database_url):
    """An agent for each class, or one would take over the tasks that another had released."""
    return FakeAgent(tmp_path_factory.mktemp("fake"), request.cls.__name__.lower())


@pytest.fixture(scope="class")
def settings(request, database_url):
    quick = {"database_poll_seconds": 0.05, "takeover_seconds": 5}
    limits = getattr(request.cls, "limits", {})
    return Settings(database_url=database_url, github_token=SECRET, **quick, **limits)


@pytest_asyncio.fixture(scope="class", loop_scope="class")
async def engine(fake, settings):
    async with open_engine(fake.agent, settings) as engine:
        yield engine


@pytest.fixture
def owner():
    return uuid4().hex


@pytest.fixture
def job(fake, owner):
    return partial(fake.task, owner=owner)


async def run(engine, task):
    return await settle(engine, await engine.submit(task))


async def start(engine, fake, task):
    await engine.submit(task)
    await fake.until("start", task.id)
    return task


class Quota:
    def __init__(self):
        self.charges = 0

    async def __call__(self):
        self.charges += 1


class TestTasks:
    async def test_a_task_is_accepted_at_once_and_completes_later(self, engine, fake, job):
        task = job("plain", "say one", "wait plain").changed(origin={"dialect": ["revka", 1.5]})

        accepted = await engine.submit(task)
        fake.open("plain")
        done = await settle(engine, accepted)

        assert accepted.state is State.SUBMITTED
        assert (done.state, done.result["name"], done.steps) == ("completed", "plain", ("one",))
        assert (done.request, done.origin) == (task.request, task.origin)
        assert done.created_at == task.created_at < done.updated_at
        assert done.detail.keys() == {"job", "usage", "seconds"}
        assert await engine.get(task.owner, task.id) == done

    async def test_a_failure_gives_its_reason_and_detail_with_no_secret(self, engine, job):
        done = await run(engine, job("leaky", f"say {SECRET}", f"fail no access for {SECRET}"))

        assert (done.state, done.error) == (State.FAILED, "no access for [REDACTED]")
        assert (done.steps, done.detail["job"]) == (("[REDACTED]",), "leaky")

    @pytest.mark.parametrize("bug", ["crash", "garble"])
    async def test_a_bug_in_a_skill_fails_its_task_at_the_first_try(self, engine, fake, job, bug):
        assert "internal error" in (await run(engine, job(bug, bug))).error
        assert len(fake.pids("start", bug)) == 1

    async def test_a_lock_that_cannot_be_named_fails_the_task(self, engine, fake, job):
        done = await run(engine, job("lockless", lock_acts=["fail no such pull request"]))

        assert (done.state, done.error) == (State.FAILED, "no such pull request")
        assert not fake.pids("start", "lockless")

    async def test_bad_input_fails_at_once(self, engine, owner):
        request = ParsedRequest(fingerprint="bad", problem=f"invalid field: {SECRET}")

        task = await engine.submit(Task(owner=owner, request=request))

        assert (task.state, task.error) == (State.FAILED, "invalid field: [REDACTED]")
        assert SECRET not in (await engine.get(owner, task.id)).model_dump_json()

    @pytest.mark.parametrize(
        "text",
        ["한국어 🎉", "nul \0 \\u0000", "lone \ud83d", "'; -- \"%s :a\n", "long" * 5000],
        ids=len,
    )
    async def test_any_text_comes_back_unchanged(self, engine, text):
        request = ParsedRequest(fingerprint="odd", problem=text, params={text: text})
        task = Task(
            owner=text[:50], id=text, context_id=text, request=request, origin={"text": text}
        )

        accepted = await engine.submit(task)

        assert await engine.get(text[:50], text) == accepted
        assert (await engine.list(text[:50], TaskQuery(context_id=text))).tasks == [accepted]

    async def test_resends_are_one_task_run_and_charged_once(self, engine, fake, job):
        quota = Quota()

        sent = await asyncio.gather(*(engine.submit(job("resent"), quota) for _ in range(5)))
        done = await settle(engine, sent[0])

        assert await engine.submit(job("resent"), quota) == done
        assert {task.created_at for task in sent} == {done.created_at}
        assert (len(fake.pids("start", "resent")), quota.charges) == (1, 1)

    async def test_the_same_id_with_other_input_is_a_conflict(self, engine, job):
        done = await run(engine, job("taken"))

        with pytest.raises(TaskConflict, match="other input"):
            await engine.submit(job("taken", "say something else"))
        assert await engine.get(done.owner, "taken") == done

    async def test_a_task_that_the_quota_refuses_leaves_no_trace(self, engine, job, owner):
        async def refuse():
            raise AgentError("over quota")

        with pytest.raises(AgentError, match="over quota"):
            await engine.submit(job("refused"), refuse)

        assert (await engine.list(owner, TaskQuery(count=True))).total == 0
        assert (await run(engine, job("refused"))).state is State.COMPLETED

    async def test_owners_neither_see_nor_block_each_others_ids(self, engine, job, owner):
        await run(engine, job("shared"))
        other = f"{owner}-other"

        for look in (engine.get, engine.cancel, lambda *key: anext(engine.watch(*key))):
            with pytest.raises(TaskNotFound):
                await look(other, "shared")
        assert (await engine.list(other, TaskQuery())).tasks == []
        assert (await run(engine, job("shared", "say mine", owner=other))).steps == ("mine",)

    async def test_a_watcher_sees_progress_while_the_task_works(self, engine, fake, job):
        task = await engine.submit(job("watched", "say one", "wait one", "say two", "wait two"))
        steps = []

        async def open_gate(step):
            steps.append((step, (await engine.get(task.owner, task.id)).state))
            fake.open(step)

        assert (await settle(engine, task, open_gate)).state is State.COMPLETED
        assert steps == [("one", State.WORKING), ("two", State.WORKING)]

    async def test_a_watcher_who_leaves_does_not_stop_the_task(self, engine, fake, job):
        task = await start(engine, fake, job("left", "wait left"))

        async with aclosing(engine.watch(task.owner, task.id)) as changes:
            assert (await anext(changes)).state is State.WORKING
        fake.open("left")

        assert (await settle(engine, task)).state is State.COMPLETED

    async def test_lists_are_newest_first_filtered_and_paged(self, engine, job, owner):
        same_time = {"created_at": now()}
        done = [
            await run(engine, job(f"t{n}", context_id=f"c{n % 2}").changed(**same_time))
            for n in range(3)
        ]
        failed = await run(engine, job("failed", "fail no"))

        async def ids(**query):
            page = await engine.list(owner, TaskQuery(**query, count=True))
            return [task.id for task in page.tasks], page.total, page.more

        assert await ids(limit=2) == (["failed", "t2"], 4, True)
        assert await ids(limit=2, before=(done[2].created_at, "t2")) == (["t1", "t0"], 4, False)
        assert await ids(context_id="c0") == (["t2", "t0"], 2, False)
        assert await ids(states=[State.FAILED]) == (["failed"], 1, False)
        assert await ids(updated_since=failed.updated_at) == (["failed"], 1, False)

    async def test_a_list_names_each_task_and_is_searched_and_filtered(self, engine, job, owner):
        web = {"repo_name": "Acme/Web", "issue_number": 7}
        await run(engine, job("one", "title Ärger: 100% wrong", "spend pro 0.25", **web))
        await run(engine, job("two", f"title Leaks {SECRET}", "fail no", issue_number=7))
        await run(engine, job("three", 'title a_b "c"', issue_number=8))

        async def ids(**query):
            return [task.id for task in (await engine.list(owner, TaskQuery(**query))).tasks]

        three, two, one = (await engine.list(owner, TaskQuery())).tasks
        assert (one.request.repository, one.request.number, one.cost_usd) == ("acme/web", 7, 0.25)
        assert (one.title, two.title) == ("Ärger: 100% wrong", "Leaks [REDACTED]")
        assert await ids(repository="ACME/api") == ["three", "two"]
        assert await ids(repository="acme/api", number=7) == ["two"]
        assert await ids(skill_id="other") == []
        assert await ids(search="WRONG äRG") == await ids(search="%") == ["one"]
        assert await ids(search="_") == await ids(search='"c"') == ["three"]
        assert await ids(search="#7") == ["two", "one"]
        assert await ids(search="\0") == await ids(search=SECRET) == []
        ended = {"states": [State.COMPLETED, State.FAILED], "limit": 2}
        assert await ids(**ended) == ["three", "two"]
        assert await ids(**ended, before=(three.created_at, three.id)) == ["two", "one"]

    async def test_a_transcript_is_paged_redacted_and_the_owners_alone(self, engine, job, owner):
        long = f"{'a' * (MAX_TEXT_CHARS // 2 - 20)}{SECRET}{'z' * MAX_TEXT_CHARS}"
        done = await run(engine, job("told", "say one", f"output {long}", "output \0é", "say two"))

        async def read(**query):
            return await engine.events(owner, "told", EventQuery(**query))

        first, cut, odd, last = await read()
        assert ([e.seq for e in await read()], done.event_count) == ([1, 2, 3, 4], 4)
        assert (first.text, odd.output, last.text) == ("one", "\0é", "two")
        assert "a[REDACTED]z" in cut.output
        assert len(cut.output) < MAX_TEXT_CHARS + 100
        assert await read(after=1, limit=2) == [cut, odd]
        assert await read(after=1, kinds=["step"]) == [last]
        assert await read(after=4) == []
        with pytest.raises(TaskNotFound):
            await engine.events("another", "told", EventQuery())

    async def test_a_follower_gets_each_event_once_as_it_happens(self, engine, fake, job):
        task = await engine.submit(job("live", "say skipped", "say one", "wait live", "flood 450"))
        items = []
        async for item in follow(engine, task, after=1):
            items.append(item)
            if getattr(item, "text", None) == "one":
                fake.open("live")

        assert [item.seq for item in items if not isinstance(item, Task)] == list(range(2, 453))
        assert items[-1].state is State.COMPLETED

    async def test_a_transcript_is_bounded_and_still_counts_the_cost(self, engine, job, owner):
        done = await run(engine, job("flood", f"flood {MAX_EVENTS + 50}", "spend pro 1"))

        short, notice, reply = await engine.events(owner, "flood", EventQuery(after=MAX_EVENTS - 2))
        assert len(short.output) < 400
        assert "only replies and decisions follow" in notice.text
        assert (reply.seq, done.cost_usd) == (MAX_EVENTS + 1, 1)

    async def test_costs_are_added_up_four_ways_and_unknown_stays_unknown(self, engine, job, owner):
        web, api = f"{owner}/web", f"{owner}/api"
        await run(engine, job("cheap", "spend pro 0.25", "spend flash 0.5", repo_name=web))
        dear = await run(engine, job("dear", "spend pro 2", "spend local", repo_name=api))
        theirs = job("theirs", "spend pro 4", "month", repo_name=web, owner="another")

        async def totals(**query):
            found = await engine.costs(owner, CostQuery(**query))
            return [(total.key, total.cost_usd) for total in found]

        assert (await run(engine, theirs)).detail["month"] == 4.75
        assert (dear.cost_usd, dear.detail["usage"]["cost_usd"]) == (None, None)
        assert await totals(by="task") == [("dear", None), ("cheap", 0.75)]
        assert await totals(by="repository", limit=1) == [(api, None)]
        assert await totals(by="model") == [("pro", 2.25), ("flash", 0.5), ("local", None)]
        today = dear.created_at.date()
        assert await totals(by="day", repository=web.upper()) == [(today.isoformat(), 0.75)]
        assert await totals(by="day", until=today - timedelta(1)) == []
        assert await totals(by="day", since=today + timedelta(2)) == []

    async def test_cancel_stops_a_working_task(self, engine, fake, job, owner):
        await start(engine, fake, job("stopped", "wait never", "write"))

        canceled = await engine.cancel(owner, "stopped")

        assert canceled.state is State.CANCELED
        assert fake.pids("end", "stopped")
        assert await engine.cancel(owner, "stopped") == canceled

    async def test_a_waiting_task_that_is_canceled_never_starts(self, engine, fake, job, owner):
        await start(engine, fake, job("ahead", "wait ahead", lock="line"))
        await engine.submit(job("dropped", lock="line"))

        assert (await engine.cancel(owner, "dropped")).state is State.CANCELED
        fake.open("ahead")

        assert (await run(engine, job("behind", lock="line"))).state is State.COMPLETED
        assert not fake.pids("start", "dropped")

    async def test_past_its_point_of_no_return_a_task_completes(self, engine, fake, job, owner):
        await engine.submit(job("writing", "write", "wait writing"))
        await fake.until("write", "writing")

        canceling = asyncio.create_task(engine.cancel(owner, "writing"))
        assert not (await asyncio.wait([canceling], timeout=0.3))[0]
        fake.open("writing")

        assert (await canceling).state is State.COMPLETED
        with pytest.raises(TaskFinished):
            await engine.cancel(owner, "writing")

    async def test_tasks_with_one_lock_run_in_order_and_block_no_others(self, engine, fake, job):
        line = [job(f"line{n}", "wait line", lock="branch") for n in range(3)]
        line[2] = line[2].changed(owner="someone else")
        for task in line:
            await engine.submit(task)
        await fake.until("start", "line0")

        assert (await run(engine, job("beside"))).state is State.COMPLETED
        fake.open("line")
        await settle(engine, line[-1])

        events = [(event, name) for event, name, _ in fake.events() if name.startswith("line")]
        assert events == [(event, task.id) for task in line for event in ("start", "end")]

    async def test_a_lock_that_is_slow_to_name_still_serialises(self, engine, fake, job):
        await start(engine, fake, job("holder", "wait holder", lock="slow"))
        late = await engine.submit(job("late", lock="slow", lock_acts=["wait named"]))
        fake.open("named")

        await run(engine, job("meanwhile"))
        assert not fake.pids("start", "late")
        fake.open("holder")

        assert (await settle(engine, late)).state is State.COMPLETED

    async def test_no_more_tasks_work_than_the_agent_allows(self, engine, fake, job):
        crowd = [await engine.submit(job(f"crowd{n}", "wait crowd")) for n in range(5)]

        def working():
            changes = [e for e, name, _ in fake.events() if name.startswith("crowd")]
            return [changes[:n].count("start") * 2 - n for n in range(len(changes) + 1)]

        await eventually(lambda: max(working()) == 2)
        fake.open("crowd")
        for task in crowd:
            await settle(engine, task)
        assert max(working()) == 2

    async def test_a_task_that_needs_input_runs_when_it_has_it(self, engine, job, owner):
        asked = await run(engine, Task(owner=owner, request=NEEDS_INPUT))
        assert (asked.state, asked.error) == (State.INPUT_REQUIRED, "which job?")
        again = await engine.resume(owner, asked.id, NEEDS_INPUT, {"turn": 2})
        assert again.state is State.INPUT_REQUIRED

        quota, request = Quota(), job("answered").request
        done = await settle(
            engine, await engine.resume(owner, asked.id, request, {"turn": 3}, quota)
        )

        assert (done.state, done.error, done.origin) == (State.COMPLETED, None, {"turn": 3})
        with pytest.raises(TaskConflict, match="no more input"):
            await engine.resume(owner, asked.id, request, {}, quota)
        with pytest.raises(TaskNotFound):
            await engine.resume(owner, "unknown", request, {}, quota)
        assert quota.charges == 1

    async def test_a_question_waits_for_its_answer_and_keeps_the_checkpoint(
        self, engine, fake, owner
    ):
        task = fake.task("asking", "ask Which?", owner=owner)
        request = task.request.model_copy(update={"can_answer": True})
        asked = await settle(engine, await engine.submit(task.changed(request=request)))
        assert (asked.state, asked.error) == (State.INPUT_REQUIRED, "Which?")

        answered = asked.request.model_copy(update={"answers": ("This.",)})
        done = await settle(engine, await engine.resume(owner, task.id, answered, {}))
        assert done.detail["resumed"] == [{"asked": "Which?"}, "This."]
        assert (done.state, done.detail["usage"]["calls"]) == (State.COMPLETED, 1)
        said = [(e.kind, e.text) for e in await engine.events(owner, task.id, EventQuery())]
        assert said == [("question", "Which?"), ("answer", "This.")]

    async def test_a_question_can_be_canceled_and_fails_where_nobody_can_answer(
        self, engine, fake, owner
    ):
        task = fake.task("waiting", "ask Which?", owner=owner)
        request = task.request.model_copy(update={"can_answer": True})
        await settle(engine, await engine.submit(task.changed(request=request)))
        assert (await engine.cancel(owner, task.id)).state is State.CANCELED

        unheard = await settle(
            engine, await engine.submit(fake.task("alone", "ask Which?", owner=owner))
        )
        assert (unheard.state, unheard.error) == (State.FAILED, "Which?")

    async def test_one_task_too_many_awaiting_input_ends_the_oldest(self, engine, owner):
        for number in range(MAX_AWAITING_INPUT + 1):
            await engine.submit(Task(owner=owner, id=str(number), request=NEEDS_INPUT))

        waiting = await engine.list(owner, TaskQuery(states=[State.INPUT_REQUIRED], count=True))

        assert waiting.total == MAX_AWAITING_INPUT
        assert "too many" in (await engine.get(owner, "0")).error
        assert (await engine.cancel(owner, "1")).state is State.CANCELED


class TestLimits:
    limits = {  # noqa: RUF012
        "task_timeout_seconds": 2,
        "queue_timeout_seconds": 6,
        "input_timeout_seconds": 0.2,
        "max_tasks": 3,
        "max_waiting_tasks": 2,
    }

    async def test_work_that_takes_too_long_fails(self, engine, job):
        done = await run(engine, job("endless", "wait never"))

        assert done.state is State.FAILED
        assert "TASK_TIMEOUT_SECONDS" in done.error

    async def test_input_that_never_comes_fails_the_task(self, engine, owner):
        task = await engine.submit(Task(owner=owner, request=NEEDS_INPUT))

        await eventually(lambda: has_state(engine, task, State.FAILED))

        assert "INPUT_TIMEOUT_SECONDS" in (await engine.get(owner, task.id)).error

    async def test_waiting_is_bounded_in_number_and_in_time(self, engine, fake, job):
        first = await engine.submit(job("first", "write", "wait first", lock="one"))
        await fake.until("write", "first")
        waiting = [await engine.submit(job(name, lock="one")) for name in ("second", "third")]

        quota = Quota()
        with pytest.raises(QueueFull) as full:
            await engine.submit(job("fourth"), quota)
        assert (full.value.retry_after > 0, quota.charges) == (True, 0)
        assert (await engine.submit(job("third", lock="one"))).id == "third"
        assert (await run(engine, job("fifth", owner="another"))).state is State.COMPLETED

        for task in waiting:
            assert "QUEUE_TIMEOUT_SECONDS" in (await settle(engine, task)).error
            assert not fake.pids("start", task.id)
        fake.open("first")
        assert (await settle(engine, first)).state is State.COMPLETED


class TestStopping:
    async def test_stopping_ends_work_but_lets_a_write_finish(self, fake, settings, job):
        async def let_the_write_end():
            await fake.until("end", "thinking")
            with pytest.raises(EngineUnavailable):
                await engine.submit(job("late"))
            fake.open("stopping")

        async with open_engine(fake.agent, settings) as engine:
            await start(engine, fake, job("thinking", "wait never"))
            await engine.submit(job("writing", "write", "wait stopping", "write"))
            await fake.until("write", "writing")
            meanwhile = asyncio.create_task(let_the_write_end())

        await meanwhile
        assert len(fake.pids("write", "writing")) == 2


async def has_state(engine, task, state):
    return (await engine.get(task.owner, task.id)).state is state
