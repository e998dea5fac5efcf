"""Checks that need no model, so no text in a pull request can sway them."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from cloud_agents.agents.reviewer.change import PullRequestChange
from cloud_agents.agents.reviewer.credentials import PRIVATE_KEY, CredentialMask, credentials_in
from cloud_agents.agents.reviewer.diff import DiffLine, FileDiff
from cloud_agents.agents.reviewer.findings import Finding
from cloud_agents.text import truncate

_MAX_PER_FILE = 10
_QUOTE_CHARS = 200
_SECRETS_RULE, _LEFTOVERS_RULE = "bundled#3", "bundled#12"
# `=======` alone also underlines a heading.
_CONFLICT = re.compile(r"(<{7}|>{7})(?: |$)")


def run_checks(change: PullRequestChange, mask: CredentialMask) -> list[Finding]:
    """Also adds every credential in the diff to the mask, even on removed and context lines."""
    scans = [
        (file, list(_credentials(file, mask)), list(_conflicts(file)))
        for file in change.files.values()
    ]
    findings = []
    for file, credentials, conflicts in scans:
        if change.policy.unchecked.match_file(file.path):
            continue
        for found, rule in ((credentials, _SECRETS_RULE), (conflicts, _LEFTOVERS_RULE)):
            for line, message in found[:_MAX_PER_FILE]:
                quote = truncate(mask(line.text), _QUOTE_CHARS)
                findings.append(
                    Finding(
                        path=file.path,
                        line=line.number,
                        end_line=line.number,
                        severity="blocking",
                        message=message,
                        quote=quote,
                        rule=change.rulebook.cited(rule, file.path),
                        origin="check",
                        code=((line.number, quote),),
                    )
                )
    return findings


def _credentials(file: FileDiff, mask: CredentialMask) -> Iterator[tuple[DiffLine, str]]:
    lines = list(file.lines())
    starts = list(accumulate((len(line.text) + 1 for line in lines), initial=0))
    found = list(credentials_in(file.path, "\n".join(line.text for line in lines)))
    mask.learn(found)
    kinds = {bisect_right(starts, c.offset) - 1: c.kind for c in reversed(found)}
    for index, kind in sorted(kinds.items()):
        continues_key = kind == kinds.get(index - 1) == PRIVATE_KEY and lines[index - 1].sign == "+"
        if lines[index].sign == "+" and not continues_key:
            advice = "Revoke it, and read its replacement from configuration."
            yield lines[index], f"This adds a credential ({kind}). {advice}"


def _conflicts(file: FileDiff) -> Iterator[tuple[DiffLine, str]]:
    inside = False
    for line in file.lines("+"):
        if marker := _CONFLICT.match(line.text):
            opens = marker[1].startswith("<")
            if opens or not inside:
                yield line, "A merge conflict's marker was left in the file."
            inside = opens
