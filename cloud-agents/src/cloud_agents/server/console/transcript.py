"""One page of a task's transcript, as rows."""

from dataclasses import dataclass
from math import ceil

from cloud_agents.tasks.engine import EventQuery
from cloud_agents.tasks.events import Event, Step, SuiteRun, ToolCall, ToolResult
from cloud_agents.tasks.task import Task

PAGE_EVENTS = 200
LATEST = "latest"


@dataclass
class Row:
    event: Event
    result: ToolResult | None = None
    """Of a tool call, if it is on the same page."""


@dataclass(frozen=True)
class Window:
    after: int
    total: int

    @classmethod
    def of(cls, task: Task, page: str) -> "Window":
        """`page` is a number from 1, or `LATEST` for a window that moves with the end."""
        total = task.event_count or task.step_count
        if page == LATEST:
            return cls(max(total - PAGE_EVENTS, 0), total)
        number = int(page) if page.isascii() and page.isdigit() else 1
        return cls((max(min(number, ceil(total / PAGE_EVENTS)), 1) - 1) * PAGE_EVENTS, total)

    @property
    def query(self) -> EventQuery:
        return EventQuery(after=self.after, limit=PAGE_EVENTS)

    @property
    def last(self) -> int:
        return min(self.after + PAGE_EVENTS, self.total)

    @property
    def earlier_page(self) -> int:
        """0 if there is none, and so for `later_page`."""
        return ceil(self.after / PAGE_EVENTS)

    @property
    def later_page(self) -> int:
        return self.earlier_page + 2 if self.last < self.total else 0


def rows(events: list[Event]) -> list[Row]:
    found: list[Row] = []
    calls: dict[tuple[str, str], Row] = {}
    for event in events:
        if isinstance(event, ToolResult) and (call := calls.pop((event.chat, event.call_id), None)):
            call.result = event
            continue
        found.append(Row(event))
        if isinstance(event, ToolCall):
            calls[event.chat, event.call_id] = found[-1]
    return [row for place, row in enumerate(found) if not _repeats_neighbour(found, place)]


def _repeats_neighbour(found: list[Row], place: int) -> bool:
    """A step such as "Reading a.py" says nothing that the tool call beside it does not."""
    if not isinstance(step := found[place].event, Step):
        return False
    for row in found[max(place - 1, 0) : place + 2]:
        match row.event:
            case SuiteRun(label=label) if step.text.startswith(f"{label}: "):
                return True
            case ToolCall(arguments={"path": str(path)}) if step.text.partition(" ")[2] == path:
                return True
    return False
