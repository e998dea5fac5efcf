"""Sets up a Python project.

The project itself is installed first, without its dependencies. Its metadata then says what those
are, whichever backend wrote it, and they come from the cache, which the project's code never sees.
"""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cloud_agents.checkout.environment import Installer, SetupFailed
from cloud_agents.checkout.manifests import ini, strings, table, toml
from cloud_agents.checkout.toolchains.python import venvs
from cloud_agents.checkout.toolchains.python.requirements import (
    Wanted,
    extras_for_tests,
    read_wanted,
    stated_project,
    third_party,
)
from cloud_agents.sandbox.files import Folder
from cloud_agents.threads import in_thread

# An export has no tags to take a version from. This one is high, to meet any lower bound.
_VERSION = "9999.0.0"
_VERSION_VARIABLES = (
    "SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION",
    "POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS",
)  # fmt: skip
_ARCHIVES = (".whl", ".tar.gz", ".zip")


def version_env(repository: Folder) -> dict[str, str]:
    return {} if repository.text("PKG-INFO") else dict.fromkeys(_VERSION_VARIABLES, _VERSION)


async def install_python(installer: Installer, tools: Sequence[str], *, runtime_only: bool) -> None:
    """`tools` are needed whether or not the project lists them."""
    repository, venv = installer.files, installer.dirs.env
    await in_thread(venvs.create_venv, venv, installer.sandbox.system)
    installer.environment.path.append(venv / "bin")
    installer.environment.variables |= {
        "VIRTUAL_ENV": str(venv),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_CACHE_DIR": str(installer.dirs.tmp / "pip"),
        "UV_CACHE_DIR": str(installer.dirs.tmp / "uv"),
        "UV_LINK_MODE": "copy",
        "UV_PYTHON_DOWNLOADS": "never",
        **await in_thread(version_env, repository),
    }
    if runtime_only:
        if tools:
            await use_packages(installer, tools)
        return
    pyproject, wanted = await in_thread(_read, repository)
    failure = None
    if wanted.projects:
        try:
            await _build(installer, repository, pyproject, list(wanted.projects))
        except SetupFailed as error:
            failure = error  # the model is still better off with the dependencies than without
    own = await in_thread(lambda: list(venvs.installed_projects(venv)))
    if failure or "." not in wanted.projects:
        own.append(stated_project(pyproject))
        source = f"{repository.root / 'src'}\n".encode()
        await in_thread(Folder(venv).write, f"{venvs.SITE_PACKAGES}/_source.pth", source)
    lines = [*tools, *wanted.packages]
    for project in own:
        extras = extras_for_tests(
            project, has_other_list=any("pytest" in p for p in wanted.packages)
        )
        for extra in [*extras, *sorted(set().union(*wanted.projects.values()))]:
            lines += project.extras.get(extra, ())
    if packages := third_party(lines, own):
        # A released copy of the project, which another package needs, would hide the one here.
        names = [project.name for project in own if project.name and "." in wanted.projects]
        await use_packages(installer, packages, wanted.constraints, names)
    if failure:
        raise failure


async def use_packages(
    installer: Installer,
    packages: Sequence[str],
    constraints: Sequence[str] = (),
    excluded: Sequence[str] = (),
) -> None:
    folder = await _packages(installer, packages, constraints, excluded)
    venv = installer.dirs.env
    await in_thread(venvs.use_packages, venv, folder)
    await in_thread(venvs.add_programs, venv, folder, installer.sandbox.system.python)


def _read(repository: Folder) -> tuple[dict[str, Any], Wanted]:
    pyproject = toml(repository.text("pyproject.toml"))
    wanted = read_wanted(repository, pyproject)
    is_package = (
        "build-system" in pyproject
        or "setup(" in repository.text("setup.py")
        or "name" in table(ini(repository.text("setup.cfg")), "metadata")
        or bool(table(pyproject, "project").get("dynamic"))
    )
    opted_out = (
        table(pyproject, "tool", "poetry").get("package-mode") is False
        or table(pyproject, "tool", "uv").get("package") is False
    )
    if is_package and not opted_out:
        wanted.projects.setdefault(".", set())
    return pyproject, wanted


async def _build(
    installer: Installer, repository: Folder, pyproject: dict[str, Any], paths: Sequence[str]
) -> None:
    backend = strings(table(pyproject, "build-system").get("requires")) or ["setuptools", "wheel"]
    if any(re.match("hatchling", line, re.IGNORECASE) for line in backend):
        backend.append("editables")
    venv = installer.dirs.env
    await in_thread(venvs.use_packages, venv, await _packages(installer, backend))
    targets = " ".join(
        ("" if path.endswith(_ARCHIVES) else "-e ") + shlex.quote(f"./{path}") for path in paths
    )
    install = f"uv pip install --quiet --no-deps {targets}"
    # The cached backend needs no network. One that asks for more gets an environment of its own.
    script = f"{install} --offline --no-build-isolation >/dev/null 2>&1 || {install}"
    try:
        await installer.run("Installing the project", script)
    finally:
        await in_thread(venvs.use_packages, venv, None)


async def _packages(
    installer: Installer,
    packages: Sequence[str],
    constraints: Sequence[str] = (),
    excluded: Sequence[str] = (),
) -> Path:
    system = installer.sandbox.system
    files = {"requirements.txt": packages, "constraints.txt": constraints, "excluded.txt": excluded}
    script = (
        f"{shlex.quote(str(system.uv))} pip install --quiet --compile-bytecode --no-cache "
        f'--python {shlex.quote(str(system.python))} --target "$ENTRY" '
        "-r requirements.txt -c constraints.txt --excludes excluded.txt"
    )
    texts = {name: "\n".join(lines) for name, lines in files.items()}
    return await installer.cached("Installing the Python dependencies", script, texts)
