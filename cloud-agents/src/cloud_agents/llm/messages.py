"""The text that this package adds to a conversation, and the parsing of JSON answers."""

import json
import re
import tomllib
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.resources import files
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from cloud_agents.llm.model import Answer

_NOTES = tomllib.loads((files("cloud_agents.llm") / "prompts/notes.toml").read_text("utf-8"))
_OBJECT_START = re.compile(r'\{\s*["}]')


def note(key: str, /, **values: object) -> str:
    return str(_NOTES[key]).format(**values)


def describe_errors(error: ValidationError) -> str:
    """The first few errors, each with its location, and without the invalid values."""
    return "; ".join(
        f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ")
        for each in error.errors()[:5]
    )


class UnreadableAnswer(Exception):
    """The reply holds no answer. The message says why, for the model."""


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@lru_cache(maxsize=64)
def schema_of(shape: type[BaseModel]) -> dict[str, Any]:
    """The JSON schema, without the titles that only repeat its names. Cached: do not modify it."""
    schema = shape.model_json_schema(schema_generator=_WithoutTitles)
    for each in (schema, *schema.get("$defs", {}).values()):
        each.pop("title", None)
    return schema


def read_answer(reply: str, answer: type[Answer]) -> Answer:
    """The one answer in the reply, whether bare, in a code fence or surrounded by prose."""
    if not reply.lstrip().startswith(("{", "`")):
        reply = reply.split("</think>", 1)[-1]  # local reasoning models draft their answer there
    names = {field.alias or name for name, field in answer.model_fields.items()}
    found: list[Answer] = []
    for value in _objects(reply):
        # Any object validates if every field has a default, so require one known field.
        if names.isdisjoint(value) and (value or reply.strip() != "{}"):
            continue
        try:
            found.append(answer.model_validate(value))
        except ValidationError as error:
            raise UnreadableAnswer(describe_errors(error)) from error
    if not found:
        raise UnreadableAnswer(
            f"it holds no JSON object with the fields {', '.join(sorted(names))}"
        )
    if any(each != found[0] for each in found):
        raise UnreadableAnswer("it holds several different answers")
    return found[0]


def written_call(reply: str, tools: Container[str]) -> tuple[str, dict[str, Any]] | None:
    """The name and arguments of the one call that a reply holds as JSON, if it holds just one."""
    with suppress(UnreadableAnswer):
        match list(_objects(reply)):
            case [{"name": str(name), "arguments": dict(arguments)}] if name in tools:
                return name, arguments
    return None


def _objects(text: str) -> Iterator[dict[str, Any]]:
    """The outermost objects. A broken one may be the real answer, so it is never skipped."""
    # Not strict, since models put real line breaks in strings.
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_conflicts)
    position = 0
    while start := _OBJECT_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise UnreadableAnswer(f"its JSON is broken ({error})") from error
        yield value


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A second, empty `findings` must not silently replace the first."""
    fields = dict(pairs)
    for name, value in pairs:
        if fields[name] is not value and fields[name] != value:
            raise ValueError(f"it gives {name} twice")
    return fields
