import asyncio
import json
import logging
import subprocess
import sys

import pytest
from pydantic import ValidationError

from cloud_agents.llm.factory import open_model
from cloud_agents.llm.model import Done, ModelError
from cloud_agents.settings import Settings
from llm.chats import FakeTools, new_context, open_chat
from standins.loopback import Response, StandIn
from standins.metadata import ACCESS_TOKEN
from standins.model import API_KEY, call, fail, say


async def test_with_no_model_the_variables_are_named_and_nothing_is_probed():
    model = open_model(Settings(google_cloud_project="shop", google_api_key=""))
    names = r"GOOGLE_API_KEY.*GOOGLE_GENAI_USE_VERTEXAI.*OPENAI_BASE_URL"
    with pytest.raises(ModelError, match=names):
        await model.check()
    with pytest.raises(ModelError, match=names):
        await model.chat("coder", "Fix.", new_context()).say("Go.")


async def test_a_compatible_server_needs_a_models_name():
    with pytest.raises(ModelError, match="set MODEL_NAME"):
        await open_model(Settings(openai_base_url="http://127.0.0.1:9/v1")).check()


def test_a_url_with_no_scheme_is_refused_by_name():
    with pytest.raises(ValidationError, match=r"openai_base_url\n.*starts with http"):
        Settings(openai_base_url="localhost:11434/v1")


