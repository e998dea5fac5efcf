"""`make gcp-setup`: creates the missing resources, and leaves existing ones unchanged."""

import getpass
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from gcloud import Gcloud
from script import (
    DEFAULT_REGION,
    account,
    autopilot_secrets,
    forge_secrets,
    run_script,
    switch,
    variable,
)

from cloud_agents.cli import ENV_FILE
from cloud_agents.errors import AgentError
from cloud_agents.settings.loading import read_settings

APIS = (
    "aiplatform",
    "artifactregistry",
    "cloudbuild",
    "cloudresourcemanager",
    "discoveryengine",
    "iam",
    "iamcredentials",
    "run",
    "secretmanager",
    "sts",
)
AGENT_ROLES = {
    "coder-agent": ("roles/aiplatform.user",),
    "reviewer-agent": ("roles/aiplatform.user", "roles/discoveryengine.viewer"),
}
AUTOPILOT_ROLES = {"autopilot": ("roles/cloudsql.client",)}
SAVED_BY_SETUP = ("GITHUB_APP_ID", "GITHUB_APP_PRIVATE_KEY", "WEBHOOK_SECRET")
DEPLOYER, BUILDER = "agent-deployer", "agent-builder"
WORKFLOW_ROLES = {
    DEPLOYER: ("roles/run.sourceDeveloper", "roles/serviceusage.serviceUsageConsumer"),
    BUILDER: ("roles/run.builder",),
}
POOL, PROVIDER = "cloud-agents", "github"


def enable_apis(gcloud: Gcloud, apis: Iterable[str]) -> None:
    enabled = gcloud.read("services", "list", "--enabled", fields="config.name")
    if missing := [api for name in apis if [api := f"{name}.googleapis.com"] not in enabled]:
        gcloud.change("services", "enable", *missing)


def make_accounts(gcloud: Gcloud, roles: dict[str, tuple[str, ...]]) -> None:
    existing = gcloud.read("iam", "service-accounts", "list", fields="email")
    for name in roles:
        if [account(name)] not in existing:
            gcloud.change("iam", "service-accounts", "create", name)
    for name in roles:
        for role in roles[name]:
            gcloud.grant("projects", gcloud.project, role, f"serviceAccount:{account(name)}")


def allow_builds(gcloud: Gcloud, region: str) -> None:
    """In newer projects, the account that builds for `--source` starts with no role."""
    found = gcloud.read(
        "builds", "get-default-service-account", "--region", region, fields="serviceAccountEmail"
    )
    for [name] in [["DEFAULT_BUILD_ACCOUNT"]] if gcloud.dry_run else found:
        member = f"serviceAccount:{name.rpartition('/')[2]}"
        gcloud.grant("projects", gcloud.project, "roles/run.builder", member)


def make_secret(gcloud: Gcloud, setting: str, secret: str, readers: Iterable[str]) -> None:
    if [secret] not in gcloud.read("secrets", "list", fields="name.basename()"):
        gcloud.change("secrets", "create", secret, "--replication-policy", "automatic")
    for name in readers:
        member = f"serviceAccount:{account(name)}"
        gcloud.grant("secrets", secret, "roles/secretmanager.secretAccessor", member)
    # An existing value is kept: what this shell holds must not replace it.
    versions = gcloud.read(
        "secrets", "versions", "list", secret, "--filter", "state:enabled", fields="name"
    )
    if not versions:
        value = "" if gcloud.dry_run else _ask_for(setting, secret)
        gcloud.change("secrets", "versions", "add", secret, "--data-file=-", stdin=value)


def _ask_for(setting: str, secret: str) -> str:
    if setting in SAVED_BY_SETUP and not variable(setting):
        read_settings(Path(file) if (file := variable(ENV_FILE)) else None)
    value = variable(setting)
    if not value and setting not in SAVED_BY_SETUP and sys.stdin.isatty():
        value = getpass.getpass(f"{setting}, for Secret Manager: ").strip()
    if not value:
        remedy = "run `cloud-agents setup github`, or " if setting in SAVED_BY_SETUP else ""
        raise AgentError(
            f"the secret {secret} is empty: {remedy}export {setting}, and run this again"
        )
    if setting == "DATABASE_URL" and not value.startswith("postgres"):
        raise AgentError(
            "DATABASE_URL must be PostgreSQL's: a Cloud Run disk dies with its instance"
        )
    return value


