"""Settings from the environment and the user's file, with errors that name the setting."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream
from pydantic import ValidationError

from cloud_agents.errors import AgentError
from cloud_agents.settings import Settings

# Not ours, but read from the environment by libraries, git and the installers.
_PASSED_ON = re.compile(
    r"(OTEL|PIP|UV|NPM_CONFIG|GCE)_\w+|(HTTPS?|NO)_PROXY|NO_GCE_CHECK|SSL_CERT_(FILE|DIR)"
    r"|REQUESTS_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO",
    re.IGNORECASE,
)
_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}|\$([A-Z][A-Z0-9_]+)\b")


def default_file() -> Path:
    """Never in the current folder: a repository must not configure the agent that works on it."""
    folder = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return (
        folder if folder.is_absolute() else Path.home() / ".config"
    ) / "cloud-agents/settings.env"


def read_settings(file: Path | None = None, **overrides: Any) -> Settings:
    """Load `file`, or the default file, into the environment. Variables already set win."""
    for name, value in _read(file or default_file(), optional=not file).items():
        try:
            os.environ.setdefault(name, value)
        except UnicodeEncodeError:
            raise AgentError(f"this locale cannot hold {name}: set PYTHONUTF8=1") from None
    try:
        return Settings(**overrides)
    except ValidationError as error:
        problems = [
            ": ".join([*(str(name).upper() for name in problem["loc"][:1]), problem["msg"]])
            for problem in error.errors()
        ]
        message = "; ".join(problems).replace("Value error, ", "")
        raise AgentError(f"wrong setting: {message}") from None


def _read(file: Path, *, optional: bool) -> dict[str, str]:
    try:
        with file.expanduser().open(encoding="utf-8-sig") as stream:
            lines = list(parse_stream(stream))
    except OSError as error:
        # Only if it is missing: skipping an unreadable file could start a server with no auth.
        if optional and isinstance(error, FileNotFoundError | NotADirectoryError):
            return {}
        raise AgentError(f"cannot read the settings in {file}: {error.strerror}") from None
    except UnicodeError:
        raise AgentError(f"cannot read the settings in {file}: save it as UTF-8") from None
    values: dict[str, str] = {}
    for line in lines:
        text = line.original.string
        number = line.original.line + text[: len(text) - len(text.lstrip())].count("\n")
        if line.error or (line.key and (line.value is None or "\0" in text)):
            raise AgentError(f"{file}, line {number}: expected NAME=value")
        if line.key and line.value is not None:
            where = f"{file}, line {number}"
            name = _variable(line.key, where)
            is_literal = text.partition("=")[2].lstrip().startswith("'")
            known = {**values, **os.environ}
            values[name] = line.value if is_literal else _expanded(name, line.value, known, where)
    return values


def _expanded(name: str, value: str, variables: Mapping[str, str], where: str) -> str:
    """With `$HOME` and the like filled in. Elsewhere in a secret, a `$` is just a character."""
    field = Settings.model_fields.get(name.lower())
    may_hold_password = field is None or "SecretStr" in str(field.annotation) or "://" in value

    def replacement(reference: re.Match[str]) -> str:
        if (variable := reference[1] or reference[2]) in variables:
            return variables[variable]
        if may_hold_password and reference[0] != value:
            return reference[0]
        raise AgentError(
            f"{where}: {name} names a variable that is not set. Set it, or put the value in single "
            "quotes to keep its $"
        )

    shell_only = re.search(r"\$\(|\$\{\w+[^\w}]", value)
    if shell_only and not (may_hold_password and shell_only.start()):
        raise AgentError(f"{where}: {name} needs a shell. Only $NAME and ${{NAME}} are filled in")
    return _REFERENCE.sub(replacement, value)


def _variable(name: str, where: str) -> str:
    if name.lower() in Settings.model_fields:
        return name.upper()
    if _PASSED_ON.fullmatch(name):
        return name
    similar = difflib.get_close_matches(name.lower(), Settings.model_fields, n=1)
    hint = f": did you mean {similar[0].upper()}?" if similar else ""
    raise AgentError(f"{where}: there is no setting {name}{hint}")
