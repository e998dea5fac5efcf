"""Python: pytest, unittest and Django's runner."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from cloud_agents.checkout.environment import Installer
from cloud_agents.checkout.manifests import ini, table, toml
from cloud_agents.checkout.recipe import Install, Project, RepoFiles, is_inside, relative
from cloud_agents.checkout.reports import Report
from cloud_agents.checkout.toolchain import RunContext, Toolchain
from cloud_agents.checkout.toolchains.python import detection
from cloud_agents.checkout.toolchains.python.additions import REQUIREMENTS_FILE
from cloud_agents.checkout.toolchains.python.candidates import NAME
from cloud_agents.checkout.toolchains.python.commands import whole_invocation
from cloud_agents.checkout.toolchains.python.install import (
    add_dependencies,
    install_python,
    rebuild,
)
from cloud_agents.checkout.toolchains.python.package import BUILD_FILES, LOCK_FILES, pytest_settings
from cloud_agents.checkout.toolchains.python.requirements import Wanted
from cloud_agents.checkout.toolchains.python.results import add_hooks, read_records

_CONFIG_FILE = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|(site|user)customize\.py|.*\.pyc|\.coveragerc"
)
_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"}
_MAIN_BLOCK = re.compile(r"^if __name__ *==.*(?:\n(?:[ \t\r#].*)?)*+\Z", re.MULTILINE)
_FAILING_TEST = """

import unittest


class Test{name}(unittest.TestCase):
    def test_{name}(self):
        self.assertEqual(1, 2)


"""


class Python(Toolchain):
    name = NAME
    suffixes = (".py", ".pyi", ".pyx", ".pxd")

    def detect(self, files: RepoFiles) -> Iterator[Project]:
        return detection.find_projects(files)

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install:
        """Always, since any script may call `python`."""
        return detection.install_for(files, path, script)

    async def install(self, install: Install, installer: Installer) -> None:
        wanted = Wanted.model_validate(install.options)
        await install_python(installer, install.path, wanted, runtime_only=install.runtime_only)

    async def add_dependencies(
        self, install: Install, installer: Installer, before: Mapping[str, str]
    ) -> Sequence[str]:
        wanted = Wanted.model_validate(install.options)
        return await add_dependencies(installer, install.path, wanted, before)

    async def build(self, install: Install, installer: Installer, changed: Sequence[str]) -> None:
        await rebuild(installer, install.path, Wanted.model_validate(install.options), changed)

    def instrument(self, run: RunContext) -> Mapping[str, str]:
        add_hooks(run)
        return {}

    def select(self, run: RunContext, files: Sequence[str]) -> str | None:
        folder, command = run.recipe.path, whole_invocation(run.recipe.command)
        modules = [
            relative(f, folder) for f in files if is_inside(f, folder) and _may_hold_tests(f)
        ]
        narrowed = command.narrowed(modules) if command and modules else None
        return str(narrowed) if narrowed else None

    def read_results(self, run: RunContext, output: str) -> Report | None:
        command = whole_invocation(run.recipe.command)
        is_due = command and command.runner != "script"
        return read_records(run.reports, output) or (Report() if is_due else None)

    def is_test_file(self, path: str) -> bool:
        return bool(detection.TEST_FILE.fullmatch(path))

    def is_manifest(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        return name in (*BUILD_FILES, *LOCK_FILES, "Pipfile") or bool(
            "requirements" in path and REQUIREMENTS_FILE.fullmatch(path)
        )

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        file = PurePosixPath(path)
        if file.name in ("pyproject.toml", "setup.cfg", "tox.ini"):
            return _pytest_settings(file, before) != _pytest_settings(file, after)
        # The suffix is also that of PyTorch's weights, which are binary.
        if file.suffix == ".pth" and b"\0" not in (after or before or b""):
            return True
        return bool(_CONFIG_FILE.fullmatch(file.name)) or (before is None and _shadows_runner(file))

    def failing_test(self, name: str, beside: str, source: str) -> tuple[str, str] | None:
        """A `TestCase` in the same file, which every runner finds, whatever names it looks for."""
        if not _may_hold_tests(beside):
            return None
        main = _MAIN_BLOCK.search(source)
        at = main.start() if main else len(source)
        return beside, source[:at] + _FAILING_TEST.format(name=name) + source[at:]


def _may_hold_tests(path: str) -> bool:
    return path.endswith(".py") and PurePosixPath(path).stem not in ("conftest", "__init__")


def _pytest_settings(file: PurePosixPath, data: bytes | None) -> object:
    text = (data or b"").decode("utf-8-sig", "replace")
    if file.suffix == ".toml":
        plugins = table(toml(text), "project", "entry-points", "pytest11")
    else:
        plugins = table(ini(text), "options.entry_points").get("pytest11", {})
    return pytest_settings(file.name, text), plugins


def _shadows_runner(file: PurePosixPath) -> bool:
    """`python -m pytest` looks in the repository before the standard library and its packages."""
    top, *rest = file.parts[1:] if file.parts[0] == "src" and file.parts[1:] else file.parts
    if rest and top.endswith((".dist-info", ".egg-info")):
        return rest == ["entry_points.txt"]  # where pytest finds plugins
    if rest not in ([], ["__init__.py"]) or file.suffix not in (".py", ".so"):
        return False
    name = top.partition(".")[0]
    return name in {*_RUNNER_MODULES, *sys.stdlib_module_names, "sitecustomize"} - {"test"}
