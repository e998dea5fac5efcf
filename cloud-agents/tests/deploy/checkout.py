"""A copy of what is deployed, so that tests can stage without touching the real folders."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
VARIABLES = (
    *("PROJECT", "REGION", "LOCATION", "SETTINGS", "SECRETS", "FLAGS", "MAX_INSTANCES", "DRY_RUN"),
    *("GITHUB_REPO", "DEPLOY_BRANCH", "GITHUB_TOKEN_SECRET", "ATTACH_GITHUB_SECRET"),
    *("GITHUB_APP", "AUTOPILOT"),
    *("STAGING_BUCKET", "RUNTIME_SERVICE_ACCOUNT", "DISPLAY_NAME", "MAKEFLAGS", "MAKELEVEL"),
)


def environment(**more):
    return {name: value for name, value in os.environ.items() if name not in VARIABLES} | more


def installing(**more):
    """For an installer, which may reach the package index."""
    return {name: value for name, value in environment(**more).items() if name != "PYTHONPATH"}


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Checkout:
    """Its `make` finds only the stand-in for gcloud."""

    def __init__(self, folder):
        self.root = folder / "checkout"
        skipped = shutil.ignore_patterns("__pycache__", "staged", ".adk", ".google-agents-cli")
        for name in ("coder", "reviewer", "deploy", "src"):
            part = Path("cloud-agents", name)
            shutil.copytree(ROOT / part, self.root / part, symlinks=True, ignore=skipped)
        for name in ("Makefile", "README.md", "pyproject.toml", "constraints.txt", ".gitignore"):
            shutil.copy(ROOT / name, self.root)

        self._programs, self._state = folder / "bin", folder / "project.json"
        self._programs.mkdir()
        program = Path(__file__).with_name("gcloud_program.py")
        command = shlex.join([sys.executable, "-IS", str(program)])
        (self._programs / "gcloud").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (self._programs / "gcloud").chmod(0o755)
        lists = {name: [] for name in ("calls", "changes", "failures", "apis", "bindings")}
        maps = {name: {} for name in ("accounts", "secrets", "pools", "providers", "services")}
        self._state.write_text(json.dumps(lists | maps))

    def folder(self, agent):
        return self.root / "cloud-agents" / agent

    @property
    def project(self):
        return json.loads(self._state.read_text())

    def arrange(self, **state):
        self._state.write_text(json.dumps(self.project | state))

    def make(self, *arguments, **env):
        this_environment = ("--old-file", ".venv/.run", f"BIN={Path(sys.executable).parent}")
        return subprocess.run(
            ["make", *this_environment, *arguments],
            cwd=self.root,
            env=environment(
                PATH=f"{self._programs}{os.pathsep}{os.environ['PATH']}",
                GCLOUD_STATE=str(self._state),
                **env,
            ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )

    def made(self, *arguments, **env):
        done = self.make(*arguments, **env)
        assert done.returncode == 0, done.stderr
        return done.stdout
