"""A few of the published projects of `make survey`."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from published import download_release

SURVEY = Path(__file__).parents[2] / "benchmarks" / "survey"


@pytest.mark.long
@pytest.mark.parametrize("name", ["itsdangerous", "idna", "minimist"])
def test_a_change_to_a_published_project_is_proven_with_no_config_file(name, tmp_path):
    projects = tomllib.loads((SURVEY / "projects.toml").read_text())["projects"]
    download_release(next(p["source"] for p in projects if p["name"] == name), tmp_path / name)

    done = subprocess.run(
        [sys.executable, SURVEY / "run.py", name, "--sources", tmp_path, "--out", tmp_path],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout.startswith("**1 of 1** reach a proof."), done.stdout + done.stderr
    assert done.returncode == 0
