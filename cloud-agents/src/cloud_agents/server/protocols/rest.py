"""REST routes and `task.*` methods, for callers who know a skill's id and do not use A2A."""

import json
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Annotated, Any, Self

from a2a.utils.errors import A2AError, InvalidParamsError, JSONParseError, TaskNotFoundError
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from cloud_agents.server.bodies import Body, Json, OptionalId, read, read_json
from cloud_agents.server.call import Call, NoResult, call_of
from cloud_agents.server.service import TaskService
from cloud_agents.tasks.engine import TaskConflict, TaskFinished, TaskQuery
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.task import State, Task

MAX_LISTED = 1000


class NewTask(Body):
    model_config = ConfigDict(use_attribute_docstrings=True, extra="forbid")

    skill_id: str
    params: dict[str, Any]
    """The skill's input."""
    wait: bool = False
    """Answer when the task has ended, with its result."""
    task_id: OptionalId = None
    """Choose the id, so that the request is safe to send again."""


class TaskReference(Body):
    task_id: str = Field(validation_alias=AliasChoices("task_id", "taskId", "id"))


class ListParams(Body):
    context_id: OptionalId = None
    limit: Annotated[int, Field(ge=1)] | None = None

    def query(self) -> TaskQuery:
        return TaskQuery(limit=min(self.limit or 50, MAX_LISTED), context_id=self.context_id)


class TaskReport(BaseModel):
    task_id: str
    skill_id: str | None
    state: State
    created_at: datetime
    updated_at: datetime
    progress: list[str]
    event_count: int = Field(description="The `seq` of the last event in its transcript.")
    result: dict[str, Any] | None
    reason: str | None = Field(description="Why the task failed, was canceled or needs input.")
    detail: dict[str, Any]

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(
            task_id=task.id,
            skill_id=task.request.skill_id,
            state=task.state,
            created_at=task.created_at,
            updated_at=task.updated_at,
            progress=list(task.steps),
            event_count=task.event_count,
            result=task.result,
            reason=task.error,
            detail=task.detail,
        )


async def start(
    service: TaskService, call: Call, skill_id: str, params: object, task_id: str | None = None
) -> Task:
    """Invalid input fails the call, and creates no task."""
    if not service.agent.skill(skill_id):
        known = ", ".join(skill.id for skill in service.agent.skills)
        raise InvalidParamsError(f"skill_id must be one of: {known}")
    call.skill_id = skill_id
    request = parse_request(service.agent, [params], skill_id=skill_id)
    if request.problem:
        raise InvalidParamsError(request.problem)
    return await service.submit(call, request, task_id=task_id)


def result_of(task: Task) -> Json:
    if task.result is None:
        cause = f"ended as {task.state}: {task.error}"
        if not task.state.finished:
            cause = "is still running, but this instance cannot wait for it: get it by its id"
        raise NoResult(f"Task {task.id} {cause}", {"task_id": task.id})
    return task.result


async def run(service: TaskService, call: Call, params: object, *, skill_id: str) -> Json:
    return result_of(await service.settle(call, await start(service, call, skill_id, params)))


async def create(service: TaskService, call: Call, params: object) -> Json:
    new = read(NewTask, params)
    task = await start(service, call, new.skill_id, new.params, new.task_id)
    return report(await service.settle(call, task) if new.wait else task)


async def status(service: TaskService, call: Call, params: object) -> Json:
    return report(await service.get(call, read(TaskReference, params).task_id))


async def cancel(service: TaskService, call: Call, params: object) -> Json:
    return report(await service.cancel(call, read(TaskReference, params).task_id))


def report(task: Task) -> Json:
    return TaskReport.of(task).model_dump(mode="json")


def json_body(schema: Json) -> Json:
    """Describes in OpenAPI a body that the route reads for itself."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def answer(
    service: TaskService, request: Request, work: Callable[[Call], Awaitable[Json]]
) -> Response:
    call = call_of(request.scope)
    try:
        with service.handling(call):
            return JSONResponse(await work(call))
    except A2AError as error:
        code = _http_status(error)
        return JSONResponse({"error": {"code": code, "message": error.message}}, code)


def rest_router(service: TaskService) -> APIRouter:
    router = APIRouter(prefix="/a2a/task", tags=["Tasks"], responses={200: {"model": TaskReport}})

    @router.post("", openapi_extra=json_body(_new_task_schema(service)))
    async def create_task(request: Request) -> Response:
        """Start a task. With `wait`, the answer comes when it has ended."""
        body = await request.body()
        return await answer(service, request, lambda call: create(service, call, read_json(body)))

    @router.get("/{task_id:path}")
    async def get_task(request: Request, task_id: str) -> Response:
        """A task's state and progress, and at its end the result."""
        return await answer(
            service, request, lambda call: status(service, call, {"task_id": task_id})
        )

    @router.delete("/{task_id:path}")
    async def cancel_task(request: Request, task_id: str) -> Response:
        """Stop a task, and return it as it ended."""
        return await answer(
            service, request, lambda call: cancel(service, call, {"task_id": task_id})
        )

    return router


def _http_status(error: A2AError) -> int:
    if isinstance(error.__cause__, TaskConflict | TaskFinished):
        return 409
    statuses = {JSONParseError: 400, TaskNotFoundError: 404, InvalidParamsError: 422}
    return statuses.get(type(error), 500)


def _new_task_schema(service: TaskService) -> Json:
    skills = service.agent.skills
    schema = NewTask.model_json_schema(by_alias=False)
    schema["properties"]["skill_id"]["enum"] = [skill.id for skill in skills]
    schema["examples"] = [
        {"skill_id": skill.id, "params": json.loads(example)}
        for skill in skills
        for example in skill.examples
    ]
    return schema
