"""A repository's `package.json` files, its workspaces, and the tool versions that they ask for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel

from cloud_agents.checkout.manifests import items, json_object, strings, table, toml, yaml_table
from cloud_agents.checkout.recipe import ROOT, RepoFiles, is_inside, join, parent, relative
from cloud_agents.checkout.scripts import CiJob

MANIFEST = "package.json"
DEPENDENCY_KEYS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
TEST_SCRIPTS = (
    "test", "test:unit", "test-unit", "unit", "test:node", "test-node", "tests-only", "test:run",
    "test:ci", "test-ci", "tests", "test:lib", "test:spec", "jest", "vitest", "mocha",
)  # fmt: skip
INSTALL_EVENTS = ("install", "postinstall", "prepare")
LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}

_VERSION_RANGE = re.compile(r"[\d^~<>=][\w^~<>=|*. -]{0,100}")
_LTS = {"erbium": "12", "fermium": "14", "gallium": "16", "hydrogen": "18", "iron": "20"}
_LTS |= {"jod": "22", "krypton": "24", "*": ">=22"}


class Options(BaseModel, frozen=True):
    """Of an `Install`."""

    manager: str = "npm"
    manager_version: str = ""
    """Empty for the npm that comes with Node."""
    node: tuple[str, ...] = ()
    """Version ranges. Where they disagree, the earlier one counts."""
    ci_node: str = ""
    """The range that CI uses, which is followed if it can be."""
    members: tuple[str, ...] = ()
    """The workspace's packages, relative to its root."""
    complete: bool = False
    """Install scripts have the network, its own run even if they build, and no tool is left out."""


@dataclass(frozen=True, eq=False)
class NodePackage:
    files: RepoFiles
    path: str

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return json_object(self.text(MANIFEST))

    @property
    def scripts(self) -> dict[str, str]:
        return scripts_of(self.manifest)

    @property
    def dependencies(self) -> dict[str, str]:
        return dependencies_of(self.manifest)

    def text(self, name: str) -> str:
        return self.files.text(self.path, name)

    def has(self, name: str) -> bool:
        return join(self.path, name) in self.files

    @cached_property
    def members(self) -> list["NodePackage"]:
        listed = self.manifest.get("workspaces")
        patterns = strings(yaml_table(self.text("pnpm-workspace.yaml")).get("packages"))
        patterns = patterns or strings(listed) or strings(table(listed).get("packages"))
        wanted = [_glob(pattern) for pattern in patterns if not pattern.startswith("!")]
        unwanted = [_glob(pattern[1:]) for pattern in patterns if pattern.startswith("!")]
        folders = sorted(map(parent, self.files.named(MANIFEST))) if patterns else []
        return [
            NodePackage(self.files, folder)
            for folder in folders
            if folder != self.path and is_inside(folder, self.path)
            if "node_modules" not in (name := f"{relative(folder, self.path)}/")
            if any(p.fullmatch(name) for p in wanted)
            and not any(p.fullmatch(name) for p in unwanted)
        ]

    def options(self, jobs: list[CiJob]) -> Options:
        """For the root of a workspace, or a package that is in none."""
        manager, version = self._manager(jobs)
        node = [*self._node_pins(), table(self.manifest, "engines").get("node")]
        if manager == "pnpm" and re.match(r"\D*(1[1-9]|[2-9]\d)", version):
            node.insert(0, ">=22.13")
        return Options(
            manager=manager,
            manager_version=version,
            node=tuple(filter(None, map(_as_range, node))),
            ci_node=_ci_node(jobs),
            members=tuple(relative(member.path, self.path) for member in self.members),
        )

    def _manager(self, jobs: list[CiJob]) -> tuple[str, str]:
        name, _, version = str(self.manifest.get("packageManager")).lstrip("^").partition("@")
        stated = [(name, version.partition("+")[0]), *self._dev_engines("packageManager")]
        locked = [manager for lock, manager in LOCKS.items() if self.has(lock)]
        if len(set(locked)) > 1:  # one of them is left over
            commands = "\n".join(step.script for job in jobs for step in job.steps)
            locked.sort(key=lambda manager: not re.search(rf"\b{manager}\b", commands))
        implied = ["pnpm"] * self.has("pnpm-workspace.yaml") + ["yarn"] * self.has(".yarnrc.yml")
        called = re.findall(r"\b(pnpm|yarn) ", self.scripts.get("test", ""))
        names = [*(name for name, _ in stated), *locked, *implied, *called, "npm"]
        manager = next(name for name in names if name in LOCKS.values())
        versions = [version for name, version in stated if name == manager]
        versions += [table(self.manifest, "volta").get(manager), self._locked_with(manager)]
        return manager, next(filter(None, map(_as_range, versions)), "")

    def _locked_with(self, manager: str) -> str:
        """A version of the manager that reads the lock file."""
        if manager == "pnpm":
            found = re.search(r"lockfileVersion: ['\"]?([\d.]+)", self.text("pnpm-lock.yaml"))
            known = {"5.3": "6", "5.4": "7", "6.0": "8", "6.1": "8"}
            newer = re.search("^allowBuilds:", self.text("pnpm-workspace.yaml"), re.MULTILINE)
            return known.get(found[1] if found else "", "11" if newer else "10")
        if manager == "yarn":
            if found := re.search(r"yarnPath:.*yarn-([\d.]+)\.c?js", self.text(".yarnrc.yml")):
                return found[1]
            if found := re.search(r"__metadata:\s+version: (\d{1,3})", self.text("yarn.lock")):
                return "4" if int(found[1]) > 6 else "3"
            return "4" if self.has(".yarnrc.yml") and not self.has("yarn.lock") else "1"
        return ""

    def _dev_engines(self, key: str) -> list[tuple[str, Any]]:
        value = table(self.manifest, "devEngines").get(key)
        engines = map(table, items(value) or [value])
        return [(str(engine.get("name")), engine.get("version")) for engine in engines]

    def _node_pins(self) -> Iterator[object]:
        yield from (version for name, version in self._dev_engines("runtime") if name == "node")
        yield table(self.manifest, "volta").get("node")
        for folder in dict.fromkeys([self.path, *map(str, PurePosixPath(self.path).parents), ROOT]):
            for name in (".nvmrc", ".node-version"):
                yield re.sub("#.*", "", self.files.text(folder, name))
            yield from re.findall(
                r"(?m)^node(?:js)?\s+(\S+)", self.files.text(folder, ".tool-versions")
            )
            yield table(toml(self.files.text(folder, "mise.toml")), "tools").get("node")


