"""Running servers, and calling them as Revka does."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import httpx

COMMAND = str(Path(sys.executable).with_name("cloud-agents"))
FINISHED = ("completed", "failed", "canceled")


def until(condition, timeout=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s"
        time.sleep(0.02)
    return value


def started_at(record):
    """Sorts audit records as their calls were made: the log has them as they ended."""
    return datetime.fromisoformat(record["started_at"])


@contextmanager
def serving(agent, settings, engine=None):
    """The URL of a real server in a thread of this process. `engine` is a class of engine."""
    from cloud_agents.factory import open_engine
    from cloud_agents.server.app import Server, create_app, listen

    server = Server(
        create_app(agent, settings, lambda agent: (engine or open_engine)(agent, settings))
    )
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started or not thread.is_alive())
        assert server.started, "the server did not start"
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(30)


@dataclass
class ServerProcess:
    process: subprocess.Popen
    log_file: Path
    url: str = ""

    def log(self):
        return self.log_file.read_text()


@contextmanager
def server_process(agent_id, env=None, *, command=None, port=0):
    """`cloud-agents serve`, or another `command` that serves, with `env` added to ours."""
    command = command or [COMMAND, "serve", agent_id]
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        process = subprocess.Popen(
            command,
            env={**os.environ, "PORT": str(port), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        server = ServerProcess(process, Path(log.name))

        def address():
            assert process.poll() is None, f"the server ended:\n{server.log()}"
            return re.search(r"listens on (http://[\d.:]+)", server.log())

        try:
            server.url = until(address, timeout=120)[1]
            try:
                httpx.get(f"{server.url}/health", timeout=120, verify=False).raise_for_status()
            except httpx.HTTPError as error:
                raise AssertionError(f"the server did not start:\n{server.log()}") from error
            yield server
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code, self.message = error["code"], error["message"]


class Revka:
    """Any status but 200 raises `httpx.HTTPStatusError`, and an `error` key raises `RpcError`."""

    def __init__(self, url, token=None, timeout=60):
        self.url, self.timeout = url, timeout
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def post(self, method, params):
        body = {"jsonrpc": "2.0", "id": "r1", "method": method, "params": params}
        # Loopback is plain HTTP, and loading the certificates would take longer than the call.
        return httpx.post(
            self.url, json=body, headers=self.headers, timeout=self.timeout, verify=False
        )

    def rpc(self, method, params):
        reply = self.post(method, params).raise_for_status().json()
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    def send(self, payload, id=None, **params):
        """A `payload` that is not text goes as its JSON."""
        text = payload if isinstance(payload, str) else json.dumps(payload)
        message = {"role": "user", "parts": [{"type": "text", "text": text}]}
        return self.rpc(
            "message/send", {"message": message, **({"id": id} if id else {}), **params}
        )

    def get(self, id):
        return self.rpc("tasks/get", {"id": id})

    def cancel(self, id):
        return self.rpc("tasks/cancel", {"id": id})

    def list(self, **params):
        return self.rpc("tasks/list", params)["tasks"]

    def wait(self, id, timeout=150):
        def finished():
            task = self.get(id)
            return task if task["status"]["state"] in FINISHED else None

        return until(finished, timeout)

    def run(self, payload, timeout=150):
        return self.wait(self.send(payload)["id"], timeout)


def parts_of(task, kind):
    parts = [part for artifact in task["artifacts"] for part in artifact["parts"]]
    return [part[kind] for part in parts if part["type"] == kind]


def result_of(task):
    """What Revka reads: the result, or `{"error": reason}`."""
    return json.loads("".join(parts_of(task, "text"))[:6000])


def detail_of(task):
    """What the skill recorded beside its result, with `usage` and `seconds`."""
    [data] = parts_of(task, "data")
    return data["detail"]
