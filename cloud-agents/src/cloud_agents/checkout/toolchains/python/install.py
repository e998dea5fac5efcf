"""Sets up a Python project, and brings its environment up to date with a change.

The project itself is installed first, without its dependencies. Its metadata then says what those
are, whichever backend wrote it, and they come from the cache, which the project's code never sees.
"""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from cloud_agents.checkout.environment import NOT_DOWNLOADED, Installer, SetupFailed
from cloud_agents.checkout.recipe import join, parent
from cloud_agents.checkout.toolchains.python.additions import added_requirements
from cloud_agents.checkout.toolchains.python.interpreters import Interpreter, find_interpreter
from cloud_agents.checkout.toolchains.python.package import (
    BUILD_FILES,
    Metadata,
    PythonPackage,
    name_of,
)
from cloud_agents.checkout.toolchains.python.requirements import (
    LINTERS,
    Wanted,
    chosen,
    file_lines,
    parsed,
    third_party,
)
from cloud_agents.checkout.toolchains.python.venvs import Venv, versions_in
from cloud_agents.threads import in_thread

# For a commit that no tag leads to. It is high, to meet any lower bound.
_VERSION = "9999.0.0"
_VERSION_VARIABLES = (
    "SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION",
    "POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS",
)  # fmt: skip
_VERSION_FROM_GIT = re.compile(r"scm|vcs|pbr|dynamic.versioning")
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_NATIVE_SOURCE = re.compile(
    r".*\.(c|cc|cpp|cxx|h|hh|hpp|hxx|inc|pyx|pxd|pxi|rs|f|f90|i|in|tp|cmake)"
    r"|Cargo\.(toml|lock)|CMakeLists\.txt|meson\.build|.*build.*\.py"
)
_NEEDS_LIBPQ = re.compile(r"^psycopg2(?![\w.-])")
_UNBUILT = re.compile(r"Failed to (?:download and )?build `(.+?)`|because `(.+?)` \(v")
_URL = re.compile(r"://(?:[^/@\s]*@)?([^\s@#;]+)")
_MAX_LEFT_OUT = 6
_STATE = "CLOUD_AGENTS_PYTHON"
_BUILT_ONLINE = "The backend needs the network."


class _State(BaseModel):
    """What later steps need to know. A variable holds it, which no command can change."""

    python: Interpreter
    dependencies: Path | None = None
    backend: Path | None = None
    builds_offline: bool = True
    extensions: list[str] = []
    """The compiled modules and programs that the build left in the tree, or in the environment."""


async def install_python(
    installer: Installer, path: str, wanted: Wanted, *, runtime_only: bool
) -> None:
    python = await find_interpreter(wanted.python, installer)
    venv, state = Venv(installer.dirs, path, python), _State(python=python)
    await in_thread(venv.create, installer.sandbox.system.uv)
    environment = installer.environment
    environment.path.append(venv.root / "bin")
    environment.versions["Python"] = python.version
    environment.variables |= {
        "VIRTUAL_ENV": str(venv.root),
        "TERM": "xterm",  # tests of terminal output fail on a dumb one
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_CACHE_DIR": str(installer.dirs.tmp / "pip"),
        "UV_CACHE_DIR": str(installer.dirs.tmp / "uv"),
        "UV_LINK_MODE": "copy",
        "UV_PYTHON_DOWNLOADS": "never",
    }
    if await _lacks_version(installer, [path, *wanted.built]):
        environment.variables |= dict.fromkeys(_VERSION_VARIABLES, _VERSION)
    if runtime_only:
        wanted = Wanted(tools=wanted.tools)
    else:  # `uv run` is to use this environment as it is
        environment.variables |= {"UV_PROJECT_ENVIRONMENT": str(venv.root), "UV_NO_SYNC": "1"}
    try:
        if wanted.built:
            await _first_build(installer, venv, wanted, state)
    finally:  # after a failed build, the model is still better off with the dependencies
        state.dependencies = await _install_dependencies(installer, venv, wanted)
        environment.variables[_STATE] = state.model_dump_json()


