import asyncio
import itertools
import logging
from dataclasses import replace

import pytest

from cloud_agents.llm.factory import open_model
from cloud_agents.llm.model import BudgetSpent, Done, ModelError
from cloud_agents.settings import Settings
from llm.chats import FakeTools, Verdict, new_context, open_chat
from standins.loopback import Response, free_port
from standins.model import answer, call, fail, finish, say, together


async def test_429_500_and_503_are_retried_and_work_is_not_lost(provider):
    fake = FakeTools()
    provider.script(call("read", path="a.py"), fail(429), fail(500), fail(503), call("submit"))
    chat, context = open_chat(fake.tools)
    assert await chat.say("Go.") == Done("submitted")
    assert fake.calls == [("a.py", 1), "submit"]
    assert provider.requests[-1].json == provider.requests[1].json
    assert context.usage.calls == 2


async def test_retries_end_with_the_status_and_no_traceback_is_logged(provider, caplog):
    provider.respond(lambda request: fail(503, "The model is overloaded."))
    with pytest.raises(ModelError, match="answered 503 after 3 tries: The model is overloaded"):
        await open_chat(model_retries=2)[0].say("Go.")
    assert len(provider.requests) == 3
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


async def test_a_bad_request_is_not_retried(provider):
    with pytest.raises(ModelError, match="answered 400: The stand-in's script has no reply"):
        await open_chat()[0].say("Go.")
    assert len(provider.requests) == 1


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}


@pytest.mark.parametrize(
    ("form", "failure", "wait"),
    [
        ("compatible", fail(429, headers={"Retry-After": "12"}), 12),
        ("model", fail(503, headers={"Retry-After": "86400"}), 60),
        ("model", Response({"error": {"code": 429, "details": [RETRY_INFO]}}, 429), 37),
    ],
)
async def test_the_wait_that_a_provider_asks_for_is_honoured_up_to_a_minute(
    request, form, failure, wait
):
    request.getfixturevalue(form).script(failure)
    chat, context = open_chat()
    steps = asyncio.Queue()
    context.progress = steps.put_nowait
    running = asyncio.create_task(chat.say("Go."))
    assert (await steps.get()).endswith(f"trying again in {wait} s")
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running


@pytest.mark.parametrize("status", [200, 502])
async def test_a_web_page_in_place_of_a_reply_is_a_clear_error(provider, status):
    page = Response(b"<html>Sign in</html>", status, {"Content-Type": "text/html"})
    provider.respond(lambda request: page)
    with pytest.raises(ModelError, match=r"answered 502|its reply is not"):
        await open_chat(model_retries=0)[0].say("Go.")


async def test_a_server_that_is_not_running_is_reported(compatible):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(ModelError, match=f"on {address} could not be reached"):
        await open_chat(openai_base_url=f"http://{address}/v1")[0].say("Go.")


async def test_a_slow_model_names_the_timeout(model):
    model.delay = 600
    with pytest.raises(ModelError, match="MODEL_TIMEOUT_SECONDS"):
        await open_chat(model_timeout_seconds=0.05)[0].say("Go.")
    assert len(model.requests) <= 2


