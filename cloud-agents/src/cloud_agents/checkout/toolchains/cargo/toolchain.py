"""Finds Cargo's packages and the commands that test them."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from cloud_agents.checkout.environment import Installer
from cloud_agents.checkout.manifests import items, table, toml
from cloud_agents.checkout.recipe import (
    ROOT,
    Install,
    Project,
    Recipe,
    RepoFiles,
    is_inside,
    join,
    parent,
    relative,
)
from cloud_agents.checkout.reports import Report
from cloud_agents.checkout.scripts import ci_jobs, simple_commands
from cloud_agents.checkout.toolchain import RunContext, Toolchain
from cloud_agents.checkout.toolchains.cargo import crates, inline_tests
from cloud_agents.checkout.toolchains.cargo.crates import LOCK, MANIFEST
from cloud_agents.checkout.toolchains.cargo.install import install_added, install_base
from cloud_agents.checkout.toolchains.cargo.results import read_results
from cloud_agents.sandbox.files import Folder

_COMMAND = "cargo test --no-fail-fast"
_OWN_COMMAND = re.compile(rf"{_COMMAND}( -p \S+)?( --all-features| --features \S+)?")
# Cargo runs no test unless all compile, and some may need a crate that could not be downloaded.
_EACH_TARGET = (
    "failed=0; for target in {targets}"
    "$(ls tests 2>/dev/null | sed -n 's/\\(.*\\)\\.rs$/--test=\\1/p');"
    " do {command} $target || failed=1; done; [ $failed = 0 ]"
)
_CONFIGS = (".cargo/config.toml", ".cargo/config")
_TOOLCHAIN_FILES = ("rust-toolchain", "rust-toolchain.toml")
_HAS_TESTS = re.compile(r"#\[(cfg\(test\)|[\w:]*test\b)|^\s*//[/!]\s*```", re.MULTILINE)
_TEST_FILE = re.compile(r"(^|/)(tests/[^/]+(/main)?|src/(.+/)?tests?)\.rs$")
_INTEGRATION_TEST = re.compile(r"tests/([\w-]+)(/main)?\.rs")
_TARGET_SWITCHES = ("test", "doctest", "harness", "required-features")


class Cargo(Toolchain):
    name = "cargo"
    suffixes = (".rs", MANIFEST, LOCK)

    def detect(self, files: RepoFiles) -> Iterator[Project]:
        folders = files.project_folders(MANIFEST)
        in_ci = list(_features_in_ci(files)) if folders else []
        for path in folders:
            if table(manifest := toml(files.text(path, MANIFEST)), "package"):
                recipes = self._recipes(files, path, manifest, in_ci)
                yield Project(
                    path=path,
                    toolchain=self.name,
                    recipes=tuple(recipes) if _has_tests(files, path) else (),
                    depends_on=tuple(crates.local_dependencies(files, path)),
                )

    def _recipes(
        self, files: RepoFiles, path: str, manifest: crates.Table, in_ci: Sequence[tuple[str, str]]
    ) -> Iterator[Recipe]:
        command, source = _COMMAND, join(path, MANIFEST)
        if "default-members" in table(manifest, "workspace"):
            command += f" -p {shlex.quote(str(manifest['package'].get('name')))}"
        optional = (name for name, d in crates.dependencies(manifest) if d.get("optional"))
        own = {*table(manifest, "features"), *optional} - {"default"}
        for workflow, names in in_ci if own else ():
            if not names or own.issuperset(names.split(",")):
                features = ["--features", names] if names else ["--all-features"]
                installs = (self._install(files, path, features),)
                with_features = f"{command} {shlex.join(features)}"
                yield Recipe(path=path, source=workflow, installs=installs, command=with_features)
                break
        installs = (self._install(files, path, []),)
        yield Recipe(path=path, source=source, installs=installs, command=command)
        targets = _source_targets(files.folder, path)
        targets += ["--doc"] * ("--lib" in targets)
        each = _EACH_TARGET.format(targets="".join(f"{t} " for t in targets), command=command)
        yield Recipe(path=path, source=source, installs=installs, command=each)

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install | None:
        folders = files.project_folders(MANIFEST)
        around = [folder for folder in folders if is_inside(path, folder)]
        named = re.search(r"\bcargo\b|\bCARGO[)}]", script)
        if folders and (named or (around and not script.strip())):
            return self._install(files, around[-1] if around else folders[0], [])
        return None

    def _install(self, files: RepoFiles, path: str, features: Sequence[str]) -> Install:
        workspace = crates.workspace_root(files, path)
        vendored = set(map(parent, files.named(".cargo-checksum.json")))
        manifests = sorted(file for file in files.named(MANIFEST) if parent(file) not in vendored)
        folders = [path]
        while folders[-1] != ROOT:
            folders.append(parent(folders[-1]))
        configs = (join(folder, name) for folder in folders for name in _CONFIGS)
        asked = (files.text(folder, name) for folder in folders for name in _TOOLCHAIN_FILES)
        text = next(filter(None, asked), "").strip()
        channel = str(table(toml(text), "toolchain").get("channel", text))
        return Install(
            toolchain=self.name,
            path=path,
            options={
                "workspace": workspace,
                "manifests": [*manifests, join(workspace, LOCK)],
                "configs": {config: files.text(config) for config in configs if config in files},
                "channel": channel if re.fullmatch(r"[\w.-]+", channel) else "",
                "features": [*features],
            },
        )

    async def install(self, install: Install, installer: Installer) -> None:
        await install_base(install, installer)

    async def add_dependencies(
        self, install: Install, installer: Installer, before: Mapping[str, str]
    ) -> Sequence[str]:
        return await install_added(install, installer, before)

    def select(self, run: RunContext, files: Sequence[str]) -> str | None:
        command, folder = run.recipe.command, run.recipe.path
        if not _OWN_COMMAND.fullmatch(command):
            return None
        manifest = toml(run.files.text(join(folder, MANIFEST)))
        names_its_own = "test" in manifest or "autotests" in table(manifest, "package")
        targets = []
        for path in files:
            inside, text = relative(path, folder), run.files.text(path)
            if (test := _INTEGRATION_TEST.fullmatch(inside)) and not names_its_own:
                targets.append(f"--test={test[1]}")
            # Cargo cannot run doctests together with chosen targets.
            elif is_inside(inside, "src") and not re.search(r"```|//[/!] {5}|doc *=", text):
                targets += _source_targets(run.files, folder)
            else:
                return None
        return " ".join([command, *dict.fromkeys(targets)])

    def read_results(self, run: RunContext, output: str) -> Report | None:
        return read_results(run, str(run.install.options["workspace"]), output)

    def is_test_file(self, path: str) -> bool:
        return bool(_TEST_FILE.search(path))

    def is_manifest(self, path: str) -> bool:
        return path.rpartition("/")[2] in (MANIFEST, LOCK)

    def changes_test_config(self, path: str, before: bytes | None, after: bytes | None) -> bool:
        if f"/{path}".endswith(tuple(f"/{name}" for name in _CONFIGS)):
            return True
        if path.rpartition("/")[2] != MANIFEST or before is None or after is None:
            return False
        return _test_settings(before) != _test_settings(after)

    def with_tests_from(self, path: str, code: bytes | None, tests: bytes | None) -> bytes | None:
        if not path.endswith(".rs"):
            return None
        return inline_tests.with_tests_from(code or b"", tests or b"")

    def failing_test(self, name: str, beside: str, source: str) -> tuple[str, str] | None:
        if not beside.endswith(".rs"):
            return None
        return beside, f"{source}\n#[test]\nfn {name}() {{\n    panic!()\n}}\n"


def _has_tests(files: RepoFiles, path: str) -> bool:
    sources = (file for file in files.under(path) if file.endswith(".rs"))
    return any(_TEST_FILE.search(file) or _HAS_TESTS.search(files.text(file)) for file in sources)


def _features_in_ci(files: RepoFiles) -> Iterator[tuple[str, str]]:
    """Each workflow that tests with more features, and their names. No name stands for all."""
    found = [
        (job.source, ",".join((flag[1] or "").replace(",", " ").split()))
        for job in ci_jobs(files)
        for step in job.steps
        for words in simple_commands(step.script)
        if "cargo" in words and "test" in words and "--no-default-features" not in words
        if (flag := re.search(r"--all-features|--features[=\n](\w.*)", "\n".join(words)))
    ]
    yield from sorted(found, key=lambda pair: (bool(pair[1]), -pair[1].count(",")))


def _source_targets(files: Folder, path: str) -> list[str]:
    manifest = toml(files.text(join(path, MANIFEST)))
    has_library = "lib" in manifest or files.text(join(path, "src/lib.rs"))
    return ["--lib", "--bins"] if has_library else ["--bins"]


def _test_settings(data: bytes) -> object:
    manifest = toml(data.decode("utf-8-sig", "replace"))
    targets = [manifest.get("lib"), *items(manifest.get("bin")), *items(manifest.get("test"))]
    switches = [
        (target.get("name"), key, target[key])
        for target in map(table, targets)
        for key in _TARGET_SWITCHES
        if key in target
    ]
    profiles = [table(manifest, "profile", name) for name in ("dev", "test")]
    return switches, profiles, table(manifest, "package").get("autotests")
