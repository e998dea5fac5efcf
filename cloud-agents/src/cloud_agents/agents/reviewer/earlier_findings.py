"""Carries the last review's findings forward, until each is fixed, refuted or dismissed."""

import asyncio
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Literal

from cloud_agents.agents.reviewer.demonstration import Demonstrator
from cloud_agents.agents.reviewer.diff import DiffLine, FileDiff, lines_of
from cloud_agents.agents.reviewer.findings import Finding, harm_named, say_the_same, word_overlap
from cloud_agents.agents.reviewer.judge import Judge
from cloud_agents.agents.reviewer.locator import MaskedHead, SourceLines, without_whitespace
from cloud_agents.agents.reviewer.schemas import DroppedFinding, Severity
from cloud_agents.agents.reviewer.threads import maintainers_replies
from cloud_agents.conventions.rules import digest
from cloud_agents.forge.markers import marked_verdict
from cloud_agents.forge.posted_findings import (
    Dismissal,
    PostedFinding,
    ReviewHistory,
    is_for_base,
    posted_findings,
)
from cloud_agents.forge.protocol import ForgeError, Repository
from cloud_agents.llm.model import ModelError
from cloud_agents.text import truncate
from cloud_agents.threads import gather

_WHOLE_QUOTE_CHARS = 300
"""A longer quote may have been cut when it was stored."""
_EXCERPT_MARGIN = 2
_REWORDED = 0.2
_SIMILAR = 0.75
_MAX_COMPARED = 20_000


@dataclass(frozen=True)
class Closed:
    entry: PostedFinding
    how: Literal["fixed", "refuted", "dismissed"]
    reason: str = ""
    dismissal: Dismissal | None = None

    def __str__(self) -> str:
        by = f" by {self.dismissal.by}" if self.dismissal and self.dismissal.by else ""
        return f"{self.how}{by}" + (f": {self.reason}" if self.reason else "")

    def detail(self) -> DroppedFinding:
        entry = self.entry
        return DroppedFinding(
            path=entry.path, line=entry.line, message=entry.message, reason=str(self)
        )


@dataclass
class EarlierFindings:
    entries: Sequence[PostedFinding] = ()
    open: list[Finding] = field(default_factory=list)
    closed: list[Closed] = field(default_factory=list)
    """By this review."""
    paths: Collection[str] = ()
    """The files that the pull request changes now."""

    @property
    def dismissed(self) -> list[PostedFinding]:
        now = [each.entry for each in self.closed if each.dismissal]
        before = [entry for entry in self.entries if entry.dismissed]
        return [
            entry.model_copy(update={"dismissed": True, "test": None}) for entry in now + before
        ]

    def repeats(self, finding: Finding) -> str | None:
        """Why a finding of this review is no new one, if it is not."""
        new = finding.posted()
        for entry in self.dismissed:
            may_be_here = entry.path == new.path or entry.path not in self.paths
            if may_be_here and _is_same_code(entry, new) and _is_same_fault(entry, new):
                return "dismissed"
        for old in self.open:
            is_same = finding.duplicates(old) or (
                finding.overlaps(old) and _is_same_fault(old.posted(), new)
            )
            if is_same and (old.blocks or not finding.blocks):
                return "still open from an earlier review"
        return None


def _is_same_code(old: PostedFinding, new: PostedFinding) -> bool:
    """The model may quote more lines or fewer. If it does, it must also say much the same."""
    if old.masked != new.masked:
        return False
    if without_whitespace(old.quote) == without_whitespace(new.quote):
        return True
    first, second = (set(map(without_whitespace, each.quote.splitlines())) for each in (old, new))
    is_part = bool(first and second) and (first < second or second < first)
    return is_part and say_the_same(old.message, new.message)


def _is_same_fault(old: PostedFinding, new: PostedFinding) -> bool:
    """Of two findings on the same code. The model may have reworded the first."""
    if old.kind not in ("", new.kind) or (old.severity, new.severity) == ("nit", "blocking"):
        return False
    first, second = (set(re.findall(r"`[^`]+`", each.message)) for each in (old, new))
    if first and second and first.isdisjoint(second):
        return False
    return "" != old.rule == new.rule or word_overlap(old.message, new.message) >= _REWORDED


