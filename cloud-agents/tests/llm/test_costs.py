"""The price of a call, and the budgets that refuse one."""

import asyncio

import pytest
from pydantic import ValidationError

from cloud_agents.llm.factory import open_model
from cloud_agents.llm.model import BudgetSpent
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from standins.model import say
from standins.model.replies import Reply

pytestmark = pytest.mark.adk

THOUGHTFUL = Reply(
    "Hello.",
    thought="A greeting is due.",
    usage={
        "promptTokenCount": 100_000,
        "cachedContentTokenCount": 40_000,
        "candidatesTokenCount": 1000,
        "thoughtsTokenCount": 3000,
        "totalTokenCount": 104_000,
    },
)


async def greet(context, **settings):
    return await open_model(Settings(**settings)).chat("chat", "Be brief.", context).say("Hi.")


@pytest.mark.parametrize(
    ("settings", "cost"),
    [
        ({"model_name": "gemini-3.5-flash"}, 0.06 * 1.5 + 0.04 * 0.15 + 0.004 * 9),
        ({"model_price": "2,20,1"}, 0.06 * 2 + 0.04 * 1 + 0.004 * 20),
        ({"model_price": "2,20"}, 0.1 * 2 + 0.004 * 20),
        ({"model_name": "gemini-of-our-own"}, None),
    ],
)
async def test_cached_and_thinking_tokens_have_their_prices(model, settings, cost):
    model.script(THOUGHTFUL)
    events = []
    context = TaskContext("task", "owner", record=events.append)

    assert await greet(context, **settings) == "Hello."

    _, reply = events
    assert (reply.text, reply.thinking) == ("Hello.", "A greeting is due.")
    assert (context.usage.cached_tokens, context.usage.thinking_tokens) == (40_000, 3000)
    assert (reply.cost_usd, context.usage.cost_usd) == pytest.approx((cost, cost))


async def test_vertex_keeps_the_price_of_a_model_that_the_gemini_api_has_replaced(vertex):
    vertex.script(THOUGHTFUL)
    context = TaskContext("task", "owner")

    await greet(context, model_name="gemini-2.5-pro")

    assert context.usage.cost_usd == pytest.approx(0.06 * 1.25 + 0.04 * 0.125 + 0.004 * 10)


async def test_thoughts_are_asked_for_and_never_sent_back(model):
    model.script(THOUGHTFUL, say("Bye."))
    chat = open_model(Settings()).chat("chat", "Be brief.", TaskContext("task", "owner"))

    await chat.say("Hi.")
    await chat.say("Go on.")

    assert "true" in str(model.requests[0].json["generationConfig"]["thinkingConfig"]).lower()
    assert "A greeting is due." not in model.requests[1].text


async def test_a_known_model_on_an_unknown_server_has_no_price_and_keeps_no_budget(compatible):
    compatible.script(say("Hello."))
    context = TaskContext("task", "owner")

    with pytest.raises(BudgetSpent, match=r"gpt-4o has no known price.*set MODEL_PRICE"):
        await greet(context, model_name="gpt-4o", task_budget_usd=5)
    assert compatible.requests == []

    await greet(context, model_name="gpt-4o")
    assert context.usage.cost_usd is None


async def test_calls_in_flight_count_against_the_budget(model):
    model.respond(lambda request: say("Hello."))
    chats = open_model(Settings(model_price="1000,0", task_budget_usd=2.5))
    context = TaskContext("task", "owner")

    dollar_calls = (chats.chat("page", "", context).say("word" * 1000) for _ in range(5))
    replies = await asyncio.gather(*dollar_calls, return_exceptions=True)

    assert replies.count("Hello.") == len(model.requests) == 2
    assert sum(isinstance(reply, BudgetSpent) for reply in replies) == 3


@pytest.mark.parametrize(
    "setting",
    [
        {"monthly_budget_usd": "acme=5"},
        {"monthly_budget_usd": "$50"},
        {"task_budget_usd": "nan"},
        {"task_budget_usd": "-1"},
        {"model_price": "1.25"},
    ],
)
def test_a_budget_or_price_that_cannot_work_is_refused(setting):
    with pytest.raises(ValidationError, match=next(iter(setting))):
        Settings(**setting)
