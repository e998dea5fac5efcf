"""A finding that code has placed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from cloud_agents.agents.reviewer.schemas import (
    DroppedFinding,
    ExcerptLine,
    FindingDetail,
    Severity,
)
from cloud_agents.conventions.rules import Rule, digest

EXCERPT_LINES = 2
"""Lines of code kept on each side of a finding."""

_ALIKE = 0.5


@dataclass(frozen=True, kw_only=True)
class Finding:
    path: str
    line: int
    end_line: int
    severity: Severity
    message: str
    quote: str
    rule: Rule | None = None
    suggestion: str = ""
    replaces_lines: bool = False
    """The suggestion stands for exactly the lines from `line` to `end_line`."""
    removed: bool = False
    """The quote is of code that the change removes, and `line` is where it was."""
    origin: Literal["model", "check"] = "model"
    code: tuple[tuple[int, str], ...] = ()

    @property
    def blocks(self) -> bool:
        return self.severity == "blocking"

    @property
    def key(self) -> str:
        """The same in a later review, though the lines move and the model's wording differs."""
        return digest(f"{self.path} {self.severity} {self.origin} {self.quote}", 12)

    def __str__(self) -> str:
        rule = f" [{self.rule.label}]" if self.rule else ""
        return f"{self.path}:{self.line}: {self.severity}: {self.message}{rule}"

    def detail(self) -> FindingDetail:
        return FindingDetail.model_validate(
            vars(self)
            | {
                "rule": self.rule.id if self.rule else None,
                "rule_label": self.rule.label if self.rule else None,
                "code": [ExcerptLine(line=number, text=text) for number, text in self.code],
            }
        )

    def dropped(self, reason: str) -> DroppedFinding:
        return DroppedFinding(path=self.path, line=self.line, message=self.message, reason=reason)

    def repeats(self, other: "Finding") -> bool:
        if self.path != other.path or self.line > other.end_line or other.line > self.end_line:
            return False
        if self.rule and self.rule == other.rule:
            return True
        ours, theirs = (set(re.findall(r"\w+", f.message.lower())) for f in (self, other))
        return len(ours & theirs) >= _ALIKE * len(ours | theirs)


def merged(findings: Iterable[Finding]) -> tuple[list[Finding], list[DroppedFinding]]:
    """One of each, the blocking ones first. Of two alike, a check's or the graver is kept."""
    kept: dict[str, list[Finding]] = {}
    dropped = []
    for finding in sorted(findings, key=lambda f: (f.origin != "check", not f.blocks)):
        in_file = kept.setdefault(finding.path, [])
        if finding.origin == "model" and any(map(finding.repeats, in_file)):
            dropped.append(finding.dropped("a duplicate"))
        else:
            in_file.append(finding)
    unique = (finding for in_file in kept.values() for finding in in_file)
    return sorted(unique, key=lambda f: (not f.blocks, f.path, f.line)), dropped
