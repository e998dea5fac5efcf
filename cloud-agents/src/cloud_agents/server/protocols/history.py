"""REST routes and `task.*` methods that read what was done: lists, transcripts and costs."""

from collections.abc import Awaitable, Callable
from datetime import date, datetime
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import AwareDatetime, BeforeValidator, Field

from cloud_agents.server.bodies import Body, Json, OptionalId, read
from cloud_agents.server.call import Call
from cloud_agents.server.protocols.rest import MAX_LISTED, TaskReference, answer
from cloud_agents.server.service import TaskService
from cloud_agents.server.summary import summary
from cloud_agents.tasks.costs import CostQuery, Grouping
from cloud_agents.tasks.engine import EventQuery, TaskQuery
from cloud_agents.tasks.task import State


def _split(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


_Limit = Annotated[int, Field(ge=1, le=MAX_LISTED)]
_Kind = Annotated[str, Field(pattern="^[a-z_]{1,40}$")]
# A day from either end, so that any zone converts to UTC.
_Time = Annotated[AwareDatetime, Field(gt=datetime(1, 1, 3), lt=datetime(9999, 12, 29))]


class ListParams(Body):
    search: str = Field("", max_length=500)
    repository: OptionalId = None
    number: int | None = Field(None, gt=0, lt=2**31)
    skill_id: OptionalId = None
    states: Annotated[tuple[State, ...], BeforeValidator(_split)] = ()
    before_time: _Time | None = None
    before_id: OptionalId = None
    limit: _Limit = 50


class EventParams(TaskReference):
    after: int = Field(0, ge=0, lt=2**31)
    kinds: Annotated[tuple[_Kind, ...], BeforeValidator(_split), Field(max_length=20)] = ()
    limit: _Limit = 200


class CostParams(Body):
    by: Grouping = "repository"
    since: date | None = None
    until: date | None = None
    repository: OptionalId = None
    limit: _Limit = 100


async def list_tasks(service: TaskService, call: Call, params: object) -> Json:
    """The latest tasks. `next` has the parameters that get the page after this one."""
    given = read(ListParams, params)
    before = (given.before_time, given.before_id or "") if given.before_time else None
    filters = given.model_dump(exclude={"before_time", "before_id"})
    page = await service.list(call, TaskQuery(**filters, before=before))
    tasks = [{"task_id": task.id, "state": task.state, **summary(task)} for task in page.tasks]
    cursor = page.more and {"before_time": tasks[-1]["created_at"], "before_id": page.tasks[-1].id}
    return {"tasks": tasks, "next": cursor or None}


async def events(service: TaskService, call: Call, params: object) -> Json:
    """A page of a task's transcript. Once `done`, no more follows unless the task is answered."""
    given = read(EventParams, params)
    # The task first: if it was settled by then, the page cannot miss its last events.
    task = await service.get(call, given.task_id)
    page = await service.events(call, task.id, EventQuery(**given.model_dump(exclude={"task_id"})))
    more = len(page) == given.limit
    return {
        "events": [event.model_dump(mode="json") for event in page],
        "more": more,
        "done": task.state.settled and not more,
    }


async def costs(service: TaskService, call: Call, params: object) -> Json:
    """What the workspace's tasks have cost, by task, repository, model or day."""
    totals = await service.costs(call, CostQuery(**dict(read(CostParams, params))))
    return {"totals": [total.model_dump() for total in totals]}


Read = Callable[[TaskService, Call, object], Awaitable[Json]]


def history_router(service: TaskService) -> APIRouter:
    """Not below `/a2a/task/`, where any path is the id of a task."""
    router = APIRouter(tags=["History"])

    def add(path: str, method: Read, schema: type[Body]) -> None:
        async def endpoint(request: Request) -> Response:
            params = {**request.query_params, **request.path_params}
            return await answer(service, request, lambda call: method(service, call, params))

        documented = {"parameters": _parameters(schema)}
        router.get(
            path, name=method.__name__, description=method.__doc__, openapi_extra=documented
        )(endpoint)

    add("/a2a/tasks", list_tasks, ListParams)
    add("/a2a/task-events/{task_id:path}", events, EventParams)
    add("/a2a/task-costs", costs, CostParams)
    return router


def _parameters(schema: type[Body]) -> list[Json]:
    """Describes in OpenAPI the parameters that a route reads for itself."""
    return [
        {
            "name": name,
            "in": "path" if field.is_required() else "query",
            "required": field.is_required(),
            "schema": {"type": "integer" if field.annotation in (int, int | None) else "string"},
        }
        for name, field in schema.model_fields.items()
    ]
