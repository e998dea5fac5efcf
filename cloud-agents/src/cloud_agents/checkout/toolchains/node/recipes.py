"""Finds the JavaScript projects of a repository, and the commands that may run their tests."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from cloud_agents.checkout.recipe import Install, Project, Recipe, RepoFiles, join, parent, relative
from cloud_agents.checkout.scripts import CiJob, ci_jobs
from cloud_agents.checkout.toolchains.node import commands
from cloud_agents.checkout.toolchains.node.packages import (
    INSTALL_EVENTS,
    MANIFEST,
    TEST_SCRIPTS,
    NodePackage,
    Options,
)
from cloud_agents.checkout.toolchains.node.results import BUILD_FOLDER
from cloud_agents.checkout.toolchains.node.steps import Step, steps_of
from cloud_agents.checkout.toolchains.node.test_files import SUFFIXES, is_test_file

NAME = "node"

_DEFAULT_COMMANDS = {"vitest": "vitest run", "jest": "jest", "mocha": "mocha", "ava": "ava"}
_BUILD_SCRIPTS = ("build", "compile")
_FOLDER_FLAGS = {"npm": "--prefix", "pnpm": "--dir", "yarn": "--cwd"}
_IMPORT = re.compile(r"""(?:from|import|require)\s*\(?\s*['"]([^'"\n]+)['"]""")
_MAPS_NAMES = re.compile("alias|conditions|moduleNameMapper|tsconfigPaths")
_MAX_TESTS_READ = 200


def find_projects(files: RepoFiles) -> Iterator[Project]:
    folders = files.project_folders(MANIFEST)
    jobs = ci_jobs(files) if folders else []
    seen: set[str] = set()
    for folder in sorted(folders, key=len):
        if folder not in seen:
            root = NodePackage(files, folder)
            seen.update(member.path for member in root.members)
            yield from _Workspace(root, root.options(jobs), jobs).projects(folders)


def install_of(path: str, options: Options) -> Install:
    stated = options.model_dump(mode="json", exclude_defaults=True)
    return Install(toolchain=NAME, path=path, options=stated)


@dataclass(frozen=True)
class _Workspace:
    """A package by itself is a workspace with no members."""

    root: NodePackage
    options: Options
    jobs: list[CiJob]

    def projects(self, folders: Sequence[str]) -> Iterator[Project]:
        found = next(self._test_commands(self.root), None)
        runs = [step for step in found[2] if step.runner] if found else []
        members = [
            Project(
                path=member.path,
                toolchain=NAME,
                recipes=self._recipes(member),
                depends_on=tuple(other.path for other in self._used_by(member)),
            )
            for member in self.root.members
            if member.path in folders and not self._is_run_by(runs, member)
        ]
        # Otherwise the root's script only calls those of its members.
        has_own = runs or not any(member.recipes for member in members)
        recipes = self._recipes(self.root) if has_own else ()
        if recipes or members:
            yield Project(path=self.root.path, toolchain=NAME, recipes=recipes)
        yield from members

    def _is_run_by(self, runs: Sequence[Step], member: NodePackage) -> bool:
        """Whether one of the root's runners takes the member's tests."""
        tests = [relative(path, self.root.path) for path in _tests_in(member)]
        for step in runs:
            searches = step.runner and step.runner[0] in ("jest", "vitest", "node")
            reaches = not tests or any(commands.covers(step, test) for test in tests)
            if reaches and (searches or commands.names_paths(step)):
                return True
        return False

    def _recipes(self, package: NodePackage) -> tuple[Recipe, ...]:
        manager = self.options.manager
        found = list(self._test_commands(package))[:2]
        if self._script_may_test(package) and (not found or package is self.root):
            found.append((MANIFEST, f"{manager} test", []))
        if not found:
            return ()
        (source, command, steps), *others = found
        likely, possible = self._builds(package, steps)
        complete = self.options.model_copy(update={"complete": True})
        candidates = [
            (source, [*likely, command], self.options),
            (source, [*possible, command], self.options),
            (source, [*possible, command], complete),
            (source, [command], self.options),
            *((source, [*likely, command], self.options) for source, command, _ in others),
        ]
        recipes: dict[tuple[str, bool], Recipe] = {}
        for source, parts, options in candidates:
            # `;` would go on after a failed build were it not for `bash -e`, which `&&` defeats.
            text = ("; " if ";" in parts[-1] else " && ").join(parts)
            installs = (install_of(self.root.path, options),)
            recipe = Recipe(path=package.path, source=source, installs=installs, command=text)
            if not options.complete or self._has_more_to_install(package):
                recipes.setdefault((text, options.complete), recipe)
        return tuple(recipes.values())

    def _script_may_test(self, package: NodePackage) -> bool:
        """One that only lints, as for the assets of a project in another language, is no suite."""
        script = package.scripts.get("test", "")
        if not script or "no test specified" in script:
            return False
        steps = self._steps(package, f"{self.options.manager} test")
        return not all(step.is_check for step in steps) or bool(_tests_in(package))

    def _has_more_to_install(self, package: NodePackage) -> bool:
        return bool(self.root.dependencies or package.dependencies) or any(
            event in self.root.scripts for event in INSTALL_EVENTS
        )

    def _test_commands(self, package: NodePackage) -> Iterator[tuple[str, str, list[Step]]]:
        """The source, text and steps of each command that reaches a runner, the likeliest first."""
        manager, seen = self.options.manager, set()
        for source, written, is_runnable in self._written_commands(package):
            steps = self._steps(package, written)
            needed = (s for s in commands.needed(steps) if not self._only_checks_types(package, s))
            kept = [self._without_thresholds(package, step) for step in needed]
            text = commands.command_of(kept, manager)
            if kept and text not in seen and "${{" not in text:
                seen.add(text)
                is_one_run = sum(bool(step.runner) for step in kept) == 1
                as_written = (is_runnable and kept == steps and is_one_run) or "$npm_" in text
                yield source, written if as_written else text, kept

    def _written_commands(self, package: NodePackage) -> Iterator[tuple[str, str, bool]]:
        manager = self.options.manager
        for name in TEST_SCRIPTS:
            if name in package.scripts:
                yield MANIFEST, f"{manager} {name if name == 'test' else f'run {name}'}", True
        for job in self.jobs:
            here = (step for step in job.steps if step.folder == package.path)
            lines = (line for step in here for line in step.script.splitlines())
            yield from ((job.source, line, False) for line in lines if _may_test(line))
        if (package.members and package is self.root) or not (tests := _tests_in(package)):
            return
        sources = [package.files.text(path) for path in tests[:_MAX_TESTS_READ]]
        if "test" in package.scripts and "no test specified" not in package.scripts["test"]:
            # Behind a tool such as ts-scripts, only Vitest has all its settings in the project.
            if not any(step.runner for step in self._steps(package, f"{manager} test")) and any(
                "vitest" in _IMPORT.findall(source) for source in sources
            ):
                yield "its test files", _DEFAULT_COMMANDS["vitest"], False
            return
        for runner, command in _DEFAULT_COMMANDS.items():
            if runner in self.root.dependencies | package.dependencies:
                yield MANIFEST, command, False
        if any("node:test" in source for source in sources):
            yield "its test files", "node --test", True

    def _steps(self, package: NodePackage, command: str) -> list[Step]:
        return steps_of(command, package.scripts, self.options.manager)

    def _only_checks_types(self, package: NodePackage, step: Step) -> bool:
        """Whether it is a `tsc` that writes no code, or a build made of those and other checks."""
        is_build = step.words[:2] == (self.options.manager, "run") and len(step.words) == 3
        parts = self._steps(package, package.scripts.get(step.words[2], "")) if is_build else [step]
        compiling = [part for part in parts if not part.is_check]
        return bool(parts) and all(_writes_no_code(package, part) for part in compiling)

    def _without_thresholds(self, package: NodePackage, step: Step) -> Step:
        """With the flags that turn off the coverage that the runner's own settings demand."""
        runner = step.runner[0] if step.runner else ""
        config = _runner_config(package, step) + package.text(MANIFEST)
        if runner == "jest" and re.search(r"coverageThreshold|collectCoverage\W+true", config):
            return commands.with_flags(step, ["--coverage=false"])
        if runner == "vitest" and "thresholds" in config and re.search(r"enabled\W+true", config):
            return commands.with_flags(step, ["--coverage.enabled=false"])
        if runner == "tap":
            major = re.search(
                r"\d{1,4}", (self.root.dependencies | package.dependencies).get("tap", "")
            )
            if major and int(major[0]) < 13:
                return commands.with_flags(step, ["--no-coverage"])
            if major and int(major[0]) < 18:
                return commands.with_flags(step, ["--no-coverage", "--no-check-coverage"])
            return commands.with_flags(step, ["--disable-coverage", "--allow-empty-coverage"])
        return step

    def _builds(self, package: NodePackage, steps: Sequence[Step]) -> tuple[list[str], list[str]]:
        """The builds that the tests appear to need first, and all that they might."""
        used = [other for other in self._used_by(package) if _is_unbuilt(other)]
        others = [command for other in used for command in self._build(other, package)]
        reads_sources = any(_MAPS_NAMES.search(_runner_config(package, step)) for step in steps)
        likely = [] if reads_sources else others
        if any(not step.runner for step in steps):  # its script builds it
            return likely, others
        own = self._build(package, package)
        if package.members and not own:
            unbuilt = filter(_is_unbuilt, self._in_order(package.members))
            own = [command for member in unbuilt for command in self._build(member, package)]
        return likely + own * _imports_build(package, steps), others + own

    def _build(self, package: NodePackage, start: NodePackage) -> list[str]:
        manager, folder = self.options.manager, relative(package.path, start.path)
        where = "" if package is start else f" {_FOLDER_FLAGS[manager]} {shlex.quote(folder)}"
        names = [name for name in _BUILD_SCRIPTS if name in package.scripts]
        return [f"{manager}{where} run {name}" for name in names[:1]]

    @cached_property
    def _by_name(self) -> dict[str, NodePackage]:
        return {str(member.manifest.get("name")): member for member in self.root.members}

    def _used_by(self, package: NodePackage) -> list[NodePackage]:
        return [other for other in self._in_order([package]) if other is not package]

    def _in_order(self, packages: Sequence[NodePackage]) -> list[NodePackage]:
        """These and the members that they use, each after those that it uses."""
        ordered: list[NodePackage] = []
        seen: set[NodePackage] = set()
        waiting = [(package, False) for package in reversed(packages)]
        while waiting:
            package, is_ready = waiting.pop()
            if is_ready:
                ordered.append(package)
            elif package not in seen:
                seen.add(package)
                used = (self._by_name.get(name) for name in package.dependencies)
                waiting += [(package, True), *((other, False) for other in used if other)]
        return ordered


def _runner_config(package: NodePackage, step: Step) -> str:
    """The text of Jest's or Vitest's settings."""
    stems = {"jest": ["jest"], "vitest": ["vitest", "vite"]}.get((step.runner or ("",))[0], [])
    names = (f"{stem}.config{suffix}" for stem in stems for suffix in (*SUFFIXES, ".json"))
    return "".join(map(package.text, names))


def _writes_no_code(package: NodePackage, step: Step) -> bool:
    if step.words[0] != "tsc":
        return False
    name = next((word for word in step.words if word.endswith(".json")), "tsconfig.json")
    config = package.text(name)  # it may have comments, so it is not read as JSON
    return bool(
        re.search(r'(?m)^(?!\s*/[/*]).*"(noEmit|emitDeclarationOnly)": *true', config)
    ) and ('"references"' not in config and not {"--outDir", "false"} & set(step.words))


def _may_test(line: str) -> bool:
    return bool(re.match(r"\s*(\w+=\S+ )*(npm (run|test)|npx|pnpm|yarn|node) ?", line)) and (
        not re.search(r"\b(install|add|i)\b", line)
    )


def _tests_in(package: NodePackage) -> list[str]:
    return sorted(filter(is_test_file, package.files.under(package.path)))


def _is_unbuilt(package: NodePackage) -> bool:
    """Whether the code that it exports is missing from the repository."""
    return (found := _entries_found(package)) != [] and not any(found)


def _entries_found(package: NodePackage) -> list[bool]:
    """For each file that it exports, whether the repository has it."""
    entries = re.findall(r"'([^'*]+\.[cm]?js)'", str([package.manifest.get("exports")]))
    main = package.manifest.get("main")
    entries = entries or ([main] if isinstance(main, str) else [])
    endings = ("", ".js", "/index.js")
    return [any(package.has(entry + end) for end in endings) for entry in entries]


def _imports_build(package: NodePackage, steps: Sequence[Step]) -> bool:
    """Whether its tests are in, or import from, a folder that only a build makes."""
    files = package.files
    folders = {folder for step in steps for folder in commands.uses_build_folder(step)}
    # These two are nearly always set up to resolve a package's own name to its sources.
    maps_names = any(step.runner and step.runner[0] in ("jest", "vitest") for step in steps)
    own_name = f"{package.manifest.get('name')}/"
    is_partly_unbuilt = not all(_entries_found(package))
    for test in _tests_in(package)[:_MAX_TESTS_READ]:
        for name in _IMPORT.findall(files.text(test)):
            target = relative(join(parent(test), name), package.path) if name[0] == "." else ""
            if target == "." and _is_unbuilt(package):
                return True
            if f"{name}/".startswith(own_name) and not maps_names and is_partly_unbuilt:
                return True
            if re.fullmatch(BUILD_FOLDER, top := target.partition("/")[0]):
                folders.add(top)
    # A `dist` that is committed is as old as the base.
    return any(
        folder.startswith("dist") or not any(files.under(join(package.path, folder)))
        for folder in folders
        if not any(package.has(folder + suffix) for suffix in SUFFIXES)
    )
