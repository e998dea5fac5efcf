"""What code finds with no model, so that no text in a pull request can argue with it."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from cloud_agents.agents.reviewer.change import Change
from cloud_agents.agents.reviewer.credentials import PRIVATE_KEY, Mask, credentials_in
from cloud_agents.agents.reviewer.diff import FileDiff, Line
from cloud_agents.agents.reviewer.finding import Finding
from cloud_agents.text import truncate

_PER_FILE = 10
_QUOTE_CHARS = 200
_SECRETS_RULE, _LITTER_RULE = "bundled#3", "bundled#12"
# `=======` alone also underlines a heading.
_CONFLICT = re.compile(r"(<{7}|>{7})(?: |$)")


def run_checks(change: Change, mask: Mask) -> list[Finding]:
    """Teaches the mask every credential in the diff, those that it does not add too."""
    faults = [
        (file, list(_credentials(file, mask)), list(_conflicts(file)))
        for file in change.files.values()
    ]
    findings = []
    for file, credentials, conflicts in faults:
        if change.policy.unchecked.match_file(file.path):
            continue
        for found, rule in ((credentials, _SECRETS_RULE), (conflicts, _LITTER_RULE)):
            for line, message in found[:_PER_FILE]:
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


def _credentials(file: FileDiff, mask: Mask) -> Iterator[tuple[Line, str]]:
    lines = list(file.lines())
    starts = list(accumulate((len(line.text) + 1 for line in lines), initial=0))
    found = list(credentials_in(file.path, "\n".join(line.text for line in lines)))
    mask.learn(found)
    kinds = {bisect_right(starts, c.offset) - 1: c.kind for c in reversed(found)}
    for index, kind in sorted(kinds.items()):
        goes_on = kind == kinds.get(index - 1) == PRIVATE_KEY and lines[index - 1].sign == "+"
        if lines[index].sign == "+" and not goes_on:
            advice = "Revoke it, and read its successor from configuration."
            yield lines[index], f"This adds a credential ({kind}). {advice}"


def _conflicts(file: FileDiff) -> Iterator[tuple[Line, str]]:
    inside = False
    for line in file.lines("+"):
        if marker := _CONFLICT.match(line.text):
            opens = marker[1].startswith("<")
            if opens or not inside:
                yield line, "A merge conflict's marker was left in the file."
            inside = opens
