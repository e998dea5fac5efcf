"""Parses what a caller sent into a request: a skill and its valid parameters.

Workflow templates paste issue text into JSON without escaping it, so whoever writes an issue can
break the object and put another inside. Parsing is therefore strict: ambiguous input runs nothing.
"""

import hashlib
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from cloud_agents.errors import AgentError
from cloud_agents.json_hooks import RepeatedKey, without_repeats
from cloud_agents.tasks.skill import Agent, Skill
from cloud_agents.tasks.task import ParsedRequest

AnySkill = Skill[Any, Any]

_MAX_PROBLEMS_SHOWN = 10
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")


# Each broken object costs a pass over the text, to work out its line and column.
_MAX_BROKEN_OBJECTS = 100

_OBJECT_START = re.compile(r'\{\s*"')
_FENCE = re.compile(r"(```+|~~~+)[\w-]{0,20}")


class _BadInput(AgentError):
    """The input holds a task, or something like one, that cannot be trusted as it is."""


@dataclass(frozen=True)
class _JsonValue:
    value: Any
    alone: bool
    """The text is this value and nothing else, apart from a code fence."""


class _NoTask(_BadInput):
    """The input is only prose. A caller that can answer may be asked for the task."""


def parse_request(
    agent: Agent, parts: Sequence[object], *, ask: bool = False, skill_id: str | None = None
) -> ParsedRequest:
    """Read a message: a `str` is a text part, and anything else a data part's value.

    Bad input gives a request with a `problem`. `ask` is for a caller that can answer: prose that
    holds no task then gives one that `needs_input`. A `skill_id` picks the skill; otherwise the
    input picks it.
    """
    skill = None
    try:
        skills = _candidates(agent, skill_id)
        skill, found = _task_in(parts, skills)
        given = _validated(skill, found, agent.validation_context)
    except _BadInput as problem:
        return ParsedRequest(
            fingerprint=_digest([skill_id, ascii(list(parts))]),
            skill_id=skill.id if skill else None,
            problem=str(problem),
            needs_input=ask and isinstance(problem, _NoTask),
        )
    params = given.model_dump(mode="json")
    fingerprint = _digest([skill.id, params])
    return ParsedRequest(
        fingerprint=fingerprint,
        skill_id=skill.id,
        params=params,
        repository=skill.resource(given).lower(),
        number=skill.number(given),
        can_answer=ask,
    )


def _candidates(agent: Agent, skill_id: str | None) -> Sequence[AnySkill]:
    if skill_id is None:
        return agent.skills
    if skill := agent.skill(skill_id):
        return [skill]
    known = ", ".join(skill.id for skill in agent.skills)
    raise _BadInput(f"unknown skill {_quoted(skill_id)}: this agent has {known}")


def _task_in(parts: Sequence[object], skills: Sequence[AnySkill]) -> tuple[AnySkill, _JsonValue]:
    fields = {"action", *(name for skill in skills for name in skill.input.model_fields)}
    text = "\n".join(part for part in parts if isinstance(part, str))
    candidates = [_JsonValue(part, alone=True) for part in parts if not isinstance(part, str)]
    if found := _find_json(text, fields):
        candidates.append(found)
    if not candidates:
        return _from_prose(text, skills)

    objects = [found for found in candidates if isinstance(found.value, dict)]
    if not objects:
        raise _BadInput(f"the input must be a JSON object, such as {_example(skills[0])}")
    tasks = [found for found in objects if fields & found.value.keys()] or objects[:1]
    if len(tasks) > 1:
        raise _BadInput("the message holds more than one task object: send one")
    return _skill_for(tasks[0].value, skills), tasks[0]


def _from_prose(text: str, skills: Sequence[AnySkill]) -> tuple[AnySkill, _JsonValue]:
    readings = [(skill, params) for skill in skills if (params := skill.from_prose(text))]
    # "Merge <link>" must not start whichever other skill can read that link.
    irreversible = [s for s in skills if s.irreversible and re.search(rf"(?i)\b{s.action}\b", text)]
    if len(readings) == 1 and not (irreversible and readings[0][0] is not skills[0]):
        skill, params = readings[0]
        return skill, _JsonValue(params, alone=False)
    wanted = irreversible[0] if irreversible else skills[0]
    required = [name for name, field in wanted.input.model_fields.items() if field.is_required()]
    link = "" if wanted.irreversible else ", or one link to what should be worked on"
    raise _NoTask(
        f"missing required fields: {', '.join(required)}. "
        f"Send a JSON object such as {_example(wanted)}{link}"
    )


def _skill_for(task: dict[str, Any], skills: Sequence[AnySkill]) -> AnySkill:
    # Match the key in any case: overlooking an action would run the default skill instead.
    action, *others = [v for key, v in task.items() if key.strip().lower() == "action"] or [None]
    if others:
        raise _BadInput('the key "action" is repeated: send each field once')
    if action is None:
        return skills[0]
    for skill in skills:
        if isinstance(action, str) and action.strip().lower() == skill.action:
            return skill
    known = ", ".join(skill.action for skill in skills)
    raise _BadInput(f"invalid field action: {_quoted(action)} is not one of {known}")


