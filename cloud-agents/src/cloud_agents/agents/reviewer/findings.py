"""Findings: as the model proposes them, and as they are once located in the code."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cloud_agents.agents.reviewer.schemas import (
    DroppedFinding,
    ExcerptLine,
    FindingDetail,
    Severity,
)
from cloud_agents.conventions.rules import Rule, digest
from cloud_agents.forge.posted_findings import FailingTest, PostedFinding
from cloud_agents.repo_config import Harm
from cloud_agents.text import truncate

HARMS: tuple[Harm, ...] = get_args(Harm)

_MIN_WORD_OVERLAP = 0.6
_POSTED_CHARS = 400
_NIT_WORDS = {"nit", "nitpick", "minor", "low", "info", "style", "suggestion", "non-blocking"}


def _normalize(value: object) -> str:
    return str(value).strip().lower()


def _severity(value: object) -> Severity:
    """An unknown word counts as blocking, so that odd wording cannot let a defect through."""
    return "nit" if _normalize(value) in _NIT_WORDS else "blocking"


def harm_named(value: object) -> Harm:
    word = re.sub(r"[ -]", "_", _normalize(value))
    return next((harm for harm in HARMS if harm == word), "defect")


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
    kind: Annotated[Harm, BeforeValidator(harm_named)] = "defect"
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
    message: _Text = ""


class Reply(BaseModel):
    answer: _Text


class ProposedTest(BaseModel):
    test_path: _Text
    test_code: _Text
    message: _Text = ""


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
    message: Annotated[_Text, _schema_hint(maxLength=300)] = ""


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
    kind: Harm = "defect"
    test: FailingTest | None = field(default=None, compare=False)
    """Code has run it, and seen it fail."""
    fixed_key: str = ""
    """The id that it keeps from review to review, though its lines move and its wording differs."""
    masked: str = ""
    """A digest of the quoted lines as they really are, if the quote hides a value."""
    unjudged: bool = False
    """This review was to judge it again, and could not."""

    @property
    def blocks(self) -> bool:
        return self.severity == "blocking"

    @property
    def key(self) -> str:
        return self.fixed_key or digest(f"{self.path} {self.quote}{self.masked} {self.message}", 12)

    @property
    def rank(self) -> tuple[bool, bool, int, str, int]:
        return not self.test, not self.blocks, HARMS.index(self.kind), self.path, self.line

    def __str__(self) -> str:
        rule = f" [{self.rule.label}]" if self.rule else ""
        shown = "Shown by a test. " if self.test else ""
        return f"{self.path}:{self.line}: {self.severity}: {shown}{self.message}{rule}"

    def detail(self) -> FindingDetail:
        hidden = ("fixed_key", "masked", "unjudged")
        fields = {name: value for name, value in vars(self).items() if name not in hidden}
        return FindingDetail.model_validate(
            fields
            | {
                "id": self.key,
                "rule": self.rule.id if self.rule else None,
                "rule_label": self.rule.label if self.rule else None,
                "code": [ExcerptLine(line=number, text=text) for number, text in self.code],
            }
        )

    def posted(self) -> PostedFinding:
        return PostedFinding(
            key=self.key,
            path=self.path,
            message=truncate(self.message, _POSTED_CHARS),
            quote=self.quote[:_POSTED_CHARS],
            removed=self.removed,
            checked=self.origin == "check",
            line=self.line,
            severity=self.severity,
            kind=self.kind,
            rule=self.rule.id if self.rule else "",
            test=self.test,
            masked=self.masked,
            unjudged=self.unjudged,
        )

    def dropped(self, reason: str) -> DroppedFinding:
        return DroppedFinding(path=self.path, line=self.line, message=self.message, reason=reason)

    def overlaps(self, other: "Finding") -> bool:
        return (
            self.path == other.path and self.line <= other.end_line and other.line <= self.end_line
        )

    def duplicates(self, other: "Finding") -> bool:
        return self.overlaps(other) and say_the_same(self.message, other.message)


def say_the_same(one: str, other: str) -> bool:
    """Two messages that each name code which the other does not are about two defects."""
    first, second = (set(re.findall(r"`[^`]+`", text)) for text in (one, other))
    return not (first - second and second - first) and word_overlap(one, other) >= _MIN_WORD_OVERLAP


def word_overlap(one: str, other: str) -> float:
    first, second = (set(re.findall(r"\w+", text.lower())) for text in (one, other))
    return len(first & second) / (len(first | second) or 1)


def with_distinct_ids(findings: Sequence[Finding]) -> list[Finding]:
    """The same words about the same code in two places give one id, and one would be forgotten."""
    taken, distinct = {each.fixed_key for each in findings}, []
    for finding in findings:
        key = finding.key
        while not finding.fixed_key and key in taken:
            key = digest(f"{key} {finding.line}", 12)
        taken.add(key)
        distinct.append(finding if key == finding.key else replace(finding, fixed_key=key))
    return distinct


def deduplicate(findings: Iterable[Finding]) -> tuple[list[Finding], list[DroppedFinding]]:
    """The most harmful come first. Of two duplicates, keeps a check's or the more harmful."""
    kept: dict[str, list[Finding]] = {}
    dropped = []
    for finding in sorted(findings, key=lambda f: (f.origin != "check", f.rank)):
        in_file = kept.setdefault(finding.path, [])
        if not finding.fixed_key and any(map(finding.duplicates, in_file)):
            dropped.append(finding.dropped("a duplicate"))
        else:
            in_file.append(finding)
    unique = (finding for in_file in kept.values() for finding in in_file)
    return sorted(unique, key=lambda finding: finding.rank), dropped
