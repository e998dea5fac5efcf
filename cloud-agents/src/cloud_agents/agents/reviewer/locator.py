"""Locates a proposed finding in the code: whether its quote is there, and on which lines."""

import asyncio
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from cloud_agents.agents.reviewer.change import PullRequestChange
from cloud_agents.agents.reviewer.credentials import CredentialMask, credentials_in
from cloud_agents.agents.reviewer.diff import NEW_EDITS_ONLY, DiffLine, lines_of
from cloud_agents.agents.reviewer.findings import Finding, ProposedFinding
from cloud_agents.agents.reviewer.indentation import indented_like
from cloud_agents.conventions.rules import Rule, digest
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.redact import MASK
from cloud_agents.repo_config import Harm
from cloud_agents.text import truncate

_MESSAGE_CHARS, _QUOTE_CHARS, _SUGGESTION_CHARS, _ROW_CHARS, _ROWS = 1_000, 1_000, 4_000, 200, 12
_EXCERPT_MARGIN = 2
_TESTS_RULE = "bundled#2"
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
            if gone:
                return None
            if file and file.digest is not None:
                content: bytes | None = file.digest.encode(errors="replace")
            else:
                content = await self.change.head.read(path)
            if content is None:
                return None
            self._sources[path] = await asyncio.to_thread(self._masked, path, content)
        return self._sources[path]

    async def base_source(self, path: str) -> SourceLines | None:
        """As it was at the merge base."""
        content = await self.change.start.read(path) if _is_normal_path(path) else None
        return None if content is None else await asyncio.to_thread(self._masked, path, content)

    def _masked(self, path: str, content: bytes) -> SourceLines:
        text = "\n".join(line.removesuffix("\r") for line in lines_of(content))
        self.mask.learn(credentials_in(path, text))
        rows = self.mask(text).split("\n")
        return SourceLines([DiffLine(" ", number, row) for number, row in enumerate(rows, 1)])


class NotLocated(Exception):
    """The message says why, to the model and in the detail."""


class _FileHunks(NamedTuple):
    shown: SourceLines
    with_removed: list[SourceLines]
    """Removed lines: alone, among their context, and as the model saw them."""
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
        shown, with_removed, added = self._diffs[path]
        try:
            source = await self._head.source(path) or shown
        except ForgeError:
            source = shown
        if not (file or source.lines):
            raise NotLocated("there is no such file")
        quote = _strip_fence(self._mask(proposed.quote))
        near = {line.number for line in shown.lines}
        for text in (quote, _GUTTER.sub("", quote)):
            for code in (source, shown):  # a link reads as its target, and only the diff shows it
                old = (match for view in with_removed for match in view.find(text))
                if matches := [*code.find(text), *filter(_has_removed, old)]:
                    best = min(matches, key=lambda m: _distance(m, proposed.line, added, near))
                    return self._finding(proposed, path, text, _at_fault(best), code)
        if file and (
            not file.hunks or any("mode" in note for note in file.notes)
        ):  # a rename or a mode has no line to quote
            return self._finding(proposed, path, "", [DiffLine(" ", 1, "")], shown)
        raise NotLocated("the quote is not in the file")

    def blocks(self, proposed: ProposedFinding) -> bool:
        """Whether it would, if it were located."""
        rule = self._change.rulebook.cited(proposed.rule, proposed.path)
        kind = _kind(proposed, rule, removed=False)
        return self._change.policy.severity(proposed.severity, kind, rule) == "blocking"

    def _diff(self, path: str) -> _FileHunks:
        file = self._change.files.get(path)
        hunks = [*file.shown] if file else []
        if file and NEW_EDITS_ONLY in file.notes:
            hunks += file.hunks
        lines = [line._replace(text=self._mask(line.text)) for hunk in hunks for line in hunk]
        views = ([line for line in lines if line.sign in signs] for signs in ("-", "- ", "+- "))
        return _FileHunks(
            shown=SourceLines([line for line in lines if line.sign != "-"]),
            with_removed=list(map(SourceLines, views)),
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
        changes_nothing = without_whitespace(suggestion) == without_whitespace(quote)
        if changes_nothing or len(suggestion) > _SUGGESTION_CHARS:
            suggestion = ""
        if whole and suggestion:
            suggestion = indented_like(original, suggestion, [line.text for line in source.lines])
        around = source.around(first, last, _EXCERPT_MARGIN)[:_ROWS]
        rule = self._change.rulebook.cited(proposed.rule, path)
        kind = _kind(proposed, rule, removed)
        return Finding(
            path=path,
            line=first,
            end_line=first if removed else last,
            severity=self._change.policy.severity(proposed.severity, kind, rule),
            kind=kind,
            message=truncate(" ".join(self._mask(proposed.message).split()), _MESSAGE_CHARS),
            # Whole lines, so that a later review which quotes more or less of one is recognised.
            quote=original if len(original) <= _QUOTE_CHARS else quote[:_QUOTE_CHARS],
            rule=rule,
            suggestion=suggestion,
            replaces_lines=bool(suggestion) and whole and not removed and MASK not in suggestion,
            removed=removed,
            code=tuple((line.number, truncate(line.text, _ROW_CHARS)) for line in around),
            masked=self._unmasked_digest(path, first, last) if MASK in original else "",
        )

    def _unmasked_digest(self, path: str, first: int, last: int) -> str:
        """So that to dismiss one value does not dismiss the next that is put in its place."""
        file = self._change.files.get(path)
        hunks = (file.hunks if file.digest is None else file.shown) if file else []
        lines = (line for hunk in hunks for line in hunk if first <= line.number <= last)
        return digest("\n".join(line.text for line in lines if line.sign != "-"), 12)


def _is_normal_path(path: str) -> bool:
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def _kind(proposed: ProposedFinding, rule: Rule | None, removed: bool) -> Harm:
    asks_for_test = rule and rule.id == _TESTS_RULE and not removed
    unsaid = "kind" not in proposed.model_fields_set or proposed.kind == "convention"
    in_test = "test" in proposed.path.lower()  # where the same rule forbids weakening one
    return "missing_test" if asks_for_test and unsaid and not in_test else proposed.kind


def _has_removed(match: Sequence[DiffLine]) -> bool:
    return any(line.sign == "-" for line in match)


def _at_fault(match: Sequence[DiffLine]) -> Sequence[DiffLine]:
    """Of a quote that runs across removed lines: the head's if it has new ones, else those."""
    if any(line.sign == "+" for line in match) or not _has_removed(match):
        return [line for line in match if line.sign != "-"]
    return [line for line in match if line.sign == "-"]


def _distance(
    match: Sequence[DiffLine], claimed: int, added: set[int], shown: set[int]
) -> tuple[bool, bool, bool, bool, int]:
    """Ranks matches: the claimed line, then one that changed, one in a hunk, and the nearest."""
    first, removed = match[0].number, _has_removed(match)
    touched = removed or any(line.number in added for line in match)
    return (
        removed or not first <= claimed <= match[-1].number,
        not touched,
        removed,
        first not in shown,
        abs(first - claimed),
    )


def _strip_fence(code: str) -> str:
    fenced = _FENCED.match(code)
    return ((fenced[1] or fenced[2] or "") if fenced else code).strip("\n")
