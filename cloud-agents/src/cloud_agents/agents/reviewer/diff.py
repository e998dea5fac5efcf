"""A changed file's lines, with their numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from io import StringIO
from typing import NamedTuple

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchSet

from cloud_agents.forge.records import ChangedFile


class Line(NamedTuple):
    sign: str
    """`+`, `-` or a space."""
    number: int
    """In the head's version. For a removed line, that of the line which now follows."""
    text: str


Hunk = list[Line]


@dataclass
class FileDiff:
    change: ChangedFile
    hunks: list[Hunk] = field(default_factory=list)
    rebuilt: bool = False
    """The forge shows no hunks for this file, so it takes no inline comment."""
    skipped: str | None = None
    """Why the model is not to read it."""
    unread: str | None = None
    """Why it could not be read."""

    @property
    def path(self) -> str:
        return self.change.path

    def lines(self, signs: str = "+- ") -> Iterator[Line]:
        return (line for hunk in self.hunks for line in hunk if line.sign in signs)

    def shows(self, first: int, last: int) -> bool:
        """Whether these lines of the head's version are all in one of the forge's hunks."""
        spans = ([line.number for line in hunk if line.sign != "-"] for hunk in self.hunks)
        return not self.rebuilt and any(s and s[0] <= first and last <= s[-1] for s in spans)


def parse_hunks(change: ChangedFile) -> list[Hunk] | None:
    """None where the forge left out the patch, or part of it."""
    if not change.patch:
        return None
    ending = "" if change.patch.endswith("\n") else "\n"
    try:
        parsed = PatchSet(StringIO(f"--- a\n+++ b\n{change.patch}{ending}", newline="\n"))
    except UnidiffParseError:
        return None
    hunks = []
    for hunk in (hunk for file in parsed for hunk in file):
        # A hunk with no lines in the new file is numbered by the line before it.
        number, lines = hunk.target_start + (not hunk.target_length), []
        for line in hunk:
            if line.is_added or line.is_removed or line.is_context:
                text = line.value.removesuffix("\n").removesuffix("\r")
                lines.append(Line(line.line_type, number, text))
                number += not line.is_removed
        hunks.append(lines)
    changed = sum(line.sign != " " for hunk in hunks for line in hunk)
    return hunks if hunks and changed >= change.changed_lines else None


def lines_of(content: bytes) -> list[str]:
    """As git counts them: only a line feed ends one."""
    text = content.decode(errors="replace")
    return text.removesuffix("\n").split("\n") if text else []
