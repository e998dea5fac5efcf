"""The autopilot's work as the console sees it. This imports no agent or forge, so `server` may."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Literal, Protocol

from cloud_agents.tasks.costs import CostQuery, CostTotal
from cloud_agents.tasks.engine import EventQuery
from cloud_agents.tasks.events import Event
from cloud_agents.tasks.task import Task

Action = Literal["fix", "review", "answer", "stop", "retry", "merge"]


@dataclass(frozen=True, kw_only=True)
class ItemTask:
    """What an item remembers of a task, also after the task itself has expired."""

    id: str
    skill: str
    started_at: datetime
    ended_at: datetime | None
    cost_usd: float | None
    summary: str
    failed: bool


@dataclass(frozen=True, kw_only=True)
class Item:
    """An issue with the Coder's pull request for it, or someone else's pull request."""

    repo_name: str
    number: int
    is_pull: bool
    title: str
    url: str
    phase: str
    heading: str
    """The phase in words, as the status comment has it."""
    note: str
    last_reply: str
    """Why the last command was not carried out."""
    error: str
    since: datetime
    """When the phase began."""
    updated_at: datetime
    head: str
    is_approved: bool
    """A person has approved the head."""
    fix: dict[str, Any]
    """The Coder's latest result, if any."""
    review: dict[str, Any]
    """The Reviewer's latest result, if any."""
    tasks: Sequence[ItemTask]
    """Oldest first."""
    pending: Sequence[str]
    """Commands that have been given and not yet carried out."""
    actions: Collection[Action]
    """What a person can do now."""


@dataclass(frozen=True, kw_only=True)
class ItemQuery:
    phases: Collection[str] = ()
    """Any of these. None: every item on which there has been work."""
    repository: str | None = None
    search: str = ""
    """Words that must all be in the repository, `#number` or title."""
    before: tuple[datetime, str] | None = None
    """The `next` of the previous page."""
    limit: int = 50


@dataclass(frozen=True)
class ItemPage:
    items: list[Item]
    """The last changed come first."""
    next: tuple[datetime, str] | None


class Board(Protocol):
    workspace: str
    """The one whose callers may see and steer the items."""

    async def items(self, query: ItemQuery) -> ItemPage: ...

    async def item(self, repo_name: str, number: int) -> Item | None:
        """The number of the Coder's pull request gives its issue."""

    async def issue_phases(self, since: date) -> list[tuple[date, str]]:
        """For each issue that has entered its present phase since then, the day and the phase."""

    def repo_name(self, given: str) -> str:
        """From a name or a URL. Raises `ValueError` for neither."""

    def skills(self, action: Action, *, is_pull: bool) -> Sequence[str]:
        """The ids of the skills that a caller must be allowed, to do this."""

    async def act(
        self, repo_name: str, number: int, action: Action, *, actor: str, text: str, commit: str
    ) -> int:
        """Returns the number of the item that takes it. Raises `PermissionError` for a
        repository that the autopilot does not work on."""

    async def remote_task(self, task: ItemTask) -> Task:
        """A task that ran on an agent behind a URL. Raises `TaskNotFound` for any other."""

    async def remote_events(self, task: ItemTask, query: EventQuery) -> list[Event]: ...

    async def remote_costs(self, query: CostQuery) -> list[CostTotal]:
        """What the items' tasks on agents behind URLs have cost."""
