"""The ways to install and test one Python project, the likeliest first."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cloud_agents.checkout.manifests import strings, table
from cloud_agents.checkout.recipe import (
    ROOT,
    Install,
    Recipe,
    RepoFiles,
    is_inside,
    join,
    parent,
    relative,
)
from cloud_agents.checkout.scripts import CiJob
from cloud_agents.checkout.toolchains.python.commands import DJANGO, PYTEST, RunnerCall
from cloud_agents.checkout.toolchains.python.imports import imported_requirements
from cloud_agents.checkout.toolchains.python.interpreters import PythonRequest
from cloud_agents.checkout.toolchains.python.package import PythonPackage, name_of
from cloud_agents.checkout.toolchains.python.plans import Plan
from cloud_agents.checkout.toolchains.python.requirements import (
    ALL,
    DEV_NAMES,
    LINTERS,
    TEST_NAMES,
    Wanted,
    chosen,
    parsed,
)
from cloud_agents.checkout.toolchains.python.task_runners import task_scripts

NAME = "python"

_MAX_READ = 300
_MAX_READ_CHARS = 30_000
_CONFTESTS = ("conftest.py", "tests/conftest.py")
_PYTEST_FILE = re.compile(r"(?:.*/)?(test_[^/]*|[^/]*_test)\.py")
# What pytest's settings cannot do without.
_PLUGINS = {
    "pytest-cov": r"--cov\b",
    "pytest-xdist": r"[' ](-n ?(auto|\d)|--numprocesses|--dist\b)",
    "pytest-timeout": r"--timeout|'timeout':",
    "pytest-asyncio": r"asyncio[_-]mode",
    "pytest-django": r"(?i)django_settings_module|--ds\b",
}
_TOOLS = {
    "pytest": r"pytest",
    "pip": r"(?<!uv )\bpip3?\b",
    "coverage": r"\bcoverage run\b",
    "poetry": r"\bpoetry run\b",
}
# Large, and next to never used by a test.
_NOT_NEEDED = re.compile(
    r"(sphinx|mkdocs|tox|nox|poetry)(?:-.*|contrib.*|trings.*)?|furo|myst-parser|twine|pre-commit"
    r"|codecov|coveralls|hatch|pdm|pipenv|uv|pyright|pylint|mypy|ruff|ty|towncrier|pre-commit-uv"
)
_SETTINGS = re.compile(r"(.*/)?settings(/(base|common|__init__))?\.py")
_NEEDS_NETWORK = re.compile(
    r"\bmark\.((?:(?:needs|requires?|uses)_)?(?:network|internet)|online)\b"
)
_BENCHMARKS = re.compile(r"bench(es|marks?)?")
_UNUSUAL_JOB = re.compile(r"release|publish|deploy|nightly|bench|downstream|integration|e2e|third")


@dataclass(frozen=True)
class Candidates:
    files: RepoFiles
    package: PythonPackage
    packages: Mapping[str, PythonPackage]
    """All of the repository's."""
    tests: Sequence[str] = ()
    inner: Sequence[str] = ()
    """The projects inside it that run their own tests."""

    def recipes(self, jobs: Sequence[CiJob]) -> tuple[Recipe, ...]:
        """From its task runner, its CI, its manifests, and last with all that they list."""
        found: list[Recipe] = []
        first = None
        for plan in self._plans(jobs):
            wanted = plan.wanted if plan.wanted.packages or plan.wanted.projects else self._listed
            for command in self._commands(plan):
                first = first or command
                found.append(self._recipe(plan.source, self._completed(wanted), command))
        plain = self._plain_commands()
        everything = self._completed(self._everything(), lean=False)
        found[2:] = [self._recipe("its files", self._completed(self._listed), c) for c in plain]
        found.append(self._recipe("its files, with all extras", everything, first or plain[0]))
        found[: bool(first)] = [self._with_imports(found[0])]
        distinct: dict[str, Recipe] = {}
        for recipe in found:
            distinct.setdefault(recipe.model_dump_json(exclude={"source"}), recipe)
        return tuple(distinct.values())

    def install_for(self, script: str) -> Install:
        return self._install(self._completed(self._listed), script)

    def _with_imports(self, recipe: Recipe) -> Recipe:
        """A test whose optional dependency is absent is skipped, and can then prove nothing."""
        wanted = Wanted.model_validate(recipe.installs[0].options)
        present = set(map(name_of, [*wanted.tools, *_lines(wanted, self.package)]))
        lines = imported_requirements(self.package, self._test_text, present)
        wanted.add_lines(self.package, lines)
        install = self._install(self._completed(wanted), recipe.command)
        return recipe.model_copy(update={"installs": (install,)})

    @cached_property
    def _test_text(self) -> str:
        paths = [*self.tests[:_MAX_READ], *(join(self.package.path, p) for p in _CONFTESTS)]
        return "\n".join(self.files.text(path)[:_MAX_READ_CHARS] for path in paths)

    def _is_needed(self, line: str) -> bool:
        if not (tool := _NOT_NEEDED.fullmatch(name_of(line))):
            return True
        name = tool[1] or tool[0]
        use = rf"""(import |from |['"]){name}[\s.'"]"""
        return name in self.package.metadata.name or bool(re.search(use, self._test_text))

    def _recipe(self, source: str, wanted: Wanted, command: RunnerCall) -> Recipe:
        if command.runner == "pytest":
            command = self._for_own_tests(command)
        installs = (self._install(wanted, str(command)),)
        return Recipe(
            path=self.package.path, source=source, installs=installs, command=str(command)
        )

    def _install(self, wanted: Wanted, script: str) -> Install:
        tools = [tool for tool, use in _TOOLS.items() if re.search(use, script)]
        if "pytest" in tools:
            settings = self.package.pytest_settings
            tools += [name for name, use in _PLUGINS.items() if re.search(use, str(settings))]
            asked = re.findall(r"--([\w-]+)", f"{script} {settings.get('addopts')}")
            asked += [re.split("[-_]", key)[0] for key in settings]  # such as flake8-ignore
            tools += [f"pytest-{name}" for name in LINTERS if name in asked]
            required = settings.get("required_plugins")
            tools += required.split() if isinstance(required, str) else strings(required)
        options = wanted.model_copy(update={"tools": tools}).model_dump()
        return Install(toolchain=NAME, path=self.package.path, options=options)

    def _plans(self, jobs: Sequence[CiJob]) -> Iterator[Plan]:
        """The task runner's, and the CI job's that runs the most test files."""
        if plan := next((plan for plan in self._task_plans if self._commands(plan)), None):
            yield plan
        plans = []
        for job in sorted(jobs, key=lambda job: bool(_UNUSUAL_JOB.search(job.source + job.name))):
            plans.append(Plan(job.source, self.package, self.files))
            plans[-1].read_job(job)
        if plans := list(filter(self._commands, plans)):
            yield max(plans, key=lambda plan: self._share(self._commands(plan)[0]) > 0.5)

    @cached_property
    def _task_plans(self) -> list[Plan]:
        plans = []
        minor = next(iter(self._python.minors()), self._python.preferred)
        for source, script in task_scripts(self.package, minor):
            plans.append(Plan(source, self.package, self.files))
            plans[-1].read(script, self.package.path)
        return plans

    def _commands(self, plan: Plan) -> list[RunnerCall]:
        """Empty if the plan runs none of this project's tests."""
        runs = [self._tests_only(run) for run in plan.runs]
        runs = [run for run in runs if self._is_ours(run)]
        if not runs:
            return []
        command = runs[0]
        if command.runner == "pytest" and command.targets:
            same = [r for r in runs if (r.runner, r.folder) == (command.runner, command.folder)]
            targets = dict.fromkeys(target for run in same for target in run.targets)
            wider = command.without_targets().adding(*targets)
            whole = not all(run.targets for run in same) or self._share(wider) < 0.25
            return [command.without_targets() if whole else wider]
        is_plain = command.runner == "unittest" or re.search(r"\btests?\.py", command.launcher[-1])
        # pytest runs these too, and functions as well, but knows nothing of `load_tests`.
        if is_plain and not any("load_tests" in self.files.text(path) for path in self.tests):
            return [replace(PYTEST, variables=command.variables), command]
        return [command]

    def _tests_only(self, run: RunnerCall) -> RunnerCall:
        def exists(target: str) -> bool:
            path = join(self.package.path, run.folder, target)
            is_file = path in self.files and path.endswith((".py", ".rst", ".md"))
            return is_file or path in self._folders

        return run.tests_only(exists)

    def _is_ours(self, run: RunnerCall) -> bool:
        folder = join(self.package.path, run.folder)
        script = run.launcher[1]
        return (
            folder in self._folders
            and not any(is_inside(folder, other) for other in self.inner)
            and (script == "-m" or join(folder, script) in self.files)
            and (self._share(run) > 0 or not self.tests)
        )

    def _share(self, run: RunnerCall) -> float:
        """Of the project's test files, those that the command can reach."""
        targets = run.targets or [ROOT]
        if run.runner == "unittest" and any("." in t.removesuffix(".py") for t in run.targets):
            targets = [target.replace(".", "/") for target in targets]
        elif run.runner != "pytest" or "--pyargs" in run.arguments:
            return 1
        paths = [join(self.package.path, run.folder, target) for target in targets]
        reached = sum(any(is_inside(test, path) for path in paths) for test in self.tests)
        return reached / max(len(self.tests), 1)

    @cached_property
    def _folders(self) -> set[str]:
        folders = {ROOT}
        for path in self.files.under(self.package.path):
            while (path := parent(path)) not in folders:
                folders.add(path)
        return folders

    def _plain_commands(self) -> list[RunnerCall]:
        package = self.package
        needs = {name_of(line) for line in _lines(self._completed(self._listed), package)}
        uses_pytest = package.configures_pytest or any(name.startswith("pytest") for name in needs)
        scripts = [name for name in ("runtests.py", "tests/runtests.py") if package.text(name)]
        own = [RunnerCall("script", ("python3", name)) for name in scripts]
        settings = ""
        if manage := self._nearest("manage.py"):
            named = re.search(r"_SETTINGS_MODULE\W+([\w.]+)['\"]", package.text(manage))
            settings = named[1] if named and parent(manage) == ROOT else ""
            # A site's apps lie beside it. A library's is only there for the tests.
            folder = ROOT if package.is_buildable and "test" in manage else parent(manage)
            launcher = ("python3", relative(manage, folder), "test")
            # With DEBUG off, as in tests, such a storage refuses every file that is not collected.
            texts = (package.text(path) for path in self._settings_files(parent(manage)))
            collects = any("ManifestStaticFilesStorage" in text for text in texts)
            first = shlex.join([*launcher[:2], "collectstatic", "--noinput", "-v0"]) * collects
            own += [RunnerCall("django", launcher, (), (), folder, step) for step in (first, "")]
        elif "django" in needs and (path := self._django_settings()):
            settings = path.removesuffix(".py").replace("/", ".")
            own.append(DJANGO.adding(f"--settings={settings}"))
        pytest = PYTEST
        conftests = "".join(map(package.text, _CONFTESTS))
        stated = re.search(_PLUGINS["pytest-django"], str(package.pytest_settings))
        if settings and "pytest-django" in needs and not (stated or "settings" in conftests):
            pytest = PYTEST.adding(f"--ds={settings}")
        knows_django = not settings or stated or "pytest-django" in needs or "django" in conftests
        if uses_pytest and knows_django:
            return [pytest, *own[:1]]
        return own[:2] if own and own[0].preparation else [*own[:1], pytest]

    def _settings_files(self, folder: str) -> list[str]:
        paths = self.files.under(join(self.package.path, folder))
        return [relative(path, self.package.path) for path in paths if _SETTINGS.fullmatch(path)]

    def _django_settings(self) -> str | None:
        """An app may keep its own defaults in a `settings.py`, beside those that run the tests."""
        names = ("settings.py", "test_settings.py")
        return self._nearest(*names, holding="INSTALLED_APPS") or self._nearest(*names)

    def _nearest(self, *names: str, holding: str = "") -> str | None:
        folder = self.package.path
        paths = [
            relative(path, folder)
            for path in self.files.named(*names)
            if is_inside(path, folder) and not any(is_inside(path, other) for other in self.inner)
            if not holding or holding in self.files.text(path)
        ]
        paths = [path for path in paths if not re.match(r"(example|demo|doc|sample)\w*/", path)]
        if self.package.is_buildable:  # a library's own settings.py is not a site's
            paths = [path for path in paths if "test" in path or path.endswith("manage.py")]
        return min(paths, key=lambda path: (path.count("/"), path), default=None)

    def _for_own_tests(self, command: RunnerCall) -> RunnerCall:
        settings, folder = self.package.pytest_settings, join(self.package.path, command.folder)
        if "--cov" in str(settings.get("addopts")):  # its threshold would fail a narrowed run
            command = command.adding("--no-cov")
        if marks := sorted(set(_NEEDS_NETWORK.findall(self._test_text))):
            command = command.excluding(marks, settings.get("addopts"))
        finds_none = self.tests and not any(map(_PYTEST_FILE.fullmatch, self.tests))
        if finds_none and "python_files" not in settings and not command.targets:
            pattern = "*_tests.py" if self.tests[0].endswith("_tests.py") else "test*.py"
            command = command.adding("-o", f"python_files={pattern}")
        if not (command.targets or "testpaths" in settings):
            tops = {relative(test, folder).partition("/")[0] for test in self.tests}
            benchmarks = sorted(top for top in tops if _BENCHMARKS.fullmatch(top) and tops != {top})
            ignored = [*(relative(path, folder) for path in self.inner), *benchmarks]
            command = command.adding(*(f"--ignore={path}" for path in ignored))
        return command

    @cached_property
    def _python(self) -> PythonRequest:
        package = self.package
        request = PythonRequest(requires=package.requires_python)
        pinned = package.pinned_python or self.packages[ROOT].pinned_python
        return request.model_copy(update={"preferred": pinned}) if pinned else request

    @cached_property
    def _listed(self) -> Wanted:
        """Development lists bring linters and documentation tools, so they are the last choice."""
        package, wanted = self.package, Wanted(python=self._python)
        wanted.add_project(package)
        wanted.add_lines(package, ["-r requirements.txt", "-r requirements/base.txt"])
        if not wanted.add_named_lists(package, TEST_NAMES):
            if lines := next((p.wanted.packages for p in self._task_plans[:1]), None):
                wanted.add_lines(package, lines)
            elif not wanted.add_named_lists(package, DEV_NAMES):
                wanted.add_groups(package.workspace, [*TEST_NAMES, *DEV_NAMES])
        return wanted

    def _everything(self) -> Wanted:
        package, wanted = self.package, self._listed.copied()
        wanted.add_named_lists(package, [*DEV_NAMES, "optional", "extra", "extras"])
        wanted.add_groups(package.workspace, [*TEST_NAMES, *DEV_NAMES, *package.default_groups])
        wanted.add_project(package, chosen([ALL], package.metadata.extras))
        # Without a [build-system] it is only put on the import path, and has no metadata.
        module = package.metadata.name.replace("-", "_")
        if any(join(package.path, top, module) in self._folders for top in (ROOT, "src")):
            wanted.add_project(package, named=package.tool("uv").get("package") is not False)
        # An old project may need a Python of its time.
        if (newest := package.newest_python or wanted.python.preferred) < wanted.python.preferred:
            wanted.python = wanted.python.model_copy(update={"preferred": newest})
        return wanted

    def _completed(self, stated: Wanted, *, lean: bool = True) -> Wanted:
        """With the project itself, and those of the repository's others that it needs."""
        package, wanted = self.package, stated.copied()
        wanted.add_project(package)
        if lean:
            wanted.python = self._python
            wanted.packages = list(filter(self._is_needed, wanted.packages))
        if not package.is_named:  # tests at the top of a repository are of the parts below
            for path, other in self.packages.items():
                if is_inside(path, package.path) and path not in self.inner:
                    wanted.add_project(other)
                    wanted.add_lines(other, ["-r requirements.txt"])
        # Compiling Rust takes minutes, so the released wheel is tried first.
        by_name = {
            other.metadata.name: other
            for other in self.packages.values()
            if not (lean and "maturin" in str(table(other.pyproject, "build-system")))
        }
        known = None
        while known != wanted.projects:
            known = dict(wanted.projects)
            for line in list(_lines(wanted, package)):
                if line.startswith("."):
                    wanted.add_lines(PythonPackage(package.read, ROOT), [line])
                elif (requirement := parsed(line)) and (part := by_name.get(name_of(line))):
                    wanted.add_project(part, requirement.extras)
        return wanted


def _lines(wanted: Wanted, package: PythonPackage) -> Iterator[str]:
    """All that the manifests state. Paths are made relative to the repository's root."""
    yield from wanted.packages
    for path, extras in wanted.projects.items():
        metadata = PythonPackage(package.read, path).metadata
        more = (line for name in chosen(extras, metadata.extras) for line in metadata.extras[name])
        for line in (*metadata.requires, *more):
            yield f"./{join(path, line)}" if line.startswith(".") else line
