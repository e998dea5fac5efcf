"""Installs a workspace's packages.

The package manager works on the manifests and the lock file alone, and runs no script. So its
`node_modules` can be cached for every commit with the same dependencies, and a change's new
dependencies can be fetched in the same way. Install scripts run afterwards, on a copy.
"""

import json
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cloud_agents.checkout.environment import Installer, SetupFailed
from cloud_agents.checkout.manifests import json_object, table, yaml_table
from cloud_agents.checkout.recipe import join, parent
from cloud_agents.checkout.toolchains.node.packages import (
    DEPENDENCY_KEYS,
    INSTALL_EVENTS,
    LOCKS,
    MANIFEST,
    Options,
    dependencies_of,
    scripts_of,
)
from cloud_agents.checkout.toolchains.node.runtime import is_yarn_berry, tools_of
from cloud_agents.sandbox.files import Folder
from cloud_agents.threads import in_thread

SETTINGS_FILES = (".npmrc", ".yarnrc.yml", "pnpm-workspace.yaml")

VARIABLES = {
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
    "NPM_CONFIG_AUDIT": "false",
    "NPM_CONFIG_FUND": "false",
    "HUSKY": "0",
    "HUSKY_SKIP_INSTALL": "1",
    "LEFTHOOK": "0",
    "SKIP_INSTALL_SIMPLE_GIT_HOOKS": "1",
    "PUPPETEER_SKIP_DOWNLOAD": "1",
    "PUPPETEER_SKIP_CHROMIUM_DOWNLOAD": "1",
    "PLAYWRIGHT_SKIP_BROWSER_DOWNLOAD": "1",
    "CYPRESS_INSTALL_BINARY": "0",
    "CHROMEDRIVER_SKIP_DOWNLOAD": "true",
    "ELECTRON_SKIP_BINARY_DOWNLOAD": "1",
    "SCARF_ANALYTICS": "false",
    "DO_NOT_TRACK": "1",
}
MANAGER_VARIABLES = {
    "npm": {},
    # pnpm reads the first prefix up to version 10, and the second since.
    "pnpm": {
        f"{prefix}_config_{name}": "false"
        for prefix in ("npm", "pnpm")
        for name in ("verify_deps_before_run", "manage_package_manager_versions")
    },
    "yarn": {
        "YARN_IGNORE_PATH": "1",
        "YARN_IGNORE_ENGINES": "true",
    },
    "berry": {
        "YARN_IGNORE_PATH": "1",
        "YARN_NODE_LINKER": "node-modules",
        "YARN_ENABLE_TELEMETRY": "0",
        "YARN_ENABLE_IMMUTABLE_INSTALLS": "0",
    },
}

_MAX_LOCK_BYTES = 64 << 20
_KEPT_KEYS = (
    *DEPENDENCY_KEYS, "name", "bin", "workspaces", "overrides", "resolutions", "pnpm",
    "peerDependenciesMeta", "dependenciesMeta", "installConfig",
)  # fmt: skip
_YARN_KEYS = re.compile(r"npm\w+|packageExtensions|nmHoistingLimits|catalogs?|compressionLevel")
_FROM_REGISTRY = re.compile(
    r"(npm:(@[\w.-]+/)?[\w.-]+@?|workspace:|catalog:)?(?!\.)[\w^~<>=|*+. -]*"
)
_FROM_ANOTHER_HOST = re.compile(r"(git(hub|lab)?|git\+(ssh|https?)|https?):.*|\w[\w-]*/[^/]+")
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")
_PATCH = re.compile(r"[\w@.][\w@./+-]*\.patch")
_BUILDS = re.compile(r"build|compile|bundle|tsc|tsup|tshy|tsdown|rollup|babel|webpack|make|gulp")
_SERVES_TESTS = re.compile(r"^@types/|babel|typescript|^ts-|^tsx$|jest|vite|mocha|jsdom|chai")
_HOOKS = re.compile(r"husky|lefthook|git-?hooks|hooksPath|only-allow")

