"""Google's own tools, on each folder's agent.py, with their telemetry and update checks off."""

import fcntl
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from uv import find_uv_bin

from deploy.checkout import environment, installing, run
from deploy.jobs import JOBS
from servers import until
from standins.loopback import free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600), pytest.mark.parametrize("agent", JOBS)]

PROGRAMS = Path(sys.executable).parent


@pytest.fixture
def env(tmp_path, github, model):
    home = tmp_path / "home"
    (home / ".adk").mkdir(parents=True)
    (home / ".adk/config.json").write_text('{"telemetry": false}')
    (home / ".agents").mkdir()
    (home / ".agents/.acli_update_check").write_text(str(time.time()))
    return environment(HOME=str(home), DO_NOT_TRACK="1", CI="true")


@pytest.fixture(scope="module")
def agents_cli(tmp_path_factory):
    """In an environment of its own, since it needs an older protobuf than ours."""
    venv = tmp_path_factory.mktemp("agents-cli")
    run([find_uv_bin(), "venv", "--python", sys.executable, venv], env=installing())
    install = ["pip", "install", "--python", venv, "google-agents-cli==1.11.0"]
    run([find_uv_bin(), *install], env=installing())
    return venv / "bin/agents-cli"


def result_in(printed, agent):
    """It is the last thing that the agent says, after its tool calls."""
    said = printed[printed.index(f"[{agent}]:") :]
    return json.JSONDecoder().raw_decode(said, max(said.rfind('\n{"') + 1, said.index('{"')))[0]


def test_adk_run(checkout, env, github, model, agent):
    job = JOBS[agent](github, model)

    printed = run(
        [PROGRAMS / "adk", "run", f"cloud-agents/{agent}"],
        cwd=checkout.root,
        env=env,
        input=f"{json.dumps(job.task)}\nexit\n",
    )

    job.check(result_in(printed, agent))


def test_adk_web(checkout, env, github, model, agent):
    job, port = JOBS[agent](github, model), free_port()
    command = [PROGRAMS / "adk", "web", "--port", str(port), f"cloud-agents/{agent}"]
    web = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=150)

    def apps():
        assert server.poll() is None
        with suppress(httpx.ConnectError):
            return web.get("/list-apps").json()

    with web, subprocess.Popen(command, cwd=checkout.root, env=env) as server:
        try:
            assert until(apps, timeout=150) == [agent]
            assert "<html" in web.get("/dev-ui/").text
            session = web.post(f"/apps/{agent}/users/me/sessions").json()["id"]
            message = {"role": "user", "parts": [{"text": json.dumps(job.task)}]}
            asked = {"appName": agent, "userId": "me", "sessionId": session, "newMessage": message}
            stream = web.post("/run_sse", json=asked).text
        finally:
            server.terminate()

    last = json.loads(stream.rpartition("\ndata: ")[2])
    job.check(json.loads(last["content"]["parts"][0]["text"]))


def test_agents_cli(checkout, env, agents_cli, github, model, agent):
    job = JOBS[agent](github, model)
    activated = {"VIRTUAL_ENV": str(PROGRAMS.parent), "PATH": f"{PROGRAMS}:{env['PATH']}"}

    # It picks the first free port from 18080 seconds before it listens, so only one may run.
    with Path(__file__).open() as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        printed = run(
            [agents_cli, "run", "--app-name", agent, json.dumps(job.task)],
            cwd=checkout.folder(agent),
            env=env | activated | {"UV_NO_PROJECT": "1"},
        )

    job.check(result_in(printed, agent))
