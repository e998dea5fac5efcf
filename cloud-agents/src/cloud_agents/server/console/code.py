"""Code for the eye: a unified diff as files and numbered lines, and a line in colour."""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from markupsafe import Markup, escape

MAX_SHOWN_LINES = 3000

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})(?:,\d+)? @@")
_KEYWORDS = (
    "and as assert async await break case catch class const continue def defer elif else enum "
    "except export extends false False finally fn for from fun func function if impl import in "
    "interface is lambda let match mut new nil None not null or package private pub public raise "
    "return static struct switch throw true True try type use val var void while with yield"
)
# One pattern for all languages, and one that cannot backtrack: the code is anyone's.
_TOKENS = (
    r'(?P<string>"(?:[^"\\]|\\.)*+"|\'(?:[^\'\\]|\\.)*+\')|(?P<number>\b\d[\d_.]*+)'
    rf"|(?P<keyword>\b(?:{'|'.join(_KEYWORDS.split())})\b)"
)
_LANGUAGES = {
    suffix: re.compile(rf"(?P<comment>{comment}.*)|{_TOKENS}")
    for comment, suffixes in (
        ("#", "py pyi rb sh toml yaml yml"),
        ("//", "c cc cjs cpp go h hpp java js json jsx kt mjs rs ts tsx"),
    )
    for suffix in suffixes.split()
}
_MAX_COLOURED_CHARS = 400
# They reorder or hide the text around them, so that code reads otherwise than it runs.
_INVISIBLE = re.compile("[\u200b\u202a-\u202e\u2066-\u2069]")


class Line(NamedTuple):
    kind: Literal["added", "removed", "same", "note"]
    old: int | None
    new: int | None
    text: str


@dataclass
class ChangedFile:
    path: str
    lines: list[Line] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    left_out: int = 0


def read_diff(diff: str) -> list[ChangedFile]:
    """Lenient, since a stored diff may have had its middle cut out."""
    changed: list[ChangedFile] = []
    room = MAX_SHOWN_LINES
    for section in re.split(r"^diff --git ", diff, flags=re.MULTILINE)[1:]:
        names, *rows = section.removesuffix("\n").split("\n")
        path = re.split(r' "?b/', names)[-1].removesuffix('"')
        lines = _numbered(rows)
        kinds = [line.kind for line in lines]
        shown, room = lines[:room], max(room - len(lines), 0)
        counts = kinds.count("added"), kinds.count("removed"), len(lines) - len(shown)
        changed.append(ChangedFile(path, shown, *counts))
    return changed


def _numbered(rows: list[str]) -> list[Line]:
    lines: list[Line] = []
    old = new = 0
    is_in_hunk = False
    for row in rows:
        if hunk := _HUNK.match(row):
            old, new, is_in_hunk = int(hunk[1]), int(hunk[2]), True
            lines.append(Line("note", None, None, row))
        elif not is_in_hunk:
            if not row.startswith(("index ", "--- ", "+++ ", "new file mode 100644")):
                lines.append(Line("note", None, None, row))
        elif row.startswith("+"):
            lines.append(Line("added", None, new, row[1:]))
            new += 1
        elif row.startswith("-"):
            lines.append(Line("removed", old, None, row[1:]))
            old += 1
        elif row.startswith(" "):
            lines.append(Line("same", old, new, row[1:]))
            old, new = old + 1, new + 1
        else:
            lines.append(Line("note", None, None, row))
    return lines


def highlighted(line: str, path: str) -> Markup:
    line = _INVISIBLE.sub(lambda found: f"<U+{ord(found[0]):04X}>", line)
    language = _LANGUAGES.get(PurePosixPath(path).suffix[1:])
    if not language or len(line) > _MAX_COLOURED_CHARS:
        return escape(line)
    pieces, end = [], 0
    for token in language.finditer(line):
        span = Markup('<span class="{}">{}</span>').format(token.lastgroup, token[0])
        pieces += [line[end : token.start()], span]
        end = token.end()
    return Markup().join([*pieces, line[end:]])
