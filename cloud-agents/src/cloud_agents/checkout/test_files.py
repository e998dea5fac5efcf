"""Which of a repository's files are tests, and which decide how the tests are run."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from cloud_agents.checkout.manifests import toml
from cloud_agents.checkout.recipe import Recipe, join
from cloud_agents.checkout.scripts import MAKEFILES
from cloud_agents.checkout.toolchains import TOOLCHAINS
from cloud_agents.repo_config import CONFIG_FILE

_TEST_FOLDERS = {
    "test", "tests", "__tests__", "__snapshots__", "__mocks__", "__fixtures__", "testdata",
    "test_data", "spec",
}  # fmt: skip
_MAYBE_TEST_FOLDER = re.compile(r"testing|test_?suite|test_?cases|\w+_test(s|cases)|e2e|specs")
# In languages that have no toolchain here.
_TEST_FILE = re.compile(r".*_(test|spec)\.\w+|.*Tests?\.(kt|cs|php|swift)|test_.*\.(c|cpp|sh|rb)")
_NOT_CODE = (".md", ".rst", ".txt", ".json", ".yml", ".yaml", ".toml", ".xml", ".csv", ".html")


class TestFiles:
    __test__ = False  # not a test class, whatever pytest makes of the name

    def __init__(self, base: Collection[str]) -> None:
        # Folders such as `testing/` hold tests in one project, and a library in another.
        tops = {path.partition("/")[0] for path in base if "/" in path and looks_like_test(path)}
        self._folders = set(filter(_MAYBE_TEST_FOLDER.fullmatch, tops))

    def is_test(self, path: str) -> bool:
        """Whether the file is a test, or a helper or data for one."""
        *folders, name = path.split("/")
        return (
            looks_like_test(path)
            or name == "conftest.py"
            or name.endswith(".snap")
            or not _TEST_FOLDERS.isdisjoint(folders)
            or path.partition("/")[0] in self._folders
        )


def looks_like_test(path: str) -> bool:
    """Whether the file's name says that a runner should find tests in it."""
    lowered = path.lower()
    if ("test" not in lowered and "spec" not in lowered) or lowered.endswith(_NOT_CODE):
        return False
    return bool(_TEST_FILE.fullmatch(path.rpartition("/")[2])) or any(
        toolchain.is_test_file(path) for toolchain in TOOLCHAINS.values()
    )


def is_manifest(path: str) -> bool:
    return any(toolchain.is_manifest(path) for toolchain in TOOLCHAINS.values())


def changes_test_config(
    path: str, before: bytes | None, after: bytes | None, recipes: Iterable[Recipe]
) -> bool:
    if before == after:
        return False
    if path == CONFIG_FILE:
        # All of it, since a part that cannot be read stops every later task.
        old, new = ((data or b"").decode("utf-8-sig", "replace") for data in (before, after))
        return (toml(old) or old.strip()) != (toml(new) or new.strip())
    return any(_runs(recipe, path) for recipe in recipes) or any(
        toolchain.changes_test_config(path, before, after) for toolchain in TOOLCHAINS.values()
    )


def _runs(recipe: Recipe, path: str) -> bool:
    """Whether the command runs this Makefile or script, other than as a test."""
    words, file = re.split(r"[\s;&|\"']+", recipe.command), PurePosixPath(path)
    if "make" in words and (file.name in MAKEFILES or file.suffix == ".mk"):
        return True
    return any(join(recipe.path, word) == path for word in words) and not looks_like_test(path)
