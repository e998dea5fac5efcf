"""Carries the last review's findings forward, until each is fixed, refuted or dismissed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from cloud_agents.agents.reviewer.demonstration import Demonstrator
from cloud_agents.agents.reviewer.diff import DiffLine
from cloud_agents.agents.reviewer.findings import Finding, harm_named
from cloud_agents.agents.reviewer.judge import Judge
from cloud_agents.agents.reviewer.locator import MaskedHead, without_whitespace
from cloud_agents.agents.reviewer.schemas import DroppedFinding, Severity
from cloud_agents.agents.reviewer.threads import maintainers_replies
from cloud_agents.conventions.rules import digest
from cloud_agents.forge.posted_findings import Dismissal, PostedFinding, ReviewHistory
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.llm.model import ModelError
from cloud_agents.text import truncate
from cloud_agents.threads import gather

_WHOLE_QUOTE_CHARS = 300
"""A longer quote may have been cut when it was stored."""
_EXCERPT_MARGIN = 2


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

    @property
    def dismissed(self) -> list[PostedFinding]:
        now = [each.entry for each in self.closed if each.dismissal]
        before = [entry for entry in self.entries if entry.dismissed]
        return [
            entry.model_copy(update={"dismissed": True, "test": None}) for entry in now + before
        ]

    def repeats(self, finding: Finding) -> str | None:
        """Why a finding of this review is no new one, if it is not."""
        code = without_whitespace(finding.posted().quote)
        for entry in self.dismissed:
            if (entry.path, without_whitespace(entry.quote)) == (finding.path, code) and (
                entry.kind in ("", finding.kind)
            ):
                return "dismissed"
        for old in self.open:
            same_fault = (old.rule, old.kind) == (finding.rule, finding.kind)
            is_same = finding.duplicates(old) or (same_fault and finding.overlaps(old))
            if is_same and (old.blocks or not finding.blocks):
                return "still open from an earlier review"
        return None


@dataclass
class Carrier:
    head: MaskedHead
    history: ReviewHistory
    judge: Judge
    demonstrator: Demonstrator
    has_changed: bool
    """The change is not the one that the findings were last judged on."""
    warnings: list[str]

    async def carry(
        self, entries: Sequence[PostedFinding], checks: list[Finding]
    ) -> EarlierFindings:
        """`checks` are what code has found now. Those that are dismissed are left out."""
        earlier, dismissals = EarlierFindings(entries), self.history.dismissals()
        from_model = []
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
        if (file and file.unread) or (is_unchanged and not finding.blocks):
            return finding
        if not finding.blocks:
            return Closed(entry, "fixed")
        if entry.test and self.has_changed:
            passes = await self.demonstrator.passes(entry.test)
            if passes:
                return Closed(entry, "fixed", "its test passes now")
            if passes is False or is_unchanged:
                return finding
        elif entry.test:
            return finding
        try:
            return await self._ask(entry, replace(finding, test=None), is_unchanged)
        except ModelError as error:
            self.warnings.append(f"{finding.path}:{finding.line} stays open, unjudged: {error}")
            return finding

    async def _ask(self, entry: PostedFinding, finding: Finding, same: bool) -> Finding | Closed:
        if not same and self.has_changed:
            remains, reason = await self.judge.check_fix(finding)
            if remains is None:
                return Closed(entry, "fixed", reason)
            return replace(remains, fixed_key=entry.key, severity="blocking")
        replies = maintainers_replies(self.history.thread_of(entry.key))
        if not (self.has_changed or replies):
            return finding
        upheld, reason = await self.judge.refute(finding, replies)
        if upheld or not reason:
            return upheld or finding
        return Closed(entry, "refuted", reason)

    async def _find_again(self, entry: PostedFinding) -> tuple[Finding, bool]:
        """The finding where its code is now, and whether that code is as it was."""
        change = self.head.change
        moved = (f.path for f in change.files.values() if f.change.previous_path == entry.path)
        path = next(moved, entry.path)
        try:
            source = await self.head.source(path)
            matches = list(filter(_is_whole(entry), source.find(entry.quote))) if source else []
            is_unchanged = bool(matches) != entry.removed if entry.quote else path in change.files
        except ForgeError:
            source, matches, is_unchanged = None, [], True
        if entry.removed and path in change.files:  # a twin of the removed lines may remain
            removed = "".join(line.text for line in change.files[path].lines("-"))
            is_unchanged = without_whitespace(entry.quote) in without_whitespace(removed)
        first = last = entry.line or 1
        quote = entry.quote
        if matches and not entry.removed:
            lines = min(matches, key=lambda match: abs(match[0].number - entry.line))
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
        )
        return finding, is_unchanged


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
