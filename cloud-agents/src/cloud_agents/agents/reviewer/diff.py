"""A file's diff: parsed from a patch, split into pages for the model, or rebuilt if missing."""

import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from io import StringIO
from itertools import groupby
from typing import NamedTuple

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchSet

from cloud_agents.forge.records import ChangedFile
from cloud_agents.text import truncate

NEW_EDITS_ONLY = "only the edits since the last review"

_PATH_CHARS = 300
_HEADING_CHARS = 160
_CONTEXT_LINES = 3

# difflib's time grows with the square of its input or worse, so it gets only the short ranges
# between lines that occur once in each version. A longer range is shown as replaced whole.
_MAX_DIFFLIB_LINES = 200


class DiffLine(NamedTuple):
    sign: str
    """`+`, `-` or a space."""
    number: int
    """In the head's version. For a removed line, that of the line which now follows."""
    text: str


Hunk = list[DiffLine]


@dataclass
class FileDiff:
    change: ChangedFile
    hunks: list[Hunk] = field(default_factory=list)
    rebuilt: bool = False
    """The forge shows no hunks for this file, so it accepts no inline comment."""
    skipped: str | None = None
    """Why the model is not to read it."""
    unread: str | None = None
    """Why it could not be read."""
    read_before: bool = False
    """The last review read it as it is now."""
    shown: list[Hunk] = field(default_factory=list)
    """What the model reads: the hunks with more context, those of a digest, or the newest edits."""
    digest: str | None = None
    """What stands for the head's version, if its own text is of no use to a reader."""
    notes: list[str] = field(default_factory=list)
    """Facts that no hunk shows, such as a change of mode."""
    headings: dict[int, str] = field(default_factory=dict)
    """What encloses each hunk that is shown, by its first line's number."""
    callers: list[str] = field(default_factory=list)

    @property
    def path(self) -> str:
        return self.change.path

    @property
    def is_to_read(self) -> bool:
        return not (self.skipped or self.unread or self.read_before)

    def lines(self, signs: str = "+- ") -> Iterator[DiffLine]:
        return (line for hunk in self.hunks for line in hunk if line.sign in signs)

    def shows(self, first: int, last: int) -> bool:
        """Whether these lines of the head's version are all in one of the forge's hunks."""
        spans = ([line.number for line in hunk if line.sign != "-"] for hunk in self.hunks)
        if self.rebuilt or self.digest is not None:
            return False
        return any(s and s[0] <= first and last <= s[-1] for s in spans)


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
                lines.append(DiffLine(line.line_type, number, text))
                number += not line.is_removed
        hunks.append(lines)
    changed = sum(line.sign != " " for hunk in hunks for line in hunk)
    return hunks if hunks and changed >= change.changed_lines else None


def lines_of(content: bytes) -> list[str]:
    """As git counts them: only a line feed ends one."""
    text = content.decode(errors="replace")
    return text.removesuffix("\n").split("\n") if text else []


@dataclass
class DiffPage:
    """The part of the diff that goes in one prompt, with numbered lines."""

    paths: list[str] = field(default_factory=list)
    text: str = ""


def paginate(files: Iterable[FileDiff], limit: int, mask: Callable[[str], str]) -> list[DiffPage]:
    """A file or hunk is split only if it is longer than a page, and nothing is left out."""
    pages: list[DiffPage] = []
    for file in files:
        for section in sections(file, limit, mask):
            if not pages or len(pages[-1].text) + len(section) > limit:
                pages.append(DiffPage())
            pages[-1].text += section
            pages[-1].paths.append(file.path)
    return pages


def sections(file: FileDiff, limit: int, mask: Callable[[str], str]) -> Iterator[str]:
    """The file's diff, in parts of at most `limit` characters that each start with its name."""
    title = f"### {describe(file)}\n"
    max_chars = limit - len(title)

    def rows(hunk: Hunk) -> Iterator[str]:
        heading = truncate(mask(file.headings.get(hunk[0].number, "")), _HEADING_CHARS)
        yield f"@@ {heading}".rstrip() + "\n"
        yield from (row for line in hunk for row in _rows(line, max_chars, mask))

    hunks = (part for hunk in filter(None, file.shown) for part in _pack(rows(hunk), max_chars))
    for body in list(_pack(hunks, max_chars)) or ["(no line changes)\n"]:
        yield title + body


