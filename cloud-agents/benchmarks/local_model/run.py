"""Puts a real model through the real servers: SmolLM2 under llama.cpp, on ten small bugs."""

import argparse
import asyncio
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
from small_cases import write_cases
from weights import MODEL, quantised_model

from cloud_agents.settings import Settings
from cloud_agents.settings.groups import SandboxSettings

COMMAND = [str(Path(sys.executable).with_name("cloud-agents")), "--env-file", os.devnull]
AGENTS = {"fix": "coder", "review": "reviewer"}
MODEL_SETTINGS = {
    "MODEL_NAME": MODEL,
    "MODEL_TOOLS": "false",
    "MODEL_TIMEOUT_SECONDS": "1800",
    "TASK_TIMEOUT_SECONDS": "3600",
    "REVIEW_PAGE_CHARS": "8000",
}
# Room for a function, and for the longest review that the schema allows.
OUTPUT_TOKENS = {"fix": "300", "review": "1500"}
START_SECONDS = 300


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("eval-results/local-model"))
    parser.add_argument("--threads", default="-1", help="for llama.cpp; unset: every core")
    parser.add_argument("--kind", choices=AGENTS, help="only the fixes, or only the reviews")
    options = parser.parse_args()
    if not (llama := shutil.which("llama-server")):
        sys.exit("llama-server is not on PATH: `brew install llama.cpp`, or conda's `llama.cpp`")
    out = options.out.resolve()
    asyncio.run(write_cases(out))
    # One slot keeps the shared start of the prompts cached. Without polling, threads do not spin
    # while other programs want the cores.
    flags = ["--ctx-size", "8192", "--parallel", "1", "--poll", "0", "--threads", options.threads]
    flags += ["--temp", "0.2", "--seed", "1"]
    # The user's other settings could send the tasks to another model, store or database.
    ours = Settings.model_fields.keys() - SandboxSettings.model_fields.keys()
    env = {name: value for name, value in os.environ.items() if name.lower() not in ours}
    with serving([llama, "--model", quantised_model(), *flags], env, out / "llama.log") as url:
        env |= MODEL_SETTINGS | {"OPENAI_BASE_URL": f"{url}/v1"}
        return max(evaluate(kind, out, env) for kind in AGENTS if options.kind in (None, kind))


def evaluate(kind: str, out: Path, env: dict[str, str]) -> int:
    command = [*COMMAND, "eval", kind, out / f"{kind}.jsonl", "--out", out / kind, "--jobs", "1"]
    repos = subprocess.check_output([*command, "--print-repos"], env=env, text=True).strip()
    server = [*COMMAND, "serve", AGENTS[kind]]
    server_env = env | {"LOCAL_REPOS": repos, "MODEL_MAX_OUTPUT_TOKENS": OUTPUT_TOKENS[kind]}
    with serving(server, server_env, out / f"{AGENTS[kind]}.log") as url:
        return subprocess.call([*command, "--url", url], env=env)


@contextmanager
def serving(command: list, env: dict[str, str], log: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + START_SECONDS
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with (
        log.open("a") as file,
        subprocess.Popen(command, env=env, stdout=file, stderr=file) as server,
    ):
        try:
            while not is_up(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{command[0]} did not start: see {log}")
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def is_up(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


if __name__ == "__main__":
    sys.exit(main())
