"""A Makefile's `test` or `check` target. In other languages, their toolchains install for it."""

import re
from collections.abc import Iterator, Sequence

from cloud_agents.checkout.environment import Installer
from cloud_agents.checkout.recipe import ROOT, Install, Project, Recipe, RepoFiles, join
from cloud_agents.checkout.reports import Report
from cloud_agents.checkout.scripts import MAKEFILES, make_target
from cloud_agents.checkout.toolchain import RunContext, Toolchain
from cloud_agents.checkout.toolchains.native.cmake import uses_cmake
from cloud_agents.checkout.toolchains.native.compiler import HEADERS, SOURCES, find_tools
from cloud_agents.checkout.toolchains.native.results import read_make

_TARGETS = ("test", "check", "tests")
_COMPILES = re.compile(r"\b(CC|CXX|CFLAGS|CXXFLAGS|cc|gcc|clang)\b|[gc]\+\+|\.o\b")


class Make(Toolchain):
    """Set-up builds nothing, since few Makefiles know which headers a file includes."""

    name = "make"
    suffixes = (*SOURCES, *HEADERS, ".sh", ".mk")

    def detect(self, files: RepoFiles) -> Iterator[Project]:
        found = [
            ("the Makefile", f"make {target}" if folder == ROOT else f"make -C {folder} {target}")
            for folder in (ROOT, "test", "tests")
            for target in _TARGETS
            if make_target(files, folder, target) is not None
        ]
        if _uses_automake(files, ROOT):
            found = [("Makefile.am", "make check")]
        for source, command in found[:1]:
            recipe = Recipe(source=source, command=command)
            yield Project(path=ROOT, toolchain=self.name, recipes=(recipe,))

    def install_for(self, files: RepoFiles, path: str, script: str) -> Install | None:
        if not re.search(r"\bmake\b", script) or uses_cmake(files, path, script):
            return None
        automake = _uses_automake(files, path)
        nested = (files.text(path, f, name) for f in ("test", "tests") for name in MAKEFILES)
        compiles = automake or any(map(_COMPILES.search, [script, *nested]))
        if not (compiles and any(file.endswith(SOURCES) for file in files.under(path))):
            return None
        return Install(toolchain=self.name, path=path, options={"automake": automake})

    async def install(self, install: Install, installer: Installer) -> None:
        tools = {"make": "make", "cc": "build-essential"}
        if not install.options["automake"] or install.runtime_only:
            await find_tools(installer, tools)
            return
        script = "sh ./configure"
        if not installer.files.text(join(install.path, "configure")):
            tools["autoreconf"] = "autoconf automake libtool"
            script = f"autoreconf --install && {script}"
        await find_tools(installer, tools)
        await installer.run("Configuring", script, path=install.path, offline=True)

    async def build(self, install: Install, installer: Installer, changed: Sequence[str]) -> None:
        """What a configured set-up compiled is made older than every source."""
        if install.runtime_only:
            names = " -o ".join(f"-name '*{suffix}'" for suffix in SOURCES)
            script = rf"find . -type f \( {names} \) -exec touch {{}} +"
            await installer.run("Marking the sources as changed", script, path=install.path)

    def read_results(self, run: RunContext, output: str) -> Report | None:
        return read_make(output)


def _uses_automake(files: RepoFiles, path: str) -> bool:
    has_makefile = any(join(path, name) in files for name in MAKEFILES)
    if has_makefile or join(path, "Makefile.am") not in files:
        return False
    texts = map(files.text, files.named("Makefile.am"))
    return any(re.search(r"^\s*(TESTS\s*\+?=|check-local:)", text, re.M) for text in texts)
