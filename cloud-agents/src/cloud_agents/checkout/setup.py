"""Installs what a repository's tests need."""

import re
import shlex

from cloud_agents.checkout.installer import Installer
from cloud_agents.checkout.node import install_node
from cloud_agents.checkout.python import install_python, use_packages, version_env
from cloud_agents.checkout.suite import MAKEFILES, Suite
from cloud_agents.repo_config import TestsConfig
from cloud_agents.sandbox.files import Folder
from cloud_agents.threads import in_thread


async def set_up(installer: Installer, config: TestsConfig, suite: Suite | None) -> None:
    repository = Folder(installer.place.tree)
    commands = suite.command if suite else ""
    if re.search(r"\bmake\b", f"{commands} {config.setup}"):
        commands += await in_thread(lambda: "\n".join(["", *map(repository.text, MAKEFILES)]))
    tools = ["pytest"] if "pytest" in commands else []
    if config.setup is not None:
        if re.search(r"(?<!uv )\bpip3?\b", f"{config.setup} {commands}"):
            tools.append("pip")
        if tools:
            await use_packages(installer, tools)
        if config.setup:
            env = await in_thread(version_env, repository)
            script = f"bash -e -c -- {shlex.quote(config.setup)}"
            await installer.run("The set-up of .cloud-agents.toml", script, env)
        return
    # A repository often has a manifest of the other language, only for its documentation or lint.
    if not suite or suite.runner != "npm":
        await install_python(installer, tools)
    if not suite or suite.runner != "pytest":
        await install_node(installer)