GOOD = '{"summary": "Fine."}'
UNUSABLE = [
    ("model", finish("STOP"), "empty"),
    ("model", say(" \n"), "empty"),
    ("model", finish("MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL"),
    ("model", finish("SAFETY", GOOD), "SAFETY"),
    ("model", finish("MAX_TOKENS", GOOD), "MAX_TOKENS"),
    ("model", Response({"promptFeedback": {"blockReason": "BLOCKLIST"}}), "BLOCKLIST"),
    ("compatible", finish("STOP"), "empty"),
    ("compatible", finish("SAFETY"), "SAFETY"),
    ("compatible", finish("MAX_TOKENS", GOOD), "MAX_TOKENS"),
]


@pytest.mark.parametrize(("form", "reply", "name"), UNUSABLE)
async def test_an_unusable_reply_is_retried_and_then_reported(request, form, reply, name):
    stand_in = request.getfixturevalue(form)
    stand_in.script(reply, answer({"summary": "Second."}), reply, reply, reply)
    chat, context = open_chat()
    assert await chat.ask("One.", Verdict) == Verdict(summary="Second.")
    assert "discarded" in stand_in.requests[1].last
    with pytest.raises(ModelError, match=f"no usable reply in 3 tries.*{name}"):
        await chat.ask("Two.", Verdict)
    assert "discarded" not in stand_in.requests[2].text
    assert context.usage.calls == len(stand_in.requests) == 5


async def test_an_unknown_tool_is_corrected_and_then_reported(model):
    model.script(together(*[call("grep")] * 3), call("read", path="a.py"))
    model.respond(lambda request: call("merge"))
    with pytest.raises(ModelError, match="unknown tool: merge"):
        await open_chat(FakeTools().tools)[0].say("Go.")
    assert model.requests[1].last == "There is no tool named grep. The tools are: read, submit."
    assert len(model.requests) == 5


async def test_done_ends_the_turn_beside_an_unknown_tool(model):
    model.script(together(call("grep"), call("submit"), call("grep")))
    assert await open_chat(FakeTools().tools)[0].say("Go.") == Done("submitted")


async def test_the_same_failing_call_is_stopped_early_even_among_others(model):
    paths = itertools.cycle(["gone.py", "a.py"])
    model.respond(lambda request: call("read", path=next(paths)))
    with pytest.raises(ModelError, match=r"same failing call of read.*no file gone\.py"):
        await open_chat(FakeTools().tools)[0].say("Go.")
    assert len(model.requests) == 7


async def test_the_same_call_with_the_same_result_is_stopped(model):
    model.respond(lambda request: call("read", path="a.py"))
    with pytest.raises(ModelError, match="same call of read"):
        await open_chat(FakeTools().tools)[0].say("Go.")
    assert len(model.requests) == 8


@pytest.mark.parametrize(
    ("cap", "name"),
    [({"max_model_calls": 3}, "MAX_MODEL_CALLS"), ({"max_model_tokens": 4000}, "MAX_MODEL_TOKENS")],
)
async def test_a_cap_holds_across_a_tasks_concurrent_chats(model, cap, name):
    model.respond(lambda request: say("Yes."))
    shared, context = open_model(Settings(**cap)), new_context()
    outcomes = await asyncio.gather(
        *(shared.chat("judge", "Judge.", context).say("word " * 900) for _ in range(8)),
        return_exceptions=True,
    )
    spent = [outcome for outcome in outcomes if isinstance(outcome, BudgetSpent)]
    assert (len(model.requests), len(spent)) == (3, 5)
    assert name in str(spent[0])
    assert await shared.chat("judge", "Judge.", new_context()).say("Another task.") == "Yes."


async def test_the_cap_on_calls_ends_a_run_of_tools(model):
    model.respond(lambda request: call("read", path="a.py", start=request.turn))
    with pytest.raises(BudgetSpent, match="its 4 model calls"):
        await open_chat(FakeTools().tools, max_model_calls=4)[0].say("Go.")
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("model", "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        ("compatible", "the request exceeds the available context size, try increasing it"),
        ("compatible", "This model's maximum context length is 8192 tokens."),
    ],
)
async def test_a_first_message_that_overflows_the_window_is_a_clear_error(request, form, message):
    stand_in = request.getfixturevalue(form)
    stand_in.respond(lambda request: fail(400, message))
    with pytest.raises(ModelError, match="does not fit the context window"):
        await open_chat()[0].say("Go.")
    assert len(stand_in.requests) == 1


async def test_the_whole_calls_of_a_reply_that_was_cut_off_are_run_once_each(provider):
    tools = FakeTools()
    runaway = together(*[call("read", path="a.py")] * 3, call("read", path="a."))
    provider.script(replace(runaway, reason="MAX_TOKENS"), say("Done."))
    chat, _ = open_chat(tools.tools)
    assert await chat.say("Go.") == "Done."
    assert tools.calls == [("a.py", 1)]
