"""Settings, read once into one typed object that is passed down."""

from typing import Any

from pydantic import model_validator

from cloud_agents.settings.groups import (
    AutopilotSettings,
    CoderSettings,
    DatabaseSettings,
    ForgeSettings,
    MergeSettings,
    ModelSettings,
    ReviewerSettings,
    SandboxSettings,
    ServerSettings,
    TaskSettings,
)

_CREDENTIAL_HELPER = '!f() {{ echo username=x-access-token; echo "password=${}"; }}; f'
_EMPTY_MEANS_OFF = ("reviewer_datastore_id",)


class Settings(
    ModelSettings,
    ForgeSettings,
    TaskSettings,
    CoderSettings,
    SandboxSettings,
    MergeSettings,
    ReviewerSettings,
    AutopilotSettings,
    ServerSettings,
    DatabaseSettings,
):
    """Every setting. Keyword arguments win over the environment."""

    @property
    def shell_token_env(self) -> dict[str, str]:
        """The token, with git set to use it for the forge alone."""
        if not (self.shell_github_token and self.forge_token):
            return {}
        name, site, token = self.forge_token
        return {
            name: token.get_secret_value(),
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"credential.{site}.helper",
            "GIT_CONFIG_VALUE_0": _CREDENTIAL_HELPER.format(name),
        }

    @property
    def server_ports(self) -> tuple[int, ...]:
        return (self.port,)

    @property
    def on_cloud_run(self) -> bool:
        return bool(self.k_service)

    @model_validator(mode="before")
    @classmethod
    def _trim_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A secret saved with `echo` ends in a newline, and templates leave unset values empty."""
        trimmed = {
            name: value.strip() if isinstance(value, str) else value
            for name, value in values.items()
        }
        return {
            name: value
            for name, value in trimmed.items()
            if value != "" or name in _EMPTY_MEANS_OFF
        }
