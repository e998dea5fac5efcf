"""A Makefile's `test` or `check` target. Other toolchains install for it, and read its results."""

from collections.abc import Iterator

from cloud_agents.checkout.environment import Installer
from cloud_agents.checkout.recipe import ROOT, Install, Project, Recipe, RepoFiles
from cloud_agents.checkout.scripts import make_target
from cloud_agents.checkout.toolchain import Toolchain


class Make(Toolchain):
    name = "make"
    suffixes = (".c", ".h", ".cc", ".cpp", ".hpp", ".sh", ".mk")

    def detect(self, files: RepoFiles) -> Iterator[Project]:
        targets = [name for name in ("test", "check") if make_target(files, ROOT, name) is not None]
        if targets:
            recipe = Recipe(source="the Makefile", command=f"make {targets[0]}")
            yield Project(path=ROOT, toolchain=self.name, recipes=(recipe,))

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install | None:
        return None

    async def install(self, install: Install, installer: Installer) -> None:
        """make needs nothing of its own."""
