"""Checks that need no model, so no text in a pull request can sway them."""

import asyncio
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby
from pathlib import PurePosixPath

from cloud_agents.agents.reviewer.change import PullRequestChange
from cloud_agents.agents.reviewer.credentials import (
    PRIVATE_KEY,
    Credential,
    CredentialMask,
    credentials_in,
)
from cloud_agents.agents.reviewer.diff import DiffLine, FileDiff, lines_of
from cloud_agents.agents.reviewer.findings import Finding
from cloud_agents.conventions.rules import digest
from cloud_agents.forge.posted_findings import PostedFinding
from cloud_agents.repo_config import Harm
from cloud_agents.text import truncate

_MAX_PER_FILE = 10
_MAX_SEARCHES = 200
_MAX_DOWNLOADS = 10
"""Where the base is too large to hold, each search reads its archive again."""
_QUOTE_CHARS = 200
_SECRETS_RULE, _LEFTOVERS_RULE = "bundled#3", "bundled#12"
# `=======` alone also underlines a heading. SEARCH and REPLACE mark an edit in a model's prompt.
_CONFLICT = re.compile(r"(<{7}(?! SEARCH\b)|>{7}(?! REPLACE\b))(?: |\r?$)")


@dataclass
class CheckResults:
    findings: list[Finding] = field(default_factory=list)
    suspects: dict[str, list[str]] = field(default_factory=dict)
    """By path, the lines that may hold a credential, for the model to judge."""


async def run_checks(
    change: PullRequestChange, mask: CredentialMask, dismissed: Sequence[PostedFinding] = ()
) -> CheckResults:
    """Also adds every credential in the diff to the mask, even on removed and context lines.

    Findings that are `dismissed` do not count towards a file's limit. Such a credential keeps its
    id wherever its value goes.
    """
    files = list(change.files.values())
    scans = await asyncio.to_thread(
        lambda: [(list(_credentials(file, mask)), list(_conflicts(file))) for file in files]
    )
    results, base = CheckResults(), _BaseValues(change)
    dismissed_ids = {each.key for each in dismissed}
    id_of_values = {each.masked: each.key for each in dismissed if each.checked and each.masked}
    old_markers = await _removed_markers(change) if any(each[1] for each in scans) else Counter()

    def report(
        file: FileDiff,
        line: DiffLine,
        message: str,
        kind: Harm,
        rule: str,
        values: Sequence[str] = (),
    ) -> bool:
        masked = digest(" ".join(sorted(values)), 12) if values else ""
        # Of the unmasked line, so that to dismiss one credential does not dismiss the next.
        code = next((value for value in values if value not in line.text), line.text)
        quote = truncate(mask(line.text), _QUOTE_CHARS)
        finding = Finding(
            path=file.path,
            line=line.number,
            end_line=line.number,
            severity="blocking",
            message=message,
            quote=quote,
            rule=change.rulebook.cited(rule, file.path),
            origin="check",
            code=((line.number, quote),),
            kind=kind,
            fixed_key=id_of_values.get(masked) or digest(f"{file.path} {code}", 12),
            masked=masked,
        )
        results.findings.append(finding)
        return finding.key not in dismissed_ids

    for file, (credentials, conflicts) in zip(files, scans, strict=True):
        if change.policy.unchecked.match_file(file.path):
            continue
        reported: set[int] = set()
        leaks = markers = 0
        sure = _sure_values(credentials)
        for line, found in credentials:
            if line.number in reported:
                continue
            if not found.is_sure:
                hint = f"line {line.number}: {found.kind}, {len(found.value)} characters"
                results.suspects.setdefault(file.path, []).append(hint)
            elif leaks < _MAX_PER_FILE and not await base.has(found.value):
                reported.add(line.number)
                advice = "Revoke it, and read its replacement from configuration."
                message = f"This adds a credential ({found.kind}). {advice}"
                leaks += report(file, line, message, "security", _SECRETS_RULE, sure[line.number])
        for line in _not_moved(file, conflicts, old_markers):
            if markers < _MAX_PER_FILE:
                message = "A merge conflict's marker was left in the file."
                markers += report(file, line, message, "defect", _LEFTOVERS_RULE)
    return results


