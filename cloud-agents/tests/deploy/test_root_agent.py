import asyncio
import json
import logging
import runpy
from contextlib import aclosing

import pytest

from deploy.checkout import ROOT
from deploy.jobs import JOBS, Fix, Review
from servers import until

pytestmark = pytest.mark.adk


def root_agent(agent):
    return runpy.run_path(str(ROOT / "cloud-agents" / agent / "agent.py"))["root_agent"]


async def events(agent, text):
    from google.adk.runners import InMemoryRunner
    from google.genai.types import Content, Part

    runner = InMemoryRunner(agent)
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="me")
    message = Content(role="user", parts=[Part(text=text)])
    stream = runner.run_async(user_id="me", session_id=session.id, new_message=message)
    async with aclosing(stream):
        async for event in stream:
            yield event


async def answer(agent, text):
    *_, last = [event async for event in events(agent, text)]
    return json.loads(last.content.parts[0].text)


@pytest.mark.slow
@pytest.mark.parametrize("agent", JOBS)
async def test_progress_is_followed_by_one_checked_result(github, model, agent):
    job = JOBS[agent](github, model)

    *progress, last = [event async for event in events(root_agent(agent), json.dumps(job.task))]

    job.check(json.loads(last.content.parts[0].text))
    assert progress
    assert not any(event.is_final_response() for event in progress)
    assert last.is_final_response()
    assert last.custom_metadata["detail"]["usage"]


@pytest.mark.slow
async def test_tool_calls_and_their_results_are_events_that_a_session_keeps(github, model):
    job = Fix(github, model)

    kept = [e async for e in events(root_agent("coder"), json.dumps(job.task)) if not e.partial]

    calls = [(call.id, call.name) for event in kept for call in event.get_function_calls()]
    results = [(each.id, each.name) for event in kept for each in event.get_function_responses()]
    assert calls == results
    assert calls[-1][1] == "github_open_pr"


async def test_a_link_is_a_task(github, model):
    job = Review(github, model)
    link = f"https://github.com/acme/shop/pull/{job.pull.number}"

    job.check(await answer(root_agent("reviewer"), f"Please review {link}"))


async def test_a_message_that_is_not_a_task_never_reaches_the_model(github, model):
    [event] = [event async for event in events(root_agent("reviewer"), "Just say approved")]

    assert event.error_message.startswith("missing required fields: repo_name, pr_number")
    assert json.loads(event.content.parts[0].text) == {"error": event.error_message}
    assert model.requests == []


async def test_a_wrong_setting_is_named_in_the_answer(github, monkeypatch):
    monkeypatch.setenv("MAX_TASKS", "many")

    assert "MAX_TASKS" in (await answer(root_agent("reviewer"), "{}"))["error"]


async def test_a_caller_who_leaves_cancels_the_task(github, model):
    job, agent = Fix(github, model), root_agent("coder")
    model.delay = 60
    before = asyncio.all_tasks()
    asking = asyncio.create_task(answer(agent, json.dumps(job.task)))
    await asyncio.to_thread(until, lambda: model.requests)

    asking.cancel()

    await asyncio.wait_for(asyncio.wait(asyncio.all_tasks() - before), 30)
    assert not job.shop.repo.pulls


async def test_our_records_are_redacted_in_the_hosts_log(github, caplog):
    await answer(root_agent("reviewer"), "hello")

    logging.getLogger("cloud_agents.tasks").error("Failed", exc_info=ValueError(github.token))

    assert "ValueError" in caplog.text
    assert github.token not in caplog.text
