"""`make deploy-coder` and `make deploy-reviewer`."""

import os
import re
import sys

from gcloud import Gcloud
from script import (
    DEFAULT_REGION,
    account,
    assignments,
    plain_settings,
    project,
    run_script,
    token_secret,
    variable,
    words,
)
from staging import ROOT, stage, unstage

from cloud_agents.errors import AgentError

# The Coder's checkouts and dependencies are files, which Cloud Run keeps in memory.
MEMORY = {"coder": "4Gi", "reviewer": "1Gi"}
OWN_SETTINGS = {
    "coder": {"SANDBOX": "required"},
    "reviewer": {},
}


def deploy_arguments(agent: str) -> list[str]:
    region, secrets = variable("REGION", DEFAULT_REGION), _secrets()
    settings = {
        "GOOGLE_CLOUD_PROJECT": project(),
        "GOOGLE_CLOUD_LOCATION": region,
        "GOOGLE_GENAI_USE_VERTEXAI": "True",
        **OWN_SETTINGS[agent],
        **plain_settings(),
    }
    return [
        *("run", "deploy", f"{agent}-agent"),
        *("--region", region),
        *("--source", f"cloud-agents/{agent}"),
        "--no-allow-unauthenticated",
        *("--service-account", account(f"{agent}-agent")),
        # `--set-…` would remove all that is not named here, such as an operator's AUTH_TOKEN.
        *("--update-secrets", _as_flag(secrets)),
        *("--update-env-vars", _as_flag(settings)),
        *("--memory", MEMORY[agent]),
        *("--timeout", "900"),
        # A task continues after its request has returned, so the instance must stay, with its CPU.
        *("--min-instances", "1"),
        *("--max-instances", _max_instances(secrets)),
        "--no-cpu-throttling",
        *("--execution-environment", "gen2"),
        *words("FLAGS"),
    ]


def _secrets() -> dict[str, str]:
    secrets = {"GITHUB_TOKEN": token_secret(), **assignments("SECRETS")}
    for name, secret in secrets.items():
        if not re.fullmatch(r"(projects/\d+/secrets/)?[\w-]+(:[\w-]+)?", secret):
            raise AgentError(f"SECRETS: give {name} a secret's name or name:version, not its value")
    return {name: it if ":" in it else f"{it}:latest" for name, it in secrets.items()}


def _max_instances(secrets: dict[str, str]) -> str:
    if not re.fullmatch(r"[1-9][0-9]*", count := variable("MAX_INSTANCES", "1")):
        raise AgentError("MAX_INSTANCES must be a number, 1 or more")
    if count != "1" and "DATABASE_URL" not in secrets:
        raise AgentError(
            "without a database, a poll that reaches another instance finds no task: "
            "with MAX_INSTANCES, give SECRETS=DATABASE_URL=<the secret's name>"
        )
    return count


def _as_flag(values: dict[str, str]) -> str:
    """gcloud splits at commas, unless the text starts by naming another delimiter."""
    pairs = [f"{name}={value}" for name, value in values.items()]
    if not any("," in pair for pair in pairs):
        return ",".join(pairs)
    delimiter = "|"
    while any(delimiter in pair for pair in pairs):
        delimiter += "@"
    return f"^{delimiter}^{delimiter.join(pairs)}"


def main() -> None:
    agent, gcloud = sys.argv[1], Gcloud()
    arguments = deploy_arguments(agent)
    os.chdir(ROOT)
    if gcloud.dry_run:
        gcloud.change(*arguments)
        return
    try:
        stage(agent)
        gcloud.change(*arguments)
    finally:
        # Left there, a later `gcloud run deploy` would ship stale code.
        unstage(agent)


if __name__ == "__main__":
    run_script(main)
