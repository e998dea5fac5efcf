"""The model asks, declines, or forgets to call a tool."""

import pytest

from cloud_agents.factory import build_agent
from cloud_agents.settings import Settings
from cloud_agents.tasks.task import State
from coder.shop import ADD_TEST, CLEAN, DECLINE, FILES, FIX_BUG, OPEN, QUICK_RUNNER, Shop, outcome
from servers import Revka, result_of, serving, until
from standins.model import call, say, together

ASK = call("ask", question="Per item, or per order? cc @everyone")
FIX = {"repo_name": "acme/shop", "issue_number": 42}


@pytest.fixture
def shop(github):
    return Shop(github, FILES | QUICK_RUNNER)


@pytest.mark.slow
@pytest.mark.parametrize(("reply", "text"), [(ASK, "or per order?"), (DECLINE, "works as meant")])
async def test_it_reaches_the_issue_once_and_nothing_is_pushed(shop, model, reply, text):
    model.script(together(ADD_TEST, reply), reply)

    tasks = [await shop.fix(), await shop.fix()]

    assert all(task.state is State.FAILED and text in task.error for task in tasks)
    [comment] = shop.issue.comments
    assert text in comment.body
    assert "@everyone" not in comment.body
    assert shop.repo.branches == ["main"]


@pytest.mark.slow
def test_a_standard_client_answers_and_the_conversation_goes_on_while_revka_sees_an_end(
    shop, model
):
    model.script(ADD_TEST, ASK, together(FIX_BUG, OPEN), ASK)
    settings = Settings()

    def send(content, **ids):
        message = {"messageId": "m", "role": "user", "parts": [content], **ids}
        task_id = client.rpc("message/send", {"message": message})["id"]
        busy = ("submitted", "working")
        return until(lambda: (t := client.get(task_id))["status"]["state"] not in busy and t)

    with serving(build_agent("coder", settings), settings) as url:
        client = Revka(url)
        asked = send({"kind": "data", "data": FIX})
        done = send({"kind": "text", "text": "Per item."}, taskId=asked["id"])
        ended = client.run(FIX)

    assert asked["status"]["state"] == "input-required"
    assert "or per order?" in asked["status"]["message"]["parts"][0]["text"]
    assert (model.requests[2].turn, model.requests[2].last[-9:]) == (1, "Per item.")
    assert result_of(done)["proof"] == "fails_before_passes_after"
    assert ended["status"]["state"] == "failed"
    assert "or per order?" in result_of(ended)["error"]


async def test_narration_and_a_call_written_as_text_are_corrected(shop, model):
    written = say('<tool_call>{"name": "read_file", "arguments": {"path": "shop.py"}}</tool_call>')
    model.script(
        say("I will now look."), written, FIX_BUG, say("Next, a test."), together(ADD_TEST, OPEN)
    )

    assert outcome(await shop.fix()) == CLEAN
    assert "You called no tool" in model.requests[1].last
    assert "a call of read_file as text" in model.requests[2].last


async def test_a_call_that_is_written_as_text_again_is_made(shop, model):
    written = say('{"name": "read_file", "arguments": {"path": "shop.py"}}\n</tool_call>')
    model.script(written, written, DECLINE)

    await shop.fix()

    assert "as text" in model.requests[1].last
    assert "price + count" in model.requests[2].last
