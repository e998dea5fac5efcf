"""Locates a proposed finding in the code: whether its quote is there, and on which lines."""

import asyncio
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from textwrap import indent
from typing import NamedTuple

from cloud_agents.agents.reviewer.change import PullRequestChange
from cloud_agents.agents.reviewer.credentials import CredentialMask, credentials_in
from cloud_agents.agents.reviewer.diff import DiffLine, lines_of
from cloud_agents.agents.reviewer.findings import Finding, ProposedFinding
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.redact import MASK
from cloud_agents.text import truncate

_MESSAGE_CHARS, _QUOTE_CHARS, _SUGGESTION_CHARS, _ROW_CHARS, _ROWS = 1_000, 1_000, 4_000, 200, 12
_EXCERPT_MARGIN = 2
_GUTTER = re.compile(r"^ *(?:\d+[+ :|] ?|[+-] ?)", re.MULTILINE)
_FENCED = re.compile(r"\A\s*```\w*\n(.*?)\n?```\s*\Z|\A`([^`]+)`\Z", re.DOTALL)


class SourceLines:
    """Lines of code, in which a quote is found however it is spaced or wrapped."""

    def __init__(self, lines: Sequence[DiffLine]) -> None:
        self.lines = lines
        bare = [without_whitespace(line.text) for line in lines]
        self._text = "".join(bare)
        self._starts = list(accumulate(map(len, bare), initial=0))

    def find(self, quote: str) -> Iterator[Sequence[DiffLine]]:
        needle = without_whitespace(quote)
        at = self._text.find(needle) if needle else -1
        while at >= 0:
            first, last = (bisect_right(self._starts, n) - 1 for n in (at, at + len(needle) - 1))
            yield self.lines[first : last + 1]
            at = self._text.find(needle, self._starts[first + 1])

    def around(self, first: int, last: int, margin: int) -> Sequence[DiffLine]:
        return [line for line in self.lines if first - margin <= line.number <= last + margin]


def without_whitespace(code: str) -> str:
    return "".join(code.split())


class MaskedHead:
    """The head's files as the model may see them, with credentials masked."""

    def __init__(self, change: PullRequestChange, mask: CredentialMask) -> None:
        self.change = change
        self.mask = mask
        self._sources: dict[str, SourceLines] = {}

    async def source(self, path: str) -> SourceLines | None:
        """Raises `ForgeError` where it cannot be told whether the file exists."""
        if path not in self._sources:
            file = self.change.files.get(path)
            gone = (file and file.change.status == "removed") or not _is_normal_path(path)
            if gone or (content := await self.change.head.read(path)) is None:
                return None
            self._sources[path] = await asyncio.to_thread(self._masked, path, content)
        return self._sources[path]

    def _masked(self, path: str, content: bytes) -> SourceLines:
        text = "\n".join(line.removesuffix("\r") for line in lines_of(content))
        self.mask.learn(credentials_in(path, text))
        rows = self.mask(text).split("\n")
        return SourceLines([DiffLine(" ", number, row) for number, row in enumerate(rows, 1)])


class NotLocated(Exception):
    """The message says why, to the model and in the detail."""


class _FileHunks(NamedTuple):
    shown: SourceLines
    removed: SourceLines
    added: set[int]


