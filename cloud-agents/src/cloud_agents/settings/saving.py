"""Adds settings to the user's file, which then only its owner may read."""

import io
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from cloud_agents.errors import AgentError


def save_settings(file: Path, values: Mapping[str, str]) -> None:
    """Nothing is lost: a line that one of these replaces stays, as a comment."""
    file = file.expanduser().resolve()
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        text = file.read_text(encoding="utf-8-sig") if file.exists() else ""
        kept = "".join(
            _commented(line.original.string)
            if (line.key or "").upper() in values
            else line.original.string
            for line in parse_stream(io.StringIO(text))
        )
        if kept and not kept.endswith("\n"):
            kept += "\n"
        _replace(file, kept + "".join(f"{name}={_quoted(it)}\n" for name, it in values.items()))
    except OSError as error:
        raise AgentError(
            f"cannot write the settings in {file}: {error.strerror}. Name another with --env-file"
        ) from None
    except UnicodeError:
        raise AgentError(f"cannot read the settings in {file}: save it as UTF-8") from None


def _commented(text: str) -> str:
    return "".join(f"# {line}" if line.strip() else line for line in text.splitlines(True))


def _quoted(value: str) -> str:
    """On one line, as Docker Compose reads it too. A key may have `\\n` for its line breaks."""
    escaped = value.strip().replace("\\", "\\\\").replace("'", "\\'")
    return "'" + "\\n".join(escaped.splitlines()) + "'"


def _replace(file: Path, text: str) -> None:
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as stream:
            if os.geteuid() == 0 and file.exists():
                os.fchown(descriptor, file.stat().st_uid, file.stat().st_gid)
            stream.write(text)
            stream.flush()
            os.fsync(descriptor)
        Path(draft).replace(file)
    finally:
        Path(draft).unlink(missing_ok=True)
