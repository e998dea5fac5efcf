"""Provides Node and the package manager, at the versions that a project asks for."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from cloud_agents.checkout.environment import Installer, SetupFailed
from cloud_agents.checkout.manifests import json_object
from cloud_agents.checkout.toolchains.node.packages import Options
from cloud_agents.checkout.toolchains.node.results import PRELOAD_VARIABLE
from cloud_agents.sandbox.files import Folder
from cloud_agents.threads import in_thread

Version = tuple[int, ...]

_MAJORS = (24, 22, 20, 26, 18, 16, 14, 12, 10, 28, 30)
_NPM_FOR_NODE = {12: "6", 18: "8", 20: "10"}
"""For the releases of Node before each of these."""
_COMPARATOR = re.compile(r"([<>]=?|[\^~=]?)\s*v?(\d{1,9}(?:\.\d{1,9}){0,2})[\w.*+-]*")
_CPUS = {"x86_64": "x64", "aarch64": "arm64"}
_TOOLS = "CLOUD_AGENTS_NODE_TOOLS_"
# Many scripts set NODE_OPTIONS, and would drop the option that records the results.
_NODE_SCRIPT = """#!/bin/sh
case $NODE_OPTIONS in
  *"${variable}"*) ;;
  *) export NODE_OPTIONS="${variable} $NODE_OPTIONS" ;;
esac
export CLOUD_AGENTS_NODE="$0"
exec {node} "$@"
"""


async def provide_tools(installer: Installer, path: str, options: Options) -> None:
    """Put them on the environment's PATH."""
    environment = installer.environment
    search = os.pathsep.join(map(str, installer.sandbox.system.path))
    if not (found := shutil.which("node", path=search)) or not shutil.which("npm", path=search):
        raise SetupFailed(
            "Node.js and npm are not installed. Install them (on Debian: `apt-get install nodejs "
            "npm`), so that they are on the PATH of the Coder."
        )
    node, tools = Path(found), []
    version = _version(await installer.run("Starting Node", "node --version", offline=True))
    if other := await _other_node(installer, options, version):
        tools.append(other)
        node = other / "bin/node"
        script = f"{shlex.quote(str(node))} --version"
        version = _version(await installer.run("Starting Node", script, offline=True))
    environment.versions["node"] = ".".join(map(str, version))
    older_npms = (npm for before, npm in _NPM_FOR_NODE.items() if tools and version[0] < before)
    wanted = {"npm": next(older_npms, "")}
    for manager, spec in (wanted | {options.manager: options.manager_version}).items():
        if spec:
            is_berry = manager == "yarn" and is_yarn_berry(spec)
            package = "@yarnpkg/cli-dist" if is_berry else manager
            tools.insert(0, await _download(installer, package, spec))
            manifest = Folder(tools[0]).text(f"lib/node_modules/{package}/package.json")
            environment.versions[manager] = str(json_object(manifest).get("version"))
    folder = installer.dirs.env / f"node-{_key(path)}"
    await in_thread(_write_node_script, installer.dirs.env, folder.name, node)
    environment.path += [folder, *(tool / "bin" for tool in tools)]
    environment.variables[_TOOLS + _key(path)] = os.pathsep.join(map(str, tools))
    if ((prefix := node.resolve().parent.parent) / "include/node").is_dir():
        environment.variables["npm_package_config_node_gyp_nodedir"] = str(prefix)


def tools_of(installer: Installer, path: str) -> list[Path]:
    """Those that `provide_tools` chose, in this task or an earlier one."""
    listed = installer.environment.variables.get(_TOOLS + _key(path), "")
    return [Path(folder) for folder in listed.split(os.pathsep) if folder]


def is_yarn_berry(spec: str) -> bool:
    return _version(spec)[0] > 1


def allows(wanted: str, version: Version) -> bool:
    """Whether a range in npm's notation holds the version. Prereleases are not told apart."""
    choices = (re.sub(r"(\S+) +- +(\S+)", r">=\1 <=\2", choice) for choice in wanted.split("||"))
    return any(
        all(_holds(sign, _version(bound), version) for sign, bound in _COMPARATOR.findall(choice))
        for choice in choices
    )


def _holds(sign: str, bound: Version, version: Version) -> bool:
    part = version[: len(bound)]
    if sign in ("^", "~"):
        fixed = min(len(bound), 1 if sign == "^" and bound[0] else 2)
        return part >= bound and part[:fixed] == bound[:fixed]
    comparisons = {">": part > bound, ">=": part >= bound, "<": part < bound, "<=": part <= bound}
    return comparisons.get(sign, part == bound)


def _version(text: str) -> Version:
    found = re.search(r"\d{1,9}(\.\d{1,9}){0,2}", text)
    return tuple(map(int, found[0].split("."))) if found else (0,)


async def _other_node(installer: Installer, options: Options, own: Version) -> Path | None:
    """The folder of one that fits better than the machine's own, if there is any."""
    ranges = [*options.node, options.ci_node]
    if all(allows(wanted, own) for wanted in ranges):
        return None
    installed = dict(await in_thread(lambda: list(_installed_nodes())))
    exact = [_version(wanted) for wanted in ranges if re.fullmatch(r"\d+(\.\d+){0,2}", wanted)]
    # The newest release of a line stands for it.
    lines = {(*start, 999, 999)[:3]: start for start in [*exact, *((major,) for major in _MAJORS)]}
    best = max([own, *installed, *lines], key=lambda v: [allows(wanted, v) for wanted in ranges])
    if best == own:
        return None
    if best in installed:
        installer.environment.readable.append(installed[best])
        return installed[best]
    cpu = _CPUS.get(platform.machine(), platform.machine())
    spec = ".".join(map(str, lines[best]))
    try:
        return await _download(installer, f"node-{sys.platform}-{cpu}", spec)
    except SetupFailed as failure:
        # A newer Node nearly always runs the tests too.
        if own[0] >= best[0] or all(allows(wanted, own) for wanted in options.node):
            return None
        raise SetupFailed(
            f"The project needs Node {spec}. Install it with nvm or fnm, or put it on the PATH "
            f"of the Coder. {failure}"
        ) from None


def _installed_nodes() -> Iterator[tuple[Version, Path]]:
    nvm = Path(os.environ.get("NVM_DIR") or Path.home() / ".nvm")
    fnm = Path(os.environ.get("FNM_DIR") or Path.home() / ".local/share/fnm")
    yield from ((_version(p.name), p) for p in nvm.glob("versions/node/v*"))
    yield from ((_version(p.parent.name), p) for p in fnm.glob("node-versions/v*/installation"))


async def _download(installer: Installer, package: str, spec: str) -> Path:
    name = shlex.quote(f"{package}@{spec}")
    script = f'npm install --global --prefix "$ENTRY" --ignore-scripts --loglevel=error {name}'
    return await installer.cached(f"Downloading {package} {spec}", script, {})


def _write_node_script(env: Path, folder: str, node: Path) -> None:
    script = _NODE_SCRIPT.format(variable=PRELOAD_VARIABLE, node=shlex.quote(str(node)))
    Folder(env).write(f"{folder}/node", script.encode())
    (env / folder / "node").chmod(0o755)


def _key(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:8]
