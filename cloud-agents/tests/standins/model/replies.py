"""What the stand-in is asked, and what it can be told to reply, in no provider's format."""

import json
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple = ()
    reason: str = "STOP"
    thought: str = ""
    usage: dict | None = None
    """Gemini's `usageMetadata`, in place of counts from the text."""


@dataclass(frozen=True)
class Failure:
    status: int
    message: str
    headers: dict = field(default_factory=dict)


def call(tool, /, **args):
    return Reply(calls=((tool, args),))


def together(*calls):
    return Reply(calls=tuple(each for reply in calls for each in reply.calls))


def say(text):
    return Reply(text)


def answer(value):
    return Reply(json.dumps(value))


def finish(reason, text=""):
    """A reply that ends for one of Gemini's finish reasons. With `STOP`, an empty reply."""
    return Reply(text, reason=reason)


def fail(status, message="The stand-in was told to fail.", headers=None):
    return Failure(status, message, headers or {})


class Invalid(Exception):
    """The real service would answer this request with 400."""


@dataclass
class ModelRequest:
    json: dict
    size: int
    model: str
    instruction: str
    messages: list
    """(role, text) pairs. The role is `user`, `model` or `tool`."""
    tools: list
    schema: dict | None
    """The JSON schema that the reply is constrained to."""
    location: str | None = None

    @property
    def prompt(self):
        return self.messages[0][1]

    @property
    def last(self):
        return self.messages[-1][1]

    @property
    def results(self):
        return [text for role, text in self.messages if role == "tool"]

    @property
    def text(self):
        return "\n".join([self.instruction, *(text for _, text in self.messages)])

    @property
    def turn(self):
        return sum(role == "model" for role, _ in self.messages)


def result_text(result):
    return "\n".join(str(value) for value in result.values())


def tokens(request, reply):
    """Input and output tokens, at four bytes each."""
    return request.size // 4, len(reply.text + json.dumps(reply.calls)) // 4 + 1
