"""Edits that leave every other byte of a file as it was."""

import difflib
import re

from cloud_agents.llm.model import ToolError

_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"
_UNKNOWN = "\N{REPLACEMENT CHARACTER}"
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_COMPARED_CHARS = 200
_SHOWN_LINES = 30


def shown(data: bytes) -> str:
    """A file as the model sees it: LF endings, no BOM, and U+FFFD for a byte that is not UTF-8."""
    if b"\0" in data:
        raise ToolError("This file is binary or UTF-16: use run_shell on it.")
    return _RAW_BYTE.sub(_UNKNOWN, _decode(data).removeprefix(_BOM).replace("\r\n", "\n"))


def replace_once(data: bytes, old: str, new: str) -> bytes:
    """Replace the one place where the shown text holds `old`."""
    view = shown(data)
    old, new = (text.removeprefix(_BOM).replace("\r\n", "\n") for text in (old, new))
    if not old:
        raise ToolError("`old` is empty: quote the text to replace, or use write_file.")
    if (start := view.find(old)) < 0:
        raise ToolError(f"`old` is not in the file.{_nearest(view, old)}")
    if (again := view.find(old, start + 1)) >= 0:
        first, second = (view.count("\n", 0, place) + 1 for place in (start, again))
        raise ToolError(
            f"`old` is in the file more than once, first at lines {first} and {second}: "
            "quote more of the lines around it."
        )
    return _splice(data, start, old, new)


def rewrite(data: bytes, content: str) -> bytes:
    """New content for a whole file, with that file's line endings and BOM."""
    if b"\0" in data or not data:
        return _encode(content)
    return _splice(data, 0, shown(data), content.removeprefix(_BOM).replace("\r\n", "\n"))


def _splice(data: bytes, start: int, old: str, new: str) -> bytes:
    # What `old` and `new` share at either end is not touched at all.
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    text = _decode(data)
    begin = _advance(text, int(text.startswith(_BOM)), start + head)
    end = _advance(text, begin, len(old) - head - tail)
    middle = new[head : len(new) - tail]

    line_end = text.find("\n", begin)
    line_end = line_end if line_end >= 0 else text.rfind("\n")
    if line_end > 0 and text[line_end - 1] == "\r":
        middle = middle.replace("\n", "\r\n")
    if _RAW_BYTE.search(text):
        middle = _with_raw_bytes(middle, _RAW_BYTE.findall(text, begin, end))
    return _encode(text[:begin] + middle + text[end:])


def _shared(one: str, other: str) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _advance(text: str, place: int, characters: int) -> int:
    """The place so many shown characters further on, where a CRLF shows as one."""
    end = place + characters
    while (place := text.find("\r\n", place, end + 1)) >= 0:
        place, end = place + 2, end + 1
    return end


def _with_raw_bytes(middle: str, replaced: list[str]) -> str:
    pieces = middle.split(_UNKNOWN)
    if not "".join(pieces).isascii() or len(pieces) - 1 not in (0, len(replaced)):
        raise ToolError(
            f"This file is not UTF-8: write only ASCII in it, and edit around each {_UNKNOWN}."
        )
    return pieces[0] + "".join(map(str.__add__, replaced, pieces[1:]))


def _nearest(view: str, old: str) -> str:
    lines, wanted = view.split("\n"), old.strip("\n").split("\n")
    keys = [line.strip()[:_COMPARED_CHARS] for line in lines]
    wanted_keys = [line.strip()[:_COMPARED_CHARS] for line in wanted[:_SHOWN_LINES]]
    anchor = max(wanted_keys, key=len)
    close = set(difflib.get_close_matches(anchor, set(keys), cutoff=0.5))
    if not close:
        return " Nothing in it is close: read it again."

    def likeness(first: int) -> tuple[int, bool]:
        same = sum(map(str.__eq__, keys[first : first + len(wanted_keys)], wanted_keys))
        return same, keys[min(first + offset, len(keys) - 1)] == best

    offset, best = wanted_keys.index(anchor), difflib.get_close_matches(anchor, close, 1, 0)[0]
    first = max((max(n - offset, 0) for n, key in enumerate(keys) if key in close), key=likeness)
    nearest = "\n".join(line[:1000] for line in lines[first : first + len(wanted_keys)])
    return f" The nearest match starts at line {first + 1}:\n{nearest}"


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ToolError("The text holds half of a surrogate pair: write it as an escape.") from None