@dataclass
class Carrier:
    repo: Repository
    head: MaskedHead
    history: ReviewHistory
    judge: Judge
    demonstrator: Demonstrator
    has_changed: bool
    """The change is not the one that the findings were last judged on."""
    warnings: list[str]
    _reviewed: dict[str, SourceLines] = field(default_factory=dict)

    async def carry(
        self, entries: Sequence[PostedFinding], checks: list[Finding]
    ) -> EarlierFindings:
        """`checks` are what code has found now. Those that are dismissed are left out."""
        entries = [*entries, *await self._brought_back(entries)]
        earlier = EarlierFindings(entries, paths=self.head.change.files.keys())
        dismissals, from_model = self.history.dismissals(), []
        for entry in (entry for entry in entries if not entry.dismissed):
            if dismissal := dismissals.get(entry.key):
                reason = truncate(self.head.mask(dismissal.reason), 400)
                dismissal = replace(dismissal, reason=reason)
                earlier.closed.append(Closed(entry, "dismissed", reason, dismissal))
            elif not entry.checked:
                from_model.append(entry)
            elif all((each.path, each.quote) != (entry.path, entry.quote) for each in checks):
                earlier.closed.append(Closed(entry, "fixed"))
        for outcome in await gather(map(self._settle, from_model)):
            if isinstance(outcome, Closed):
                earlier.closed.append(outcome)
            else:
                earlier.open.append(outcome)
        dismissed = {entry.key for entry in earlier.dismissed}
        earlier.open += [finding for finding in checks if finding.key not in dismissed]
        return earlier

    async def _settle(self, entry: PostedFinding) -> Finding | Closed:
        finding, is_unchanged = await self._find_again(entry)
        file = self.head.change.files.get(finding.path)
        is_due = self.has_changed or entry.unjudged
        if file and file.unread:
            return replace(finding, unjudged=is_due and finding.blocks)
        if is_unchanged and not finding.blocks:
            return finding
        if not finding.blocks:
            return Closed(entry, "fixed")
        outcome = None
        if entry.test:
            if is_unchanged and not is_due:
                return finding
            outcome = await self.demonstrator.rerun(entry.test)
            if outcome == "not run":
                return replace(finding, unjudged=is_due)
            if outcome == "fails" or (outcome == "unusable" and not is_due):
                return finding
        try:
            if outcome == "passes":
                return await self._confirm_fix(entry, replace(finding, test=None))
            return await self._ask(entry, finding, is_unchanged and not entry.test, is_due)
        except ModelError as error:
            self.warnings.append(f"{finding.path}:{finding.line} stays open, unjudged: {error}")
            return replace(finding, unjudged=is_due)

    async def _confirm_fix(self, entry: PostedFinding, finding: Finding) -> Finding | Closed:
        """The author has seen the test, and can make it pass for its inputs alone."""
        remains, _ = await self.judge.check_fix(finding)
        if remains is None:
            return Closed(entry, "fixed", "its test passes now")
        return replace(remains, fixed_key=entry.key, severity="blocking")

    async def _ask(
        self, entry: PostedFinding, finding: Finding, same: bool, is_due: bool
    ) -> Finding | Closed:
        if not same and is_due:
            remains, reason = await self.judge.check_fix(finding)
            if remains is None:
                return Closed(entry, "fixed", reason)
            return replace(remains, fixed_key=entry.key, severity="blocking", test=entry.test)
        replies = maintainers_replies(self.history.thread_of(entry.key))
        if not (is_due or replies):
            return finding
        upheld, reason = await self.judge.refute(finding, replies)
        if upheld or not reason:
            return upheld or finding
        return Closed(entry, "refuted", reason)

    async def _brought_back(self, entries: Sequence[PostedFinding]) -> list[PostedFinding]:
        """Closed findings whose code is back, or that were closed against another base."""
        last, base = self.history.last, self.head.change.pull.base_branch
        has_new_base = last and not is_for_base(last, base)
        posted = {
            entry.key: entry
            for review in filter(marked_verdict, self.history.reviews)
            for entry in posted_findings(review)
        }
        ended = posted.keys() - {entry.key for entry in entries} - self.history.dismissals().keys()
        back = []
        for entry in (posted[key] for key in sorted(ended)):
            if entry.severity != "blocking" or entry.checked or not entry.quote:
                continue
            finding, is_there = await self._find_again(entry)
            file = self.head.change.files.get(finding.path)
            if is_there and file and has_new_base:
                back.append(entry)
            elif is_there and file and not file.read_before:
                copies = await self._copies_at_last_review(entry, finding.path)
                if copies is not None and bool(copies) == entry.removed:
                    back.append(entry)
        return back

    async def _copies_at_last_review(self, entry: PostedFinding, path: str) -> int | None:
        """How often the file held the finding's code. None if that cannot be told."""
        if not (last := self.history.last):
            return None
        file = self.head.change.files.get(path)
        if file and file.digest is not None:
            return None
        if path not in self._reviewed:
            try:
                content = await self.repo.read_file(last.commit, path)
            except ForgeError:
                return None
            rows = enumerate(map(self.head.mask, lines_of(content or b"")), 1)
            self._reviewed[path] = SourceLines([DiffLine(" ", *row) for row in rows])
        return len(_copies(entry, self._reviewed[path]))

    def _most_alike(self, entry: PostedFinding, path: str, exactly: bool) -> tuple[str, int] | None:
        """The added line that the finding's code has likely become. Its own file comes first."""
        files = [f for f in self.head.change.files.values() if not f.read_before]
        files.sort(key=lambda file: file.path != path)
        added = [(file.path, line) for file in files for line in file.lines("+")][:_MAX_COMPARED]
        places: dict[str, tuple[str, int]] = {}
        for where, line in added:
            text = without_whitespace(line.text[:_WHOLE_QUOTE_CHARS])
            places.setdefault(text, (where, line.number))
        longest = max(entry.quote.splitlines(), key=lambda row: len(row.strip()))
        wanted = without_whitespace(longest[:_WHOLE_QUOTE_CHARS])
        if not exactly:
            places.pop(wanted, None)
        holding = sorted((text for text in places if wanted in text), key=len)
        best = holding or get_close_matches(wanted, places, 1, _SIMILAR)
        return places[best[0]] if best else None

    async def _find_again(self, entry: PostedFinding) -> tuple[Finding, bool]:
        """The finding where its code is now, and whether that code is as it was."""
        change = self.head.change
        moved = (f.path for f in change.files.values() if f.change.previous_path == entry.path)
        path, near = next(moved, entry.path), entry.line
        try:
            if entry.removed and path not in change.files and not await self.head.source(path):
                path = next((f.path for f in change.files.values() if _removes(f, entry)), path)
            source = await self.head.source(path)
            matches = _copies(entry, source)
            if entry.quote.strip() and not entry.removed:
                has_twin = bool(matches) and all(each[0].number != near for each in matches)
                if has_twin and len(matches) < (
                    await self._copies_at_last_review(entry, path) or 0
                ):
                    matches = []  # what is left may be another use of the same code
                if not matches and (
                    alike := await asyncio.to_thread(self._most_alike, entry, path, not has_twin)
                ):
                    was_renamed, (path, near) = source is None, alike
                    source = await self.head.source(path)
                    matches = _copies(entry, source) if was_renamed else []
            is_unchanged = bool(matches) != entry.removed if entry.quote else path in change.files
        except ForgeError:
            source, matches, is_unchanged = None, [], True
        if entry.removed and path in change.files:  # a twin of the removed lines may remain
            is_unchanged = _removes(change.files[path], entry)
        first = last = near or 1
        quote = entry.quote
        if matches and not entry.removed:
            lines = min(matches, key=lambda match: abs(match[0].number - near))
            first, last = lines[0].number, lines[-1].number
            whole = "\n".join(line.text for line in lines)
            quote = (
                whole if without_whitespace(quote)[:50] == without_whitespace(whole)[:50] else quote
            )
        around = source.around(first, last, _EXCERPT_MARGIN) if source else ()
        finding = Finding(
            path=path,
            line=first,
            end_line=last,
            severity=entry.severity or _severity_in_key(entry, quote),
            message=entry.message,
            quote=quote,
            rule=change.rulebook.cited(entry.rule, path),
            removed=entry.removed,
            code=tuple((line.number, truncate(line.text, 200)) for line in around),
            kind=harm_named(entry.kind),
            test=entry.test,
            fixed_key=entry.key,
            masked=entry.masked,
        )
        return finding, is_unchanged


def _removes(file: FileDiff, entry: PostedFinding) -> bool:
    removed = "".join(line.text for line in file.lines("-"))
    return without_whitespace(entry.quote) in without_whitespace(removed)


def _copies(entry: PostedFinding, source: SourceLines | None) -> list[Sequence[DiffLine]]:
    return list(filter(_is_whole(entry), source.find(entry.quote))) if source else []


def _is_whole(entry: PostedFinding) -> Callable[[Sequence[DiffLine]], bool]:
    """A line that only starts or ends as it did has changed."""

    def check(match: Sequence[DiffLine]) -> bool:
        code = "\n".join(line.text for line in match)
        is_same = without_whitespace(code) == without_whitespace(entry.quote)
        return is_same or len(code) > _WHOLE_QUOTE_CHARS

    return check


def _severity_in_key(entry: PostedFinding, quote: str) -> Severity:
    """Version 0.1 stored it only as a part of this digest."""
    return "nit" if entry.key == digest(f"{entry.path} nit model {quote}", 12) else "blocking"
