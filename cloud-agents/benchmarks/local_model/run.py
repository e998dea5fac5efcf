"""Puts real, small models through the real servers, under llama.cpp, on one-function bugs."""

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
from dataclasses import dataclass
from pathlib import Path

import httpx
from small_cases import write_cases
from transcripts import recording
from weights import quantised_model

from cloud_agents.settings import Settings
from cloud_agents.settings.groups import SandboxSettings

COMMAND = [str(Path(sys.executable).with_name("cloud-agents")), "--env-file", os.devnull]
AGENTS = {"fix": "coder", "review": "reviewer"}
SETTINGS = {
    "MODEL_TIMEOUT_SECONDS": "1800",
    "TASK_TIMEOUT_SECONDS": "3600",
    "REVIEW_PAGE_CHARS": "8000",
}
# Room for a function, and for the longest review that the schema allows.
OUTPUT_TOKENS = {"fix": "300", "review": "1500"}
START_SECONDS = 300
# SmolLM3's template leaves an assistant's calls out, so llama.cpp would not look for any. With
# one call rendered, it allows one in a reply.
END_OF_REPLY = """{{- content.lstrip("\\n") + "<|im_end|>\\n" -}}"""
REPLY_WITH_CALLS = """{{- content.lstrip("\\n") -}}
{%- for call in (message.tool_calls or [])[:1] -%}
{{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' -}}
{{- call.function.arguments | tojson -}}{{- '}\\n</tool_call>' -}}
{%- endfor -%}{{- "<|im_end|>\\n" -}}"""


@dataclass(frozen=True)
class Mode:
    model: str
    bugs: str
    kinds: tuple[str, ...]
    settings: dict[str, str]


MODES = {
    "text": Mode(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "bugs.toml",
        ("fix", "review"),
        {"MODEL_TOOLS": "false"},
    ),
    "tools": Mode(
        "HuggingFaceTB/SmolLM3-3B", "held_out_bugs.toml", ("fix",), {"MAX_MODEL_CALLS": "10"}
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("eval-results/local-model"))
    parser.add_argument("--threads", default="-1", help="for llama.cpp; unset: every core")
    parser.add_argument("--mode", choices=MODES, help="only text mode, or only tool calls")
    parser.add_argument("--kind", choices=AGENTS, help="only the fixes, or only the reviews")
    parser.add_argument("--bugs", help="another file of this folder, such as bugs.toml to tune on")
    parser.add_argument("--only", action="append", default=[], help="a glob of case ids")
    options = parser.parse_args()
    if not shutil.which("llama-server"):
        sys.exit("llama-server is not on PATH: `brew install llama.cpp`, or conda's `llama.cpp`")
    return max(run_mode(name, options) for name in MODES if options.mode in (None, name))


def run_mode(name: str, options: argparse.Namespace) -> int:
    mode, out = MODES[name], options.out.resolve() / name
    if not (kinds := [kind for kind in mode.kinds if options.kind in (None, kind)]):
        return 0
    asyncio.run(write_cases(options.bugs or mode.bugs, out))
    weights = quantised_model(mode.model)
    # One slot keeps the shared start of the prompts cached. Without polling, threads do not spin
    # while other programs want the cores.
    flags = ["--ctx-size", "8192", "--parallel", "1", "--poll", "0", "--threads", options.threads]
    flags += ["--temp", "0.2", "--seed", "1"]
    if name == "tools":
        template = weights.with_suffix(".jinja").read_text()
        (out / "template.jinja").write_text(template.replace(END_OF_REPLY, REPLY_WITH_CALLS))
        flags += ["--jinja", "--chat-template-file", out / "template.jinja"]
        flags += ["--chat-template-kwargs", '{"enable_thinking":false}']
    # The user's other settings could send the tasks to another model, store or database.
    ours = Settings.model_fields.keys() - SandboxSettings.model_fields.keys()
    env = {name: value for name, value in os.environ.items() if name.lower() not in ours}
    with (
        serving(["llama-server", "--model", weights, *flags], env, out / "llama.log") as llama,
        recording(llama, out / "transcripts") as url,
    ):
        env |= SETTINGS | mode.settings | {"MODEL_NAME": mode.model, "OPENAI_BASE_URL": f"{url}/v1"}
        return max(evaluate(kind, out, env, options.only) for kind in kinds)


def evaluate(kind: str, out: Path, env: dict[str, str], only: list[str]) -> int:
    command = [*COMMAND, "eval", kind, out / f"{kind}.jsonl", "--out", out / kind, "--jobs", "1"]
    command += [f"--only={glob}" for glob in only]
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
