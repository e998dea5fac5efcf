"""The first page: what needs a person, what is running, and what has ended."""

from datetime import timedelta
from typing import Any

from cloud_agents.pipeline.board import ItemQuery
from cloud_agents.server.console import insights
from cloud_agents.server.console.status import IN_PROGRESS, NEEDS_PERSON
from cloud_agents.server.console.tasks import STATE_FILTERS
from cloud_agents.server.console.visit import Page, Visit
from cloud_agents.tasks.engine import TaskQuery
from cloud_agents.tasks.task import Task, now

_SHOWN = 20
_SHOWN_ENDED = 8
_READ_TASKS = 100
_OPEN_FOR = timedelta(days=7)


async def show(visit: Visit) -> Page:
    lists = await (_items(visit) if visit.autopilot else _tasks(visit))
    figures = None if visit.is_refresh else await insights.figures(visit, 14, _READ_TASKS)
    visit.call.outcome = "ok"
    return Page("overview.html", **lists, figures=figures)


async def _items(visit: Visit) -> dict[str, Any]:
    board = visit.board
    waiting = await board.items(ItemQuery(phases=NEEDS_PERSON, limit=_SHOWN))
    running = await board.items(ItemQuery(phases=IN_PROGRESS, limit=_SHOWN))
    at_rest = ("merged", "reviewed", "stopped", "closed")
    ended = await board.items(ItemQuery(phases=at_rest, limit=_SHOWN_ENDED))
    return {
        "waiting": sorted(waiting.items, key=lambda item: NEEDS_PERSON.index(item.phase)),
        "more_waiting": bool(waiting.next),
        "running": running.items,
        "more_running": bool(running.next),
        "ended": ended.items,
    }


async def _tasks(visit: Visit) -> dict[str, Any]:
    service, call = visit.service, visit.call
    questions = await service.list(call, TaskQuery(states=STATE_FILTERS["questions"]))
    running = await service.list(call, TaskQuery(states=STATE_FILTERS["running"], limit=_SHOWN))
    latest = (await service.list(call, TaskQuery(limit=_READ_TASKS))).tasks
    waiting = [*questions.tasks, *_left_to_a_person(latest)]
    listed = {task.id for task in waiting[:_SHOWN]}
    return {
        "waiting": waiting[:_SHOWN],
        "more_waiting": len(waiting) > _SHOWN,
        "running": running.tasks,
        "more_running": running.more,
        "ended": [t for t in latest if t.state.finished and t.id not in listed][:_SHOWN_ENDED],
    }


def _left_to_a_person(newest_first: list[Task]) -> list[Task]:
    """An agent does not watch the forge, so this goes by its last word on each pull request."""
    found, seen = [], set()
    for task in newest_first:
        result = task.result or {}
        pull = task.request.repository, result.get("pr_number") or task.request.number
        is_last_word = "head_sha" in result and "ready" not in result
        if is_last_word and pull not in seen and now() - task.updated_at < _OPEN_FOR:
            is_open = "pr_url" in result and not result.get("merged")
            if is_open or result.get("needs_person"):
                found.append(task)
        if is_last_word or result.get("merge_status") == "merged" or not task.state.finished:
            seen.add(pull)
    return found
