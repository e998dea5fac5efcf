"""The folders in which a repository's commands run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cloud_agents.sandbox.command import Command
from cloud_agents.sandbox.registries import RegistryConfig

# These hold in every repository, whichever toolchain starts the tool.
_ENV = {
    # Bytecode is checked by the second and the size, so a quick edit could leave it stale.
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",  # tests that are generated from a set keep their ids
}

KEPT = ("repo", "home", "env")
"""The folders in which set-up leaves its results."""


@dataclass(frozen=True)
class RunDirs:
    """Commands can write inside each of these folders, but cannot replace one, or write `root`."""

    root: Path

    @property
    def tree(self) -> Path:
        return self.root / "repo"

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def env(self) -> Path:
        """For what a toolchain keeps outside the tree, such as a virtual environment."""
        return self.root / "env"

    @property
    def tmp(self) -> Path:
        return self.root / "tmp"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def all(self) -> tuple[Path, ...]:
        return self.tree, self.home, self.env, self.tmp, self.reports

    def create(self) -> None:
        for folder in self.all:
            folder.mkdir(parents=True, exist_ok=True)

    def command(
        self,
        script: str,
        seconds: float,
        *,
        path: Sequence[Path] = (),
        readable: Sequence[Path] = (),
        writable: Sequence[Path] = (),
        env: Mapping[str, str] | None = None,
        network: RegistryConfig | None = None,
    ) -> Command:
        """It starts at the top of the tree."""
        folders = {"HOME": str(self.home), "TMPDIR": str(self.tmp)}
        return Command(
            script=script,
            folder=self.tree,
            seconds=seconds,
            writable=[*self.all, *writable],
            readable=[*readable, *(network.files if network else ())],
            env={**_ENV, **folders, **(network.env if network else {}), **(env or {})},
            path=[*path, self.home / ".local/bin"],
            network=network is not None,
        )