def describe(file: FileDiff) -> str:
    change = file.change
    status = (
        f"renamed from {_display_path(change.previous_path)}"
        if change.previous_path
        else change.status
    )
    return f"{_display_path(file.path)} ({'; '.join([status, *file.notes])})"


def _display_path(path: str) -> str:
    """A path may hold a line break, and must not look like a line of the diff."""
    return truncate(path if path.isprintable() else json.dumps(path), _PATH_CHARS)


def _rows(line: DiffLine, max_chars: int, mask: Callable[[str], str]) -> Iterator[str]:
    gutter = "- " if line.sign == "-" else f"{line.number}{line.sign} "
    text, width = mask(line.text), max_chars - len(gutter) - len("@@\n\n")
    for start in range(0, len(text) or 1, width):
        yield f"{gutter}{text[start : start + width]}\n"


def _pack(pieces: Iterable[str], max_chars: int) -> Iterator[str]:
    batch: list[str] = []
    size = 0
    for piece in pieces:
        if batch and size + len(piece) > max_chars:
            yield "".join(batch)
            batch, size = [], 0
        batch.append(piece)
        size += len(piece)
    if batch:
        yield "".join(batch)


def size_of(hunks: Iterable[Hunk]) -> int:
    return sum(len(line.text) + 2 for hunk in hunks for line in hunk)


def hunks_between(old: list[str], new: list[str], context: int = _CONTEXT_LINES) -> list[Hunk]:
    """Rebuilds the hunks that a forge left out, from the two versions of a file."""
    lines, at_old, at_new = [], 0, 0
    for i, j in [*_unchanged_lines(old, new), (len(old), len(new))]:
        lines += [DiffLine("-", at_new + 1, text.removesuffix("\r")) for text in old[at_old:i]]
        lines += [DiffLine("+", n + 1, new[n].removesuffix("\r")) for n in range(at_new, j)]
        lines += [DiffLine(" ", j + 1, text.removesuffix("\r")) for text in new[j : j + 1]]
        at_old, at_new = i + 1, j + 1

    def near_a_change(index: int) -> bool:
        around = lines[max(index - context, 0) : index + context + 1]
        return any(line.sign != " " for line in around)

    runs = groupby(range(len(lines)), near_a_change)
    return [[lines[index] for index in run] for shown, run in runs if shown]


def _unchanged_lines(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """The positions, in both versions, of the lines that did not change."""
    at_old = at_new = 0
    for i, j in [*_anchors(old, new), (len(old), len(new))]:
        yield from ((at_old + a, at_new + b) for a, b in _match_range(old[at_old:i], new[at_new:j]))
        if i < len(old):
            yield i, j
        at_old, at_new = i + 1, j + 1


def _match_range(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    tail = next((n for n in range(shortest - head) if old[~n] != new[~n]), shortest - head)
    yield from ((n, n) for n in range(head))
    a, b = old[head : len(old) - tail], new[head : len(new) - tail]
    if a and b and max(len(a), len(b)) <= _MAX_DIFFLIB_LINES:
        for i, j, size in SequenceMatcher(None, a, b).get_matching_blocks():
            yield from ((head + i + n, head + j + n) for n in range(size))
    yield from ((len(old) - n, len(new) - n) for n in range(tail, 0, -1))


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest run of lines that are unique in both versions and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    position = {text: j for j, text in enumerate(new) if in_new[text] == in_old[text] == 1}
    pairs = [(i, position[text]) for i, text in enumerate(old) if text in position]
    ends: list[int] = []
    lengths = []
    for _, j in pairs:
        length = bisect_left(ends, j)
        ends[length : length + 1] = [j]
        lengths.append(length)
    run: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(run) - 1:
            run.append(pair)
    return run[::-1]