_REGISTRY = "registry=$(npm config get registry); registry=${registry%/}"
_NPM_FLAGS = "--no-save --ignore-scripts --loglevel=error --engine-strict=false --include=dev"
_INSTALL = {
    # The second command copes with peers that disagree. It would not help where git is needed.
    "npm": f"""
npm install {_NPM_FLAGS} 2>"$TMPDIR/errors" && exit
cat "$TMPDIR/errors"
! grep -q 'git.*ls-remote\\|git error' "$TMPDIR/errors" &&
  npm install --legacy-peer-deps {_NPM_FLAGS}
""",
    "pnpm": _REGISTRY
    + r"""
pnpm_config_registry=${registry:+$registry/} pnpm install --ignore-scripts --no-frozen-lockfile \
  --config.engine-strict=false --store-dir "$TMPDIR/pnpm" --reporter=append-only \
  --config.enable-global-virtual-store=false
""",
    # Its lock file has whole URLs, of the public registry unless the project has its own.
    "yarn": _REGISTRY
    + r"""
[ ! -f yarn.lock ] || [ -z "$registry" ] ||
  sed -i.orig -E "s#https?://registry\.(yarn|npm)[a-z]+\.[a-z]+/#$registry/#" yarn.lock
YARN_REGISTRY=$registry yarn install --ignore-scripts --pure-lockfile --non-interactive \
  --no-progress --production=false --cache-folder "$TMPDIR/yarn"
status=$?
[ ! -f yarn.lock.orig ] || mv yarn.lock.orig yarn.lock
[ "$status" = 0 ]
""",
    "berry": _REGISTRY
    + r"""
grep -qs ^npmRegistryServer .yarnrc.yml || export YARN_NPM_REGISTRY_SERVER="$registry"
[ -f yarn.lock ] || touch yarn.lock
host=${registry#*://}; host=${host#*@}
YARN_ENABLE_SCRIPTS=0 YARN_GLOBAL_FOLDER="$TMPDIR/yarn" YARN_ENABLE_GLOBAL_CACHE=1 \
  YARN_UNSAFE_HTTP_WHITELIST=${host%%[:/]*} yarn install --mode=skip-build
""",
}
# The managers build a dependency that comes from git, whatever they are told about scripts.
_NO_GIT = r"""
mkdir "$TMPDIR/bin" && printf '#!/bin/sh\nexit 1\n' >"$TMPDIR/bin/git" || exit
chmod +x "$TMPDIR/bin/git"
export PATH="$TMPDIR/bin:$PATH" npm_config_script_shell="$TMPDIR/bin/git"
"""
_HIDE_PASSWORDS = r"""
for file in node_modules/{.package-lock.json,.modules.yaml,.yarn-integrity}; do
  [ ! -f $file ] || { sed -E 's#://[^/@ ]+@#://#g' $file >"$TMPDIR/f"; cat "$TMPDIR/f" >$file; }
done
"""
_MENTIONED = r"""
for name in "${names[@]}"; do
  git grep -qF -e "'$name'" -e "\"$name\"" -e "'$name/" -e "\"$name/" \
    -- '*js' '*ts' '*.[jt]sx' && echo "$name"
done
true
"""
_KEEP = """
pwd -P >"$ENTRY/origin"
for folder in "${folders[@]}"; do
  mkdir -p "$ENTRY/tree/$folder"
  [ ! -d "$folder/node_modules" ] || mv "$folder/node_modules" "$ENTRY/tree/$folder/" || exit
done
"""
_COPY = """
for folder in "${folders[@]}"; do rm -rf "$folder/node_modules"; done
cp -RP "$entry/tree/." . || exit
# pnpm's shims name the folder that they were made in.
find . -type f -path '*/node_modules/.bin/*' -print0 |
  xargs -0 node -e '
    const fs = require("fs"), [origin, ...shims] = process.argv.slice(1);
    for (const shim of shims)
      fs.writeFileSync(shim, fs.readFileSync(shim, "utf8").split(origin).join(process.cwd()));
  ' "$(cat "$entry/origin")"
"""
# One that fails, as by downloading a program that no test uses, does not stop the others.
_INSTALL_SCRIPTS = r"""
find . -name package.json | grep -E '/node_modules/(@[^/]+/)?[^/]+/package.json$' | tr '\n' '\0' |
  xargs -0 grep -lE '"((pre|post)?install|gypfile)" *:' /dev/null | while read -r manifest; do (
    cd "${manifest%/*}" || exit
    if [ -f binding.gyp ] && ! grep -qE '"(pre)?install" *:' package.json
    then npm exec --offline -c 'node-gyp rebuild'; fi
    for event in preinstall install postinstall; do
      ! grep -q "\"$event\" *:" package.json || npm run "$event" --ignore-scripts --if-present
    done
  ) </dev/null; done
true
"""


