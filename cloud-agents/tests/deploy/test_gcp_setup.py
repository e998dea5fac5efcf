import pytest

TOKEN = "token-for-the-agents"
SETUP = ("gcp-setup", "PROJECT=my-project")


def member(name):
    return f"serviceAccount:{name}@my-project.iam.gserviceaccount.com"


def held_by(project, who):
    return {(resource, role) for resource, role, holder in project["bindings"] if holder == who}


@pytest.mark.slow
def test_the_first_run_makes_everything_and_the_second_changes_nothing(checkout):
    printed = checkout.made(*SETUP, "GITHUB_REPO=acme/agents", GITHUB_TOKEN=f"{TOKEN}\n")

    project = checkout.project
    common = {
        ("my-project", "roles/aiplatform.user"),
        ("revka-GITHUB_TOKEN", "roles/secretmanager.secretAccessor"),
    }
    assert held_by(project, member("coder-agent")) == common
    assert held_by(project, member("reviewer-agent")) == common | {
        ("my-project", "roles/discoveryengine.viewer")
    }
    assert held_by(project, "serviceAccount:123456-compute@developer.gserviceaccount.com") == {
        ("my-project", "roles/run.builder")
    }
    assert project["secrets"] == {"revka-GITHUB_TOKEN": [TOKEN]}
    assert TOKEN not in printed + str(project["calls"])

    pool = "projects/123456/locations/global/workloadIdentityPools/cloud-agents"
    workflow = f"principalSet://iam.googleapis.com/{pool}/attribute.repository/acme/agents"
    assert held_by(project, workflow) == {
        ("agent-deployer@my-project.iam.gserviceaccount.com", "roles/iam.workloadIdentityUser")
    }
    assert project["providers"] == {
        "github": "assertion.repository == 'acme/agents' && assertion.ref == 'refs/heads/main'"
    }
    on_project = {
        role for on, role in held_by(project, member("agent-deployer")) if on == "my-project"
    }
    assert on_project == {"roles/run.sourceDeveloper", "roles/serviceusage.serviceUsageConsumer"}
    assert f"GCP_WORKLOAD_IDENTITY_PROVIDER={pool}/providers/github\n" in printed

    checkout.made(*SETUP, "GITHUB_REPO=acme/agents", GITHUB_TOKEN="whatever-this-shell-holds")
    assert checkout.project["changes"] == project["changes"]

    checkout.made(*SETUP, "GITHUB_REPO=acme/renamed", "DEPLOY_BRANCH=trunk")
    assert checkout.project["providers"] == {
        "github": "assertion.repository == 'acme/renamed' && assertion.ref == 'refs/heads/trunk'"
    }


def test_a_run_that_stopped_is_finished_by_the_next(checkout):
    checkout.arrange(failures=["projects add-iam-policy-binding"])

    stopped = checkout.make(*SETUP)

    assert stopped.returncode != 0
    assert "export GITHUB_TOKEN" in stopped.stderr
    before = checkout.project["changes"]
    checkout.made(*SETUP, GITHUB_TOKEN=TOKEN)
    assert checkout.project["changes"] == [*before, "secrets versions add"]
    assert not checkout.project["pools"]


def test_a_failed_look_up_is_not_taken_for_an_empty_project(checkout):
    checkout.arrange(failures=["services list"])

    done = checkout.make(*SETUP)

    assert "`gcloud services list --enabled …` failed" in done.stderr
    assert checkout.project["changes"] == []


def test_a_dry_run_prints_the_commands_and_runs_none(checkout):
    printed = checkout.made(*SETUP, "GITHUB_REPO=acme/agents", "DRY_RUN=1", GITHUB_TOKEN=TOKEN)

    assert "gcloud iam service-accounts create coder-agent --project my-project" in printed
    assert "gcloud secrets versions add revka-GITHUB_TOKEN --data-file=- " in printed
    assert "providers create-oidc github" in printed
    assert TOKEN not in printed
    assert checkout.project["calls"] == []


@pytest.mark.parametrize("repo", ["acme", "acme/agents.git", "acme/it's"])
def test_an_invalid_repository_name_is_refused_first(checkout, repo):
    assert "GITHUB_REPO must be owner/name" in checkout.make(*SETUP, GITHUB_REPO=repo).stderr
    assert checkout.project["calls"] == []
