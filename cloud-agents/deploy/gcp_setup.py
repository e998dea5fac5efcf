"""`make gcp-setup`: creates the missing resources, and leaves existing ones unchanged."""

import getpass
import re
import sys

from gcloud import Gcloud
from script import DEFAULT_REGION, account, run_script, token_secret, variable

from cloud_agents.errors import AgentError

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
DEPLOYER, BUILDER = "agent-deployer", "agent-builder"
WORKFLOW_ROLES = {
    DEPLOYER: ("roles/run.sourceDeveloper", "roles/serviceusage.serviceUsageConsumer"),
    BUILDER: ("roles/run.builder",),
}
POOL, PROVIDER = "cloud-agents", "github"

# A new account can take a minute to become visible to the services that grant it roles.
GRANT_TRIES = 6


def enable_apis(gcloud: Gcloud) -> None:
    enabled = gcloud.read("services", "list", "--enabled", fields="config.name")
    if missing := [api for name in APIS if [api := f"{name}.googleapis.com"] not in enabled]:
        gcloud.change("services", "enable", *missing)


def make_accounts(gcloud: Gcloud, roles: dict[str, tuple[str, ...]]) -> None:
    existing = gcloud.read("iam", "service-accounts", "list", fields="email")
    for name in roles:
        if [account(name)] not in existing:
            gcloud.change("iam", "service-accounts", "create", name)
    for name in roles:
        for role in roles[name]:
            grant(gcloud, "projects", gcloud.project, role, f"serviceAccount:{account(name)}")


def grant(gcloud: Gcloud, group: str, resource: str, role: str, member: str) -> None:
    held = gcloud.read(
        *(*group.split(), "get-iam-policy", resource, "--flatten", "bindings[].members"),
        fields="bindings.role,bindings.members,bindings.condition.title",
    )
    if [role, member, ""] not in held:
        gcloud.change(
            *(*group.split(), "add-iam-policy-binding", resource),
            *("--member", member, "--role", role, "--condition", "None"),
            tries=GRANT_TRIES,
        )


def allow_builds(gcloud: Gcloud, region: str) -> None:
    """In newer projects, the account that builds for `--source` starts with no role."""
    found = gcloud.read(
        "builds", "get-default-service-account", "--region", region, fields="serviceAccountEmail"
    )
    for [name] in [["DEFAULT_BUILD_ACCOUNT"]] if gcloud.dry_run else found:
        member = f"serviceAccount:{name.rpartition('/')[2]}"
        grant(gcloud, "projects", gcloud.project, "roles/run.builder", member)


def make_secret(gcloud: Gcloud, secret: str) -> None:
    if [secret] not in gcloud.read("secrets", "list", fields="name.basename()"):
        gcloud.change("secrets", "create", secret, "--replication-policy", "automatic")
    for name in AGENT_ROLES:
        member = f"serviceAccount:{account(name)}"
        grant(gcloud, "secrets", secret, "roles/secretmanager.secretAccessor", member)
    # An existing token is kept: this shell's GITHUB_TOKEN must not replace it.
    versions = gcloud.read(
        "secrets", "versions", "list", secret, "--filter", "state:enabled", fields="name"
    )
    if not versions:
        token = "" if gcloud.dry_run else _ask_for_token(secret)
        gcloud.change("secrets", "versions", "add", secret, "--data-file=-", stdin=token)


def _ask_for_token(secret: str) -> str:
    token = variable("GITHUB_TOKEN")
    if not token and sys.stdin.isatty():
        token = getpass.getpass("The agents' GitHub token: ").strip()
    if not token:
        raise AgentError(f"the secret {secret} is empty: export GITHUB_TOKEN, and run this again")
    return token


def trust_workflow(gcloud: Gcloud, repo: str, branch: str) -> str:
    """Lets one branch of one repository deploy, with no key. Returns the provider's name."""
    make_accounts(gcloud, WORKFLOW_ROLES)
    for name in (*AGENT_ROLES, BUILDER):
        member = f"serviceAccount:{account(DEPLOYER)}"
        grant(gcloud, "iam service-accounts", account(name), "roles/iam.serviceAccountUser", member)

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
    grant(gcloud, "iam service-accounts", account(DEPLOYER), role, member)
    return f"{pool}/providers/{PROVIDER}"


def main() -> None:
    gcloud, secret, region = Gcloud(), token_secret(), variable("REGION", DEFAULT_REGION)
    repo, branch = variable("GITHUB_REPO"), variable("DEPLOY_BRANCH", "main")
    if repo and not re.fullmatch(r"[\w.-]+/[\w.-]+(?<!\.git)", repo):
        raise AgentError("GITHUB_REPO must be owner/name, spelled as GitHub shows it")
    if not re.fullmatch(r"[\w./-]+", branch):
        raise AgentError("DEPLOY_BRANCH must be a branch's name, such as main")

    enable_apis(gcloud)
    make_accounts(gcloud, AGENT_ROLES)
    allow_builds(gcloud, region)
    make_secret(gcloud, secret)
    if repo:
        provider = trust_workflow(gcloud, repo, branch)
        print(f"# Give {repo} these Actions variables:")
        print(f"#   GCP_PROJECT={gcloud.project}\n#   GCP_REGION={region}")
        print(f"#   GCP_WORKLOAD_IDENTITY_PROVIDER={provider}")
    if not gcloud.dry_run:
        print(f"# Ready. Next: make deploy-coder deploy-reviewer PROJECT={gcloud.project}")


if __name__ == "__main__":
    run_script(main)
