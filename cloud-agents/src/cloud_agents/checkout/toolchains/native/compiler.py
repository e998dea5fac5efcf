"""The programs that build C and C++."""

import re
from collections.abc import Mapping

from cloud_agents.checkout.environment import Installer, SetupFailed

SOURCES = (".c", ".cc", ".cpp", ".cxx")
HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inl")


async def find_tools(installer: Installer, packages: Mapping[str, str]) -> None:
    """Notes the version of each program. `packages` maps it to the Debian packages that give it."""
    script = f"""for tool in {" ".join(packages)}; do
        ! command -v $tool >/dev/null || echo "$tool=$($tool --version | head -n 1)"; done"""
    output = await installer.run("Looking for the build tools", script, offline=True)
    found = dict(re.findall(r"^(\w+)=(.*)", output, re.MULTILINE))
    for tool, package in packages.items():
        if tool not in found:
            raise SetupFailed(f"`{tool}` is not installed: on Debian, `apt install {package}`")
        installer.environment.versions[tool] = "".join(re.findall(r"\d+\.[\d.]+", found[tool])[-1:])
