"""MCP through the official client."""

import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from server import sample
from server.sample import BROKEN, HELD, QUICK, RESULT, sample_server
from servers import COMMAND, Revka, until

OWN_TOOLS = ["a2a_get_card", "a2a_handle_request", "a2a_list_tasks"]
OWN_TOOLS += ["a2a_get_task", "a2a_cancel_task"]
# The protocol with its handshake, and the one without.
both_versions = pytest.mark.parametrize("mode", ["legacy", "auto"])


@asynccontextmanager
async def connected(url, mode="auto", token="none"):
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, verify=False, timeout=60) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


@both_versions
async def test_each_skill_is_a_tool_with_schemas_and_live_progress(url, release, mode):
    steps = []

    async def on_progress(number, total, step):
        steps.append(step)
        if step == "Reading":
            release.set()

    async with connected(url, mode) as client:
        tools = (await client.list_tools()).tools
        result = await client.call_tool("sample-review", HELD, progress_callback=on_progress)

    assert [tool.name for tool in tools] == ["sample-review", "sample-merge", *OWN_TOOLS]
    assert tools[0].input_schema["required"] == ["repo_name", "pr_number"]
    assert tools[0].output_schema["required"] == list(RESULT)
    assert result.structured_content == json.loads(result.content[0].text) == RESULT
    assert steps == [f"Started {Revka(url).list()[0]['id']}", "Reading", "Judging"]


async def test_wrong_input_and_failed_work_are_tool_errors(url):
    async with connected(url) as client:
        wrong = await client.call_tool("sample-review", {"repo_name": "acme/api"})
        failed = await client.call_tool("sample-review", BROKEN)
        with pytest.raises(MCPError, match="sample-review"):
            await client.call_tool("sample-burn", {})

    assert (wrong.is_error, wrong.content[0].text) == (True, "missing required fields: pr_number")
    assert failed.is_error
    assert "the forge is down" in failed.content[0].text


async def test_tasks_are_started_listed_read_and_canceled(url):
    async with connected(url) as client:

        async def use(tool, **arguments):
            return (await client.call_tool(tool, arguments)).structured_content

        params = {"skill_id": "sample-review", "params": HELD}
        task_id = (await use("a2a_handle_request", method="task.create", params=params))["task_id"]

        assert (await use("a2a_get_card"))["url"] == url
        assert [task["task_id"] for task in (await use("a2a_list_tasks"))["tasks"]] == [task_id]
        assert (await use("a2a_get_task", task_id=task_id))["result"] is None
        assert (await use("a2a_cancel_task", task_id=task_id))["state"] == "canceled"


@both_versions
async def test_a_task_outlives_a_client_that_gives_up(url, release, mode):
    async with connected(url, mode) as client:
        await client.list_tools()
        with pytest.raises(MCPError, match="imed out"):
            await client.call_tool("sample-review", HELD, read_timeout_seconds=1)
    release.set()

    revka = Revka(url)
    assert revka.wait(until(revka.list)[0]["id"])["status"]["state"] == "completed"


@both_versions
async def test_the_client_is_told_why_it_is_refused_and_can_go_on(mode):
    with sample_server(auth_token="the-right-token", model_tasks_per_day=1) as url:
        async with connected(url, mode, "the-right-token") as client:
            await client.call_tool("sample-review", QUICK)
            with pytest.raises(MCPError, match="limit of 1 model-using tasks a day"):
                await client.call_tool("sample-review", QUICK)
            assert (await client.call_tool("sample-merge", QUICK)).structured_content == RESULT


@pytest.mark.slow
async def test_stdio_runs_a_skill_and_audits_it(tmp_path):
    program = StdioServerParameters(
        command=sys.executable, args=[sample.__file__, "stdio"], env=dict(os.environ)
    )
    with (tmp_path / "log").open("w") as log:
        async with Client(stdio_client(program, log)) as client:
            assert (await client.call_tool("sample-review", QUICK)).structured_content == RESULT

    [record] = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert (record["door"], record["skill"]) == ("stdio", "sample-review")


@pytest.mark.slow
async def test_the_command_offers_both_agents_skills_and_reaches_other_agents(url):
    program = StdioServerParameters(command=COMMAND, args=["mcp"], env=dict(os.environ))
    async with Client(program) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        discovered = await client.call_tool("a2a_discover", {"url": url})

    assert {"coder-implement-fix", "coder-merge-pr", "reviewer-review-pr", *OWN_TOOLS} <= names
    assert not discovered.is_error
    assert "Sample Agent" in discovered.content[0].text


@pytest.mark.slow
@pytest.mark.parametrize("end", ["closed input", "sigterm"])
def test_stdio_ends_in_mid_task_when_told_to(end):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    call = {"name": "sample-review", "arguments": HELD, "_meta": {"progressToken": 1}}
    messages = [
        {
            "id": 1,
            "method": "initialize",
            "params": hello | {"clientInfo": {"name": "t", "version": "1"}},
        },
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": call},
    ]
    command = [sys.executable, sample.__file__, "stdio"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        assert any("Reading" in line for line in server.stdout)

        server.terminate() if end == "sigterm" else server.stdin.close()
        assert server.wait(20) == (-signal.SIGTERM if end == "sigterm" else 0)
