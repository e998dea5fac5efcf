"""Which tests a repository has, and how to run them so that each one's result is known."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from cloud_agents.checkout.manifests import json_object, table
from cloud_agents.repo_config import TestsConfig
from cloud_agents.sandbox.files import Folder

PYTEST = "python3 -m pytest -q"
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
TAP_FILE = "stdout.tap"

_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
_MAKE_TARGET = re.compile(r"^(?:[\w./-]+ +)*test(?: +[\w./-]+)* *:(?!:?=)", re.MULTILINE)


@dataclass(frozen=True)
class Suite:
    runner: Literal["pytest", "npm", "make", "configured"]
    command: str
    report: str | None = None
    """A glob for the JUnit files that the command leaves in the repository."""
    node_test: bool = False
    """It uses node's own runner, and leaves the choice of reporter to us."""

    def command_for(self, files: Sequence[str]) -> str:
        """Only pytest can be narrowed to some files. Any other suite runs whole."""
        modules = [
            f"./{file}" if file.startswith(("-", "@")) else file
            for file in files
            if file.endswith(".py") and PurePosixPath(file).stem not in ("conftest", "__init__")
        ]
        if self.runner != "pytest" or not modules:
            return self.command
        return f"{self.command} {shlex.join(modules)}"

    def script(self, command: str, reports: Path) -> str:
        """The command, made to leave its results in `reports`."""
        if self.runner == "pytest":
            flags = "--continue-on-collection-errors --maxfail=0 -o junit_family=xunit1"
            return f"{command} {flags} --junitxml={shlex.quote(str(reports / 'pytest.xml'))}"
        log = shlex.quote(str(reports / TAP_FILE))
        # Not a pipeline: that would wait for a server that the tests leave running.
        return f"bash -e -c -- {shlex.quote(command)} >{log}; code=$?; cat {log}; exit $code"


def detect_suite(repository: Folder, config: TestsConfig) -> Suite | None:
    scripts = table(json_object(repository.text("package.json")), "scripts")
    every_script = " ".join(map(str, [config.command, *scripts.values()]))
    node_test = bool(re.search(r"--test(?![\w-])", every_script))
    node_test &= "--test-reporter" not in every_script
    if config.command is not None:
        suite = Suite("configured", config.command, config.report, node_test)
        return suite if config.command else None
    if _uses_pytest(repository):
        return Suite("pytest", PYTEST)
    if scripts.get("test") and "no test specified" not in str(scripts["test"]):
        return Suite("npm", "npm test", config.report, node_test)
    if any(_MAKE_TARGET.search(repository.text(name)) for name in MAKEFILES):
        return Suite("make", "make test", config.report)
    # Last, since a project in any language may hold a Python tool with tests of its own.
    is_python = any(map(repository.text, _PYTHON_MANIFESTS))
    return (
        Suite("pytest", PYTEST) if is_python and any(repository.root.glob("**/test_*.py")) else None
    )


def _uses_pytest(repository: Folder) -> bool:
    root = repository.root
    return (
        any((root / name).is_file() for name in ("pytest.ini", ".pytest.ini", "pytest.toml"))
        or "pytest" in repository.text("pyproject.toml")
        or "[tool:pytest]" in repository.text("setup.cfg")
        or "[pytest]" in repository.text("tox.ini")
        or any(
            any(root.glob(f"{folder}/{name}"))
            for folder in ("tests/**", "test/**", ".")
            if not (root / folder.removesuffix("/**")).is_symlink()
            for name in ("test_*.py", "*_test.py")
        )
    )
