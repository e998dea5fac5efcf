"""The server as a process: its start, its log and its end."""

import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from unittest.mock import Mock

import httpx
import pytest

from cloud_agents.cli import build_app
from cloud_agents.errors import AgentError
from cloud_agents.server.app import create_app, serve
from cloud_agents.settings import Settings
from server import sample
from server.calls import STARTS
from server.sample import HELD, QUICK, in_memory, sample_agent
from servers import Revka, server_process, started_at, until
from standins.loopback import Response, StandIn
from standins.model import fail

TOKEN = "the-right-token"
SAMPLE = [sys.executable, sample.__file__]
HEAVY = ("google.adk", "google.genai", "mcp", "github", "google.cloud.discoveryengine")
FIRST_CARD = f"""
import sys
sys.path.insert(0, sys.argv[1])
import httpx
from cloud_agents.factory import build_agent
from cloud_agents.settings import Settings
from servers import serving

for name in ("coder", "reviewer"):
    with serving(build_agent(name, Settings()), Settings()) as url:
        httpx.get(url + "/agent-card.json").raise_for_status()
print([name for name in {HEAVY} if name in sys.modules])
"""


def test_with_no_auth_the_server_will_not_listen_beyond_loopback():
    with pytest.raises(AgentError, match="ALLOW_UNAUTHENTICATED"):
        serve(sample_agent(), Settings(), "0.0.0.0", 0, in_memory)


@pytest.mark.parametrize(
    "settings", [{"auth_token": TOKEN}, {"k_service": "coder"}, {"allow_unauthenticated": True}]
)
def test_auth_cloud_run_or_allow_unauthenticated_permits_other_hosts(settings):
    assert not Settings(**settings).loopback_only


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(AgentError, match=f"port {port}.*in use"):
            serve(sample_agent(), Settings(), "127.0.0.1", port, in_memory)


def test_health_shows_what_the_agent_measured(url, web):
    assert web.get(f"{url}/health").json()["sandbox"] == "none"


@pytest.mark.slow
def test_the_first_card_needs_no_heavy_library(request):
    tests = str(request.path.parents[1])
    done = subprocess.run([sys.executable, "-c", FIRST_CARD, tests], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr


@pytest.mark.slow
def test_the_log_is_json_with_one_record_a_call_and_no_credential():
    with server_process("sample", {"AUTH_TOKEN": TOKEN}, command=SAMPLE) as server:
        new = {"skill_id": "sample-review", "params": QUICK, "wait": True, "task_id": "run-1"}
        Revka(server.url, TOKEN).rpc("task.create", new)
        Revka(server.url, TOKEN).post("tasks/get", {"id": TOKEN})
        Revka(server.url, "the-wrong-token").post("task.create", new)
        until(lambda: server.log().count("cloud_agents.audit") == 3)
        log = server.log()

    lines = [json.loads(line) for line in log.splitlines()]
    records = (line for line in lines if line["logger"] == "cloud_agents.audit")
    done, missing, denied = sorted(records, key=started_at)
    assert "-token" not in log
    assert (
        done.items()
        >= {
            "severity": "INFO",
            "caller": "AUTH_TOKEN",
            "workspace": "default",
            "skill": "sample-review",
            "task_id": "run-1",
            "outcome": "completed verdict=fine pr_number=57 note=",
        }.items()
    )
    assert started_at(done) < datetime.fromisoformat(done["time"])
    assert done["latency_ms"] > 0
    assert missing["outcome"].startswith("error")
    assert (denied["severity"], denied["outcome"]) == ("WARNING", "denied")
    assert "AUTH_TOKEN" in denied["denial"]


@pytest.mark.slow
def test_on_sigterm_waiting_callers_see_the_task_fail_and_the_process_ends():
    protocols = ["0.3 stream", "1.0", "1.0 stream", "rest stream", "skill method", "mcp"]
    with (
        server_process("sample", command=SAMPLE) as server,
        ThreadPoolExecutor(len(protocols)) as pool,
    ):

        def wait_over(protocol):
            _, path, body, headers = STARTS[protocol](HELD)
            return httpx.post(server.url + path, json=body, headers=headers, timeout=60).text

        answers = pool.map(wait_over, protocols)
        until(lambda: len(Revka(server.url).list()) == len(protocols))
        with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as stalled:
            stalled.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
            began = time.monotonic()
            server.process.terminate()
            assert server.process.wait(30) == 0

        assert time.monotonic() - began < 10
        assert ["the server was stopped" in answer for answer in answers] == [True] * len(protocols)


class Collector(StandIn):
    def __init__(self):
        self.paths, self.answering = [], threading.Event()

    def handle(self, request):
        self.paths.append(request.path)
        self.answering.wait(60)
        return Response()


@pytest.mark.slow
@pytest.mark.parametrize("silent", [False, True])
def test_a_stop_flushes_the_traces_but_does_not_wait_for_a_silent_collector(github, model, silent):
    pytest.importorskip("opentelemetry.exporter.otlp.proto.http")
    pull = github.add_repo("acme/api", {"a.py": "A = 1\n"}).add_pull("b", {"a.py": "A = 2\n"})
    model.respond(lambda request: fail(400))
    with Collector() as collector:
        if not silent:
            collector.answering.set()
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_EXPORTER_OTLP_TIMEOUT": "60",
            "OTEL_BSP_SCHEDULE_DELAY": "600000",
        }
        with server_process("reviewer", env) as server:
            Revka(server.url).run({"repo_name": "acme/api", "pr_number": pull.number})
            assert not collector.paths
        collector.answering.set()
    assert (server.process.returncode, collector.paths) == (1 if silent else 0, ["/v1/traces"])


def test_the_port_option_is_the_port_setting_that_the_sandbox_closes(monkeypatch):
    served = []
    monkeypatch.setenv("PORT", "1111")
    monkeypatch.setattr(
        "cloud_agents.cli.serve.run_server", lambda *arguments: served.extend(arguments)
    )
    monkeypatch.setattr("gc.freeze", Mock())
    build_app()(["serve", "reviewer", "--port", "2222"], standalone_mode=False)
    assert (served[1].port, served[3]) == (2222, 2222)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"access_policy_file": "nowhere.toml"}, "cannot be read: No such file"),
        ({"rate_limit_url": "redis://:pass/word@127.0.0.1"}, "percent-encode its password"),
    ],
)
def test_a_wrong_access_setting_fails_at_startup(settings, cause):
    with pytest.raises(AgentError, match=cause):
        create_app(sample_agent(), Settings(**settings), in_memory)
