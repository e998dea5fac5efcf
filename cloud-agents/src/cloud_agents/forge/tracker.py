"""What the autopilot needs of a hosted forge: who did what, and places to report its state."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from cloud_agents.forge.records import Check

StatusState = Literal["pending", "success", "failure"]
EventKind = Literal[
    "labeled",
    "unlabeled",
    "assigned",
    "unassigned",
    "reopened",
    "comment",
    "inline_comment",
    "approved",
    "changes_requested",
    "review_comment",
    "review_dismissed",
]

STATUS_PREFIX = "cloud-agents/"
"""Starts the name of each commit status that the autopilot sets."""
PROOF_STATUS, REVIEW_STATUS = f"{STATUS_PREFIX}proof", f"{STATUS_PREFIX}review"
STATUS_KEY = "status"
"""Of the one comment in which the autopilot says what it is doing."""


def ci_checks(checks: Iterable[Check]) -> list[Check]:
    """Without the autopilot's statuses, which only repeat the evidence and the review."""
    return [check for check in checks if check.name not in (PROOF_STATUS, REVIEW_STATUS)]


@dataclass(frozen=True, kw_only=True)
class Item:
    """An issue or a pull request."""

    number: int
    is_pull: bool
    title: str
    body: str
    author: str
    open: bool
    labels: tuple[str, ...]
    assignees: tuple[str, ...]
    updated_at: float
    """Seconds since the epoch, by the forge's clock."""
    url: str


@dataclass(frozen=True, kw_only=True)
class Event:
    id: str
    """The same each time that it is read, and unique within its item."""
    kind: EventKind
    actor: str
    by_writer: bool
    """The actor is a person with write access: not our own account, and not a bot."""
    at: float
    """When it was made, however it was edited since."""
    text: str = ""
    """The label, the assignee, or the body of a comment or a review."""
    commit: str = ""
    """The one that a review is of."""


@dataclass(frozen=True)
class Hint:
    """What a webhook delivery says may have changed."""

    repo_name: str
    numbers: tuple[int, ...] = ()
    commit: str = ""
    """A commit whose checks have changed."""


class Tracker(Protocol):
    """One repository. `changed_items` and `branch_head` take one request while little happens."""

    async def changed_items(self, since: float | None) -> list[Item]:
        """Those updated at that time or later, closed ones too. With None, all that are open."""

    async def branch_head(self) -> str:
        """The default branch's commit."""

    async def item(self, number: int) -> Item: ...

    async def events(self, item: Item) -> list[Event]:
        """Oldest first."""

    async def edited_by_stranger(self, item: Item, after: float) -> bool:
        """Whether someone without write access may have changed its title or body since then."""

    async def put_comment(self, number: int, body: str, *, key: str) -> None:
        """Edit our comment with this key, or post it if there is none."""

    async def update_branch(self, number: int) -> None:
        """Have the forge merge a pull request's base into its branch. It may finish later."""

    async def set_status(
        self, sha: str, name: str, state: StatusState, description: str, url: str = ""
    ) -> None: ...


class Trackers(Protocol):
    def open(self, repo_name: str) -> AbstractAsyncContextManager[Tracker]:
        """Makes no request. Raises `ForgeError` for a repository outside `ALLOWED_REPOS`."""

    async def account(self) -> str:
        """Our login. It is looked up once."""

    async def repositories(self) -> list[str]:
        """Those in `ALLOWED_REPOS`. Only a pattern with a wildcard takes a request."""

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> Hint | None:
        """None for one that is of no interest. The headers' names are in lower case."""