async def add_dependencies(
    installer: Installer, path: str, wanted: Wanted, before: Mapping[str, str]
) -> list[str]:
    """They come as wheels, which install without running anything."""
    if not (state := _state_of(installer)):
        return []
    venv = Venv(installer.dirs, path, state.python)
    have = await in_thread(versions_in, state.dependencies) if state.dependencies else {}
    lines, locked = await in_thread(
        added_requirements, installer.files.text, before, path, wanted, state.python, have
    )
    folder = None
    if lines:
        own = [PythonPackage(installer.files.text, p).metadata.name for p in wanted.projects]
        moved = set(map(name_of, lines))
        pins = {name: version for name, version in have.items() if name not in moved} | locked
        folder = await _pinned_if_possible(
            installer, state.python, lines, (), own, pins, options="--only-binary :all:"
        )
    await in_thread(venv.use_packages, "added", folder)
    versions = await in_thread(versions_in, folder) if folder else {}
    return [f"{name} {version}" for name, version in versions.items() if have.get(name) != version]


async def rebuild(installer: Installer, path: str, wanted: Wanted, changed: Sequence[str]) -> None:
    if not ((state := _state_of(installer)) and state.backend):
        return
    compiled = {name.partition(".")[0] for name in map(_file_name, state.extensions)}
    native = [
        file
        for file in changed
        if state.extensions
        if _NATIVE_SOURCE.fullmatch(_file_name(file)) or PurePosixPath(file).stem in compiled
    ]
    manifests = {parent(file) for file in changed if _file_name(file) in BUILD_FILES}
    venv = Venv(installer.dirs, path, state.python)
    is_stale = bool(native) or await in_thread(venv.has_copy_of, changed)
    if not (is_stale or (state.builds_offline and manifests.intersection(wanted.built))):
        return
    # An optional extension that no longer compiles would leave the old one in place.
    stale = shlex.join(f"./{file}" for file in state.extensions)
    script = f"rm -f -- {stale}\n{_install_command(wanted.built)} --offline --no-build-isolation"
    await _with_backend(installer, venv, state.backend, "Building the project", script)


def _state_of(installer: Installer) -> _State | None:
    """None if set-up did not get that far."""
    saved = installer.environment.variables.get(_STATE)
    return _State.model_validate_json(saved) if saved else None


async def _lacks_version(installer: Installer, folders: Sequence[str]) -> bool:
    def asks_git() -> bool:
        packages = [PythonPackage(installer.files.text, folder) for folder in folders]
        texts = (p.text(name) for p in packages if not p.text("PKG-INFO") for name in BUILD_FILES)
        return any(map(_VERSION_FROM_GIT.search, texts))

    script = "git describe --tags --match '*[0-9]*' 2>/dev/null || true"
    return await in_thread(asks_git) and not await installer.run("git", script, offline=True)


async def _first_build(installer: Installer, venv: Venv, wanted: Wanted, state: _State) -> None:
    state.backend = await _packages(installer, venv.python, wanted.backend)
    install = _install_command(wanted.built)
    # The cached backend needs no network. One that asks for more gets an environment of its own.
    script = f"""
        {install} --offline --no-build-isolation >/dev/null 2>&1 ||
            {{ {install} && echo {shlex.quote(_BUILT_ONLINE)}; }} || exit
        find . ../env '(' -name '*.so' -o -path '../env/*/bin/*' -type f -size +100k ')' \\
            -newer "$VIRTUAL_ENV/pyvenv.cfg" -printf '\\nbuilt %p\\n'
    """
    output = await _with_backend(installer, venv, state.backend, "Installing the project", script)
    state.builds_offline = _BUILT_ONLINE not in output
    state.extensions = re.findall(r"^built (.+)", output, re.MULTILINE)


def _install_command(paths: Iterable[str]) -> str:
    targets = (("" if p.endswith(_ARCHIVES) else "-e ") + shlex.quote(f"./{p}") for p in paths)
    # The project's own settings for uv may ask for another release of it, or another index.
    options = '--quiet --no-deps --no-sources --reinstall --python "$VIRTUAL_ENV"'
    return f'uv pip install --project "$TMPDIR" {options} {" ".join(targets)}'


async def _with_backend(
    installer: Installer, venv: Venv, backend: Path, what: str, script: str
) -> str:
    await in_thread(venv.use_packages, "backend", backend)
    try:
        return await installer.run(what, script)
    finally:
        await in_thread(venv.use_packages, "backend", None)


