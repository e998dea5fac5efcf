"""The list of tasks, and a task's page."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.responses import Response

from cloud_agents.pipeline.board import Item
from cloud_agents.server.console import transcript
from cloud_agents.server.console.code import read_diff
from cloud_agents.server.console.targets import read_target
from cloud_agents.server.console.visit import Page, Visit
from cloud_agents.tasks.engine import EventQuery, TaskNotFound, TaskQuery
from cloud_agents.tasks.events import Event
from cloud_agents.tasks.task import State, Task

PAGE_ROWS = 50
STATE_FILTERS = {
    "running": (State.SUBMITTED, State.WORKING),
    "questions": (State.INPUT_REQUIRED,),
    "completed": (State.COMPLETED,),
    "failed": (State.FAILED,),
    "stopped": (State.CANCELED,),
}


@dataclass(frozen=True)
class FoundTask:
    task: Task
    events: Callable[[EventQuery], Awaitable[list[Event]]]


async def find_task(visit: Visit, task_id: str, item: Item | None) -> FoundTask:
    """Another server is asked only for a task that the item lists."""
    try:
        task = await visit.service.get(visit.call, task_id)
    except TaskNotFound:
        if not (listed := item and next((t for t in item.tasks if t.id == task_id), None)):
            raise
        task = await visit.board.remote_task(listed)
        return FoundTask(task, partial(visit.board.remote_events, listed))
    return FoundTask(task, partial(visit.service.events, visit.call, task.id))


async def show_list(visit: Visit) -> Page:
    filters = {name: visit.query(name) for name in ("q", "state", "skill", "repository")}
    query = TaskQuery(
        search=filters["q"],
        states=STATE_FILTERS.get(filters["state"], ()),
        skill_id=filters["skill"] or None,
        repository=filters["repository"].lower() or None,
        before=visit.before,
        limit=PAGE_ROWS,
    )
    page, older = await visit.service.list(visit.call, query), ""
    if page.more:
        last = page.tasks[-1]
        older = visit.older_url("/tasks", (last.created_at, last.id), **filters)
    return Page("tasks.html", tasks=page.tasks, filters=filters, states=STATE_FILTERS, older=older)


async def show(visit: Visit) -> Page | Response:
    item = None
    if visit.autopilot and (place := read_target(visit.query("item"))):
        item = await visit.board.item(*place)
    found = await find_task(visit, visit.path("id"), item)
    task, request = found.task, found.task.request
    version = f"{task.state}-{task.event_count}"
    if visit.request.headers.get("x-refresh") == version:
        return Response(status_code=204)
    if visit.autopilot and not item and request.repository and request.number:
        item = await visit.board.item(request.repository, request.number)
    tab = visit.query("tab") or ("result" if task.state.finished else "transcript")
    shared: dict[str, Any] = {"task": task, "item": item, "version": version}
    if tab == "result":
        return Page("task.html", **shared, tab=tab, diff=read_diff(task.detail.get("diff", "")))
    page = visit.query("page") or ("1" if task.state.finished else transcript.LATEST)
    window = transcript.Window.of(task, page)
    rows = transcript.rows(await found.events(window.query))
    return Page("task.html", **shared, tab="transcript", page=page, window=window, rows=rows)
