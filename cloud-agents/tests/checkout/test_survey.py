"""A few of the published projects of `make survey`."""

import subprocess
import sys
from pathlib import Path

import pytest

SURVEY = Path(__file__).parents[2] / "benchmarks" / "survey" / "run.py"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["itsdangerous", "idna", "minimist", "@fastify/error"])
def test_a_change_to_a_published_project_is_proven_with_no_config_file(name, tmp_path):
    done = subprocess.run(
        [sys.executable, SURVEY, name, "--out", tmp_path],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout.startswith("**1 of 1** reach a proof."), done.stdout + done.stderr
    assert done.returncode == 0