def trust_workflow(gcloud: Gcloud, repo: str, branch: str, services: Iterable[str]) -> str:
    """Lets one branch of one repository deploy, with no key. Returns the provider's name."""
    make_accounts(gcloud, WORKFLOW_ROLES)
    for name in (*services, BUILDER):
        member = f"serviceAccount:{account(DEPLOYER)}"
        gcloud.grant("iam service-accounts", account(name), "roles/iam.serviceAccountUser", member)

    pools, where = ("iam", "workload-identity-pools"), ("--location", "global")
    if [POOL] not in gcloud.read(*pools, "list", *where, fields="name.basename()"):
        gcloud.change(*pools, "create", POOL, *where)

    in_pool = (*where, "--workload-identity-pool", POOL)
    condition = f"assertion.repository == '{repo}' && assertion.ref == 'refs/heads/{branch}'"
    providers = gcloud.read(
        *pools, "providers", "list", *in_pool, fields="name.basename(),attributeCondition"
    )
    if [PROVIDER, condition] not in providers:
        verb = "update-oidc" if any(row[0] == PROVIDER for row in providers) else "create-oidc"
        gcloud.change(
            *(*pools, "providers", verb, PROVIDER, *in_pool),
            *("--issuer-uri", "https://token.actions.githubusercontent.com"),
            "--attribute-mapping",
            "google.subject=assertion.sub,attribute.repository=assertion.repository",
            *("--attribute-condition", condition),
        )

    described = gcloud.read("projects", "describe", gcloud.project, fields="projectNumber")
    [[number]] = described or [["PROJECT_NUMBER"]]
    pool = f"projects/{number}/locations/global/workloadIdentityPools/{POOL}"
    member = f"principalSet://iam.googleapis.com/{pool}/attribute.repository/{repo}"
    role = "roles/iam.workloadIdentityUser"
    gcloud.grant("iam service-accounts", account(DEPLOYER), role, member)
    return f"{pool}/providers/{PROVIDER}"


def main() -> None:
    gcloud, region = Gcloud(), variable("REGION", DEFAULT_REGION)
    secrets, autopilot = forge_secrets(), switch("AUTOPILOT")
    repo, branch = variable("GITHUB_REPO"), variable("DEPLOY_BRANCH", "main")
    if repo and not re.fullmatch(r"[\w.-]+/[\w.-]+(?<!\.git)", repo):
        raise AgentError("GITHUB_REPO must be owner/name, spelled as GitHub shows it")
    if not re.fullmatch(r"[\w./-]+", branch):
        raise AgentError("DEPLOY_BRANCH must be a branch's name, such as main")

    roles = {**AGENT_ROLES, **(AUTOPILOT_ROLES if autopilot else {})}
    enable_apis(gcloud, (*APIS, "sqladmin") if autopilot else APIS)
    make_accounts(gcloud, roles)
    allow_builds(gcloud, region)
    for setting, secret in secrets.items():
        make_secret(gcloud, setting, secret, roles)
    for setting, secret in autopilot_secrets().items() if autopilot else ():
        make_secret(gcloud, setting, secret, AUTOPILOT_ROLES)
    if repo:
        provider = trust_workflow(gcloud, repo, branch, roles)
        print(f"# Give {repo} these Actions variables:")
        print(f"#   GCP_PROJECT={gcloud.project}\n#   GCP_REGION={region}")
        print(f"#   GCP_WORKLOAD_IDENTITY_PROVIDER={provider}")
        if switch("GITHUB_APP"):
            print("#   GCP_GITHUB_APP=1")
    if not gcloud.dry_run:
        given = f"PROJECT={gcloud.project}" + " GITHUB_APP=1" * switch("GITHUB_APP")
        print(f"# Ready. Next: make deploy-coder deploy-reviewer {given}")
        if autopilot:
            print(f"# Then: make deploy-autopilot {given} SETTINGS=ALLOWED_REPOS=OWNER/NAME")


if __name__ == "__main__":
    run_script(main)