def _validated(skill: AnySkill, found: _JsonValue, context: object) -> BaseModel:
    if skill.irreversible and not found.alone:
        raise _BadInput(f"to {skill.action}, the whole text must be one JSON object, with no prose")
    for name in skill.input.model_fields:
        # JSON can encode a lone surrogate, but git, APIs and databases reject it.
        if _LONE_SURROGATE.search(json.dumps(found.value.get(name), ensure_ascii=False)):
            raise _BadInput(f"invalid field {name}: it holds half a character, as cut text may")
    try:
        params: BaseModel = skill.input.model_validate(found.value, context=context)
    except ValidationError as error:
        raise _BadInput(_describe_errors(error)) from None
    return params


def _describe_errors(error: ValidationError) -> str:
    missing, wrong = [], []
    for problem in error.errors()[:_MAX_PROBLEMS_SHOWN]:
        field = ".".join(map(str, problem["loc"]))
        if problem["type"] == "missing":
            missing.append(field)
        else:
            wrong.append(f"invalid field {field}: {problem['msg'].removeprefix('Value error, ')}")
    absent = [f"missing required fields: {', '.join(missing)}"] if missing else []
    return "; ".join(absent + wrong)


def _example(skill: AnySkill) -> str:
    return skill.examples[0] if skill.examples else "{…}"


def _quoted(value: object) -> str:
    return json.dumps(value)[:80]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _find_json(text: str, fields: Collection[str]) -> _JsonValue | None:
    """The whole text as JSON, or else the one object in it that has any of `fields`."""
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=without_repeats)
    try:
        try:
            return _JsonValue(decoder.decode(_unfenced(text)), alone=True)
        except json.JSONDecodeError:
            return _find_in_prose(text, fields, decoder)
    except RepeatedKey as error:
        raise _BadInput(str(error)) from None
    except (RecursionError, ValueError) as error:
        raise _BadInput(
            "the JSON is nested too deeply, or has a number that is too long"
        ) from error


def _unfenced(text: str) -> str:
    text = text.strip("\ufeff \t\r\n")
    if (fence := _FENCE.match(text)) and text.endswith(fence[1]):
        return text[fence.end() : -len(fence[1])]
    return text


def _find_in_prose(
    text: str, fields: Collection[str], decoder: json.JSONDecoder
) -> _JsonValue | None:
    tasks: list[tuple[int, dict[str, Any]]] = []
    broken: list[tuple[int, json.JSONDecodeError]] = []
    prose: list[tuple[int, int]] = []
    prose_start = position = 0
    while start := _OBJECT_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            broken.append((start.start(), error))
            if len(broken) > _MAX_BROKEN_OBJECTS:
                raise _not_json(broken[0][1], fields) from None
            position = start.end()
            continue
        prose.append((prose_start, start.start()))
        prose_start = position
        if any(key in fields for key in value):
            tasks.append((start.start(), value))
    prose.append((prose_start, len(text)))

    _refuse_stray_fields(text, fields, prose, broken)
    if len(tasks) > 1:
        where = " and ".join(_position(text, at) for at, _ in tasks[:2])
        raise _BadInput(f"the text holds more than one task object, at {where}: send one")
    if not tasks:
        return None
    [(at, task)] = tasks
    for opened, failure in broken:
        if opened < at and text.count("{", opened, at) > text.count("}", opened, at):
            raise _not_json(failure, fields)
    return _JsonValue(task, alone=False)


def _refuse_stray_fields(
    text: str,
    fields: Collection[str],
    prose: list[tuple[int, int]],
    broken: list[tuple[int, json.JSONDecodeError]],
) -> None:
    """A task's field outside every valid object means that the task's JSON is broken."""
    names = "|".join(map(re.escape, fields))
    field = re.compile(rf"""(?:["'“‘]|\{{\s*)({names})["'”’]?\s*:""")  # noqa: RUF001
    stray = next(filter(None, (field.search(text, *span) for span in prose)), None)
    if stray is None:
        return
    if enclosing := [error for opened, error in broken if opened <= stray.start()]:
        raise _not_json(enclosing[-1], fields)
    raise _BadInput(
        f"the text is not valid JSON at {_position(text, stray.start())}: {stray[1]} is outside "
        "any valid object. Put names in double quotes, and escape the quotes inside values"
    )


def _not_json(error: json.JSONDecodeError, fields: Collection[str]) -> _BadInput:
    at, field = max((error.doc.rfind(f'"{name}"', 0, error.pos), name) for name in fields)
    near = f", in or after {field}" if at >= 0 else ""
    if error.doc.startswith(("${", "{{"), error.pos):
        cause = "a template was left unfilled"
    else:
        cause = f"{error.msg.removesuffix(' at')}. Escape the quotes and backslashes inside values"
    return _BadInput(
        f"the text is not valid JSON at {_position(error.doc, error.pos)}{near}: {cause}"
    )


def _position(text: str, position: int) -> str:
    line = text.count("\n", 0, position) + 1
    column = position - text.rfind("\n", 0, position)
    return f"line {line}, column {column} (position {position})"
