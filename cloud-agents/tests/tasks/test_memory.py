"""What is particular to the ring buffer. The contract suite covers what all engines share."""

import asyncio
import gc
import weakref

import pytest
from pydantic import BaseModel

from cloud_agents.factory import open_engine
from cloud_agents.settings import Settings
from cloud_agents.tasks import memory
from cloud_agents.tasks.engine import (
    MAX_AWAITING_INPUT,
    QueueFull,
    TaskConflict,
    TaskNotFound,
    TaskQuery,
    settle,
)
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.skill import Agent, Skill
from cloud_agents.tasks.task import State, Task


class Job(BaseModel):
    name: str
    hang: bool = False


async def work(job, context):
    if job.hang:
        await asyncio.Event().wait()
    return job


async def by_name(job):
    return job.name


SKILL = Skill(
    id="job",
    name="Job",
    description="",
    tags=[],
    examples=[],
    action="job",
    input=Job,
    output=Job,
    run=work,
    uses_model=False,
    resource=lambda job: job.name,
    lock=by_name,
)
AGENT = Agent(id="test", name="Test", description="", skills=[SKILL], concurrency=4)


def job(name, owner="me", **params):
    return Task(owner=owner, id=name, request=parse_request(AGENT, [{"name": name, **params}]))


async def finish_unfetched(engine, task):
    await engine.submit(task)
    done = TaskQuery(states=[State.COMPLETED])
    while task.id not in [task.id for task in (await engine.list(task.owner, done)).tasks]:
        await asyncio.sleep(0)


@pytest.fixture
async def engine():
    async with open_engine(AGENT, Settings(max_tasks=2)) as engine:
        yield engine


async def test_work_in_progress_is_never_evicted(engine):
    await engine.submit(job("a", hang=True))
    await engine.submit(job("b", hang=True))
    with pytest.raises(QueueFull) as refusal:
        await engine.submit(job("c"))
    assert refusal.value.retry_after > 0
    assert (await engine.submit(job("a", hang=True))).id == "a"


async def test_a_fetched_result_is_evicted_before_an_older_one_that_nobody_has_seen(engine):
    await finish_unfetched(engine, job("unseen"))
    await settle(engine, await engine.submit(job("seen")))
    await engine.submit(job("new"))
    assert (await engine.get("me", "unseen")).result["name"] == "unseen"
    with pytest.raises(TaskNotFound):
        await engine.get("me", "seen")


async def test_an_unfetched_result_is_kept_for_a_minute(engine, monkeypatch):
    await finish_unfetched(engine, job("a"))
    await finish_unfetched(engine, job("b"))
    with pytest.raises(QueueFull) as refusal:
        await engine.submit(job("c"))
    assert 30 < refusal.value.retry_after <= 60
    monkeypatch.setattr(memory, "UNFETCHED_SECONDS", 0)
    await engine.submit(job("c"))
    assert {task.id for task in (await engine.list("me", TaskQuery())).tasks} == {"b", "c"}


async def test_an_evicted_task_is_freed_and_never_runs_again(engine):
    first = weakref.ref(await settle(engine, await engine.submit(job("a"))))
    for name in "bc":
        await settle(engine, await engine.submit(job(name)))
    gc.collect()
    assert first() is None
    with pytest.raises(TaskConflict, match="has run"):
        await engine.submit(job("a"))


async def test_one_owner_cannot_push_out_the_results_of_another(engine):
    await settle(engine, await engine.submit(job("mine")))
    for name in "abcd":
        await settle(engine, await engine.submit(job(name, owner="other")))
    assert (await engine.get("me", "mine")).state is State.COMPLETED


async def test_tasks_that_wait_for_input_take_no_slot_and_are_bounded(engine):
    question = parse_request(AGENT, ["Hello"], ask=True)
    for _ in range(5 * MAX_AWAITING_INPUT):
        await engine.submit(Task(owner="me", request=question))
    assert (await engine.list("me", TaskQuery(count=True))).total <= 2 * MAX_AWAITING_INPUT + 1
    assert (await settle(engine, await engine.submit(job("real")))).state is State.COMPLETED


async def test_stopping_fails_running_and_waiting_tasks_with_the_reason():
    async with open_engine(AGENT, Settings(max_concurrent_tasks=1)) as engine:
        for name in "ab":
            await engine.submit(job(name, hang=True))
        while (await engine.get("me", "a")).state is not State.WORKING:
            await asyncio.sleep(0)
    for name in "ab":
        task = await engine.get("me", name)
        assert task.state is State.FAILED
        assert "server was stopped" in task.error
