"""What Cargo's manifests and lock files say, read without running Cargo."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from cloud_agents.checkout.manifests import items, strings, table, toml
from cloud_agents.checkout.recipe import ROOT, RepoFiles, join, parent

MANIFEST, LOCK = "Cargo.toml", "Cargo.lock"

_KINDS = ("dependencies", "dev-dependencies", "build-dependencies", "dev_dependencies")
_TARGET_FOLDERS = {"bin": "src/bin", "test": "tests", "bench": "benches", "example": "examples"}
_VERSION = re.compile(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?(-[\w.-]+)?")
_NAME = re.compile(r"\w[\w.+-]*")

Table = dict[str, Any]


def dependencies(manifest: Table) -> Iterator[tuple[str, Table]]:
    """Of every kind and platform, each under the name that the code uses."""
    platforms = table(manifest, "target").values()
    sections = [manifest, table(manifest, "workspace"), *platforms]
    lists = [table(section, kind) for section in sections for kind in _KINDS]
    lists += [table(manifest, "replace"), *map(table, table(manifest, "patch").values())]
    for listed in lists:
        for name, value in listed.items():
            yield name, value if isinstance(value, dict) else {"version": value}


def workspace_root(files: RepoFiles, path: str) -> str:
    """The package's own folder, if it is in no workspace."""
    folder = path
    while "workspace" not in (manifest := toml(files.text(folder, MANIFEST))):
        if folder == ROOT:
            return path
        folder = parent(folder)
    excluded = (join(folder, name) for name in strings(table(manifest, "workspace").get("exclude")))
    return path if any(f"{path}/".startswith(f"{name}/") for name in excluded) else folder


def local_dependencies(files: RepoFiles, path: str) -> list[str]:
    root = workspace_root(files, path)
    shared = table(toml(files.text(root, MANIFEST)), "workspace", "dependencies")
    folders = {join(root, MANIFEST), join(root, LOCK)} if root != path else set()
    for name, own in dependencies(toml(files.text(path, MANIFEST)) | {"workspace": {}}):
        base, source = (root, table(shared, name)) if own.get("workspace") else (path, own)
        if "path" in source:
            folders.add(join(base, str(source["path"])))
    return sorted(folders - {path})


def downloads(path: str, text: str) -> dict[str, str]:
    """The crates that a manifest or lock file needs, as `name@version`, and where each is from.

    The source is empty for a registry that Cargo's configuration names.
    """
    if path.endswith(LOCK):
        return {
            f"{p.get('name')}@{p.get('version')}": str(p["source"]).partition("git+")[2]
            for p in map(table, items(toml(text).get("package")))
            if "source" in p
        }
    return {
        f"{d.get('package', name)}@{d.get('version', '*')}": str(
            d.get("git") or d.get("registry-index") or d.get("registry_index") or ""
        )
        for name, d in dependencies(toml(text))
        if "path" not in d and not d.get("workspace")
    }


def empty_targets(manifests: Mapping[str, str]) -> dict[str, str]:
    """The source files without which Cargo refuses to read these manifests."""
    paths = []
    for path, text in manifests.items():
        if not (package := table(manifest := toml(text), "package")) or path.endswith(LOCK):
            continue
        wanted = [("src", "lib"), ("src/bin", package.get("default-run"))]
        for kind, folder in _TARGET_FOLDERS.items():
            wanted += [(folder, table(target).get("name")) for target in items(manifest.get(kind))]
        paths += [
            join(parent(path), folder, f"{name}.rs")
            for folder, name in wanted
            if name and _NAME.fullmatch(str(name))
        ]
    return dict.fromkeys(paths, "")


def placeholders(manifests: Mapping[str, str], lock: str) -> dict[str, str]:
    """The files of a directory source that has an empty crate for each dependency.

    Cargo resolves every dependency before it builds any, those of benchmarks and of features that
    are off included. With these it builds the code that uses none, and leaves the lock file as is.
    """
    features, crates = {"default"}, {}
    for path, text in manifests.items():
        if path.endswith(MANIFEST):
            manifest = toml(text)
            features.update(*(strings(d.get("features")) for _, d in dependencies(manifest)))
            enabled = (f for some in table(manifest, "features").values() for f in strings(some))
            features.update(name.partition("/")[2] for name in enabled if "/" in name)
            for crate in downloads(path, text):
                name, _, requirement = crate.partition("@")
                crates[name, _lowest_version(requirement)] = table(None)
    locked = [p for p in map(table, items(toml(lock).get("package"))) if "source" in p]
    crates |= {(str(p.get("name")), str(p.get("version"))): p for p in locked}
    files = {}
    for (name, version), package in crates.items():
        if not _NAME.fullmatch(folder := f"{name}-{version}"):
            continue
        lines = ["[package]", f'name = "{name}"', f'version = "{version}"', "[features]"]
        lines += [f"{json.dumps(feature)} = []" for feature in sorted(features)]
        lines.append("[target.'cfg(any())'.dependencies]")  # locked, and never built
        for number, needed in enumerate(strings(package.get("dependencies"))):
            other, exact, *_ = [*needed.split(" "), "*"]
            exact = exact if exact == "*" else f"={exact}"
            lines.append(f'd{number} = {{ package = "{other}", version = "{exact}" }}')
        checksums: Table = {"files": {}, "package": package.get("checksum")}
        files[f"{folder}/{MANIFEST}"] = "\n".join(lines)
        files[f"{folder}/.cargo-checksum.json"] = json.dumps(checksums)
        files[f"{folder}/src/lib.rs"] = "#![no_std]\n"
    return files


def _lowest_version(requirement: str) -> str:
    found = None if requirement.lstrip().startswith("<") else _VERSION.search(requirement)
    if not found:
        return "0.0.0"
    major, minor, patch, suffix = found.groups()
    return f"{major}.{minor or 0}.{patch or 0}{suffix or ''}"
