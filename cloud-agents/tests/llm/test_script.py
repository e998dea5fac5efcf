import json

import pytest

from cloud_agents.llm.factory import open_model
from cloud_agents.llm.model import Done, ModelError
from cloud_agents.settings import Settings
from llm.chats import FakeTools, Verdict, open_chat

SCRIPT = [
    {"when": "Judge", "replies": [{"json": {"summary": "Très bien."}}]},
    {
        "when": "the issue",
        "replies": [{"tool": "read", "args": {"path": "a.py"}}, {"tool": "submit"}, {"text": "Ok"}],
    },
]


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "script.json"
    text = json.dumps(SCRIPT, indent=1, ensure_ascii=False)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    return path


@pytest.mark.adk
async def test_a_script_runs_real_tools_and_says_that_it_is_one(script):
    fake = FakeTools()
    chat, context = open_chat(fake.tools, model_script=script)
    assert await chat.say("Fix the issue.") == Done("submitted")
    assert await chat.say("More.") == "Ok"
    assert fake.calls == [("a.py", 1), "submit"]
    assert "script" in context.usage.model
    assert (context.usage.calls, context.usage.tokens) == (3, 0)
    with pytest.raises(ModelError, match="no reply 4"):
        await chat.say("And more.")


@pytest.mark.adk
async def test_the_first_entry_that_matches_answers(script):
    chat, _ = open_chat(instruction="Judge it.", model_script=script)
    assert await chat.ask("See the issue.", Verdict) == Verdict(summary="Très bien.")
    with pytest.raises(ModelError, match="no entry"):
        await open_chat(model_script=script)[0].say("Something else.")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "cannot be read"),
        (b"[{", "Invalid JSON.*line 1"),
        ("[]".encode("utf-16"), "save it as UTF-8"),
        (b'[{"replies": [{"say": "x"}]}]', "0.replies.0.say"),
        (b'[{"replies": [{}]}]', "exactly one of"),
    ],
)
async def test_an_invalid_script_is_reported_before_any_work(tmp_path, content, problem):
    path = tmp_path / "script.json"
    if content:
        path.write_bytes(content)
    with pytest.raises(ModelError, match=f"MODEL_SCRIPT.*{problem}"):
        await open_model(Settings(model_script=path)).check()
