"""Other official clients: Python's 0.3, JavaScript's, and ADK's remote agent."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cloud_agents.server.signing import new_key
from server import sample
from server.sample import RESULT
from servers import server_process
from standins.loopback import free_port

CLIENTS = Path(__file__).parent / "clients"
TOKEN = "the-right-token"
EXPECTED = {
    "altered card": "refused",
    "states": ["completed", "input-required", "completed"],
    "steps": ["Reading", "Judging"],
    "result": RESULT,
}


def run(*command, cwd=None):
    # The installers reach a package registry, which the tests' own PYTHONPATH would forbid.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def signed():
    port = free_port()
    env = {
        "PORT": str(port),
        "PUBLIC_BASE_URL": f"http://127.0.0.1:{port}",
        "CARD_SIGNING_KEY": new_key("ES256").decode(),
        "AUTH_TOKEN": TOKEN,
    }
    with server_process("sample", env, command=[sys.executable, sample.__file__]) as server:
        yield server.url


@pytest.mark.slow
def test_the_python_0_3_client_verifies_the_card_and_holds_a_conversation(signed, tmp_path):
    uv, python = Path(sys.executable).with_name("uv"), tmp_path / "bin/python"
    run(uv, "venv", "--python", sys.executable, tmp_path)
    run(uv, "pip", "install", "--python", python, "a2a-sdk[signing]==0.3.26", "cryptography")

    assert json.loads(run(python, CLIENTS / "python_0_3.py", signed, TOKEN)) == EXPECTED


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_the_javascript_client_verifies_the_card_and_holds_a_conversation(signed, tmp_path):
    run("npm", "install", "--prefix", tmp_path, "--no-audit", "--no-fund", "@a2a-js/sdk@1.3.0")
    script = shutil.copy(CLIENTS / "javascript.mjs", tmp_path)

    for transport in ("JSONRPC", "HTTP+JSON"):
        assert json.loads(run("node", script, signed, TOKEN, transport)) == EXPECTED


@pytest.mark.adk
@pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL")
async def test_adks_remote_agent_is_asked_for_input_and_gets_the_result(url):
    from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
    from google.adk.runners import InMemoryRunner

    remote = RemoteA2aAgent(name="sample", agent_card=f"{url}/.well-known/agent-card.json")
    runner = InMemoryRunner(remote)

    async def say(text):
        return str([event.content for event in await runner.run_debug(text, quiet=True)])

    assert "missing required fields" in await say("Hello")
    assert json.dumps(RESULT) in await say("https://github.com/acme/api/pull/57")
    await remote.cleanup()
