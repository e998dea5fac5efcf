import asyncio
import base64
import gc
import logging
import weakref

import pytest

from cloud_agents.errors import AgentError
from cloud_agents.llm.factory import open_model
from cloud_agents.llm.model import Done, ModelError, ToolError
from cloud_agents.settings import Settings
from llm.chats import FakeTools, Verdict, new_context, open_chat
from standins.model import API_KEY, answer, call, say, together


@pytest.mark.slow
async def test_a_chat_runs_tools_until_done_and_can_go_on(provider):
    fake = FakeTools()
    provider.script(call("read", path="a.py"), call("submit"), say("Again."))
    chat, context = open_chat(fake.tools)

    assert await chat.say("Fix it.") == Done("submitted")
    assert context.usage.calls == 2
    assert await chat.say("Tests fail.") == "Again."

    assert [request.last for request in provider.requests] == ["Fix it.", "print(1)", "Tests fail."]
    assert provider.requests[2].results == ["print(1)", "submitted"]
    assert provider.requests[0].tools == ["read", "submit"]
    assert context.usage.model == provider.requests[0].model
    assert context.usage.input_tokens == sum(request.size // 4 for request in provider.requests)
    assert context.usage.output_tokens > 0


async def test_a_good_answer_takes_one_call_with_or_without_tools(provider):
    provider.respond(lambda request: answer({"summary": "Fine."}))
    model = open_model(Settings())
    for tools in (FakeTools().tools, ()):
        verdict = await model.chat("judge", "Judge.", new_context(), tools).ask("This.", Verdict)
        assert verdict == Verdict(summary="Fine.")

    with_tools, without = provider.requests
    assert with_tools.schema is None
    assert '"summary"' in with_tools.instruction
    assert list(without.schema["properties"]) == ["summary", "faults"]


async def test_a_model_without_tools_is_sent_none_and_is_constrained(compatible):
    compatible.script(answer({"summary": "Fine."}), say("Words."))
    chat, _ = open_chat(FakeTools().tools, model_tools=False)
    await chat.ask("This.", Verdict)
    await chat.say("Now in words.")

    asked, said = compatible.requests
    assert asked.tools == said.tools == []
    assert asked.json["response_format"]["type"] == "json_schema"
    assert said.schema is None


async def test_an_answer_that_does_not_fit_is_asked_for_again_with_the_reason(model):
    model.script(answer({"summary": "x", "faults": ["one"]}), answer({"summary": "x"}))
    assert await open_chat()[0].ask("This.", Verdict) == Verdict(summary="x")
    assert "faults.0" in model.requests[1].last


async def test_a_model_that_never_gives_json_fails(model):
    model.respond(lambda request: say("Looks good to me!"))
    with pytest.raises(ModelError, match="no usable JSON answer in 3 tries"):
        await open_chat()[0].ask("This.", Verdict)
    assert len(model.requests) == 3


async def test_braces_are_not_templates(model):
    model.script(say("Yes."))
    await open_chat(instruction="Keep {name} and {artifact.x}.")[0].say("And {this}.")
    assert "Keep {name} and {artifact.x}." in model.requests[0].instruction
    assert model.requests[0].prompt == "And {this}."


async def test_calls_run_one_at_a_time_in_order_and_none_after_done(provider):
    steps = []

    async def work(number: int) -> str | Done:
        steps.append(number)
        for _ in range(50 - 10 * number):
            await asyncio.sleep(0)
        steps.append(number)
        return Done("enough") if number == 2 else "ok"

    provider.script(together(*(call("work", number=number) for number in range(4))), say("Yes."))
    chat, _ = open_chat([work])
    assert await chat.say("Go.") == Done("enough")
    assert steps == [0, 0, 1, 1, 2, 2]
    await chat.say("More.")
    assert provider.requests[1].results[3].startswith("Not run")


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ({}, "path: Field required"),
        ({"path": "a.py", "start": "top"}, "start: Input should be a valid integer"),
        ({"path": "a.py", "line": 3}, "read takes: path, start"),
        ({"path": "b.py"}, "no file b.py"),
    ],
)
async def test_a_wrong_call_gives_the_model_an_error_that_it_can_correct(model, args, problem):
    fake = FakeTools()
    model.script(call("read", **args), call("read", path="a.py", start="2"), say("Read."))
    assert await open_chat(fake.tools)[0].say("Go.") == "Read."
    assert problem in model.requests[1].last
    assert fake.calls[-1] == ("a.py", 2)


async def test_null_leaves_an_argument_out(model):
    fake = FakeTools()
    model.script(call("read", path="a.py", start=None), say("Read."))
    await open_chat(fake.tools)[0].say("Go.")
    assert fake.calls == [("a.py", 1)]


async def test_a_tools_exception_reaches_the_skill_unchanged(model, caplog):
    fake, failure = FakeTools(), AgentError("The push was refused")

    async def push() -> str:
        raise failure

    model.script(together(call("push"), call("submit")))
    with pytest.raises(AgentError) as raised:
        await open_chat([push, fake.submit])[0].say("Go.")
    assert raised.value is failure
    assert fake.calls == []
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


async def test_no_secret_reaches_the_model(model):
    encoded = base64.b64encode(API_KEY.encode()).decode()

    async def refuse() -> str:
        raise ToolError(f"bad {API_KEY}")

    model.script(together(call("read", path="env"), call("refuse")), say("Seen."))
    await open_chat([FakeTools(env=encoded).read, refuse], f"Key {API_KEY}")[0].say(
        f"Use {API_KEY}"
    )
    seen = model.requests[1]
    assert seen.text.count("[REDACTED]") == 4
    assert API_KEY not in seen.text


async def test_text_that_is_not_unicode_can_be_sent(compatible):
    compatible.script(call("read", path="name"), say("Seen."))
    await open_chat(FakeTools(name="caf\udce9").tools)[0].say("See caf\udce9 and 日本")
    assert [request.last for request in compatible.requests] == ["See caf? and 日本", "caf?"]


async def test_cancel_stops_a_call_in_flight(provider):
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()
    provider.delay = 600
    provider.respond(lambda request: loop.call_soon_threadsafe(arrived.set) and say("Late."))
    chat, context = open_chat()
    running = asyncio.create_task(chat.say("Go."))
    await arrived.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert context.usage.tokens == 0


async def test_cancel_waits_for_a_running_tool_to_clean_up(model):
    started, cleaned = asyncio.Event(), []

    async def hang() -> str:
        started.set()
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    fake = FakeTools()
    model.script(together(call("hang"), call("submit")))
    running = asyncio.create_task(open_chat([hang, fake.submit])[0].say("Go."))
    await started.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert cleaned
    assert fake.calls == []


@pytest.mark.slow
async def test_a_finished_chat_releases_its_tools_and_context(provider):
    provider.respond(lambda request: call("submit") if request.turn else call("read", path="a.py"))
    shared, fake, context = open_model(Settings()), FakeTools(), new_context()
    await shared.chat("coder", "Fix.", context, fake.tools).say("Go.")
    held = [weakref.ref(fake), weakref.ref(context)]
    del fake, context
    await asyncio.sleep(0)
    gc.collect()
    assert [each() for each in held] == [None, None]


def test_one_model_serves_one_event_loop_after_another(model):
    model.respond(lambda request: say("Yes."))
    shared = open_model(Settings())
    for _ in range(2):
        assert asyncio.run(shared.chat("coder", "Fix.", new_context()).say("Go.")) == "Yes."
    assert len(model.requests) == 2
