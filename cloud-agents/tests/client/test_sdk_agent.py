import threading
from unittest.mock import AsyncMock

import pytest

from client.sdk_agent import sdk_agent
from cloud_agents.client.connection import ClientAuth, RemoteError
from cloud_agents.client.dialects import OutgoingMessage
from cloud_agents.client.remote import open_agent


@pytest.mark.parametrize(
    ("binding", "version", "streaming"),
    [
        ("JSONRPC", "1.0", True),
        ("JSONRPC", "1.0", False),
        ("HTTP+JSON", "1.0", True),
        ("JSONRPC", "0.3", True),
        ("HTTP+JSON", "0.3", True),
    ],
)
async def test_an_agent_on_the_sdks_own_handler_can_be_used(binding, version, streaming):
    release = threading.Event()
    on_step = AsyncMock(side_effect=lambda step: release.set())
    with sdk_agent(binding, version, release, streaming=streaming) as url:
        async with open_agent(url, ClientAuth()) as agent:

            async def say(text, **more):
                return await agent.watch(
                    await agent.tasks.send(OutgoingMessage(text=text, **more)), on_step
                )

            done = await say("안녕")
            assert (done.state, done.text) == ("completed", "안녕")
            on_step.assert_awaited_once_with("Thinking")
            assert (await say("Hello")).text == "Hi"

            asking = await say("Ask me")
            assert (asking.state, asking.message) == ("input-required", "What?")
            answered = await say("This", task_id=asking.id)
            assert (answered.id, answered.text) == (asking.id, "This")

            held = await agent.tasks.send(OutgoingMessage(text="Never"))
            assert (await agent.tasks.cancel(held.id)).state == "canceled"
            with pytest.raises(RemoteError, match="not found"):
                await agent.tasks.get("nothing")
            if version == "1.0":
                assert {t.id for t in await agent.tasks.recent(9, None)} == {
                    done.id,
                    asking.id,
                    held.id,
                }
            else:
                with pytest.raises(RemoteError, match=r"(?i)list"):
                    await agent.tasks.recent(9, None)
