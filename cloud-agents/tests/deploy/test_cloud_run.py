import re
import shlex

import pytest

from cloud_agents.settings import Settings
from deploy.checkout import ROOT

PROJECT = "PROJECT=my-project"
VERTEX = (
    "GOOGLE_CLOUD_PROJECT=my-project,GOOGLE_CLOUD_LOCATION=us-central1,"
    "GOOGLE_GENAI_USE_VERTEXAI=True"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "memory", "more"), [("coder", "4Gi", ",SANDBOX=required"), ("reviewer", "1Gi", "")]
)
def test_a_dry_run_prints_the_whole_command_and_does_nothing(checkout, agent, memory, more):
    printed = checkout.made("stage", f"deploy-{agent}", PROJECT, "DRY_RUN=1")

    assert shlex.split(printed.splitlines()[-1]) == shlex.split(f"""
        gcloud run deploy {agent}-agent --region us-central1 --source cloud-agents/{agent}
        --no-allow-unauthenticated --service-account {agent}-agent@my-project.iam.gserviceaccount.com
        --update-secrets GITHUB_TOKEN=revka-GITHUB_TOKEN:latest --update-env-vars {VERTEX}{more}
        --memory {memory} --timeout 3600 --min-instances 1 --max-instances 1 --no-cpu-throttling
        --execution-environment gen2 --project my-project --quiet""")  # noqa: E501
    assert checkout.project["calls"] == []
    assert not (checkout.folder(agent) / "staged").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("PROJECT=", "set PROJECT"),
        ("DRY_RUN=maybe", "DRY_RUN must be"),
        ("MAX_INSTANCES=3", "SECRETS=DATABASE_URL="),
        ("SETTINGS=MODLE_NAME=x", "there is no setting MODLE_NAME"),
        ("SETTINGS=MAX_TASKS=many", "MAX_TASKS: Input should be a valid integer"),
        ("SETTINGS=AUTH_TOKEN=hunter2", "AUTH_TOKEN is a secret"),
        ("SETTINGS=GOOGLE_API_KEY=hunter2", "GOOGLE_API_KEY is a secret"),
        ("SECRETS=DATABASE_URL=postgresql://me:hunter2@db/tasks", "not its value"),
        ("FLAGS=--description 'open", "no closing quotation"),
    ],
)
def test_a_wrong_variable_is_named_before_anything_runs(checkout, given, message):
    done = checkout.make("deploy-coder", PROJECT, given)

    assert done.returncode != 0
    assert message in done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    assert checkout.project["calls"] == []


@pytest.mark.slow
def test_a_redeploy_ships_a_fresh_wheel_and_keeps_what_the_operator_set(checkout):
    checkout.arrange(apis=["run.googleapis.com"])
    staged = checkout.folder("coder") / "staged"
    checkout.made(
        *("deploy-coder", PROJECT, "MAX_INSTANCES=4", "FLAGS=--cpu 2 --memory 8Gi"),
        "SETTINGS=ALLOWED_REPOS='acme/*, other/a|b' auth_group_prefix=/teams/",
        "SECRETS=AUTH_TOKEN=caller-key DATABASE_URL=tasks-db:3",
    )
    flags = checkout.project["services"]["coder-agent"]["flags"]
    assert (flags["max-instances"], flags["cpu"], flags["memory"]) == ("4", "2", "8Gi")
    staged.mkdir()
    (staged / "cloud_agents-0.0.1-py3-none-any.whl").touch()

    checkout.made("deploy-coder", PROJECT)

    service = checkout.project["services"]["coder-agent"]
    assert service["secrets"] == {
        "GITHUB_TOKEN": "revka-GITHUB_TOKEN:latest",
        "AUTH_TOKEN": "caller-key:latest",
        "DATABASE_URL": "tasks-db:3",
    }
    assert service["env-vars"]["ALLOWED_REPOS"] == "acme/*, other/a|b"
    assert service["env-vars"]["AUTH_GROUP_PREFIX"] == "/teams/"
    wheel, pins = service["staged"]
    assert (wheel.endswith(".whl"), "0.0.1" in wheel, pins) == (True, False, "constraints.txt")
    assert not staged.exists()


@pytest.mark.slow
def test_a_failed_deploy_leaves_no_wheel_behind(checkout):
    done = checkout.make("deploy-reviewer", PROJECT)

    assert done.returncode != 0
    assert "run.googleapis.com is not enabled" in done.stderr
    assert not list(checkout.root.rglob("*.whl"))


def test_the_coders_image_has_its_tools_and_an_init_process():
    dockerfile = (ROOT / "cloud-agents/coder/Dockerfile").read_text()
    [packages] = [line.split() for line in dockerfile.splitlines() if "apt-get install" in line]

    assert {"bubblewrap", "git", "tini"} <= set(packages)
    assert "COPY --from=node /usr/local/bin/ " in dockerfile
    assert 'ENTRYPOINT ["tini",' in dockerfile


def test_a_full_cache_and_a_command_at_its_limit_fit_the_coders_instance(checkout):
    printed = checkout.made("deploy-coder", PROJECT, "DRY_RUN=1")
    instance_mb = int(re.search(r"--memory (\d+)Gi", printed)[1]) * 1024
    dockerfile = (checkout.folder("coder") / "Dockerfile").read_text()
    limits = re.findall(r"(?m)^ENV (\w+_MB)=(\d+)$", dockerfile)
    settings = Settings(**{name.lower(): value for name, value in limits})

    # On Cloud Run, files are memory.
    runaway_mb, server_mb = max(settings.workspace_max_mb, settings.command_memory_mb), 512
    assert server_mb + settings.cache_max_mb + runaway_mb <= instance_mb
