"""`make deploy-coder`, `make deploy-reviewer` and `make deploy-autopilot`."""

import os
import re
import sys

from gcloud import Gcloud
from script import (
    AGENTS,
    DEFAULT_REGION,
    account,
    assignments,
    autopilot_secrets,
    forge_secrets,
    plain_settings,
    project,
    run_script,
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
# The most that Cloud Run allows. By default a task may wait for 1500 s, and then work for 1500 s.
REQUEST_SECONDS = "3600"


def agent_arguments(agent: str) -> list[str]:
    region, secrets = variable("REGION", DEFAULT_REGION), _secrets(forge_secrets())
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
        *_common_flags(secrets, settings, MEMORY[agent], REQUEST_SECONDS),
    ]


def autopilot_arguments(gcloud: Gcloud) -> list[str]:
    """The one public service. It runs in the Reviewer's image, and only calls the agents."""
    region, settings = variable("REGION", DEFAULT_REGION), plain_settings()
    if not settings.get("ALLOWED_REPOS"):
        raise AgentError("name the autopilot's repositories: SETTINGS=ALLOWED_REPOS=OWNER/NAME")
    flags = _common_flags(_secrets(forge_secrets() | autopilot_secrets()), settings, "1Gi", "60")
    urls = [f"--{agent}={_url(gcloud, agent, region)}" for agent in AGENTS]
    return [
        *("run", "deploy", "autopilot"),
        *("--region", region),
        *("--source", "cloud-agents/reviewer"),
        *("--command", "cloud-agents"),
        *("--args", ",".join(["serve", "autopilot", "--host=0.0.0.0", *urls, "--cloud-run-auth"])),
        "--allow-unauthenticated",
        *("--service-account", account("autopilot")),
        *flags,
    ]


def _url(gcloud: Gcloud, agent: str, region: str) -> str:
    if gcloud.dry_run:
        return f"{agent.upper()}_URL"
    listed = gcloud.read(
        "run", "services", "list", "--region", region, fields="metadata.name,status.url"
    )
    for name, url in listed:
        if name == f"{agent}-agent" and url:
            return url
    raise AgentError(f"{agent}-agent does not run in {region}: run `make deploy-{agent}` first")


def let_autopilot_call(gcloud: Gcloud) -> None:
    member, region = f"serviceAccount:{account('autopilot')}", variable("REGION", DEFAULT_REGION)
    for agent in AGENTS:
        service = f"{agent}-agent"
        gcloud.grant("run services", service, "roles/run.invoker", member, "--region", region)


def _common_flags(
    secrets: dict[str, str], settings: dict[str, str], memory: str, timeout: str
) -> list[str]:
    return [
        # `--set-…` would remove all that is not named here, such as an operator's AUTH_TOKEN.
        *("--update-secrets", _as_flag(secrets)),
        *("--update-env-vars", _as_flag(settings)),
        *("--memory", memory),
        *("--timeout", timeout),
        # A task continues after its request has returned, so the instance must stay, with its CPU.
        *("--min-instances", "1"),
        *("--max-instances", _max_instances(secrets)),
        "--no-cpu-throttling",
        *("--execution-environment", "gen2"),
        *words("FLAGS"),
    ]


def _secrets(defaults: dict[str, str]) -> dict[str, str]:
    secrets = defaults | assignments("SECRETS")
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
    service, gcloud = sys.argv[1], Gcloud()
    if service == "autopilot":
        agent, arguments = "reviewer", autopilot_arguments(gcloud)
        let_autopilot_call(gcloud)
    else:
        agent, arguments = service, agent_arguments(service)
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
