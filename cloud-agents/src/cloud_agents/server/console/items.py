"""The autopilot's list of issues and pull requests, and the page of one."""

from contextlib import suppress

from cloud_agents.pipeline.board import Item, ItemQuery
from cloud_agents.server.console.status import IN_PROGRESS, NEEDS_PERSON
from cloud_agents.server.console.targets import read_target
from cloud_agents.server.console.tasks import PAGE_ROWS, find_task
from cloud_agents.server.console.visit import NotFound, Page, Visit
from cloud_agents.tasks.engine import EngineUnavailable, TaskNotFound
from cloud_agents.tasks.task import Task

PHASE_FILTERS = {
    "needs you": NEEDS_PERSON,
    "running": IN_PROGRESS,
    "merged": ("merged",),
    "reviewed": ("reviewed",),
    "stopped": ("stopped", "closed"),
}


async def show_list(visit: Visit) -> Page:
    filters = {name: visit.query(name) for name in ("q", "state", "repository")}
    query = ItemQuery(
        search=_searched(filters["q"]),
        phases=PHASE_FILTERS.get(filters["state"], ()),
        repository=filters["repository"],
        before=visit.before,
        limit=PAGE_ROWS,
    )
    page = await visit.board.items(query)
    older = visit.older_url("/items", page.next, **filters) if page.next else ""
    return Page("items.html", items=page.items, filters=filters, states=PHASE_FILTERS, older=older)


def _searched(text: str) -> str:
    """A pasted link stands for its repository and number."""
    if "://" not in text or not (target := read_target(text)):
        return text
    return f"{'/'.join(target.repository.split('/')[-2:])}#{target.number}"


async def show(visit: Visit) -> Page:
    item = await item_in_path(visit)
    running = await _latest(visit, item, is_running=True)
    review = await _latest(visit, item, skill="review") if item.review.get("findings") else None
    if review and review.result != item.review:
        review = None
    visit.call.task_id = visit.call.skill_id = None
    visit.call.outcome = item.phase
    return Page("item.html", item=item, running=running, review_task=review)


async def item_in_path(visit: Visit) -> Item:
    place = f"{visit.path('owner')}/{visit.path('name')}#{visit.path('number')}"
    board, target = visit.board, read_target(place)
    if not (item := target and await board.item(*target)):
        raise NotFound(f"The autopilot has not worked on {place}. Start a fix or a review of it")
    return item


async def _latest(
    visit: Visit, item: Item, *, skill: str = "", is_running: bool = False
) -> Task | None:
    """None also if it is gone or out of reach: the item's page is of use without it."""
    for task in reversed(item.tasks):
        if is_running == (task.ended_at is None) and skill in ("", task.skill) and not task.failed:
            with suppress(TaskNotFound, EngineUnavailable):
                return (await find_task(visit, task.id, item)).task
            break
    return None
