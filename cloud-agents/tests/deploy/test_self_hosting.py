"""The Compose file and the systemd unit, as far as they can be checked without starting them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cloud_agents.settings.saving import save_settings
from deploy.checkout import ROOT, environment, run

DEPLOY = ROOT / "cloud-agents/deploy"


def optional(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@optional("systemd-analyze")
def test_systemd_knows_every_line_of_the_unit(tmp_path):
    text, unit = (DEPLOY / "cloud-agents.service").read_text(), tmp_path / "cloud-agents.service"
    unit.write_text(text.replace("/opt/cloud-agents/.venv/bin", str(Path(sys.executable).parent)))

    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)

    assert (done.returncode, unit.name in done.stderr) == (0, False), done.stderr


@optional("docker-compose")
def test_compose_reads_the_settings_that_setup_saves(tmp_path):
    saved = {"GITHUB_APP_PRIVATE_KEY": "a key\nin lines\n", "SANDBOX": "none"}
    save_settings(tmp_path / "cloud-agents/settings.env", saved)
    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json"]
    env = environment(XDG_CONFIG_HOME=str(tmp_path), DOCKER_HOST=f"unix://{tmp_path}/no-engine")

    config = json.loads(run(command, env=env))

    assert config["services"]["autopilot"]["environment"] == {
        "GITHUB_APP_PRIVATE_KEY": r"a key\nin lines",
        "SANDBOX": "required",
    }