@dataclass(frozen=True)
class Packages:
    installer: Installer
    path: str
    options: Options

    @property
    def variables(self) -> dict[str, str]:
        return VARIABLES | MANAGER_VARIABLES[self._manager]

    async def install(self) -> None:
        inputs = await in_thread(self._inputs, self._text)
        manifests = (json_object(inputs.get(name, "")) for name in self._manifests)
        if self.options.members or any(map(dependencies_of, manifests)) or self._manager == "berry":
            if not await self._copy_from_cache(inputs):
                script = f"({_INSTALL[self._manager]}\n) || exit\n{_HIDE_PASSWORDS}"
                await self.installer.run("Installing the packages", script, path=self.path)
            await self._run_install_scripts(inputs)
        await self._run_own_scripts()

    async def add(self, before: Mapping[str, str]) -> list[str]:
        """Only the lists of dependencies are the change's: not the lock file or the registries."""

        def base_text(name: str) -> str:
            return before.get(join(self.path, name)) or (
                "" if join(self.path, name) in before else self._text(name)
            )

        inputs = await in_thread(self._inputs, base_text)
        added: dict[str, str] = {}
        for name in (name for name in self._manifests if join(self.path, name) in before):
            old = json_object(base_text(name))
            new = json_object(await in_thread(self._text, name))
            known = dependencies_of(old)
            added |= {n: spec for n, spec in dependencies_of(new).items() if known.get(n) != spec}
            inputs[name] = self._kept(old | {key: table(new, key) for key in DEPENDENCY_KEYS})
            for package, spec in (pair for k in DEPENDENCY_KEYS for pair in table(new, k).items()):
                is_known = any(table(old, key).get(package) == spec for key in DEPENDENCY_KEYS)
                if not is_known and not _is_from_registry(package, str(spec)):
                    raise SetupFailed(
                        f"{package}@{spec} is not a version in the registry. Only those are "
                        "installed for a change: a person must add any other."
                    )
        if added:
            await self._copy(await self._fetch(inputs))
            await self._run_install_scripts(inputs)
            await self._run_own_scripts()
        return [f"{name}@{spec}" for name, spec in added.items()]

    async def build_again(self) -> None:
        """Run those of its own install scripts that build it."""
        for event, command, builds in await in_thread(self._own_scripts):
            if builds:
                await self.installer.run(f"The {event} script", command, path=self.path)

    @property
    def _manager(self) -> str:
        manager = self.options.manager
        return (
            "berry"
            if manager == "yarn" and is_yarn_berry(self.options.manager_version)
            else manager
        )

    @property
    def _manifests(self) -> list[str]:
        return [MANIFEST, *(join(member, MANIFEST) for member in self.options.members)]

    @property
    def _folders(self) -> str:
        return f"folders=({shlex.join(f'./{parent(name)}' for name in self._manifests)})\n"

    def _text(self, name: str) -> str:
        return Folder(self.installer.dirs.tree, _MAX_LOCK_BYTES).text(join(self.path, name))

    def _inputs(self, read: Callable[[str], str]) -> dict[str, str]:
        """All that decides what is installed, and nothing that a package manager would run."""
        locks = [name for name, manager in LOCKS.items() if manager == self.options.manager]
        files = {name: text for name in (*locks, *SETTINGS_FILES) if (text := read(name))}
        if ".yarnrc.yml" in files:
            settings = yaml_table(files[".yarnrc.yml"]).items()
            files[".yarnrc.yml"] = json.dumps(
                {k: v for k, v in settings if _YARN_KEYS.fullmatch(k)}
            )
        files |= {name: self._kept(json_object(read(name))) for name in self._manifests}
        listing = (text for name, text in files.items() if name not in locks)
        patches = {join(patch) for text in listing for patch in _PATCH.findall(text)}
        return files | {name: text for name in sorted(patches) if (text := read(name))}

    def _kept(self, manifest: Mapping[str, Any]) -> str:
        keys = (*_KEPT_KEYS, "version") if self.options.members else _KEPT_KEYS
        kept = {key: manifest[key] for key in keys if key in manifest}
        if not self.options.complete:  # tools from git or a URL rarely serve the tests
            tools = table(kept, "devDependencies").items()
            kept["devDependencies"] = {
                name: spec for name, spec in tools if not _FROM_ANOTHER_HOST.fullmatch(str(spec))
            }
        return json.dumps(kept | {"private": True})

    async def _copy_from_cache(self, inputs: Mapping[str, str]) -> bool:
        """False if the install needs git, or other files of the repository."""
        is_linked = self.options.members or re.search('"(file|link):', inputs[MANIFEST])
        if self.options.complete and is_linked:  # only a real folder's programs are linked
            return False
        entry = None
        with suppress(SetupFailed):
            entry = await self._fetch(inputs)
        if not (entry or self.options.complete or self.options.members):
            with suppress(SetupFailed):
                entry = await self._fetch(await self._without_unused_tools(inputs))
        if entry:
            await self._copy(entry)
        return entry is not None

    async def _without_unused_tools(self, inputs: Mapping[str, str]) -> dict[str, str]:
        """What cannot be installed is often deep inside a bundler, or a checker of style."""
        manifest = json_object(inputs[MANIFEST])
        tools = table(manifest, "devDependencies")
        script = f"names=({shlex.join(tools)})\n{_MENTIONED}"
        output = await self.installer.run("Searching", script, path=self.path, offline=True)
        scripts = scripts_of(json_object(await in_thread(self._text, MANIFEST)))
        testing = " ".join(text for name, text in scripts.items() if name.startswith("test"))
        used = {*output.split(), *filter(_SERVES_TESTS.search, tools)}
        used |= {name for name in tools if name in testing}
        manifest["devDependencies"] = {name: tools[name] for name in tools if name in used}
        return {**inputs, MANIFEST: json.dumps(manifest)}

    async def _fetch(self, inputs: Mapping[str, str]) -> Path:
        exports = shlex.join(f"{name}={value}" for name, value in self.variables.items())
        script = f"export {exports}\n{_NO_GIT}({_INSTALL[self._manager]}\n) || exit\n"
        script += _HIDE_PASSWORDS + self._folders + _KEEP
        if self._manager == "berry":  # it runs no script while the lock file is out of date
            script += 'cp yarn.lock "$ENTRY/tree/"'
        tools = tools_of(self.installer, self.path)
        return await self.installer.cached("Installing the packages", script, inputs, tools=tools)

    async def _copy(self, entry: Path) -> None:
        script = f"entry={shlex.quote(str(entry))}\n{self._folders}{_COPY}"
        await self.installer.run("Copying the packages", script, path=self.path, offline=True)

    async def _run_install_scripts(self, inputs: Mapping[str, str]) -> None:
        if not re.search(r"(?m)^ignore-scripts *= *true", inputs.get(".npmrc", "")):
            await self._run("The packages' install scripts", _INSTALL_SCRIPTS)

    async def _run_own_scripts(self) -> None:
        for event, command, builds in await in_thread(self._own_scripts):
            await self._run(f"The {event} script", command if builds else f"{command} || true")

    def _own_scripts(self) -> list[tuple[str, str, bool]]:
        """Each one's event and command, and whether it builds. Others are like `patch-package`."""
        scripts, found = scripts_of(json_object(self._text(MANIFEST))), []
        if "install" not in scripts and self._text("binding.gyp"):
            found.append(("install", "npm exec --offline -c 'node-gyp configure build'", True))
        for event in INSTALL_EVENTS:
            script = scripts.get(event, "")
            builds = bool(_BUILDS.search(script))
            does_more = any(part for part in script.split("&&") if not _HOOKS.search(part))
            if does_more and (self.options.complete or not builds):
                found.append((event, f"{self.options.manager} run {event}", builds))
        return found

    async def _run(self, what: str, script: str) -> None:
        offline = not self.options.complete
        env = {"NPM_CONFIG_FETCH_RETRIES": "0"} if offline else {}
        await self.installer.run(what, script, path=self.path, env=env, offline=offline)


def _is_from_registry(name: str, spec: str) -> bool:
    is_archive = spec.endswith((".tgz", ".tar", ".gz"))
    return bool(_PACKAGE_NAME.fullmatch(name) and _FROM_REGISTRY.fullmatch(spec)) and not is_archive