def test_opening_and_checking_a_model_import_no_google_library():
    program = (
        "import asyncio, sys\n"
        "from cloud_agents.llm.factory import open_model\n"
        "from cloud_agents.settings import Settings\n"
        "asyncio.run(open_model(Settings(google_api_key='key')).check())\n"
        "assert not {'google.adk', 'google.genai', 'google.auth'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("form", ["env", "vertex_env", "openai_env"])
async def test_settings_need_not_be_in_the_environment(model, metadata, monkeypatch, form):
    for name in model.env:
        monkeypatch.delenv(name)
    model.script(say("Yes."))
    settings = {name.lower(): value for name, value in getattr(model, form).items()}
    assert await open_chat(**settings)[0].say("Go.") == "Yes."
    assert bool(metadata.requests) == (form == "vertex_env")


async def test_a_key_under_its_other_name_and_with_a_newline_works(model, monkeypatch):
    monkeypatch.delenv("GOOGLE_API_KEY")
    model.script(say("Yes."))
    assert await open_chat(gemini_api_key=f"{API_KEY}\n")[0].say("Go.") == "Yes."


@pytest.mark.parametrize(("enterprise", "location"), [(True, "us-central1"), (False, None)])
async def test_use_enterprise_wins_over_the_older_name(vertex, enterprise, location):
    vertex.script(say("Yes."))
    chat, _ = open_chat(
        google_genai_use_enterprise=enterprise,
        google_genai_use_vertexai=not enterprise,
        google_api_key=API_KEY,
    )
    await chat.say("Go.")
    assert vertex.requests[0].location == location


async def test_vertex_takes_a_key_where_no_project_is_set(model):
    model.script(say("Yes."))
    await open_chat(google_genai_use_vertexai=True, google_vertex_base_url=model.url)[0].say("Go.")
    assert model.requests[0].location == "global"


async def test_vertex_takes_a_credentials_file(vertex, metadata, tmp_path):
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import rsa

    class Tokens(StandIn):
        def handle(self, request):
            return Response({"access_token": ACCESS_TOKEN, "expires_in": 3600})

    key = rsa.generate_private_key(65537, 2048)
    text = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    file = tmp_path / "account.json"
    vertex.script(say("Yes."))
    with Tokens() as tokens:
        account = {"type": "service_account", "client_email": "agent@example.com"}
        file.write_text(
            json.dumps({**account, "private_key": text.decode(), "token_uri": tokens.url})
        )
        assert await open_chat(google_application_credentials=file)[0].say("Go.") == "Yes."
    assert not metadata.requests


async def test_a_missing_credentials_file_is_reported(vertex, tmp_path):
    with pytest.raises(ModelError, match=r"gone\.json was not found.*GOOGLE_APPLICATION_CRED"):
        await open_chat(google_application_credentials=tmp_path / "gone.json")[0].say("Go.")


async def test_a_wrong_gemini_key_names_its_variable(model):
    with pytest.raises(ModelError, match=r"API key not valid.*Check GOOGLE_API_KEY"):
        await open_chat(google_api_key="not-the-right-key")[0].say("Go.")


async def test_a_compatible_servers_key_is_sent_and_never_shown(compatible):
    compatible.openai_key = "the-right-key"
    compatible.script(say("Yes."))
    assert await open_chat(openai_api_key="the-right-key")[0].say("Go.") == "Yes."
    with pytest.raises(ModelError, match=r"Bearer \[REDACTED\]. Check OPENAI_API_KEY"):
        await open_chat(openai_api_key="the-wrong-key")[0].say("Go.")


async def test_the_cap_on_a_reply_is_sent(provider):
    provider.script(say("Yes."))
    await open_chat(model_max_output_tokens=300)[0].say("Go.")
    body = provider.requests[0].json
    assert (body.get("max_tokens") or body["generationConfig"]["maxOutputTokens"]) == 300


async def test_a_server_that_gives_no_ids_or_usage_is_still_paired_and_counted(compatible):
    bare = {"type": "function", "function": {"name": "read", "arguments": '{"path": "a.py"}'}}
    reply = {"choices": [{"message": {"role": "assistant", "tool_calls": [bare]}}]}
    compatible.script(Response(reply), fail(400))
    chat, context = open_chat(FakeTools().tools)
    with pytest.raises(ModelError):
        await chat.say("word " * 400)
    assert compatible.requests[1].json["messages"][-1]["tool_call_id"]
    assert context.usage.input_tokens >= 500


@pytest.mark.parametrize(
    ("region", "geography"), [("us-central1", "us"), ("europe-west4", "eu"), ("global", "global")]
)
async def test_a_retired_default_falls_back_within_the_geography_and_says_so(
    vertex, caplog, region, geography
):
    vertex.retired.add("gemini-2.5-pro")
    vertex.respond(lambda request: say("Yes."))
    shared = open_model(Settings(google_cloud_location=region))
    for context in (new_context(), new_context()):
        assert await shared.chat("coder", "Fix.", context).say("Go.") == "Yes."
        assert (context.usage.model, context.usage.calls) == ("gemini-3.5-flash", 1)
        assert "gemini-2.5-pro is not available" in context.detail["model_fallback"]
    assert [(request.model, request.location) for request in vertex.requests] == [
        ("gemini-2.5-pro", region),
        *[("gemini-3.5-flash", geography)] * 2,
    ]
    assert [record.levelno for record in caplog.records].count(logging.WARNING) == 1


@pytest.mark.parametrize("region", ["asia-northeast3", "europe-west2"])
async def test_a_fallback_leaves_a_region_with_no_geography_only_when_told(vertex, region):
    vertex.retired.add("gemini-2.5-pro")
    vertex.script(say("Yes."))
    with pytest.raises(ModelError, match=r"its fallback failed.*MODEL_LOCATION"):
        await open_chat(google_cloud_location=region)[0].say("Go.")
    assert {request.location for request in vertex.requests} == {region}
    assert await open_chat(google_cloud_location=region, model_location="global")[0].say("Go.")


async def test_a_model_that_was_named_is_never_replaced(model):
    model.retired.add("gemini-2.5-pro")
    with pytest.raises(ModelError, match=r"answered 404.*Check MODEL_NAME"):
        await open_chat(model_name="gemini-2.5-pro")[0].say("Go.")
    assert len(model.requests) == 1


async def test_a_chat_goes_on_when_its_model_is_retired_midway(model):
    gone = fail(404, "This model is no longer available to new users.")
    model.script(
        call("read", path="a.py"), gone, call("read", path="a.py", start=2), call("submit")
    )
    assert await open_chat(FakeTools().tools)[0].say("Go.") == Done("submitted")
    assert model.requests[-1].model == "gemini-3.5-flash"


async def test_cancelling_one_task_does_not_stop_the_start_for_others(model):
    model.script(say("Yes."))
    shared = open_model(Settings())
    first, second = (
        asyncio.create_task(shared.chat("coder", "Fix.", new_context()).say("Go.")) for _ in "ab"
    )
    await asyncio.sleep(0)
    first.cancel()
    assert await second == "Yes."