async def _install_dependencies(installer: Installer, venv: Venv, wanted: Wanted) -> Path | None:
    """A tool or an optional package that cannot be built does not keep all tests from running."""
    lines, own = await in_thread(_requirements, installer, venv, wanted)
    if not lines:
        return None
    package = PythonPackage(installer.files.text, venv.project)
    locked = await in_thread(package.locked, venv.python.markers)
    names, left_out = [project.name for project in own if project.name], list[str]()
    folder = None
    while not folder:
        kept = [line for line in lines if line not in left_out]
        try:
            folder = await _pinned_if_possible(
                installer, venv.python, kept, wanted.constraints, names, locked
            )
        except SetupFailed as failure:
            blamed = _blamed(kept, str(failure))
            needed = await in_thread(_needed_to_run, package, own)
            left_out += blamed
            is_optional = blamed and needed.isdisjoint(map(_label, blamed))
            if not is_optional or blamed == kept or len(left_out) > _MAX_LEFT_OUT:
                raise
    if left_out:
        installer.environment.versions[NOT_DOWNLOADED] = " ".join(map(_label, left_out))
    await in_thread(venv.use_packages, "dependencies", folder)
    versions = await in_thread(versions_in, folder)
    installer.environment.versions |= {
        n: versions[n] for n in ("pytest", "django") if n in versions
    }
    return folder


def _blamed(lines: Iterable[str], error: str) -> list[str]:
    """The lines that uv could not build, or not fetch from their own address."""
    names = {name_of(a or b) for a, b in _UNBUILT.findall(error)}
    return [
        line
        for line in lines
        if not line.startswith("-")
        if _label(line) in names or ((url := _URL.search(line)) and url[1] in error)
    ]


def _needed_to_run(package: PythonPackage, own: Iterable[Metadata]) -> set[str]:
    """An application needs its `requirements.txt`. A library's is for its developers."""
    listed = file_lines(package.read, join(package.path, "requirements.txt"))
    lines = [line for project in own for line in project.requires]
    return set(map(_label, lines if package.is_buildable else [*lines, *listed]))


def _label(line: str) -> str:
    """A requirement's name, or else its address without a password."""
    url = _URL.search(line)
    return url[1] if url and not parsed(line) else name_of(line)


def _requirements(
    installer: Installer, venv: Venv, wanted: Wanted
) -> tuple[list[str], list[Metadata]]:
    """The third parties' packages, and the repository's own."""
    read, tree = installer.files.text, installer.dirs.tree
    installed = {project.name: project for project in venv.installed_projects()}
    own, sources, lines = list(installed.values()), [], [*wanted.tools, *wanted.packages]
    for path, extras in wanted.projects.items():
        stated = PythonPackage(read, path).metadata
        is_built = path in wanted.built and bool(installed)
        # Only its backend can tell the name of a project whose setup.py computes it.
        found = [installed[stated.name]] if stated.name in installed else list(installed.values())
        lines += [
            line
            for project in (found if is_built else [stated])
            for extra in chosen(extras, project.extras)
            for line in project.extras[extra]
        ]
        if not is_built:
            own.append(stated)
            sources += [tree / path / "src", *[tree / path] * (path != venv.project)]
    venv.use_sources(sources)
    unused = {f"pytest-{name}" for name in LINTERS} - set(map(name_of, wanted.tools))
    lines = [line for line in third_party(lines, own) if name_of(line) not in unused]
    return [_NEEDS_LIBPQ.sub("psycopg2-binary", line) for line in lines], own


async def _pinned_if_possible(
    installer: Installer,
    python: Interpreter,
    lines: Sequence[str],
    constraints: Sequence[str],
    excluded: Sequence[str],
    pins: Mapping[str, str],
    options: str = "",
) -> Path:
    """A lock file may be out of date, or have versions that this Python cannot install."""
    if pins:
        pinned = [*constraints, *(f"{name}=={version}" for name, version in pins.items())]
        with suppress(SetupFailed):
            return await _packages(installer, python, lines, pinned, excluded, options)
    return await _packages(installer, python, lines, constraints, excluded, options)


async def _packages(
    installer: Installer,
    python: Interpreter,
    lines: Sequence[str],
    constraints: Sequence[str] = (),
    excluded: Sequence[str] = (),
    options: str = "",
) -> Path:
    """`excluded` are the repository's own, which a released copy would hide."""
    files = {"requirements.txt": lines, "constraints.txt": constraints, "excluded.txt": excluded}
    script = (
        f"{shlex.quote(str(installer.sandbox.system.uv))} pip install --quiet --compile-bytecode "
        f"--no-cache --no-python-downloads --python {shlex.quote(str(python.program))} {options} "
        '--target "$ENTRY" -r requirements.txt -c constraints.txt --excludes excluded.txt'
    )
    texts = {name: "\n".join(texts) for name, texts in files.items()}
    what = "Installing the Python dependencies"
    return await installer.cached(what, script, texts, tools=python.folders)


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]
