"""Turns what a caller sent into a request: a skill and its valid parameters."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from cloud_agents.tasks.embedded import BadInput, Found, find_task
from cloud_agents.tasks.skill import Agent, Skill
from cloud_agents.tasks.task import ParsedRequest

AnySkill = Skill[Any, Any]

_PROBLEMS_NAMED = 10
_HALF_A_CHARACTER = re.compile(r"[\ud800-\udfff]")


class _NoTask(BadInput):
    """Only prose: a caller who can be asked may still supply the task."""


def parse_request(
    agent: Agent, parts: Sequence[object], *, ask: bool = False, skill_id: str | None = None
) -> ParsedRequest:
    """Read a message: a `str` is a text part, and anything else a data part's value.

    Bad input gives a request with a `problem`. With `ask`, prose that holds no task gives one
    that `needs_input`. A `skill_id` picks the skill, which is otherwise the input's to pick.
    """
    skill = None
    try:
        skills = _candidates(agent, skill_id)
        skill, found = _task_in(parts, skills)
        params = _validated(skill, found, agent.validation_context)
    except BadInput as problem:
        return ParsedRequest(
            fingerprint=_digest([skill_id, ascii(list(parts))]),
            skill_id=skill.id if skill else None,
            problem=str(problem),
            needs_input=ask and isinstance(problem, _NoTask),
        )
    return ParsedRequest(fingerprint=_digest([skill.id, params]), skill_id=skill.id, params=params)


def _candidates(agent: Agent, skill_id: str | None) -> Sequence[AnySkill]:
    if skill_id is None:
        return agent.skills
    if skill := agent.skill(skill_id):
        return [skill]
    known = ", ".join(skill.id for skill in agent.skills)
    raise BadInput(f"unknown skill {_quoted(skill_id)}: this agent has {known}")


def _task_in(parts: Sequence[object], skills: Sequence[AnySkill]) -> tuple[AnySkill, Found]:
    fields = {"action", *(name for skill in skills for name in skill.input.model_fields)}
    text = "\n".join(part for part in parts if isinstance(part, str))
    candidates = [Found(part, alone=True) for part in parts if not isinstance(part, str)]
    if found := find_task(text, fields):
        candidates.append(found)
    if not candidates:
        return _from_prose(text, skills)

    objects = [found for found in candidates if isinstance(found.value, dict)]
    if not objects:
        raise BadInput(f"the input must be a JSON object, such as {_example(skills[0])}")
    tasks = [found for found in objects if fields & found.value.keys()] or objects[:1]
    if len(tasks) > 1:
        raise BadInput("the message holds more than one task object: send one")
    return _skill_for(tasks[0].value, skills), tasks[0]


def _from_prose(text: str, skills: Sequence[AnySkill]) -> tuple[AnySkill, Found]:
    readings = [(skill, params) for skill in skills if (params := skill.from_prose(text))]
    # "Merge <link>" must not start whichever other skill can read that link.
    unmet = [s for s in skills if s.irreversible and re.search(rf"(?i)\b{s.action}\b", text)]
    if len(readings) == 1 and not (unmet and readings[0][0] is not skills[0]):
        skill, params = readings[0]
        return skill, Found(params, alone=False)
    wanted = unmet[0] if unmet else skills[0]
    required = [name for name, field in wanted.input.model_fields.items() if field.is_required()]
    link = "" if wanted.irreversible else ", or one link to what should be worked on"
    raise _NoTask(
        f"missing required fields: {', '.join(required)}. "
        f"Send a JSON object such as {_example(wanted)}{link}"
    )


def _skill_for(task: dict[str, Any], skills: Sequence[AnySkill]) -> AnySkill:
    # However its name is spelled: to overlook an action would run the default skill instead.
    action, *others = [v for key, v in task.items() if key.strip().lower() == "action"] or [None]
    if others:
        raise BadInput('the key "action" is repeated: send each field once')
    if action is None:
        return skills[0]
    for skill in skills:
        if isinstance(action, str) and action.strip().lower() == skill.action:
            return skill
    known = ", ".join(skill.action for skill in skills)
    raise BadInput(f"invalid field action: {_quoted(action)} is not one of {known}")


def _validated(skill: AnySkill, found: Found, context: object) -> dict[str, Any]:
    if skill.irreversible and not found.alone:
        raise BadInput(f"to {skill.action}, the whole text must be one JSON object, with no prose")
    for name in skill.input.model_fields:
        # JSON can spell it, and neither git, an API nor a database accepts it.
        if _HALF_A_CHARACTER.search(json.dumps(found.value.get(name), ensure_ascii=False)):
            raise BadInput(f"invalid field {name}: it holds half a character, as cut text may")
    try:
        params: BaseModel = skill.input.model_validate(found.value, context=context)
    except ValidationError as error:
        raise BadInput(_named_fields(error)) from None
    return params.model_dump(mode="json")


def _named_fields(error: ValidationError) -> str:
    missing, wrong = [], []
    for problem in error.errors()[:_PROBLEMS_NAMED]:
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
