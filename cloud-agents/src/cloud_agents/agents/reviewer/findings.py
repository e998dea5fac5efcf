"""Findings: as the model proposes them, and as they are once located in the code."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cloud_agents.agents.reviewer.schemas import (
    DroppedFinding,
    ExcerptLine,
    FindingDetail,
    Severity,
)
from cloud_agents.conventions.rules import Rule, digest

_MIN_WORD_OVERLAP = 0.5
_NIT_WORDS = {"nit", "nitpick", "minor", "low", "info", "style", "suggestion", "non-blocking"}


def _normalize(value: object) -> str:
    return str(value).strip().lower()


def _severity(value: object) -> Severity:
    """An unknown word counts as blocking, so that odd wording cannot let a defect through."""
    return "nit" if _normalize(value) in _NIT_WORDS else "blocking"


def _schema_hint(**limits: Any) -> Any:
    """Limits for a server that does constrained decoding. Validation does not enforce them."""
    return Field(json_schema_extra=dict(limits))


_Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
_Line = Annotated[int, BeforeValidator(lambda value: value or 0)]


# The model's answers. They have no docstrings, which would be sent to it in the schema.


class ProposedFinding(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: _Text
    line: _Line = 0
    quote: _Text
    message: str
    severity: Annotated[Severity, BeforeValidator(_severity)]
    rule: _Text = ""
    suggestion: _Text = ""


class PageProposal(BaseModel):
    findings: list[ProposedFinding]
    summary: _Text = ""


class Ruling(BaseModel):
    reason: str
    # Asks about the code, not the finding: a model that sees the defect tends to pick the negative
    # word, and "refuted" or "wrong" would then approve the change.
    code_is: Annotated[Literal["faulty", "sound"], BeforeValidator(_normalize)]


# For a model without tools, which tends to be small and to write until it is stopped. Gemini does
# not get these limits: it rejects a schema whose nested limits produce too many states.


def brief_proposal(paths: Iterable[str]) -> type[PageProposal]:
    """Limits `path` to these paths: a small model otherwise gives a line number or invents one."""

    class BriefFinding(ProposedFinding):
        path: _Text = _schema_hint(enum=list(paths))
        quote: _Text = _schema_hint(maxLength=200)
        message: str = _schema_hint(maxLength=300)
        rule: Annotated[_Text, _schema_hint(maxLength=80)] = ""
        suggestion: Annotated[_Text, _schema_hint(maxLength=200)] = ""

    class BriefProposal(PageProposal):
        findings: list[BriefFinding] = _schema_hint(maxItems=4)  # type: ignore[assignment]
        summary: Annotated[_Text, _schema_hint(maxLength=300)] = ""

    return BriefProposal


class BriefRuling(Ruling):
    reason: str = _schema_hint(maxLength=300)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A finding whose location code has confirmed."""

    path: str
    line: int
    end_line: int
    severity: Severity
    message: str
    quote: str
    rule: Rule | None = None
    suggestion: str = ""
    replaces_lines: bool = False
    """The suggestion replaces exactly the lines from `line` to `end_line`."""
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

    def duplicates(self, other: "Finding") -> bool:
        if self.path != other.path or self.line > other.end_line or other.line > self.end_line:
            return False
        if self.rule and self.rule == other.rule:
            return True
        ours, theirs = (set(re.findall(r"\w+", f.message.lower())) for f in (self, other))
        return len(ours & theirs) >= _MIN_WORD_OVERLAP * len(ours | theirs)


def deduplicate(findings: Iterable[Finding]) -> tuple[list[Finding], list[DroppedFinding]]:
    """Blocking findings come first. Of two duplicates, keeps a check's or the more severe."""
    kept: dict[str, list[Finding]] = {}
    dropped = []
    for finding in sorted(findings, key=lambda f: (f.origin != "check", not f.blocks)):
        in_file = kept.setdefault(finding.path, [])
        if finding.origin == "model" and any(map(finding.duplicates, in_file)):
            dropped.append(finding.dropped("a duplicate"))
        else:
            in_file.append(finding)
    unique = (finding for in_file in kept.values() for finding in in_file)
    return sorted(unique, key=lambda f: (not f.blocks, f.path, f.line)), dropped