def workspace_around(files: RepoFiles, path: str) -> NodePackage | None:
    """The package to install for commands in this folder: the nearest, or its workspace's root."""
    folders = [path, *map(str, PurePosixPath(path).parents)]
    around = [NodePackage(files, folder) for folder in folders if join(folder, MANIFEST) in files]
    roots = (p for p in around[1:] if any(member.path == around[0].path for member in p.members))
    return next(roots, around[0] if around else None)


def scripts_of(manifest: dict[str, Any]) -> dict[str, str]:
    return {name: s for name, s in table(manifest, "scripts").items() if isinstance(s, str)}


def dependencies_of(manifest: dict[str, Any]) -> dict[str, str]:
    keys = reversed(DEPENDENCY_KEYS)
    return {name: str(spec) for key in keys for name, spec in table(manifest, key).items()}


def _as_range(value: object) -> str:
    text = value.strip().lower().removeprefix("v") if isinstance(value, str) else ""
    text = _LTS.get(text.removeprefix("lts/"), "") if text.startswith("lts/") else text
    return text if _VERSION_RANGE.fullmatch(text) else ""


def _ci_node(jobs: list[CiJob]) -> str:
    """No older than the oldest that CI uses."""
    used = [job.inputs.get("node-version", "") for job in jobs]
    used += [v for job in jobs for key, row in job.matrix.items() if "node" in key for v in row]
    found = (re.match(r"\D*(\d\d)\b", _as_range(version)) for version in used)
    return min((f">={version[1]}" for version in found if version), default="")


def _glob(pattern: str) -> re.Pattern[str]:
    """Matches a folder's path with a slash at its end."""
    parts = (
        "(?:[^/]+/)*" if part == "**" else re.sub(r"(\\\*)+", "[^/]*", re.escape(part)) + "/"
        for part in re.sub(r"(\*\*/)+", "**/", join(pattern)).split("/")
    )
    return re.compile("".join(parts))