class FindingLocator:
    def __init__(self, head: MaskedHead) -> None:
        self._head = head
        self._change = head.change
        self._mask = head.mask
        self._diffs: dict[str, _FileHunks] = {}

    async def locate(self, proposed: ProposedFinding) -> Finding:
        path = self._path(proposed.path)
        file = self._change.files.get(path)
        if path not in self._diffs:
            self._diffs[path] = await asyncio.to_thread(self._diff, path)
        shown, removed, added = self._diffs[path]
        try:
            source = await self._head.source(path) or shown
        except ForgeError:
            source = shown
        if not (file or source.lines):
            raise NotLocated("there is no such file")
        quote = _strip_fence(self._mask(proposed.quote))
        for text in (quote, _GUTTER.sub("", quote)):
            for code in (source, shown):  # a link reads as its target, and only the diff shows it
                if matches := [*code.find(text), *removed.find(text)]:
                    lines = min(matches, key=lambda match: _distance(match, proposed.line, added))
                    return self._finding(proposed, path, text, lines, code)
        if file and not file.hunks:  # a rename, a mode or a binary file has no line to quote
            return self._finding(proposed, path, "", [DiffLine(" ", 1, "")], shown)
        raise NotLocated("the quote is not in the file")

    def _diff(self, path: str) -> _FileHunks:
        file = self._change.files.get(path)
        lines = [line._replace(text=self._mask(line.text)) for line in file.lines()] if file else []
        return _FileHunks(
            shown=SourceLines([line for line in lines if line.sign != "-"]),
            removed=SourceLines([line for line in lines if line.sign == "-"]),
            added={line.number for line in lines if line.sign == "+"},
        )

    def _path(self, given: str) -> str:
        path = given.strip().strip("`")
        bare = re.sub(r"^(?:[ab]/|\.?/)|:\d+$", "", path)
        known = (p for p in (given, path, bare) if p in self._change.files)
        return next(known, path.removeprefix("./"))

    def _finding(
        self,
        proposed: ProposedFinding,
        path: str,
        quote: str,
        lines: Sequence[DiffLine],
        source: SourceLines,
    ) -> Finding:
        first, last, removed = lines[0].number, lines[-1].number, lines[0].sign == "-"
        original = "\n".join(line.text for line in lines)
        whole = bool(quote) and without_whitespace(quote) == without_whitespace(original)
        suggestion = _strip_fence(self._mask(proposed.suggestion))
        if len(suggestion) > _SUGGESTION_CHARS or without_whitespace(
            suggestion
        ) == without_whitespace(quote):
            suggestion = ""
        if whole and suggestion:
            suggestion = _indented_like(original, suggestion)
        around = source.around(first, last, _EXCERPT_MARGIN)[:_ROWS]
        return Finding(
            path=path,
            line=first,
            end_line=first if removed else last,
            severity=proposed.severity,
            message=truncate(" ".join(self._mask(proposed.message).split()), _MESSAGE_CHARS),
            # Whole lines, so that a later review which quotes more or less of one is recognised.
            quote=original if len(original) <= _QUOTE_CHARS else quote[:_QUOTE_CHARS],
            rule=self._change.rulebook.cited(proposed.rule, path),
            suggestion=suggestion,
            replaces_lines=bool(suggestion) and whole and not removed and MASK not in suggestion,
            removed=removed,
            code=tuple((line.number, truncate(line.text, _ROW_CHARS)) for line in around),
        )


def _is_normal_path(path: str) -> bool:
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def _distance(
    match: Sequence[DiffLine], claimed: int, added: set[int]
) -> tuple[bool, bool, bool, int]:
    """Ranks matches: the claimed line first, then one that the change touches, then by distance."""
    first, removed = match[0].number, match[0].sign == "-"
    touched = removed or any(line.number in added for line in match)
    return (
        removed or not first <= claimed <= match[-1].number,
        not touched,
        removed,
        abs(first - claimed),
    )


def _strip_fence(code: str) -> str:
    fenced = _FENCED.match(code)
    return ((fenced[1] or fenced[2] or "") if fenced else code).strip("\n")


def _indented_like(original: str, suggestion: str) -> str:
    """Models drop the indentation: of every line, or of the first alone."""
    margin = original[: len(original) - len(original.lstrip())]
    first, *rest = suggestion.split("\n")
    if first != first.lstrip():
        return suggestion
    rest_is_indented = all(row.startswith(margin) for row in rest if row.strip())
    # After a line that opens a block, one margin's depth is the block's and not the original's.
    opens_block = (
        first.rstrip().endswith((":", "{"))
        and rest[:1]
        and not (rest[0].removeprefix(margin)[:1].isspace())
    )
    return (
        margin + suggestion if rest_is_indented and not opens_block else indent(suggestion, margin)
    )
