"""What the manifests in one folder state, whichever tool they are written for."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from cloud_agents.checkout.manifests import ini, items, strings, table, toml
from cloud_agents.checkout.recipe import ROOT, join, parent
from cloud_agents.checkout.toolchains.python.literals import UNKNOWN, Literals, called, parse
from cloud_agents.checkout.toolchains.python.poetry import poetry_lines, python_versions

Read = Callable[[str], str]
"""The text of a file in the repository, or nothing."""

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock")
PYTEST_FILES = (
    "pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini",
    "setup.cfg",
)  # fmt: skip

NOT_FOR_TESTS = re.compile(
    r"(?:^|[\W_])(docs?|documentation|lint\w*|style|format\w*|pre-commit|typing|types?|type-?check\w*"
    r"|mypy|release|publish|deploy|bench\w*|examples?|gha|gpu|cuda\w*)(?:$|[\W_])"
)

_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)")
_PINS = {
    ".python-version": "[a-z-]*",
    ".tool-versions": "python +",
    "mise.toml": r"python *= *\W+",
    "Pipfile": r"python_(?:full_)?version *= *\W",
}
_DEPLOYED_PINS = {"runtime.txt": "python-", "Dockerfile": r"FROM .*\bpython:"}
# What backends ask for only once they run.
_BACKEND_NEEDS = {
    "hatchling": ["editables"],
    "pdm-backend": ["editables"],
    "meson-python": ["ninja"],
    "scikit-build": ["cmake", "ninja"],
    "scikit-build-core": ["cmake", "ninja"],
}


@dataclass(frozen=True)
class Metadata:
    """As a build backend wrote it, or as the manifests state it."""

    name: str
    requires: Sequence[str]
    extras: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class PythonPackage:
    read: Read
    path: str

    def text(self, name: str) -> str:
        return self.read(join(self.path, name))

    def tool(self, *keys: str) -> dict[str, Any]:
        return table(self.pyproject, "tool", *keys)

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return toml(self.text("pyproject.toml"))

    @cached_property
    def outer(self) -> "PythonPackage | None":
        """The folder above."""
        return None if self.path == ROOT else PythonPackage(self.read, parent(self.path))

    @cached_property
    def workspace(self) -> "PythonPackage":
        """The root of the uv workspace that it lies in, or else itself."""
        outer: PythonPackage | None = self
        while outer and "workspace" not in outer.tool("uv"):
            outer = outer.outer
        return outer or self

    @property
    def is_buildable(self) -> bool:
        if self.tool("poetry").get("package-mode") is False:
            return False
        return bool(
            self.tool("uv").get(
                "package",
                "build-system" in self.pyproject
                or "setup(" in self.text("setup.py")
                or "name" in table(self._setup_cfg, "metadata")
                or table(self.pyproject, "project").get("dynamic"),
            )
        )

    @property
    def is_named(self) -> bool:
        """Whether its manifests are a project's, and not only some tools' settings."""
        return self.is_buildable or bool(self.metadata.name or self.tool("poetry"))

    @cached_property
    def metadata(self) -> Metadata:
        project, poetry = table(self.pyproject, "project"), self.tool("poetry")
        setup, dependencies = self._setup, table(poetry, "dependencies")
        requires = [
            *strings(project.get("dependencies")),
            *poetry_lines(dependencies),
            *poetry_lines(table(self._pipfile, "packages")),
            *_lines(setup.get("install_requires")),
        ]
        optional = list(poetry_lines(dependencies, optional=True))
        extras = {
            name: [line for line in optional if name_of(line) in map(name_of, strings(names))]
            for name, names in table(poetry, "extras").items()
        }
        stated = table(setup, "extras_require") | table(project, "optional-dependencies")
        extras |= {name: _lines(lines) for name, lines in stated.items()}
        name = project.get("name") or poetry.get("name") or setup.get("name")
        return Metadata(
            name_of(name) if isinstance(name, str) else "",
            requires,
            {canonicalize_name(name): lines for name, lines in extras.items()},
        )

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """Its lists of dependencies for development."""
        standard, poetry = table(self.pyproject, "dependency-groups"), self.tool("poetry")
        lists = [(name, list(_group(standard, name))) for name in standard]
        lists += [
            (name, list(poetry_lines(table(group, "dependencies"))))
            for name, group in table(poetry, "group").items()
        ]
        lists += [(n, strings(lines)) for n, lines in self.tool("pdm", "dev-dependencies").items()]
        lists += [
            ("dev", list(poetry_lines(table(poetry, "dev-dependencies")))),
            ("dev", list(poetry_lines(table(self._pipfile, "dev-packages")))),
            ("dev", strings(self.tool("uv").get("dev-dependencies"))),
            ("test", _lines(self._setup.get("tests_require"))),
        ]
        groups: dict[str, list[str]] = {}
        for name, lines in lists:
            if lines:
                groups.setdefault(canonicalize_name(name), []).extend(lines)
        return groups

    @property
    def default_groups(self) -> list[str]:
        """Those that Poetry or PDM would install, less what tests have no use for."""
        groups = self.tool("poetry", "group")
        optional = {
            canonicalize_name(name) for name in groups if table(groups, name).get("optional")
        }
        return [
            name for name in self.groups if not (name in optional or NOT_FOR_TESTS.search(name))
        ]

    @property
    def pinned_python(self) -> int | None:
        """The minor version that it is developed with or, for an application, deployed on."""
        places = _PINS | ({} if self.is_buildable else _DEPLOYED_PINS)
        found = (
            re.search(rf"^{start}3\.(\d\d?)\b", self.text(name), re.MULTILINE)
            for name, start in places.items()
        )
        return next((int(version[1]) for version in found if version), None)

    @property
    def newest_python(self) -> int | None:
        """The highest minor version among its classifiers."""
        text = "".join(map(self.text, BUILD_FILES))
        return max(map(int, re.findall(r"Python :: 3\.(\d\d?)\b", text)), default=None)

    @property
    def requires_python(self) -> str:
        stated = (
            table(self.pyproject, "project").get("requires-python")
            or python_versions(self.tool("poetry", "dependencies").get("python"))
            or self._setup.get("python_requires")
        )
        return stated if isinstance(stated, str) and stated != UNKNOWN else ""

    @property
    def build_requires(self) -> list[str]:
        lines = strings(table(self.pyproject, "build-system").get("requires"))
        script = self.text("setup.py")
        if not lines:
            # Later releases lack pkg_resources.
            lines = ["setuptools<81" if "pkg_resources" in script else "setuptools", "wheel"]
            lines += ["cython"] * ("Cython" in script)
        lines += _lines(self._setup.get("setup_requires"))
        return lines + [more for line in lines for more in _BACKEND_NEEDS.get(name_of(line), ())]

    @cached_property
    def pytest_settings(self) -> dict[str, Any]:
        found = (pytest_settings(name, self.text(name)) for name in PYTEST_FILES)
        return next(filter(None, found), {})

    @property
    def configures_pytest(self) -> bool:
        sections = self.text("tox.ini") + self.text("setup.cfg") + self.text("pyproject.toml")
        own_files = [name for name in PYTEST_FILES if "pytest" in name] + ["conftest.py"]
        return bool(re.search(r"\[(tool.)?pytest", sections)) or any(map(self.text, own_files))

    def locked(self, markers: dict[str, str]) -> dict[str, str]:
        """The versions that its lock file, or its workspace's, gives for this interpreter."""
        texts = (package.text(name) for package in (self, self.workspace) for name in LOCK_FILES)
        versions: dict[str, set[str]] = {}
        for entry in map(table, items(toml(next(filter(None, texts), "")).get("package"))):
            from_index = "source" not in entry or "registry" in table(entry, "source")
            forks = strings(entry.get("resolution-markers") or [entry.get("markers")])
            applies = not forks or any(holds(fork, markers) for fork in forks)
            if from_index and applies and "version" in entry:
                name = name_of(str(entry.get("name")))
                versions.setdefault(name, set()).add(str(entry["version"]))
        return {name: found.pop() for name, found in versions.items() if len(found) == 1}

    @cached_property
    def _pipfile(self) -> dict[str, Any]:
        return toml(self.text("Pipfile"))

    @cached_property
    def _setup_cfg(self) -> dict[str, dict[str, str]]:
        return ini(self.text("setup.cfg"))

    @cached_property
    def _setup(self) -> dict[str, Any]:
        """setuptools' options, from `setup.cfg` and `setup.py`."""
        config, module = self._setup_cfg, parse(self.text("setup.py"))
        options = table(config, "metadata") | table(config, "options")
        options["extras_require"] = table(config, "options.extras_require")
        literals = Literals(module)
        for node in ast.walk(module):
            if isinstance(node, ast.Call) and called(node) == "setup":
                options |= {
                    word.arg: literals.value(word.value) for word in node.keywords if word.arg
                }
        return options


def name_of(line: str) -> str:
    """The package that a requirement is for."""
    found = _NAME.match(line)
    return canonicalize_name(found[1]) if found else ""


def holds(marker: str, values: dict[str, str]) -> bool:
    try:
        return Marker(marker).evaluate(values)
    except (ValueError, KeyError):
        return True


def pytest_settings(file_name: str, text: str) -> dict[str, Any]:
    if file_name == "pyproject.toml":
        settings = table(toml(text), "tool", "pytest")
        return settings | table(settings, "ini_options")
    sections = toml(text) if file_name.endswith(".toml") else ini(text)
    return table(sections, "pytest") | table(sections, "tool:pytest")


def _lines(value: object) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else strings(value)
    cleaned = (re.split(r"(?:^|\s)#", line)[0].strip() for line in lines)
    return [line for line in cleaned if line and not line.startswith((UNKNOWN, "file:", "%("))]


def _group(groups: dict[str, Any], name: str) -> Iterator[str]:
    names = [name]
    for current in names:
        for item in items(groups.get(current)):
            if isinstance(item, str):
                yield item
            elif (other := str(table(item).get("include-group"))) not in names:
                names.append(other)
