"""Finds a repository's Python projects, and which of them use each other."""

import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatch

from cloud_agents.checkout.manifests import strings
from cloud_agents.checkout.recipe import ROOT, Install, Project, RepoFiles, is_inside, parent
from cloud_agents.checkout.scripts import ci_jobs
from cloud_agents.checkout.toolchains.python.candidates import NAME, Candidates
from cloud_agents.checkout.toolchains.python.package import BUILD_FILES, PythonPackage
from cloud_agents.checkout.toolchains.python.requirements import Wanted

TEST_FILE = re.compile(
    r"(?:.*/)?(test_[^/]*|tests?|[^/]*_test|tests?/(tests_[^/]*|[^/]*_tests))\.py"
)

_SIDE_FOLDER = re.compile(r"(\.\w+|docs?|examples?|samples?|scripts|tools|bench\w*)/|.*docker.*/")
_APPLICATION_FILES = ("requirements.txt", "Pipfile", "manage.py")


def find_projects(files: RepoFiles) -> Iterator[Project]:
    packages = _packages(files)
    tests: dict[str, list[str]] = {folder: [] for folder in packages}
    for path in sorted(p for p in files.paths if "test" in p and TEST_FILE.fullmatch(p)):
        tests[_owner(path, packages)].append(path)
    tested = [folder for folder in packages if _has_suite(packages[folder], tests)]
    jobs = ci_jobs(files) if tested else []
    for folder, package in packages.items():
        if folder not in tested:
            if folder != ROOT:
                yield Project(path=folder, toolchain=NAME, recipes=())
            continue
        inner = [other for other in tested if other != folder and is_inside(other, folder)]
        recipes = Candidates(files, package, packages, tests[folder], inner).recipes(jobs)
        options = (recipe.installs[0].options for recipe in recipes)
        used = {path for option in options for path in Wanted.model_validate(option).projects}
        # The root holds every project, so only the files that they share are named.
        shared = [f"{package.workspace.path}/uv.lock".removeprefix("./")]
        used |= set(shared) if package.workspace is not package else set()
        depends_on = tuple(sorted(used - {folder}))
        yield Project(path=folder, toolchain=NAME, recipes=recipes, depends_on=depends_on)


def install_for(files: RepoFiles, path: str, script: str) -> Install:
    return Candidates(files, PythonPackage(files.text, path), _packages(files)).install_for(script)


def _packages(files: RepoFiles) -> dict[str, PythonPackage]:
    """By folder, the root first. Inside another project, it takes a name to be one."""
    packages = {ROOT: PythonPackage(files.text, ROOT)}
    members = strings(packages[ROOT].tool("uv", "workspace").get("members"))
    listed = [
        folder
        for folder in map(parent, files.named("pyproject.toml"))
        if any(fnmatch(folder, m) and folder.count("/") == m.count("/") for m in members)
    ]
    for folder in sorted({*files.project_folders(*BUILD_FILES, *_APPLICATION_FILES), *listed}):
        package, outer = PythonPackage(files.text, folder), packages[_owner(folder, packages)]
        if package.is_named or (_is_application(package) and not _is_project(outer)):
            packages[folder] = package
    return packages


def _owner(path: str, folders: Collection[str]) -> str:
    while (path := parent(path)) not in folders:
        pass
    return path


def _is_application(package: PythonPackage) -> bool:
    return any(map(package.text, _APPLICATION_FILES))


def _is_project(package: PythonPackage) -> bool:
    return package.is_named or _is_application(package)


def _has_suite(package: PythonPackage, tests: dict[str, list[str]]) -> bool:
    if not (own := tests[package.path]):
        # Its runner may be set up before it has a test, or look for other names.
        is_set_up = "pytest" in package.text("pyproject.toml") or package.configures_pytest
        return is_set_up and not any(tests.values())
    has_parts = any(tests[other] for other in tests if other != ROOT)
    if package.path == ROOT and has_parts and all(map(_SIDE_FOLDER.match, own)):
        return False  # the root of a monorepo, with the tests of its scripts or samples
    return (
        _is_project(package)
        or package.configures_pytest
        or any(map(package.text, (*BUILD_FILES, "tox.ini")))
        or any("/" not in path or path.startswith(("tests/", "test/")) for path in own)
    )
