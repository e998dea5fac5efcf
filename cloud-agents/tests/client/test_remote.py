import json
import threading
from unittest.mock import AsyncMock

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from client.revka_agent import RevkaOnly
from cloud_agents.agents.coder.schemas import FixRequest
from cloud_agents.client.connection import ClientAuth, RemoteError
from cloud_agents.client.dialects import OutgoingMessage
from cloud_agents.client.remote import open_agent
from cloud_agents.pipeline.remote import remote_runner
from cloud_agents.server.signing import new_key
from server.sample import BROKEN, HELD, QUICK, RESULT, sample_server
from standins.loopback import Response

ANYONE = ClientAuth()
TOKEN = "an-application-token"


def message(params, **more):
    return OutgoingMessage(text=json.dumps(params), **more)


async def card_of(url, access=ANYONE):
    async with open_agent(url, access) as agent:
        return agent.card


async def test_a_task_is_followed_live_to_its_result():
    release, steps = threading.Event(), []

    async def on_step(step):
        steps.append(step)
        release.set()

    with sample_server(release, auth_token=TOKEN) as url:
        async with open_agent(url, ClientAuth(auth_token=TOKEN)) as agent:
            task = await agent.watch(await agent.tasks.send(message(HELD)), on_step)
    assert steps == ["Reading", "Judging"]
    assert (task.state, json.loads(task.text)) == ("completed", RESULT)
    assert repr(task.data["pr_number"]) == "57"


async def test_tasks_are_listed_canceled_and_continued():
    with sample_server() as url:
        async with open_agent(url, ANYONE) as agent:
            held = await agent.tasks.send(message(HELD, context_id="mine"))
            broken = await agent.watch(await agent.tasks.send(message(BROKEN)), AsyncMock())
            asking = await agent.tasks.send(OutgoingMessage(text="Hello"))
            answered = await agent.tasks.send(message(QUICK, task_id=asking.id))

            assert (broken.state, broken.data["reason"]) == ("failed", "the forge is down")
            assert (asking.state, answered.id) == ("input-required", asking.id)
            assert "repo_name" in asking.message
            assert [task.id for task in await agent.tasks.recent(2, None)] == [asking.id, broken.id]
            assert [task.id for task in await agent.tasks.recent(9, "mine")] == [held.id]
            assert (await agent.tasks.cancel(held.id)).state == "canceled"
            with pytest.raises(RemoteError, match="not found"):
                await agent.tasks.get("nothing")


async def test_a_missing_token_is_named():
    with sample_server(auth_token=TOKEN) as url:
        async with open_agent(url, ANYONE) as agent:
            with pytest.raises(RemoteError, match=r"401.*--auth-token"):
                await agent.tasks.send(message(QUICK))


async def test_an_agent_that_speaks_only_revkas_dialect_works():
    on_step = AsyncMock()
    with RevkaOnly() as old:
        async with open_agent(old.url, ANYONE) as agent:
            done = await agent.watch(await agent.tasks.send(OutgoingMessage(text="안녕")), on_step)
            other = await agent.tasks.send(OutgoingMessage(text="again"))
            assert (await agent.tasks.cancel(other.id)).state == "canceled"
            assert len(await agent.tasks.recent(50, None)) == 2
            with pytest.raises(RemoteError, match="not found"):
                await agent.tasks.get("nothing")
    assert (done.state, done.text) == ("completed", "안녕")
    on_step.assert_awaited_once_with("Thinking")
    paths = [request.path for request in old.requests[:2]]
    assert paths == ["/.well-known/agent-card.json", "/agent-card.json"]


async def test_our_own_server_answers_a_0_3_card_too():
    with sample_server() as url, RevkaOnly(url=url, protocolVersion="0.3.0") as directory:
        async with open_agent(directory.url, ANYONE) as agent:
            task = await agent.watch(await agent.tasks.send(message(QUICK)), AsyncMock())
    assert json.loads(task.text) == RESULT


async def test_a_reply_that_is_a_message_counts_as_a_finished_task():
    said = {"kind": "message", "role": "agent", "parts": [{"kind": "text", "text": "Hi"}]}
    with RevkaOnly() as old:
        old.routes["/a2a"] = Response({"jsonrpc": "2.0", "id": 1, "result": said})
        async with open_agent(old.url, ANYONE) as agent:
            task = await agent.tasks.send(OutgoingMessage(text="Hello"))
    assert (task.state, task.text) == ("completed", "Hi")


