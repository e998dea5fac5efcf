"""The web console. Its pages, and the libraries that they need, are imported at the first visit.

`app.py` has the routes and what applies to every request. A page reads and acts through
`TaskService`, as each protocol does, and on the autopilot through its `Board` too.
"""

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from cloud_agents.lazy import preload
from cloud_agents.pipeline.board import Board
from cloud_agents.server.middleware.auth import Authenticator
from cloud_agents.server.service import TaskService

CONSOLE_PATH = "/console"


def is_console(path: str) -> bool:
    """The console identifies and audits its callers itself, since it refuses them with a page."""
    return path == CONSOLE_PATH or path.startswith(f"{CONSOLE_PATH}/")


def console_routes(
    service: TaskService, authenticator: Authenticator, board: Board | None = None
) -> list[Route]:
    console = _LazyConsole(service, authenticator, board)
    return [Route(path, console) for path in (CONSOLE_PATH, f"{CONSOLE_PATH}/{{rest:path}}")]


class _LazyConsole:
    def __init__(
        self, service: TaskService, authenticator: Authenticator, board: Board | None
    ) -> None:
        self._parts = service, authenticator, board
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None:
            await preload("cloud_agents.server.console.app")
            from cloud_agents.server.console.app import Console

            self._app = Console(CONSOLE_PATH, *self._parts)
        await self._app(scope, receive, send)
