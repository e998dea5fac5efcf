"""The findings that a posted review remembers, in a hidden last line, for the next one."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence

from pydantic import BaseModel, TypeAdapter

from cloud_agents.agents.reviewer.finding import Finding
from cloud_agents.agents.reviewer.placing import squeezed
from cloud_agents.text import truncate

QUOTE_CHARS = 300

_MAX_CHARS = 25_000

_MARK = re.compile(r"<!-- cloud-agents findings: ([\w=-]+) -->")


class Entry(BaseModel):
    """A stored format: later releases must still read it."""

    key: str
    path: str
    message: str
    quote: str
    removed: bool = False
    checked: bool = False
    """Found by code, which would find it again if it were still there."""

    @classmethod
    def of(cls, finding: Finding) -> "Entry":
        return cls(
            key=finding.key,
            path=finding.path,
            message=truncate(finding.message, 100),
            quote=squeezed(finding.quote)[:QUOTE_CHARS],
            removed=finding.removed,
            checked=finding.origin == "check",
        )


_ENTRIES = TypeAdapter(list[Entry])


def ledger_mark(entries: Sequence[Entry]) -> str:
    kept, size = [], 0
    for entry in entries:
        size += len(entry.model_dump_json().encode()) * 4 // 3 + 2
        if size <= _MAX_CHARS:
            kept.append(entry)
    encoded = urlsafe_b64encode(_ENTRIES.dump_json(kept, exclude_defaults=True)).decode()
    return f"<!-- cloud-agents findings: {encoded} -->"


def ledger_in(body: str) -> list[Entry]:
    """Only the last line that is ours counts. One that was edited by hand is as good as none."""
    marks = _MARK.findall(body)
    try:
        return _ENTRIES.validate_json(urlsafe_b64decode(marks[-1])) if marks else []
    except ValueError:
        return []
