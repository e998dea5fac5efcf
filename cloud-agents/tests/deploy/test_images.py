"""Each folder, uploaded alone and installed as its Dockerfile says."""

import re
import tempfile
from pathlib import Path

import httpx
import pytest

from deploy.checkout import run
from deploy.image import Image, upload
from deploy.jobs import JOBS
from repos import git
from servers import Revka, result_of, server_process


@pytest.fixture
def public_dir():
    """Not `tmp_path`, which other users cannot enter."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.mark.parametrize("agent", JOBS)
def test_an_unstaged_build_says_what_to_run(checkout, public_dir, agent):
    upload(checkout.folder(agent), public_dir / "context")

    with pytest.raises(AssertionError, match="Nothing is staged: run 'make stage'"):
        Image(public_dir / "context", public_dir).build()


def test_the_coders_image_puts_the_runtimes_that_it_copies_on_the_path(checkout):
    text = (checkout.folder("coder") / "Dockerfile").read_text()
    stages = re.findall(r"(?m)^FROM \S+ AS (\w+)", text)
    copied = re.findall(r"(?m)^COPY --from=(\w+) \S+ (\S+)/$", text)
    path = [*re.search(r"(?m)^ENV PATH=(.*)", text)[1].split(":"), "/usr/local/bin"]

    on_path = {stage for stage, folder in copied if folder in path or f"{folder}/bin" in path}

    assert on_path == set(stages) >= {"node", "go", "rust"}
    assert ("rust", re.search(r"(?m)^ENV RUSTUP_HOME=(.*)", text)[1]) in copied


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("agent", JOBS)
def test_a_staged_folder_serves_a_task_as_an_ordinary_user(
    checkout, public_dir, github, model, metadata, agent
):
    git(checkout.root, "init", "--quiet")
    checkout.made("stage")
    assert "staged" not in git(checkout.root, "status", "--short", "--untracked-files=all")
    (checkout.folder(agent) / ".env").write_text("GITHUB_TOKEN=mine\n")

    dockerfile, wheel, pins = upload(checkout.folder(agent), public_dir / "context")
    image = Image(public_dir / "context", public_dir).build()

    assert (dockerfile, wheel[-4:], pins) == ("Dockerfile", ".whl", "staged/constraints.txt")
    frozen = run([image.app / "venv/bin/uv", "pip", "freeze", "--python", image.app / "venv"])
    installed = {
        line for line in frozen.split("\n") if re.match(r"(?!pip=|setuptools=)\S+==", line)
    }
    assert installed <= set((image.app / pins).read_text().split())
    assert ("google-cloud-discoveryengine==" in frozen) == (agent == "reviewer")
    assert "pytest==" not in frozen

    job = JOBS[agent](github, model)
    (public_dir / "root").mkdir(mode=0)
    deployed = (
        {"HOME": str(public_dir / "root")}  # unless the image names one
        | image.env
        | model.vertex_env
        | {
            "K_SERVICE": f"{agent}-agent",
            "SANDBOX": "required",
            **dict.fromkeys(
                ("GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL", "REVIEWER_DATASTORE_ID"), ""
            ),
            **dict.fromkeys(("CACHE_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"), ""),
            "TESTS_REFUSED_HOSTS": str(image.home / "refused"),
        }
    )
    with server_process(agent, deployed, command=image.command) as server:
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        assert re.search(r"Uid:\s+(\d+)", status)[1] != "0"
        card = httpx.get(f"{server.url}/.well-known/agent-card.json").json()
        assert card["name"] == f"Revka {agent.title()} Agent"
        job.check(result_of(Revka(server.url).run(job.task)))
    assert not (image.home / "refused").exists()
