"""Thin Python environments: the repository's own projects, over dependencies in the cache."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from email import message_from_string
from pathlib import Path

from packaging.utils import canonicalize_name

from cloud_agents.checkout.recipe import ROOT
from cloud_agents.checkout.run_dirs import RunDirs
from cloud_agents.checkout.toolchains.python.interpreters import Interpreter
from cloud_agents.checkout.toolchains.python.package import Metadata, holds
from cloud_agents.checkout.toolchains.python.requirements import parsed
from cloud_agents.checkout.toolchains.python.results import HOOKS_PACKAGE
from cloud_agents.sandbox.files import FileRefused, Folder


@dataclass(frozen=True)
class Venv:
    dirs: RunDirs
    project: str
    python: Interpreter

    @property
    def root(self) -> Path:
        return self.dirs.env / self._name

    def create(self, uv: Path) -> None:
        (self.dirs.env / self._site_packages).mkdir(parents=True)
        (self.root / "bin").mkdir()
        for name in ("python", "python3", f"python{self.python.short_version}"):
            (self.root / "bin" / name).symlink_to(self.python.program)
        (self.root / "bin/uv").symlink_to(uv)
        (self.root / "pyvenv.cfg").write_text(
            f"home = {self.python.program.parent}\n"
            f"include-system-site-packages = false\nversion = {self.python.version}\n"
        )

    def use_sources(self, folders: Iterable[Path]) -> None:
        self._write_pth("_source", "".join(f"{folder}\n" for folder in folders))

    def use_packages(self, name: str, packages: Path | None) -> None:
        """Put a folder of packages behind the environment's own, in the order of their names."""
        line = f"import site; site.addsitedir({str(packages)!a})\n" if packages else ""
        self._write_pth(f"~{name}", line)
        if packages:
            self._add_programs(packages)

    def installed_projects(self) -> Iterator[Metadata]:
        for name in _names(self.dirs.env, self._site_packages):
            if not name.endswith(".dist-info"):
                continue
            text = Folder(self.dirs.env).text(f"{self._site_packages}/{name}/METADATA")
            metadata = message_from_string(text)
            lines = metadata.get_all("Requires-Dist", [])
            extras = map(canonicalize_name, metadata.get_all("Provides-Extra", []))
            yield Metadata(
                canonicalize_name(metadata.get("Name", "")),
                list(self._needed(lines, "")),
                {extra: list(self._needed(lines, extra)) for extra in extras},
            )

    def has_copy_of(self, paths: Iterable[str]) -> bool:
        """Even for an editable install, a backend copies some files. Names are all that is left."""
        site, names, folders = self.dirs.env / self._site_packages, set(), set()
        for top in _names(self.dirs.env, self._site_packages):
            if not top.endswith(".dist-info") and top != HOOKS_PACKAGE:
                names.add(top)
                for folder, _, files in os.walk(site / top):
                    names.update(files)
                    folders.add(Path(folder).name)
        names.update(_names(self.dirs.env, f"{self._name}/bin"))
        return any(file.name in names or file.parent.name in folders for file in map(Path, paths))

    @property
    def _name(self) -> str:
        digest = hashlib.sha256(os.fsencode(self.project)).hexdigest()
        return "python" if self.project == ROOT else f"python-{digest[:8]}"

    @property
    def _site_packages(self) -> str:
        return f"{self._name}/lib/python{self.python.short_version}/site-packages"

    def _write_pth(self, name: str, text: str) -> None:
        Folder(self.dirs.env).write(f"{self._site_packages}/{name}.pth", os.fsencode(text))

    def _add_programs(self, packages: Path) -> None:
        """The packages' scripts, made to run in this environment."""
        programs = self.root / "bin"
        if programs.resolve() != programs or not programs.is_dir():
            return
        for name in _names(packages, "bin"):
            if os.path.lexists(programs / name):
                continue
            try:
                script = Folder(packages).read(f"bin/{name}")
            except FileRefused:  # too large for a script
                script = b""
            if script.startswith(b"#!"):
                old, new = os.fsencode(self.python.program), os.fsencode(programs / "python")
                Folder(self.dirs.env).write(f"{self._name}/bin/{name}", script.replace(old, new, 1))
                (programs / name).chmod(0o755)
            else:
                (programs / name).symlink_to(packages / "bin" / name)

    def _needed(self, lines: list[str], extra: str) -> Iterator[str]:
        for line in lines:
            if not ((requirement := parsed(line)) and requirement.marker):
                yield line
            elif holds(str(requirement.marker), {**self.python.markers, "extra": extra}):
                requirement.marker = None
                yield str(requirement)


def versions_in(packages: Path) -> dict[str, str]:
    """Of the packages in a folder, by name."""
    names = (name for name in _names(packages, ".") if name.endswith(".dist-info"))
    parts = (name.removesuffix(".dist-info").rpartition("-") for name in names)
    return {canonicalize_name(name): version for name, _, version in parts}


def _names(root: Path, folder: str) -> list[str]:
    real = Path(os.path.realpath(root / folder))
    inside = real.is_relative_to(root) and real.is_dir()
    return sorted(path.name for path in real.iterdir()) if inside else []
