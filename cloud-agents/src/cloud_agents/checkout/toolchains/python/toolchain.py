"""Python: finds a project's tests, and runs them with pytest."""

import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from cloud_agents.checkout.environment import Installer
from cloud_agents.checkout.manifests import ini, strings, table, toml
from cloud_agents.checkout.recipe import ROOT, Install, Project, Recipe, RepoFiles
from cloud_agents.checkout.reports import Report, junit_files
from cloud_agents.checkout.toolchain import RunContext, Toolchain
from cloud_agents.checkout.toolchains.python.install import install_python

_PYTEST = "python3 -m pytest -q"
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
_TEST_FILE = re.compile(r"(test_.*|tests?|.*_test)\.py")
_CONFIG_FILE = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|(site|user)customize\.py|.*\.pyc|\.coveragerc"
)
_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"}


class Python(Toolchain):
    name = "python"
    suffixes = (".py", ".pyi", ".pyx", ".pxd")

    def detect(self, files: RepoFiles) -> Iterator[Project]:
        tests = [path for path in files.paths if self.is_test_file(path)]
        if (
            any(name in files for name in ("pytest.ini", ".pytest.ini", "pytest.toml"))
            or "pytest" in files.text("pyproject.toml")
            or "[tool:pytest]" in files.text("setup.cfg")
            or "[pytest]" in files.text("tox.ini")
            or any("/" not in path or path.startswith(("tests/", "test/")) for path in tests)
            or (tests and any(name in files for name in _MANIFESTS))
        ):
            install = self.install_for(files, ROOT, _PYTEST)
            recipe = Recipe(source="its files", installs=(install,), command=_PYTEST)
            yield Project(path=ROOT, toolchain=self.name, recipes=(recipe,))

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install:
        """Always, since any script may call `python`."""
        tools = ["pytest"] * ("pytest" in script)
        tools += ["pip"] * bool(re.search(r"(?<!uv )\bpip3?\b", script))
        return Install(toolchain=self.name, options={"tools": [*tools]})

    async def install(self, install: Install, installer: Installer) -> None:
        tools = strings(install.options["tools"])
        await install_python(installer, tools, runtime_only=install.runtime_only)

    def instrument(self, run: RunContext) -> Mapping[str, str]:
        if run.recipe.command != _PYTEST:
            return {}
        report = shlex.quote(str(run.reports / "pytest.xml"))
        flags = "--continue-on-collection-errors --maxfail=0 -o junit_family=xunit1"
        return {"PYTEST_ADDOPTS": f"{flags} --junitxml={report}"}

    def select(self, run: RunContext, files: Sequence[str]) -> str | None:
        modules = [
            f"./{file}" if file.startswith(("-", "@")) else file
            for file in files
            if file.endswith(".py") and PurePosixPath(file).stem not in ("conftest", "__init__")
        ]
        return (
            f"{_PYTEST} {shlex.join(modules)}"
            if modules and run.recipe.command == _PYTEST
            else None
        )

    def read_results(self, run: RunContext, output: str) -> Report | None:
        if run.recipe.command != _PYTEST:
            return None
        return junit_files(run.reports, "pytest.xml") or Report()

    def is_test_file(self, path: str) -> bool:
        return bool(_TEST_FILE.fullmatch(path.rpartition("/")[2]))

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        file = PurePosixPath(path)
        if file.name in ("pyproject.toml", "setup.cfg", "tox.ini"):
            return _pytest_settings(file, before) != _pytest_settings(file, after)
        # The suffix is also that of PyTorch's weights, which are binary.
        if file.suffix == ".pth" and b"\0" not in (after or before or b""):
            return True
        return bool(_CONFIG_FILE.fullmatch(file.name)) or (before is None and _shadows_runner(file))


def _pytest_settings(file: PurePosixPath, data: bytes | None) -> object:
    text = (data or b"").decode("utf-8-sig", "replace")
    if file.suffix != ".toml":
        return {name: keys for name, keys in ini(text).items() if name in ("pytest", "tool:pytest")}
    project = toml(text)
    return table(project, "tool", "pytest"), table(project, "project", "entry-points", "pytest11")


def _shadows_runner(file: PurePosixPath) -> bool:
    """`python -m pytest` looks in the repository before the standard library and its packages."""
    top, *rest = file.parts[1:] if file.parts[0] == "src" and file.parts[1:] else file.parts
    if rest and top.endswith((".dist-info", ".egg-info")):
        return rest == ["entry_points.txt"]  # where pytest finds plugins
    if rest not in ([], ["__init__.py"]) or file.suffix not in (".py", ".so"):
        return False
    name = top.partition(".")[0]
    return name in {*_RUNNER_MODULES, *sys.stdlib_module_names, "sitecustomize"} - {"test"}
