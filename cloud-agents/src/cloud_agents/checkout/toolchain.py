"""What the checkout needs to know of a language. A new one implements `Toolchain`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cloud_agents.checkout.environment import Installer
from cloud_agents.checkout.recipe import Install, Project, Recipe, RepoFiles
from cloud_agents.checkout.reports import Report
from cloud_agents.checkout.run_dirs import RunDirs
from cloud_agents.sandbox.files import Folder


@dataclass(frozen=True)
class RunContext:
    """One run of a recipe. The code under test can write all of its folders."""

    recipe: Recipe
    install: Install
    dirs: RunDirs

    @property
    def files(self) -> Folder:
        return Folder(self.dirs.tree)

    @property
    def reports(self) -> Path:
        """Empty when the run begins."""
        return self.dirs.reports


class Toolchain(Protocol):
    """Paths are relative to the repository's root. Methods that are not async run in a thread."""

    name: str
    suffixes: tuple[str, ...]
    """Of its source files. They decide which of several projects in one folder a change affects."""

    def detect(self, files: RepoFiles) -> Iterable[Project]:
        """Its projects in the base commit, each with its candidate recipes."""

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install | None:
        """What to install for commands that it did not choose, such as `make test`, if anything."""

    async def install(self, install: Install, installer: Installer) -> None:
        """Install the base's dependencies, and build what is worth keeping between runs.

        Raises `SetupFailed`. All that it leaves in the tree, `home` and `env` is cached.
        """

    async def add_dependencies(
        self, install: Install, installer: Installer, before: Mapping[str, str]
    ) -> Sequence[str]:
        """Install and name the dependencies that a change adds or moves to another version.

        `before` has the base's text of each changed manifest. `installer.run` is offline here.
        Only `installer.cached` has the network, and must run no code of the change or a package.
        """
        return ()

    async def build(self, install: Install, installer: Installer, changed: Sequence[str]) -> None:
        """Rebuild, offline, what the changed files affect and the test command would not."""
        return

    def instrument(self, run: RunContext) -> Mapping[str, str]:
        """Make its test runners leave results, however the command calls them. Gives variables."""
        return {}

    def select(self, run: RunContext, files: Sequence[str]) -> str | None:
        """The recipe's command, narrowed to these test files. None if it cannot be."""
        return None

    def read_results(self, run: RunContext, output: str) -> Report | None:
        """None if none of its runners ran. An id is the same in every run, narrowed or not."""
        return None

    def is_test_file(self, path: str) -> bool:
        """Whether its runners look for tests in a file of this name."""
        return False

    def is_manifest(self, path: str) -> bool:
        """Whether the file lists or locks dependencies."""
        return False

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        """Whether the edit changes which tests run, or how. None stands for an absent file."""
        return False

    def with_tests_from(self, path: str, code: bytes | None, tests: bytes | None) -> bytes | None:
        """One version's code with another's tests, for a file that holds both. Otherwise None."""
        return None

    def failing_test(self, name: str, beside: str, source: str) -> tuple[str, str] | None:
        """A path and its content: a test that must fail, and that runs whenever `beside` does.

        `name` is of lower-case letters, and is part of the test's id. `source` is `beside`'s text.
        """
        return None
