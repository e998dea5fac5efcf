"""One request to the console: what a page is given, and what it gives back."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote, urlencode

from a2a.utils.errors import InvalidParamsError
from starlette.requests import Request
from starlette.responses import RedirectResponse

from cloud_agents.pipeline.board import Board, Item
from cloud_agents.server.call import Call, Forbidden
from cloud_agents.server.service import TaskService

_MAX_PARAMETER_CHARS = 500
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class NotFound(InvalidParamsError):
    """There is no such page."""


class Outdated(InvalidParamsError):
    """The page that sent the form no longer shows how things are."""


class Page:
    def __init__(self, template: str, *, status: int = 200, **values: Any) -> None:
        self.template, self.status, self.values = template, status, values


@dataclass
class Visit:
    request: Request
    call: Call
    service: TaskService
    root: str
    """The console's path, as the browser sees it."""
    autopilot: Board | None
    form: dict[str, str] = field(default_factory=dict)

    @property
    def board(self) -> Board:
        if not self.autopilot:
            raise NotFound("Only the autopilot's console has issues")
        if self.call.workspace != self.autopilot.workspace:
            raise Forbidden(
                f"The autopilot's work belongs to the workspace {self.autopilot.workspace}, and "
                f"yours is {self.call.workspace}. Sign in with a token whose `ws` claim names it"
            )
        return self.autopilot

    @property
    def is_refresh(self) -> bool:
        """The script asks again for a page that is open, and uses only its live parts."""
        return "x-refresh" in self.request.headers

    def query(self, name: str) -> str:
        return _storable(self.request.query_params.get(name, "")).strip()

    def path(self, name: str) -> str:
        return _storable(self.request.path_params[name])

    def field(self, name: str) -> str:
        return self.form.get(name, "").replace("\r\n", "\n").replace("\0", "").strip()

    @property
    def before(self) -> tuple[datetime, str] | None:
        """Where a list's page starts."""
        if not (given := self.query("before")):
            return None
        time, _, key = given.partition("_")
        if not (time.isascii() and time.isdigit() and len(time) <= 17):
            raise NotFound("The link to this page of the list is broken")
        return _EPOCH + int(time) * _MICROSECOND, key

    def older_url(self, path: str, before: tuple[datetime, str], **filters: str) -> str:
        time, key = before
        return self.url(path, **filters, before=f"{(time - _EPOCH) // _MICROSECOND}_{key}")

    def url(self, path: str = "", **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.root}{path}{'?' if given else ''}{given}"

    def item_url(self, item: Item) -> str:
        return self.url(f"/items/{quote(item.repo_name)}/{item.number}")

    def task_url(self, task_id: str, item: Item | None = None, **query: object) -> str:
        """The item tells which agent has the task, if that is behind a URL."""
        place = item and f"{item.repo_name}#{item.number}"
        return self.url(f"/tasks/{quote(task_id, safe='')}", item=place, **query)


def see_other(url: str) -> RedirectResponse:
    return RedirectResponse(url, 303)


def _storable(text: str) -> str:
    return text[:_MAX_PARAMETER_CHARS].replace("\0", "")
