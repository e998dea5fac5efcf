"""Three services, of which only the autopilot is public."""

import pytest

from cloud_agents.settings.saving import save_settings
from deploy.test_gcp_setup import held_by, member

GIVEN = ("PROJECT=my-project", "GITHUB_APP=1")
REPOS = "SETTINGS=ALLOWED_REPOS=acme/*"
SAVED = {"GITHUB_APP_ID": "7", "GITHUB_APP_PRIVATE_KEY": "key\nlines", "WEBHOOK_SECRET": "hunter2"}


def test_the_autopilot_needs_its_repositories_and_both_agents(checkout):
    checkout.arrange(apis=["run.googleapis.com"], services={"coder-agent": {}})

    assert "SETTINGS=ALLOWED_REPOS=" in checkout.make("deploy-autopilot", *GIVEN).stderr
    assert "make deploy-reviewer" in checkout.make("deploy-autopilot", *GIVEN, REPOS).stderr
    assert checkout.project["changes"] == []


@pytest.mark.slow
def test_only_the_autopilot_is_public_and_each_reads_only_its_own_secrets(checkout, tmp_path):
    save_settings(tmp_path / "cloud-agents/settings.env", SAVED)
    setup, home = ("gcp-setup", *GIVEN, "AUTOPILOT=1"), {"XDG_CONFIG_HOME": str(tmp_path)}
    assert "PostgreSQL" in checkout.make(*setup, **home, DATABASE_URL="sqlite:///a.db").stderr
    printed = checkout.made(*setup, **home, DATABASE_URL="postgresql://me:hunter2@db/tasks")
    printed += checkout.made("deploy-coder", "deploy-reviewer", "deploy-autopilot", *GIVEN, REPOS)

    project = checkout.project
    services = project["services"]
    public = [
        name for name in services if "no-allow-unauthenticated" not in services[name]["flags"]
    ]
    assert public == ["autopilot"]
    assert services["autopilot"]["flags"]["args"].split(",") == [
        *("serve", "autopilot", "--host=0.0.0.0", "--coder=https://coder-agent.example"),
        *("--reviewer=https://reviewer-agent.example", "--cloud-run-auth"),
    ]
    for name, service in services.items():
        readable = {on for on, role in held_by(project, member(name)) if "secret" in role}
        assert readable == {it.removesuffix(":latest") for it in service["secrets"].values()}
        assert all(project["secrets"][secret] for secret in readable)
        assert ("WEBHOOK_SECRET" in service["secrets"]) == (name == "autopilot")
    assert {pair for pair in held_by(project, member("autopilot")) if "secret" not in pair[1]} == {
        ("coder-agent", "roles/run.invoker"),
        ("reviewer-agent", "roles/run.invoker"),
        ("my-project", "roles/cloudsql.client"),
    }
    assert "hunter2" not in printed + str(project["calls"])

    # The workflow's account may not change a policy.
    checkout.made("deploy-autopilot", *GIVEN, REPOS)
    assert checkout.project["changes"] == [*project["changes"], "run deploy"]
