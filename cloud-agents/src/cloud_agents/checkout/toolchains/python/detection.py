"""Finds a repository's Python projects, and the ways to install and test each."""

import re
from collections.abc import Iterator

from cloud_agents.checkout.manifests import ini, table
from cloud_agents.checkout.recipe import ROOT, Install, Project, Recipe, RepoFiles
from cloud_agents.checkout.toolchains.python.commands import PYTEST
from cloud_agents.checkout.toolchains.python.interpreters import PythonRequest
from cloud_agents.checkout.toolchains.python.package import BUILD_FILES, Package
from cloud_agents.checkout.toolchains.python.requirements import (
    DEV_NAMES,
    TEST_NAMES,
    Wanted,
    parsed,
)

NAME = "python"
TEST_FILE = re.compile(r"(?:.*/)?(test_[^/]*|tests?|[^/]*_test)\.py")


def find_projects(files: RepoFiles) -> Iterator[Project]:
    tests = list(filter(TEST_FILE.fullmatch, files.paths))
    if (
        any(name in files for name in ("pytest.ini", ".pytest.ini", "pytest.toml"))
        or "pytest" in files.text("pyproject.toml")
        or "[tool:pytest]" in files.text("setup.cfg")
        or "[pytest]" in files.text("tox.ini")
        or any("/" not in path or path.startswith(("tests/", "test/")) for path in tests)
        or (tests and any(name in files for name in (*BUILD_FILES, "requirements.txt")))
    ):
        install = install_for(files, ROOT, str(PYTEST))
        recipe = Recipe(source="its files", installs=(install,), command=str(PYTEST))
        yield Project(path=ROOT, toolchain=NAME, recipes=(recipe,))


def install_for(files: RepoFiles, path: str, script: str) -> Install:
    package = Package(files.text, path)
    wanted = Wanted(python=PythonRequest(requires=package.requires_python))
    wanted.tools += ["pytest"] * ("pytest" in script)
    wanted.tools += ["pip"] * bool(re.search(r"(?<!uv )\bpip3?\b", script))
    wanted.add_project(package)
    wanted.add_lines(package, ["-r requirements.txt", "-r requirements/base.txt"])
    if not wanted.add_named_lists(package, TEST_NAMES):
        wanted.add_named_lists(package, DEV_NAMES)
    deps = table(ini(package.text("tox.ini")), "testenv").get("deps", "").splitlines()
    wanted.add_lines(package, filter(parsed, deps))
    return Install(toolchain=NAME, path=path, options=wanted.model_dump())
