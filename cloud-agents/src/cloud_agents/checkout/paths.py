"""Which of a repository's files are tests, and which decide how the tests are run."""

import re
import sys
from collections.abc import Callable
from pathlib import PurePosixPath

from cloud_agents.checkout.manifests import ini, json_object, table, toml
from cloud_agents.checkout.suite import MAKEFILES, Suite
from cloud_agents.repo_config import CONFIG_FILE

_TEST_FOLDERS = {
    "test", "tests", "__tests__", "__snapshots__", "__mocks__", "__fixtures__", "testdata",
    "test_data", "spec",
}  # fmt: skip
_MAYBE_TEST_FOLDER = re.compile(r"testing|test_?suite|test_?cases|\w+_test(s|cases)|e2e|specs")
_TEST_FILE = re.compile(
    r"(test_.*|tests?|conftest)\.py|.*_(test|spec)\.\w+|test([-_].*)?\.[cm]?[jt]sx?"
    r"|.*[.-](test|spec)\.[cm]?[jt]sx?(\.snap)?|.*Tests?\.(java|kt|cs|php|swift)|test_.*\.(c|cpp|sh)"
)
_CONFIG_FILE = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|(site|user)customize\.py|.*\.pyc|\.npmrc|\.taprc"
    r"|\.mocharc(\..*)?|mocha\.opts|\.nycrc(\..*)?|\.c8rc(\..*)?|node\.config\.json"
    r"|(jest|vitest|vite|ava|karma)\.(config|conf|setup|workspace)\..*|\.coveragerc"
)
_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"}
_NPM_KEYS = ("jest", "mocha", "ava", "tap", "vitest", "nyc", "c8", "config")


def test_folders(base: frozenset[str]) -> frozenset[str]:
    """Folders such as `testing/`, which hold tests in one project and a library in another."""
    files = (PurePosixPath(path) for path in base if "test" in path)
    tops = {file.parts[0] for file in files if file.parts[1:] and _TEST_FILE.fullmatch(file.name)}
    return frozenset(top for top in tops if _MAYBE_TEST_FOLDER.fullmatch(top))


def is_test(path: str, folders: frozenset[str]) -> bool:
    file = PurePosixPath(path)
    return (
        bool(_TEST_FILE.fullmatch(file.name))
        or not _TEST_FOLDERS.isdisjoint(file.parts[:-1])
        or path.partition("/")[0] in folders
    )


def changes_test_config(
    path: str, before: bytes | None, after: bytes | None, suite: Suite | None, base: frozenset[str]
) -> bool:
    """`base` holds the paths of the base commit's files."""
    if before == after:
        return False
    file = PurePosixPath(path)
    if part := _TEST_PARTS.get(file.name):
        old, new = ((data or b"").decode("utf-8-sig", errors="replace") for data in (before, after))
        return part(old) != part(new)
    # The name is also that of PyTorch's weights, which are binary.
    if file.suffix == ".pth" and b"\0" not in (after or before or b""):
        return True
    return (
        bool(_CONFIG_FILE.fullmatch(file.name))
        or "node_modules" in file.parts
        or (before is None and _shadows_runner(file, base))
        or (suite is not None and _is_runner(file, suite))
    )


def _shadows_runner(file: PurePosixPath, base: frozenset[str]) -> bool:
    """`python -m pytest` looks in the repository before the standard library and its packages."""
    top, *rest = file.parts[1:] if file.parts[0] == "src" and file.parts[1:] else file.parts
    if rest and top.endswith((".dist-info", ".egg-info")):
        return rest == ["entry_points.txt"]  # where pytest finds plugins
    if rest not in ([], ["__init__.py"], ["__main__.py"]) or file.suffix not in (".py", ".so"):
        return False
    name = top.partition(".")[0]
    if rest and str(file.with_name("__init__.py")) in base:
        return False
    return name in {*_RUNNER_MODULES, *sys.stdlib_module_names, "sitecustomize"} - {"test"}


def _is_runner(file: PurePosixPath, suite: Suite) -> bool:
    words = re.split(r"[\s;&|\"']+", suite.command)
    if "make" in words and (file.name in MAKEFILES or file.suffix == ".mk"):
        return True
    # A script that the command names, unless it is the tests themselves.
    named = str(file) in words or f"./{file}" in words
    return suite.runner == "configured" and named and not _TEST_FILE.fullmatch(file.name)


def _of_pyproject(text: str) -> object:
    project = toml(text)
    return table(project, "tool", "pytest"), table(project, "project", "entry-points", "pytest11")


def _of_ini(text: str) -> object:
    return {name: keys for name, keys in ini(text).items() if name in ("pytest", "tool:pytest")}


def _of_package(text: str) -> object:
    package = json_object(text)
    scripts = {name: str(script) for name, script in table(package, "scripts").items()}
    reached = ["test"]
    for name in reached:
        words = re.findall(r"[\w:.*-]+", scripts.get(name, "").replace("npm:", ""))
        stems = tuple(word.partition("*")[0] for word in words if ":*" in word)
        reached += [
            other
            for other in scripts
            if other not in reached
            and (other in (f"pre{name}", f"post{name}", *words) or other.startswith(stems))
        ]
    return {name: scripts.get(name) for name in reached}, [package.get(key) for key in _NPM_KEYS]


_TEST_PARTS: dict[str, Callable[[str], object]] = {
    "pyproject.toml": _of_pyproject,
    "setup.cfg": _of_ini,
    "tox.ini": _of_ini,
    "package.json": _of_package,
    # Whole: the file is small, and a part of it that cannot be read stops every later task.
    CONFIG_FILE: lambda text: toml(text) or text.strip(),
}