@pytest.mark.parametrize("name", ["", " ", None, 7])
async def test_a_card_with_no_name_is_refused(name):
    with RevkaOnly(name=name) as old, pytest.raises(RemoteError, match="has no name"):
        await card_of(old.url)


async def test_a_redirect_is_followed_within_the_origin_only():
    with RevkaOnly() as old, RevkaOnly() as elsewhere:
        first = "/.well-known/agent-card.json"
        old.routes[first] = Response(status=307, headers={"Location": "/agent-card.json"})
        assert (await card_of(old.url)).fields["name"] == "Old Agent"
        old.routes[first] = Response(status=307, headers={"Location": elsewhere.url + first})
        with pytest.raises(RemoteError, match=f"redirects to {elsewhere.url}"):
            await card_of(old.url, ClientAuth(auth_token=TOKEN))
    assert not elsewhere.requests


async def test_a_card_cannot_send_credentials_to_another_origin():
    with RevkaOnly() as elsewhere, RevkaOnly(url=f"{elsewhere.url}/a2a") as old:
        async with open_agent(old.url, ClientAuth(auth_token=TOKEN)) as agent:
            await agent.tasks.send(OutgoingMessage(text="Hello"))
    assert not elsewhere.requests
    assert old.requests[-1].headers["Authorization"] == f"Bearer {TOKEN}"


@pytest.fixture(scope="module")
def signed():
    """Our own signed card, and its keys."""
    key = new_key("ES256").decode()
    with sample_server(card_signing_key=key, public_base_url="https://agent.example") as url:
        paths = ("agent-card.json", "jwks.json")
        return [httpx.get(f"{url}/.well-known/{path}").json() for path in paths]


def publish(host, card, keys):
    host.routes["/.well-known/agent-card.json"] = Response(card)
    host.routes["/.well-known/jwks.json"] = Response(keys)


async def test_a_signed_card_is_checked_against_the_keys_at_its_own_origin(signed):
    card, keys = signed
    with RevkaOnly() as host:
        publish(host, card, keys)
        assert (await card_of(host.url)).verified_by == f"{host.url}/.well-known/jwks.json"
        publish(host, {**card, "description": "Altered"}, keys)
        with pytest.raises(RemoteError, match=r"signature.*not valid"):
            await card_of(host.url)


@pytest.mark.parametrize("signatures", [[{}], ["text"], [{"protected": "!", "signature": ""}], 7])
async def test_a_malformed_signature_is_refused(signed, signatures):
    card, keys = signed
    with RevkaOnly() as host:
        publish(host, {**card, "signatures": signatures}, keys)
        with pytest.raises(RemoteError, match="signature"):
            await card_of(host.url)


async def test_with_a_jwks_url_an_unsigned_card_is_refused(signed):
    card, keys = signed
    with RevkaOnly() as host:
        publish(host, {**card, "signatures": []}, keys)
        with pytest.raises(RemoteError, match="is not signed"):
            await card_of(host.url, ClientAuth(jwks_url=f"{host.url}/.well-known/jwks.json"))


async def test_a_0_3_card_is_checked_as_0_3_signs_it():
    key = ec.generate_private_key(ec.SECP256R1())
    keys = {"keys": [{**ECAlgorithm.to_jwk(key.public_key(), as_dict=True), "kid": "k"}]}
    card = {
        "capabilities": {"streaming": False},
        "defaultInputModes": ["text"],
        "defaultOutputModes": ["text"],
        "description": "Old",
        "name": "Old Agent",
        "skills": [{"description": "Echoes", "id": "echo", "name": "Echo", "tags": ["echo"]}],
        "url": "https://agent.example",
        "version": "1",
    }
    protected, _, signature = jwt.encode(card, key, "ES256", {"kid": "k"}).split(".")
    card["signatures"] = [{"protected": protected, "signature": signature}]
    with RevkaOnly() as host:
        publish(host, card, keys)
        assert (await card_of(host.url)).verified_by
        publish(host, {**card, "url": "https://other.example"}, keys)
        with pytest.raises(RemoteError, match="not valid"):
            await card_of(host.url)


async def test_a_remote_runner_cancels_a_task_that_it_can_no_longer_watch():
    class Forgetful(RevkaOnly):
        def call(self, method, params):
            return super().call(method, {"id": "lost"} if method == "tasks/get" else params)

    with Forgetful(skills=[{"id": "coder-echo"}]) as old:
        async with remote_runner("coder", old.url, ANYONE) as run:
            with pytest.raises(RemoteError, match="not found"):
                await run(FixRequest(repo_name="acme/api", issue_number=1), AsyncMock())
    assert old.tasks["task-0"]["status"]["state"] == "canceled"
