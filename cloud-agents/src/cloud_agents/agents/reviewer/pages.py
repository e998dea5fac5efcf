"""The diff as the model reads it: numbered lines, in pages that split along files and hunks."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from cloud_agents.agents.reviewer.diff import FileDiff, Line
from cloud_agents.text import truncate

_PATH_CHARS = 300


@dataclass
class Page:
    paths: list[str] = field(default_factory=list)
    text: str = ""


def paginate(files: Iterable[FileDiff], limit: int, mask: Callable[[str], str]) -> list[Page]:
    """A file or hunk is split only if it is longer than a page, and nothing is left out."""
    pages: list[Page] = []
    for file in files:
        for section in sections(file, limit, mask):
            if not pages or len(pages[-1].text) + len(section) > limit:
                pages.append(Page())
            pages[-1].text += section
            pages[-1].paths.append(file.path)
    return pages


def sections(file: FileDiff, limit: int, mask: Callable[[str], str]) -> Iterator[str]:
    """The file's diff, in parts of at most `limit` characters that each start with its name."""
    title = f"### {describe(file)}\n"
    room = limit - len(title)
    hunks = (
        part
        for hunk in file.hunks
        for part in _packed(["@@\n", *(r for line in hunk for r in _rows(line, room, mask))], room)
    )
    for body in list(_packed(hunks, room)) or ["(no line changes)\n"]:
        yield title + body


def describe(file: FileDiff) -> str:
    change = file.change
    status = (
        f"renamed from {_name(change.previous_path)}" if change.previous_path else change.status
    )
    return f"{_name(file.path)} ({status})"


def _name(path: str) -> str:
    """A path may hold a line break, and must not pass for a line of the diff."""
    return truncate(path if path.isprintable() else json.dumps(path), _PATH_CHARS)


def _rows(line: Line, room: int, mask: Callable[[str], str]) -> Iterator[str]:
    gutter = "- " if line.sign == "-" else f"{line.number}{line.sign} "
    text, width = mask(line.text), room - len(gutter) - len("@@\n\n")
    for start in range(0, len(text) or 1, width):
        yield f"{gutter}{text[start : start + width]}\n"


def _packed(pieces: Iterable[str], room: int) -> Iterator[str]:
    held: list[str] = []
    size = 0
    for piece in pieces:
        if held and size + len(piece) > room:
            yield "".join(held)
            held, size = [], 0
        held.append(piece)
        size += len(piece)
    if held:
        yield "".join(held)
