import io
import json
import subprocess
import sys
import tarfile

import pytest
from uv import find_uv_bin

from deploy.checkout import ROOT, environment, installing, run
from deploy.jobs import Review

NEEDED = {"PROJECT": "stand-in-project", "STAGING_BUCKET": "my-bucket"}

# What the runtime does with an upload. It asks once in each way, so on two event loops.
RUNTIME = """
import asyncio, json, pickle, sys

app = pickle.load(open("app.pickle", "rb"))
app.set_up()

async def ask():
    return [event async for event in app.async_stream_query(message=sys.argv[1], user_id="me")]

for events in (asyncio.run(ask()), list(app.stream_query(message=sys.argv[1], user_id="me"))):
    print(events[-1]["content"]["parts"][0]["text"])
"""


@pytest.fixture
def service(metadata):
    pytest.importorskip("google.adk")
    from standins.agent_engine import AgentEngineStandIn

    with AgentEngineStandIn() as stand_in:
        yield stand_in


def deploy(**env):
    return subprocess.run(
        [sys.executable, "deploy_agent_engine.py"],
        cwd=ROOT / "cloud-agents/reviewer",
        env=environment(**NEEDED | env),
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"PROJECT": ""}, "set PROJECT"),
        ({"STAGING_BUCKET": ""}, "set STAGING_BUCKET"),
        ({"ATTACH_GITHUB_SECRET": "ture"}, "ATTACH_GITHUB_SECRET must be"),
    ],
)
def test_a_wrong_variable_is_named_on_stderr(given, message):
    done = deploy(**given, DRY_RUN="1")

    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_first_run_creates_and_the_second_updates_what_gives_a_checked_review(
    service, github, model, tmp_path
):
    service.add("another")
    service.add("revka-reviewer-staging")

    first = deploy(**service.env, ATTACH_GITHUB_SECRET="true", REVIEWER_DATASTORE_ID="a/store")

    assert first.returncode == 0, first.stderr
    engine = service.engines[first.stdout.removesuffix("\n")]
    assert engine.display_name == "revka-reviewer"
    assert engine.spec.service_account == "reviewer-agent@stand-in-project.iam.gserviceaccount.com"
    assert engine.spec.agent_framework == "google-adk"
    assert "async_stream_query" in [method["name"] for method in engine.spec.class_methods]
    [secret] = engine.spec.deployment_spec.secret_env
    assert (secret.name, secret.secret_ref.secret) == ("GITHUB_TOKEN", "revka-GITHUB_TOKEN")

    second = deploy(**service.env, GITHUB_TOKEN_SECRET="named-only", REVIEWER_DATASTORE_ID="")

    assert second.stdout == first.stdout, second.stderr
    assert service.changes == ["POST", "PATCH"]
    assert not engine.spec.deployment_spec.secret_env

    package = engine.spec.package_spec
    pickled = service.objects[package.pickle_object_gcs_uri]
    requirements = service.objects[package.requirements_gcs_uri]
    for local_secret in (github.token, model.env["GOOGLE_API_KEY"]):
        assert local_secret not in str(pickled) + str(engine)
    assert all("==" in line or line.endswith(".whl") for line in requirements.decode().split())
    (tmp_path / "app.pickle").write_bytes(pickled)
    (tmp_path / "requirements.txt").write_bytes(requirements)
    with tarfile.open(fileobj=io.BytesIO(service.objects[package.dependency_files_gcs_uri])) as tar:
        tar.extractall(tmp_path, filter="data")
    for step in (
        ["venv", "--python", sys.executable, "venv"],
        ["pip", "install", "--python", "venv", "--requirement", "requirements.txt"],
    ):
        run([find_uv_bin(), *step], cwd=tmp_path, env=installing())

    job = Review(github, model)
    runtime = environment(
        **model.vertex_env,
        **{variable.name: variable.value for variable in engine.spec.deployment_spec.env},
        PATH=str(tmp_path / "venv/bin"),
    )
    del runtime["GOOGLE_API_KEY"], runtime["GITHUB_TOKEN"]
    answers = run(["python", "-c", RUNTIME, json.dumps(job.task)], cwd=tmp_path, env=runtime)
    streamed, blocking = map(json.loads, answers.splitlines())
    job.check(streamed)
    job.check(blocking)


@pytest.mark.slow
def test_an_engine_that_never_starts_names_the_likely_cause(service):
    service.start_failure = "The Reasoning Engine failed to start and cannot serve traffic."

    done = deploy(**service.env, ATTACH_GITHUB_SECRET="True")

    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    assert "failed to start" in done.stderr
    assert "secretAccessor on revka-GITHUB_TOKEN" in done.stderr


@pytest.mark.slow
def test_neither_of_two_engines_with_the_name_is_touched(service):
    names = [service.add("mine").name for _ in range(2)]

    done = deploy(**service.env, DISPLAY_NAME="mine")

    assert ", ".join(names) in done.stderr
    assert service.changes == []
