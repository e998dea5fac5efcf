"""What the deployment scripts share: their variables, and error handling."""

import os
import re
import shlex
import signal
import sys
from collections.abc import Callable
from typing import Any, get_args

from pydantic import SecretStr, ValidationError

from cloud_agents.errors import AgentError
from cloud_agents.settings import Settings

DEFAULT_REGION = "us-central1"
AGENTS = ("coder", "reviewer")


def run_script(main: Callable[[], None]) -> None:
    # So that `finally` blocks run when a CI job is canceled.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except AgentError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("error: interrupted")


def variable(name: str, default: str = "") -> str:
    """CI leaves an unset variable empty."""
    return os.environ.get(name, "").strip() or default


def switch(name: str) -> bool:
    value = variable(name, "false").lower()
    if value not in ("1", "true", "yes", "0", "false", "no"):
        raise AgentError(f"{name} must be 1 or true, or 0 or false")
    return value in ("1", "true", "yes")


def project() -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]{4,28}[a-z0-9]", value := variable("PROJECT")):
        raise AgentError("set PROJECT to a Google Cloud project's id, as in PROJECT=my-project")
    return value


def account(name: str) -> str:
    return f"{name}@{project()}.iam.gserviceaccount.com"


def token_secret() -> str:
    """The name, in Secret Manager, of the GitHub token."""
    if not re.fullmatch(r"[\w-]+", name := variable("GITHUB_TOKEN_SECRET", "revka-GITHUB_TOKEN")):
        raise AgentError("GITHUB_TOKEN_SECRET must be a secret's name, such as revka-GITHUB_TOKEN")
    return name


def forge_secrets() -> dict[str, str]:
    """The settings by which every service signs in to GitHub, each with its secret's name."""
    if switch("GITHUB_APP"):
        return _secret_names("GITHUB_APP_ID", "GITHUB_APP_PRIVATE_KEY")
    return {"GITHUB_TOKEN": token_secret()}


def autopilot_secrets() -> dict[str, str]:
    return _secret_names("WEBHOOK_SECRET", "DATABASE_URL")


def _secret_names(*settings: str) -> dict[str, str]:
    return {setting: f"cloud-agents-{setting}" for setting in settings}


def words(name: str) -> list[str]:
    try:
        return shlex.split(variable(name))
    except ValueError as error:
        raise AgentError(f"cannot read {name}: {str(error).lower()}") from None


def assignments(name: str) -> dict[str, str]:
    """The `NAME=value NAME=value` of a variable, where each name is a setting."""
    pairs = [word.partition("=") for word in words(name)]
    if not all(key and equals for key, equals, _ in pairs):
        raise AgentError(f"{name} must be NAME=value pairs, with spaces between them")
    for key, _, _ in pairs:
        if key.lower() not in Settings.model_fields:
            raise AgentError(f"{name}: there is no setting {key}: see docs/settings.md")
    return {key.upper(): value for key, _, value in pairs}


def plain_settings() -> dict[str, str]:
    """`SETTINGS`, checked now and not after a build of several minutes."""
    values = assignments("SETTINGS")
    ours: dict[str, Any] = {name.lower(): value for name, value in values.items()}
    for name in ours:
        if _is_secret(Settings.model_fields[name].annotation):
            raise AgentError(
                f"{name.upper()} is a secret, and SETTINGS are shown in logs and the console: "
                "keep it in Secret Manager"
            )
    try:
        Settings(**ours)
    except ValidationError as error:
        # Rules that span settings are left to the service, which may already have the others.
        for problem in error.errors():
            if problem["loc"] and (name := str(problem["loc"][0])) in ours:
                raise AgentError(f"SETTINGS: {name.upper()}: {problem['msg']}") from None
    return values


def _is_secret(annotation: object) -> bool:
    return annotation is SecretStr or any(map(_is_secret, get_args(annotation)))