class _BaseValues:
    """A value that the base has already is not this change's leak."""

    def __init__(self, change: PullRequestChange) -> None:
        self._change = change
        self._known: dict[str, bool] = {}

    async def has(self, value: str) -> bool:
        if value in self._old_lines:
            return True
        start = self._change.start
        most = _MAX_SEARCHES if (await start.snapshot()).complete else _MAX_DOWNLOADS
        if value not in self._known and len(self._known) < most:
            self._known[value] = bool((await start.containing(value))[0])
        return self._known.get(value, False)

    @cached_property
    def _old_lines(self) -> str:
        files = self._change.files.values()
        return "\n".join(line.text for file in files for line in file.lines("- "))


def _credentials(file: FileDiff, mask: CredentialMask) -> Iterator[tuple[DiffLine, Credential]]:
    """Those on added lines. In a notebook, JSON's escapes hide some that its digest shows."""
    found = list(_added_credentials(file.path, list(file.lines()), mask))
    yield from found
    if file.digest is not None and file.path.endswith(".ipynb"):
        cells = [line for hunk in file.shown for line in hunk]
        known = {each.value for _, each in found}
        in_cells = _added_credentials(file.path, cells, mask)
        yield from (pair for pair in in_cells if pair[1].value not in known)


def _added_credentials(
    path: str, lines: Sequence[DiffLine], mask: CredentialMask
) -> Iterator[tuple[DiffLine, Credential]]:
    """A private key is one, known by its middle: all keys of a type can start and end alike."""
    starts = list(accumulate((len(line.text) + 1 for line in lines), initial=0))
    found = list(credentials_in(path, "\n".join(line.text for line in lines)))
    mask.learn(found)
    by_line = {(bisect_right(starts, each.offset) - 1, each) for each in found}
    added = sorted(pair for pair in by_line if lines[pair[0]].sign == "+")
    pieces = [pair for pair in added if pair[1].kind == PRIVATE_KEY]
    rows = sorted({index for index, _ in pieces})
    whole = [pair for pair in added if pair[1].kind != PRIVATE_KEY]
    for _, run in groupby(enumerate(rows), lambda pair: pair[1] - pair[0]):
        adjacent = {index for _, index in run}
        key = [each for index, each in pieces if index in adjacent]
        whole.append((min(adjacent), key[len(key) // 2]))
    for index, each in sorted(whole, key=lambda pair: (pair[0], not pair[1].is_sure)):
        yield lines[index], each


def _sure_values(credentials: Sequence[tuple[DiffLine, Credential]]) -> dict[int, list[str]]:
    """By line."""
    values: dict[int, list[str]] = {}
    for line, found in credentials:
        if found.is_sure:
            values.setdefault(line.number, []).append(found.value)
    return values


def _marker(file: FileDiff, text: str) -> tuple[str, str]:
    """With its type of file, so that a document's sample excuses none in code."""
    return PurePosixPath(file.path).suffix, text.strip()


async def _removed_markers(change: PullRequestChange) -> Counter[tuple[str, str]]:
    """One that is removed here and added there was only moved, as in a page about conflicts."""
    markers: Counter[tuple[str, str]] = Counter()
    for file in change.files.values():
        removed, old_path = [line.text for line in file.lines("-")], file.change.previous_path
        if old_path and file.rebuilt and not any(file.lines("- ")) and any(_conflicts(file)):
            removed = list(lines_of(await change.start.read(old_path) or b""))  # it is shown as new
        markers.update(_marker(file, text) for text in removed if _CONFLICT.match(text))
    return markers


def _not_moved(
    file: FileDiff, conflicts: Sequence[DiffLine], removed: Counter[tuple[str, str]]
) -> Iterator[DiffLine]:
    """Each removed marker excuses one added marker, and is used up."""
    for line in conflicts:
        if removed[marker := _marker(file, line.text)]:
            removed[marker] -= 1
        else:
            yield line


def _conflicts(file: FileDiff) -> Iterator[DiffLine]:
    inside, may_underline = False, file.path.endswith(".rst")
    for line in file.lines("+"):
        if may_underline and len(set(line.text.strip())) == 1:
            continue
        if marker := _CONFLICT.match(line.text):
            opens = marker[1].startswith("<")
            if opens or not inside:
                yield line
            inside = opens
