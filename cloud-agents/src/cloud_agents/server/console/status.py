"""How a task or an item stands, as a word, a colour and an icon."""

from functools import reduce
from typing import Literal, NamedTuple

from cloud_agents.pipeline.board import Item
from cloud_agents.tasks.task import State, Task, add_cost, now

Tone = Literal["good", "bad", "attention", "running", "merged", "neutral"]

NEEDS_PERSON = ("needs_answer", "needs_approval", "needs_person")
IN_PROGRESS = ("working", "waiting", "in_line")

_ACTIONS = ("fix", "revise", "review", "check", "merge")


class Status(NamedTuple):
    label: str
    tone: Tone
    icon: str


class Stage(NamedTuple):
    name: str
    status: Status


_STATES = {
    State.SUBMITTED: Status("Queued", "neutral", "clock"),
    State.WORKING: Status("Running", "running", "spinner"),
    State.INPUT_REQUIRED: Status("Question", "attention", "question"),
    State.COMPLETED: Status("Completed", "good", "check"),
    State.FAILED: Status("Failed", "bad", "cross"),
    State.CANCELED: Status("Stopped", "neutral", "stop"),
}
_MERGED = Status("Merged", "merged", "merge")
_DRAFT = Status("Draft", "attention", "draft")
_APPROVED = Status("Approved", "good", "check")
_CHANGES = Status("Needs changes", "attention", "alert")
_NOT_YET = Status("Not yet", "neutral", "circle")
_PHASES: dict[str, tuple[Tone, str]] = {
    "working": ("running", "spinner"),
    "waiting": ("running", "clock"),
    "in_line": ("running", "clock"),
    "needs_answer": ("attention", "question"),
    "needs_approval": ("good", "pull"),
    "needs_person": ("bad", "alert"),
    "stopped": ("neutral", "stop"),
    "closed": ("neutral", "stop"),
    "merged": ("merged", "merge"),
}


def action_of(task: Task) -> str:
    """From the skill's id, since the skill may be another server's."""
    words = (task.request.skill_id or "task").split("-")
    return next((word for word in words if word in _ACTIONS), words[-1])


def of_task(task: Task) -> Status:
    """A task that completed may still bring bad news."""
    if task.state is State.FAILED and task.detail.get("question"):
        return Status("Asked a question", "attention", "question")
    match task.result:
        case {"merge_status": "merged"} | {"merged": True}:
            return _MERGED
        case {"merge_status": _}:
            return Status("Not merged", "bad", "cross")
        case {"draft": True}:
            return _DRAFT
        case {"pr_number": _, "test_status": "failed", "no_new_failures": False | None}:
            return Status("Tests fail", "bad", "cross")
        case {"pr_url": _}:
            return Status("Pushed", "good", "pull")
        case {"review_status": "approved"}:
            return _APPROVED
        case {"review_status": _}:
            return _CHANGES
        case {"ready": False}:
            return Status("Not ready", "attention", "alert")
    return _STATES[task.state]


def of_item(item: Item) -> Status:
    if item.pending and item.phase != "working":
        return Status("Queued", "running", "clock")
    if item.phase == "needs_person" and item.fix.get("draft"):
        return _DRAFT
    if item.phase == "reviewed" and item.review:
        return _verdict(item)
    label = "Closed" if item.phase == "closed" else item.heading
    return Status(label, *_PHASES.get(item.phase, ("neutral", "circle")))


def item_cost(item: Item) -> float | None:
    nothing: float | None = 0.0
    return reduce(add_cost, (task.cost_usd for task in item.tasks), nothing)


def item_seconds(item: Item) -> float:
    return sum(((task.ended_at or now()) - task.started_at).total_seconds() for task in item.tasks)


def stages(item: Item) -> list[Stage]:
    """An item's way to a merge. The stage that it is at has the item's own status."""
    is_current = item.review and item.review["head_sha"] == item.head
    unasked = Status("Not asked for", "neutral", "circle") if item.phase == "merged" else _NOT_YET
    found = {
        "Fix": _fix_status(item),
        "Review": _verdict(item) if is_current else _NOT_YET,
        "Approval": Status("Given", "good", "check") if item.is_approved else unasked,
        "Merge": _MERGED if item.phase == "merged" else _NOT_YET,
    }
    last = item.tasks[-1] if item.tasks else None
    at = {"review": "Review", "merge": "Merge"}.get(last.skill, "Fix") if last else "Fix"
    if item.phase == "needs_approval":
        found["Approval"] = Status("Waiting for you", "attention", "person")
    elif item.phase in ("waiting", "in_line"):
        found["Merge" if is_current else "Review"] = Status("Waiting", "running", "clock")
    elif item.phase in ("working", "needs_answer"):
        found[at] = of_item(item)
    elif last and last.failed and item.phase != "merged":
        found[at] = _STATES[State.FAILED if item.phase == "needs_person" else State.CANCELED]
    return [Stage(*stage) for stage in found.items() if stage[0] != "Fix" or not item.is_pull]


def _fix_status(item: Item) -> Status:
    if not item.fix:
        return _NOT_YET
    return _DRAFT if item.fix["draft"] else Status("Pushed", "good", "check")


def _verdict(item: Item) -> Status:
    return _APPROVED if item.review["review_status"] == "approved" else _CHANGES
