"""Installs a Python package's program, apart from any project's environment."""

import shlex
from pathlib import Path

from cloud_agents.checkout.environment import Installer

# The entry is moved once it is filled, so the launcher finds the package from its own place.
_LAUNCHER = """#!/bin/sh
top=${{0%/*}}/..
PYTHONPATH=$top/packages exec "$top/python" -m {name} "$@"
"""


async def install_program(requirement: str, installer: Installer) -> Path:
    """The folder to put on `PATH`. The package, its module and its program have one name."""
    name, uv = requirement.partition("==")[0], shlex.quote(str(installer.sandbox.system.uv))
    script = f"""
python=$(python3 -c 'import sys; print(sys.executable)') && ln -s "$python" "$ENTRY/python" &&
{uv} pip install --quiet --no-cache --python "$python" --only-binary :all: \\
  --target "$ENTRY/packages" {shlex.quote(requirement)} &&
install -D launcher "$ENTRY/bin/{name}"
"""
    files = {"launcher": _LAUNCHER.format(name=name)}
    return await installer.cached(f"Installing {requirement}", script, files) / "bin"
