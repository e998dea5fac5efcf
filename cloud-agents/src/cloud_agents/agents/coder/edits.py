"""Edits to a file's text that leave every other byte as it was."""

import difflib
import re

from cloud_agents.llm.model import ToolError

_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"
_UNKNOWN = "\N{REPLACEMENT CHARACTER}"
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_COMPARED_CHARS = 200
_SHOWN_LINES = 30
_MAX_MATCHES = 500


def visible_text(data: bytes) -> str:
    """A file as the model sees it: LF endings, no BOM, and U+FFFD for a byte that is not UTF-8."""
    if b"\0" in data:
        raise ToolError("This file is binary or UTF-16: use run_shell on it.")
    return _RAW_BYTE.sub(_UNKNOWN, _decode(data).removeprefix(_BOM).replace("\r\n", "\n"))


def replace_text(data: bytes, old: str, new: str, *, every: bool = False) -> bytes:
    """Replace the single occurrence of `old` in the visible text, or every one."""
    view = visible_text(data)
    old, new = (text.removeprefix(_BOM).replace("\r\n", "\n") for text in (old, new))
    if not old:
        raise ToolError("`old` is empty: quote the text to replace, or use write_file.")
    if (start := view.find(old)) < 0:
        raise ToolError(f"`old` is not in the file.{_nearest_match(view, old)}")
    if not every and (again := view.find(old, start + 1)) >= 0:
        first, second = (view.count("\n", 0, offset) + 1 for offset in (start, again))
        raise ToolError(
            f"`old` is in the file more than once, first at lines {first} and {second}: "
            "quote more of the lines around it, or set replace_all."
        )
    if view.count(old) > _MAX_MATCHES:
        raise ToolError(f"`old` is in the file over {_MAX_MATCHES} times: use run_shell.")
    for found in reversed(list(re.finditer(re.escape(old), view))):
        data = _splice(data, found.start(), old, new)
    return data


def rewrite(data: bytes, content: str) -> bytes:
    """New content for a whole file, with that file's line endings and BOM."""
    if not data:
        return _encode(content)
    if b"\0" in data:
        raise ToolError(
            "This file is binary or UTF-16, and would be written as UTF-8: use run_shell on it."
        )
    written = _splice(data, 0, visible_text(data), content.removeprefix(_BOM).replace("\r\n", "\n"))
    if _RAW_BYTE.findall(_decode(written)) != _RAW_BYTE.findall(_decode(data)):
        raise ToolError(f"This file is not UTF-8: use edit_file, and edit around each {_UNKNOWN}.")
    return written


def _splice(data: bytes, start: int, old: str, new: str) -> bytes:
    # What `old` and `new` share at either end is not touched at all.
    head = _common_prefix(old, new)
    tail = _common_prefix(old[head:][::-1], new[head:][::-1])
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


def _common_prefix(one: str, other: str) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _advance(text: str, offset: int, characters: int) -> int:
    """The offset that many visible characters further on. A CRLF counts as one."""
    end = offset + characters
    while (offset := text.find("\r\n", offset, end + 1)) >= 0:
        offset, end = offset + 2, end + 1
    return end


def _with_raw_bytes(middle: str, replaced: list[str]) -> str:
    pieces = middle.split(_UNKNOWN)
    if not "".join(pieces).isascii() or len(pieces) - 1 not in (0, len(replaced)):
        raise ToolError(
            f"This file is not UTF-8: write only ASCII in it, and edit around each {_UNKNOWN}."
        )
    return pieces[0] + "".join(map(str.__add__, replaced, pieces[1:]))


def _nearest_match(view: str, old: str) -> str:
    lines, wanted = view.split("\n"), old.strip("\n").split("\n")
    keys = [line.strip()[:_COMPARED_CHARS] for line in lines]
    wanted_keys = [line.strip()[:_COMPARED_CHARS] for line in wanted[:_SHOWN_LINES]]
    anchor = max(wanted_keys, key=len)
    close = set(difflib.get_close_matches(anchor, set(keys), cutoff=0.5))
    if not close:
        return " Nothing in it is close: read it again."

    def similarity(first: int) -> tuple[int, bool]:
        same = sum(map(str.__eq__, keys[first : first + len(wanted_keys)], wanted_keys))
        return same, keys[min(first + offset, len(keys) - 1)] == best

    offset, best = wanted_keys.index(anchor), difflib.get_close_matches(anchor, close, 1, 0)[0]
    first = max((max(n - offset, 0) for n, key in enumerate(keys) if key in close), key=similarity)
    nearest = "\n".join(line[:1000] for line in lines[first : first + len(wanted_keys)])
    return f" The nearest match starts at line {first + 1}:\n{nearest}"


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ToolError("The text holds half of a surrogate pair: write it as an escape.") from None
