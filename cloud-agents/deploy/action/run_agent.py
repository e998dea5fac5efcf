"""The action's last step: runs the command that its inputs name, and sets its outputs."""

import json
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from cloud_agents.cli import NO_RESULT, NOT_STARTED, UNFAVOURABLE
from cloud_agents.errors import AgentError

COMMANDS = ("fix", "review", "revise", "merge", "run")
FAILURES = {UNFAVOURABLE: "ended unfavourably", NOT_STARTED: "did not start"}


def given(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper()}", "").strip()


def switch(name: str) -> bool:
    if given(name).lower() not in ("true", "false"):
        raise AgentError(f"The input `{name}` must be true or false")
    return given(name).lower() == "true"


def arguments() -> list[str]:
    command, repository, number = given("command"), given("repository"), given("number")
    if command not in COMMANDS:
        raise AgentError(f"The input `command` must be one of {', '.join(COMMANDS)}")
    if not re.fullmatch(r"\w[\w-]*/[\w.-]+", repository):
        raise AgentError("The input `repository` must be owner/name")
    if not re.fullmatch(r"[0-9]+", number):
        raise AgentError("Set the input `number` to that of an issue or a pull request")
    post, merge, strategy = switch("post"), switch("merge"), given("strategy")
    options = {
        "--post": command == "review" and post,
        "--no-post": command == "run" and not post,
        "--merge": command == "run" and merge,
        f"--strategy={strategy}": command in ("fix", "run") and strategy,
    }
    return [command, f"{repository}#{number}", "--json", *filter(options.get, options)]


def run(words: list[str]) -> tuple[int, str]:
    # The runner's user has sudo, and the job's secrets.
    env = os.environ | {"SANDBOX": os.environ.get("SANDBOX") or "required"}
    # The log quotes issues and code, where a line that starts with :: would command the runner.
    resume = secrets.token_hex(16)
    print(f"::stop-commands::{resume}", flush=True)
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "cloud_agents", *words],
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=sys.stdout,  # one stream, so that nothing comes after `resume`
        encoding="utf-8",
    ) as process:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: process.terminate())
        printed, _ = process.communicate()
    print(f"{printed}\n::{resume}::")
    return process.returncode if process.returncode >= 0 else NO_RESULT, printed


def outputs(printed: str) -> dict[str, object]:
    descriptor, file = tempfile.mkstemp(".json", "cloud-agents-", os.environ.get("RUNNER_TEMP"))
    with os.fdopen(descriptor, "w", encoding="utf-8") as stream:
        stream.write(printed)
    result: Any = json.loads(printed or "{}")
    result = result.get("pull") or result  # `run` has one result for each step
    named = {name: result.get(name.replace("-", "_")) for name in ("pr-number", "head-sha")}
    return {"result-file": file} | {name: value for name, value in named.items() if value}


def main() -> int:
    values: dict[str, object] = {}
    try:
        words = arguments()
    except AgentError as error:
        code = NOT_STARTED
        print(f"::error::{error}.")
    else:
        code, printed = run(words)
        values = outputs(printed)
        if code:
            print(f"::error::`{words[0]}` {FAILURES.get(code, 'gave no result')}: see the log.")
    with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as file:
        file.writelines(f"{name}={it}\n" for name, it in (values | {"exit-code": code}).items())
    return code


if __name__ == "__main__":
    sys.exit(main())
