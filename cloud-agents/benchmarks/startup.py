"""The time until a server serves its card, and until `--help` is printed."""

import re
import subprocess
import time
from functools import partial
from statistics import median

import httpx
from figures import Figure
from harness import baseline_process

from servers import COMMAND, server_process
from standins.model import ModelStandIn

AGENTS = ("coder", "reviewer")
ROUNDS = 5
HEAVY = ("google.adk", "mcp", "github", "google.cloud.discoveryengine")


def first_card():
    with ModelStandIn() as model:
        # Each library has its settings, so that none is left out only because they are unset.
        env = model.env | {
            "GITHUB_API_URL": model.url,
            "GITHUB_TOKEN": "never-used",
            "GOOGLE_CLOUD_PROJECT": "never-used",
            "REVIEWER_DATASTORE_ENDPOINT": model.url,
        }
        servers = {agent: partial(server_process, agent, env) for agent in AGENTS}
        servers["sdk"] = partial(baseline_process, "sdk")
        rounds = [[_seconds_to_card(start) for start in servers.values()] for _ in range(ROUNDS)]
        early = sorted({name for agent in AGENTS for name in _heavy_imports(agent, env)})
    *ours, sdk = map(median, zip(*rounds, strict=True))
    for agent, seconds in zip(AGENTS, ours, strict=True):
        measure = f"{agent.title()}'s start to first card, against a2a-sdk's routes"
        yield Figure(
            measure, seconds / sdk, "at most", 1.3, "times", f"{seconds:.2f} s, {sdk:.2f} s"
        )
    measure = "Of ADK, MCP, PyGithub and Discovery Engine, imported by then"
    yield Figure(measure, len(early), "exactly", 0, basis=", ".join(early))


def _seconds_to_card(start):
    started = time.perf_counter()
    with start() as server:
        _fetch_card(server)
        return time.perf_counter() - started


def _fetch_card(server):
    card = httpx.get(f"{server.url}/.well-known/agent-card.json", timeout=60, verify=False)
    assert card.raise_for_status().json()["skills"]


def _heavy_imports(agent, env):
    with server_process(agent, env | {"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        _fetch_card(server)
        modules = re.findall(r"^import time:.*\| +(\S+)$", server.log(), re.MULTILINE)
    assert "fastapi" in modules, "the server's log does not show its imports"
    # Discovery Engine's packages end in a version, such as `_v1`.
    return [name for name in HEAVY if any(re.match(rf"{name}(\.|_v|$)", m) for m in modules)]


def help_text():
    seconds = median(_seconds_to_help() for _ in range(ROUNDS))
    yield Figure("`cloud-agents --help`", seconds, "under", 0.5, "s")


def _seconds_to_help():
    started = time.perf_counter()
    assert b"serve" in subprocess.check_output([COMMAND, "--help"])
    return time.perf_counter() - started
