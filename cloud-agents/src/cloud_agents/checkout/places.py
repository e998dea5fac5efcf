"""The folders of a task's workspace, and what a command in each of them is given."""

from dataclasses import dataclass, replace
from pathlib import Path

from cloud_agents.sandbox.command import Command
from cloud_agents.sandbox.registries import RegistryConfig
from cloud_agents.settings import Settings

_ENV = {
    # Bytecode is checked by the second and the size, so a quick edit could leave it stale.
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",  # tests that are made from a set keep their ids
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_PYTHON_DOWNLOADS": "never",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
    "NPM_CONFIG_AUDIT": "false",
    "NPM_CONFIG_FUND": "false",
}
_CREDENTIAL_HELPER = '!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f'


@dataclass(frozen=True)
class RunDirs:
    """Where commands run: a tree of the repository's files, and the folders that go with it."""

    tree: Path
    home: Path
    tmp: Path
    venv: Path

    def make(self) -> None:
        for folder in (self.tree, self.home, self.tmp, self.venv):
            folder.mkdir(parents=True, exist_ok=True)

    def command(self, script: str, seconds: float) -> Command:
        """With no network. It can read the Python environment, and write the rest."""
        env = {"HOME": self.home, "TMPDIR": self.tmp, "VIRTUAL_ENV": self.venv}
        return Command(
            script=script,
            folder=self.tree,
            seconds=seconds,
            writable=[self.tree, self.home, self.tmp],
            readable=[self.venv],
            env=_ENV | {name: str(folder) for name, folder in env.items()},
            path=[self.venv / "bin", self.home / ".local/bin", self.tree / "node_modules/.bin"],
        )


def widen(
    command: Command,
    *,
    writable: tuple[Path, ...] = (),
    readable: tuple[Path, ...] = (),
    network: RegistryConfig | None = None,
    env: dict[str, str] | None = None,
) -> Command:
    return replace(
        command,
        writable=[*command.writable, *writable],
        readable=[*command.readable, *readable, *(network.files if network else ())],
        env={**command.env, **(network.env if network else {}), **(env or {})},
        network=command.network or network is not None,
    )


def token_env(settings: Settings) -> dict[str, str]:
    """GITHUB_TOKEN where the operator has asked for it, with git set to use it for GitHub."""
    if not (settings.shell_github_token and settings.github_token):
        return {}
    site = settings.github_api_url.rstrip("/").removesuffix("/api/v3").replace("://api.", "://")
    return {
        "GITHUB_TOKEN": settings.github_token.get_secret_value(),
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"credential.{site}.helper",
        "GIT_CONFIG_VALUE_0": _CREDENTIAL_HELPER,
    }
