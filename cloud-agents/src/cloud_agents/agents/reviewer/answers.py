"""What the model may answer. None of it is trusted until code has checked it."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cloud_agents.agents.reviewer.schemas import Severity

_MILD = {"nit", "nitpick", "minor", "low", "info", "style", "suggestion", "non-blocking"}


def _word(value: object) -> str:
    return str(value).strip().lower()


def _severity(value: object) -> Severity:
    """A word that we do not know blocks, so that no wording lets a defect through."""
    return "nit" if _word(value) in _MILD else "blocking"


def _bound(**limits: Any) -> Any:
    """Tells a server that decodes by the schema what to keep to, and rejects no other answer."""
    return Field(json_schema_extra=dict(limits))


_Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
_Line = Annotated[int, BeforeValidator(lambda value: value or 0)]


class Proposed(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: _Text
    line: _Line = 0
    quote: _Text
    message: str
    severity: Annotated[Severity, BeforeValidator(_severity)]
    rule: _Text = ""
    suggestion: _Text = ""


class Proposal(BaseModel):
    findings: list[Proposed]
    summary: _Text = ""


class Ruling(BaseModel):
    reason: str
    # Of the code, not of the finding: a model that sees the defect reaches for the harsher word,
    # and "refuted" or "wrong" would then approve the change.
    code_is: Annotated[Literal["faulty", "sound"], BeforeValidator(_word)]


# For a model without tools, which tends to be small and to go on until it is stopped. Gemini is
# spared these bounds: it refuses a schema whose nested limits come to too many states.


def brief_proposal(paths: Iterable[str]) -> type[Proposal]:
    """Left to write a path, such a model gives a line number or a name that it made up."""

    class BriefProposed(Proposed):
        path: _Text = _bound(enum=list(paths))
        quote: _Text = _bound(maxLength=200)
        message: str = _bound(maxLength=300)
        rule: Annotated[_Text, _bound(maxLength=80)] = ""
        suggestion: Annotated[_Text, _bound(maxLength=200)] = ""

    class BriefProposal(Proposal):
        findings: list[BriefProposed] = _bound(maxItems=4)  # type: ignore[assignment]
        summary: Annotated[_Text, _bound(maxLength=300)] = ""

    return BriefProposal


class BriefRuling(Ruling):
    reason: str = _bound(maxLength=300)
