"""A command to run confined, and how it ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Command:
    script: str
    """A bash script."""
    folder: Path
    """The working directory."""
    seconds: float
    """The time limit."""
    writable: Sequence[Path] = ()
    """Folders. The command can change what is in them, but cannot move or replace them."""
    readable: Sequence[Path] = ()
    """Besides the system's programs and libraries."""
    env: Mapping[str, str] = field(default_factory=dict)
    path: Sequence[Path] = ()
    """Goes before the system's folders on its `PATH`."""
    network: bool = False


@dataclass(frozen=True)
class CommandResult:
    exit_code: int | None
    """None where a limit ended the command."""
    output: str
    """The head and the tail of stdout and stderr together, redacted."""
    limit: str | None = None
    """The limit that ended it, such as `time limit of 300 s`."""
