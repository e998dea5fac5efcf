"""What a task did, as typed events. Together, in order, they are its transcript."""

from datetime import UTC, datetime
from functools import cache, partial
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    seq: int = 0
    """Its place in the transcript, from 1. The engine sets it."""
    at: datetime = Field(default_factory=partial(datetime.now, UTC))


class Step(_Event):
    """One short line of progress."""

    kind: Literal["step"] = "step"
    text: str


class Prompt(_Event):
    """A message to the model."""

    kind: Literal["prompt"] = "prompt"
    chat: str
    """The conversation, such as `coder` or `review 2`. Several may run at once."""
    text: str


class ModelReply(_Event):
    """One call of the model, and what it cost. A reply that only calls tools has no text."""

    kind: Literal["model_reply"] = "model_reply"
    chat: str
    model: str
    text: str = ""
    thinking: str = ""
    input_tokens: int = 0
    cached_tokens: int = 0
    """Of the input tokens."""
    output_tokens: int = 0
    thinking_tokens: int = 0
    """Of the output tokens."""
    cost_usd: float | None = None
    """None if the model has no known price."""
    seconds: float = 0


class ToolCall(_Event):
    kind: Literal["tool_call"] = "tool_call"
    chat: str
    call_id: str
    name: str
    arguments: dict[str, Any] = {}


class ToolResult(_Event):
    kind: Literal["tool_result"] = "tool_result"
    chat: str
    call_id: str
    name: str
    output: str
    failed: bool = False
    seconds: float = 0


class SuiteRun(_Event):
    """A run of tests that code made and counted."""

    kind: Literal["test_run"] = "test_run"
    label: str
    command: str
    summary: str
    green: bool
    failed_tests: list[str] = []
    output: str = ""
    seconds: float = 0


class Decision(_Event):
    """What code decided about a change."""

    kind: Literal["decision"] = "decision"
    outcome: str
    """`handed_back`, `refused`, `draft` or `accepted`; `approved` or `needs_changes`; `merged` or
    `not_merged`."""
    reasons: list[str] = []


class Diff(_Event):
    """The Coder's change against its base, as a unified diff."""

    kind: Literal["diff"] = "diff"
    files: list[str]
    text: str


class Question(_Event):
    kind: Literal["question"] = "question"
    text: str


class Answer(_Event):
    kind: Literal["answer"] = "answer"
    text: str


Event = Annotated[
    Step
    | Prompt
    | ModelReply
    | ToolCall
    | ToolResult
    | SuiteRun
    | Decision
    | Diff
    | Question
    | Answer,
    Field(discriminator="kind"),
]


def read_event(fields: dict[str, Any]) -> Event:
    """An event from its JSON. One of a kind that a newer release added is read as a step."""
    try:
        return _adapter().validate_python(fields)
    except ValidationError:
        text = f"({fields.get('kind')}: a newer release can show this event)"
        return Step.model_validate({"seq": fields.get("seq"), "at": fields.get("at"), "text": text})


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)
