"""The client's tools in `cloud-agents mcp`."""

import json
import os

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from client.revka_agent import RevkaOnly
from server.sample import QUICK, RESULT, sample_server
from servers import COMMAND
from standins.loopback import Response

TOKEN, IDENTITY, PASSWORD = "an-application-token", "an-identity-token", "a-password"


@pytest.mark.slow
async def test_another_agent_is_called_and_no_token_reaches_the_log(tmp_path):
    program = StdioServerParameters(command=COMMAND, args=["mcp", "reviewer"], env=dict(os.environ))
    said = f"Neither {TOKEN} nor {IDENTITY} is known"
    steps = []

    async def on_progress(number, total, step):
        steps.append(step)

    with (
        sample_server(auth_token=TOKEN) as url,
        RevkaOnly() as leaky,
        (tmp_path / "log").open("w") as log,
    ):
        async with Client(stdio_client(program, log)) as client:

            async def use(tool, url, **arguments):
                arguments |= {"url": url, "auth_token": TOKEN, "cloud_run_token": IDENTITY}
                return await client.call_tool(tool, arguments, progress_callback=on_progress)

            sent = await use("a2a_send_task", url, message=json.dumps(QUICK), wait=True)
            task = sent.structured_content
            assert (task["state"], json.loads(task["text"])) == ("completed", RESULT)
            assert steps[0] == f"Started {task['id']}"
            again = await use("a2a_get_remote_task", url, task_id=task["id"])
            assert again.structured_content == task

            for reply in (Response({"detail": said}, 401), Response({"error": {"message": said}})):
                leaky.routes["/a2a"] = reply
                refused = await use("a2a_get_remote_task", leaky.url, task_id="t1")
                assert refused.is_error
                assert "Neither [REDACTED] nor [REDACTED] is known" in refused.content[0].text
            assert (
                await use("a2a_discover", url.replace("//", f"//me:{PASSWORD}@") + "/x")
            ).is_error

    log = (tmp_path / "log").read_text()
    assert log.count("cloud_agents.audit") == 5
    assert [secret for secret in (TOKEN, IDENTITY, PASSWORD) if secret in log] == []
