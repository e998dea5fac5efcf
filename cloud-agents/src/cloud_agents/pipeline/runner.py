"""Runs a task on one of our agents, and reads its outcome."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ValidationError

from cloud_agents.agents.coder.schemas import CheckRequest, FixRequest, MergeRequest, ReviseRequest
from cloud_agents.agents.reviewer.schemas import ReviewRequest
from cloud_agents.errors import AgentError
from cloud_agents.settings.groups import TaskSettings
from cloud_agents.tasks.engine import OnStep, settle
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.memory import MemoryEngine
from cloud_agents.tasks.skill import Agent, Usage
from cloud_agents.tasks.task import Task

SkillName = Literal["fix", "review", "revise", "check", "merge"]
SkillRequest = FixRequest | ReviewRequest | ReviseRequest | CheckRequest | MergeRequest
"""Build one with `model_construct`: the agent validates it, and its error names the field."""

_SKILL_NAMES: dict[type[SkillRequest], SkillName] = {
    FixRequest: "fix",
    ReviewRequest: "review",
    ReviseRequest: "revise",
    CheckRequest: "check",
    MergeRequest: "merge",
}

_Schema = TypeVar("_Schema", bound=BaseModel)


class TaskOutcome(BaseModel):
    """A finished task: a result or an error, and the detail.

    The JSON is kept as it was received, so that `--json` and an evaluation's results keep the
    fields of a newer agent. Code reads it through the skill's models.
    """

    result: dict[str, Any] | None = None
    error: str | None = None
    detail: dict[str, Any] = {}

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(result=task.result or None, error=task.error, detail=task.detail)

    def result_as(self, schema: type[_Schema]) -> _Schema:
        return _validate(schema, self.result or {})

    def detail_as(self, schema: type[_Schema]) -> _Schema:
        return _validate(schema, self.detail)

    @property
    def usage(self) -> Usage:
        return _validate(Usage, self.detail.get("usage", {}))

    @property
    def seconds(self) -> float:
        return float(self.detail.get("seconds", 0))

    @property
    def fallback_notice(self) -> str | None:
        """Set if the fallback model answered."""
        return self.detail.get("model_fallback")

    def as_json(self) -> dict[str, Any]:
        fields = {"error": self.error} if self.error else self.result or {}
        return {**fields, "detail": self.detail}


TaskRunner = Callable[[SkillRequest, OnStep], Awaitable[TaskOutcome]]


@asynccontextmanager
async def local_runner(agent: Agent, settings: TaskSettings) -> AsyncIterator[TaskRunner]:
    """Always in memory: with a database, another instance could take this machine's tasks."""
    async with MemoryEngine(agent, settings) as engine:

        async def run(request: SkillRequest, on_step: OnStep) -> TaskOutcome:
            parsed = parse_request(agent, [payload(request)])
            if parsed.problem:
                raise AgentError(parsed.problem)
            task = await engine.submit(Task(owner="local", request=parsed))
            return TaskOutcome.of(await settle(engine, task, on_step))

        yield run


def skill_name(request: SkillRequest) -> SkillName:
    return _SKILL_NAMES[type(request)]


def payload(request: SkillRequest) -> dict[str, Any]:
    """The request as any caller would send it."""
    return {"action": skill_name(request), **request.model_dump(exclude_unset=True)}


def _validate(schema: type[_Schema], fields: object) -> _Schema:
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise AgentError(
            f"the agent's reply is not a {schema.__name__} "
            f"({'.'.join(map(str, problem['loc']))}: {problem['msg']}): check its URL and version"
        ) from None
