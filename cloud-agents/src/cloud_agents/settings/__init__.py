"""Settings, read once into one typed object that is passed down."""

from typing import Any

from pydantic import model_validator

from cloud_agents.settings.groups import (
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

_EMPTY_MEANS_OFF = ("reviewer_datastore_id",)


class Settings(
    ModelSettings,
    ForgeSettings,
    TaskSettings,
    CoderSettings,
    SandboxSettings,
    MergeSettings,
    ReviewerSettings,
    ServerSettings,
    DatabaseSettings,
):
    """Every setting. Keyword arguments win over the environment."""

    @property
    def server_ports(self) -> tuple[int, ...]:
        return (self.port,)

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
