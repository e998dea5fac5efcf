"""Checks a proposed finding against the code: is the quote there, on which line, by what rule."""

import asyncio
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from textwrap import indent
from typing import NamedTuple

from cloud_agents.agents.reviewer.answers import Proposed
from cloud_agents.agents.reviewer.change import Change
from cloud_agents.agents.reviewer.credentials import Mask, credentials_in
from cloud_agents.agents.reviewer.diff import Line, lines_of
from cloud_agents.agents.reviewer.finding import EXCERPT_LINES, Finding
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.redact import MASK
from cloud_agents.text import truncate

_MESSAGE_CHARS, _QUOTE_CHARS, _SUGGESTION_CHARS, _ROW_CHARS, _ROWS = 1_000, 1_000, 4_000, 200, 12
_GUTTER = re.compile(r"^ *(?:\d+[+ :|] ?|[+-] ?)", re.MULTILINE)
_FENCED = re.compile(r"\A\s*```\w*\n(.*?)\n?```\s*\Z|\A`([^`]+)`\Z", re.DOTALL)


class Misplaced(Exception):
    """The message says why, to the model and in the detail."""


class Source:
    """Lines of code, in which a quote is found however it is spaced or wrapped."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.lines = lines
        bare = [squeezed(line.text) for line in lines]
        self._text = "".join(bare)
        self._starts = list(accumulate(map(len, bare), initial=0))

    def find(self, quote: str) -> Iterator[Sequence[Line]]:
        needle = squeezed(quote)
        at = self._text.find(needle) if needle else -1
        while at >= 0:
            first, last = (bisect_right(self._starts, n) - 1 for n in (at, at + len(needle) - 1))
            yield self.lines[first : last + 1]
            at = self._text.find(needle, self._starts[first + 1])

    def around(self, first: int, last: int, margin: int) -> Sequence[Line]:
        return [line for line in self.lines if first - margin <= line.number <= last + margin]


def squeezed(code: str) -> str:
    return "".join(code.split())


class _Diff(NamedTuple):
    shown: Source
    removed: Source
    added: set[int]


class Code:
    """The head's files as the model may see them, with credentials masked."""

    def __init__(self, change: Change, mask: Mask) -> None:
        self.change = change
        self.mask = mask
        self._sources: dict[str, Source] = {}
        self._diffs: dict[str, _Diff] = {}

    async def source(self, path: str) -> Source | None:
        """Raises `ForgeError` where it cannot be told whether the file exists."""
        if path not in self._sources:
            file = self.change.files.get(path)
            gone = (file and file.change.status == "removed") or not _is_plain(path)
            if gone or (content := await self.change.head.read(path)) is None:
                return None
            self._sources[path] = await asyncio.to_thread(self._masked, path, content)
        return self._sources[path]

    def _masked(self, path: str, content: bytes) -> Source:
        text = "\n".join(line.removesuffix("\r") for line in lines_of(content))
        self.mask.learn(credentials_in(path, text))
        rows = self.mask(text).split("\n")
        return Source([Line(" ", number, row) for number, row in enumerate(rows, 1)])

    async def place(self, proposed: Proposed) -> Finding:
        path = self._path(proposed.path)
        file = self.change.files.get(path)
        if path not in self._diffs:
            self._diffs[path] = await asyncio.to_thread(self._diff, path)
        shown, removed, added = self._diffs[path]
        try:
            source = await self.source(path) or shown
        except ForgeError:
            source = shown
        if not (file or source.lines):
            raise Misplaced("there is no such file")
        quote = _unfenced(self.mask(proposed.quote))
        for text in (quote, _GUTTER.sub("", quote)):
            for code in (source, shown):  # a link reads as its target, and only the diff shows it
                if places := [*code.find(text), *removed.find(text)]:
                    lines = min(places, key=lambda place: _distance(place, proposed.line, added))
                    return self._finding(proposed, path, text, lines, code)
        if file and not file.hunks:  # a rename, a mode or a binary file has no line to quote
            return self._finding(proposed, path, "", [Line(" ", 1, "")], shown)
        raise Misplaced("the quote is not in the file")

    def _diff(self, path: str) -> _Diff:
        file = self.change.files.get(path)
        lines = [line._replace(text=self.mask(line.text)) for line in file.lines()] if file else []
        return _Diff(
            shown=Source([line for line in lines if line.sign != "-"]),
            removed=Source([line for line in lines if line.sign == "-"]),
            added={line.number for line in lines if line.sign == "+"},
        )

    def _path(self, given: str) -> str:
        path = given.strip().strip("`")
        bare = re.sub(r"^(?:[ab]/|\.?/)|:\d+$", "", path)
        known = (p for p in (given, path, bare) if p in self.change.files)
        return next(known, path.removeprefix("./"))

    def _finding(
        self, proposed: Proposed, path: str, quote: str, lines: Sequence[Line], source: Source
    ) -> Finding:
        first, last, removed = lines[0].number, lines[-1].number, lines[0].sign == "-"
        original = "\n".join(line.text for line in lines)
        whole = bool(quote) and squeezed(quote) == squeezed(original)
        suggestion = _unfenced(self.mask(proposed.suggestion))
        if len(suggestion) > _SUGGESTION_CHARS or squeezed(suggestion) == squeezed(quote):
            suggestion = ""
        if whole and suggestion:
            suggestion = _indented_like(original, suggestion)
        around = source.around(first, last, EXCERPT_LINES)[:_ROWS]
        return Finding(
            path=path,
            line=first,
            end_line=first if removed else last,
            severity=proposed.severity,
            message=truncate(" ".join(self.mask(proposed.message).split()), _MESSAGE_CHARS),
            # Whole lines, so that a later review which quotes more or less of one is recognised.
            quote=original if len(original) <= _QUOTE_CHARS else quote[:_QUOTE_CHARS],
            rule=self.change.rulebook.cited(proposed.rule, path),
            suggestion=suggestion,
            replaces_lines=bool(suggestion) and whole and not removed and MASK not in suggestion,
            removed=removed,
            code=tuple((line.number, truncate(line.text, _ROW_CHARS)) for line in around),
        )


def _is_plain(path: str) -> bool:
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def _distance(place: Sequence[Line], claimed: int, added: set[int]) -> tuple[bool, bool, bool, int]:
    """Of several places: the one claimed, else one that the change touches, else the nearest."""
    first, removed = place[0].number, place[0].sign == "-"
    touched = removed or any(line.number in added for line in place)
    return (
        removed or not first <= claimed <= place[-1].number,
        not touched,
        removed,
        abs(first - claimed),
    )


def _unfenced(code: str) -> str:
    fenced = _FENCED.match(code)
    return ((fenced[1] or fenced[2] or "") if fenced else code).strip("\n")


def _indented_like(original: str, suggestion: str) -> str:
    """Models drop the indentation: of every line, or of the first alone."""
    margin = original[: len(original) - len(original.lstrip())]
    first, *rest = suggestion.split("\n")
    if first != first.lstrip():
        return suggestion
    kept_its_own = all(row.startswith(margin) for row in rest if row.strip())
    # After a line that opens a block, one margin's depth is the block's and not the original's.
    opens_block = (
        first.rstrip().endswith((":", "{"))
        and rest[:1]
        and not (rest[0].removeprefix(margin)[:1].isspace())
    )
    return margin + suggestion if kept_its_own and not opens_block else indent(suggestion, margin)
