import pytest

from cloud_agents.llm.model import Done
from llm.chats import FakeTools, open_chat
from standins.loopback import Response
from standins.model import call, fail, say


def reads(count):
    return [*(call("read", path="a.py", start=n) for n in range(count)), call("submit")]


async def test_old_output_is_elided_and_gemini_3_accepts_the_rest(model):
    output = "x" * 8000
    model.script(*reads(20))
    chat, _ = open_chat(
        FakeTools(**{"a.py": output}).tools,
        model_name="gemini-3.5-flash",
        model_history_tokens=16_000,
    )
    assert await chat.say("The issue.") == Done("submitted")

    final = model.requests[-1]
    assert (final.prompt, final.turn) == ("The issue.", 20)
    assert final.results[-2:] == [output, output]
    assert "7800 more characters" in final.results[0]
    assert max(request.size for request in model.requests) < 16_000 * 4 + 8000
    rewrites = sum(
        later.messages[: len(earlier.messages)] != earlier.messages
        for earlier, later in zip(model.requests, model.requests[1:], strict=False)
    )
    assert 1 <= rewrites <= 4, "a prefix that seldom changes is one that the provider can cache"


async def test_old_steps_are_dropped_whole_when_eliding_is_not_enough(provider):
    async def write(text: str) -> str:
        return "written"

    provider.script(*(call("write", text=f"{n} " + "x" * 4000) for n in range(12)), say("Done."))
    chat, _ = open_chat([write], model_name="gemini-3.5-flash", model_history_tokens=5000)
    assert await chat.say("The issue.") == "Done."

    final = provider.requests[-1]
    assert final.prompt.startswith("The issue.\n[Some earlier steps")
    assert 2 <= final.turn <= 4
    assert "11 x" in final.messages[-2][1]


async def test_a_history_that_overflows_the_window_is_compacted_and_sent_again(compatible):
    replies = iter(reads(8))
    overflow = fail(400, "the request exceeds the available context size")
    compatible.respond(lambda request: overflow if request.size > 20_000 else next(replies))
    chat, context = open_chat(FakeTools(**{"a.py": "x" * 4000}).tools)
    assert await chat.say("The issue.") == Done("submitted")
    assert context.usage.calls == 10


@pytest.mark.slow
async def test_the_token_cap_allows_every_call_that_the_call_cap_does(model):
    """At a quarter of the defaults, with output that would fill the history in a few calls."""
    model.script(*reads(29))
    files = FakeTools(**{"a.py": "x" * 30_000})
    chat, context = open_chat(files.tools, max_model_calls=30, max_model_tokens=1_000_000)
    assert await chat.say("The issue.") == Done("submitted")
    assert context.usage.tokens <= 1_000_000


async def test_the_bill_has_the_model_that_answered_and_the_cached_tokens(model):
    counts = {"promptTokenCount": 900, "cachedContentTokenCount": 800, "totalTokenCount": 910}
    candidate = {"content": {"role": "model", "parts": [{"text": "Hi."}]}, "finishReason": "STOP"}
    reply = {"candidates": [candidate], "usageMetadata": counts, "modelVersion": "gemini-newer"}
    model.respond(lambda request: Response(reply))
    chat, context = open_chat(max_model_tokens=500)
    await chat.say("Hello.")
    await chat.say("Again.")
    usage = context.usage
    assert (usage.model, usage.answered_by) == ("gemini-2.5-pro", ["gemini-newer"])
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (1800, 1600, 20)


async def test_a_compatible_servers_reply_names_its_model_too(compatible):
    compatible.script(say("Hi."))
    chat, context = open_chat()
    await chat.say("Hello.")
    assert context.usage.answered_by == ["stand-in"]
