"""The console's routes, and what applies to each request: sign-in, forms, errors and the audit."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from a2a.utils.errors import A2AError, InvalidParamsError, TaskNotFoundError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from cloud_agents.pipeline.board import Board
from cloud_agents.server.call import CallRefused, Unauthenticated
from cloud_agents.server.console import actions, insights, items, overview, tasks
from cloud_agents.server.console.rendering import STATIC_FILES, render
from cloud_agents.server.console.sessions import Sessions
from cloud_agents.server.console.visit import NotFound, Outdated, Page, Visit, see_other
from cloud_agents.server.middleware.auth import (
    Authenticator,
    is_this_machine,
    read_body,
    require_this_machine,
)
from cloud_agents.server.service import TaskService

Handler = Callable[[Visit], Awaitable[Page | Response]]

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MAX_FORM_FIELDS = 20
_ITEM = "/items/{owner}/{name}/{number}"
_TASK = "/tasks/{id:path}"


class Console:
    def __init__(
        self, path: str, service: TaskService, authenticator: Authenticator, board: Board | None
    ) -> None:
        self._path = path
        self._service = service
        self._settings = service.settings
        self._authenticator = authenticator
        self._board = board
        self._sessions = Sessions(service.agent.id, service.settings, authenticator)
        self._router = Router(
            [
                Route(f"{path}/static/{{name}}", _static_file),
                self._route("GET", "", overview.show),
                self._route("GET", "/", overview.show),
                self._route("GET", "/items", items.show_list),
                self._route("GET", _ITEM, items.show),
                self._route("POST", _ITEM, actions.on_item),
                self._route("GET", "/tasks", tasks.show_list),
                self._route("GET", _TASK, tasks.show),
                self._route("POST", _TASK, actions.on_task),
                self._route("GET", "/insights", insights.show),
                self._route("GET", "/new", actions.show_start),
                self._route("POST", "/new", actions.start),
                self._route("GET", "/sign-in", self._show_sign_in, is_public=True),
                self._route("POST", "/sign-in", self._sign_in, is_public=True),
                self._route("POST", "/sign-out", self._sign_out, is_public=True),
                self._route("GET", "/{rest:path}", _not_found),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    def _route(self, method: str, path: str, handler: Handler, *, is_public: bool = False) -> Route:
        async def endpoint(request: Request) -> Response:
            # `plain` is the audit's name for our own HTTP routes.
            with self._service.audit.call("plain", f"{method} {request.scope['path']}") as call:
                visit = Visit(request, call, self._service, self._root(request), self._board)
                try:
                    with self._service.handling(call):
                        await self._admit(visit, is_public)
                        response = await self._respond(visit, await handler(visit))
                except A2AError as error:
                    response = await self._respond(visit, self._refusal(visit, error))
                    if isinstance(error, CallRefused) and error.retry_after:
                        response.headers["Retry-After"] = str(error.retry_after)
            response.headers.update(HEADERS)
            return response

        return Route(self._path + path, endpoint, methods=[method])

    def _root(self, request: Request) -> str:
        """A proxy may serve us below a path, which PUBLIC_BASE_URL then has."""
        public = urlsplit(self._settings.public_base_url or "")
        return self._path if is_this_machine(request) else public.path.rstrip("/") + self._path

    async def _admit(self, visit: Visit, is_public: bool) -> None:
        request = visit.request
        if not self._settings.auth_required:
            require_this_machine(request)
        if is_public:
            await self._service.limiter.count_discovery(self._authenticator.address(request))
        else:
            visit.call.caller = await self._sessions.caller(request)
            self._service.policy.check_workspace(visit.call.workspace)
        if request.method == "POST":
            visit.form = await _read_form(request)
            self._sessions.check_form(request, visit.field("form_token"))

    async def _respond(self, visit: Visit, page: Page | Response) -> Response:
        if isinstance(page, Response):
            return page
        token = self._sessions.form_token(visit.request)
        shared = {"form_token": token, "has_session": self._sessions.has_session(visit.request)}
        html = await asyncio.to_thread(render, page.template, visit, page.values | shared)
        response = HTMLResponse(html.encode(errors="replace"), page.status)
        self._sessions.keep_form_token(visit.request, response, visit.root, token)
        return response

    def _refusal(self, visit: Visit, error: A2AError) -> Page | Response:
        request = visit.request
        below = quote(request.scope["path"].removeprefix(self._path))
        if isinstance(error, Unauthenticated) and not visit.is_refresh:
            if below == "/sign-in":
                problem = error.message.replace("bearer token", "token")
                return Page("sign_in.html", status=401, problem=problem, next=visit.field("next"))
            back = f"{below}?{request.url.query}".rstrip("?")
            return see_other(visit.url("/sign-in", next=back))
        return Page(
            "error.html",
            status=_status(error),
            message=error.message,
            code=_status(error),
            back=visit.url(below) if request.method == "POST" and below != "/sign-out" else "",
            typed=visit.field("text"),
        )

    async def _show_sign_in(self, visit: Visit) -> Page | Response:
        if not self._settings.auth_required:
            return see_other(visit.url())
        return Page("sign_in.html", problem="", next=visit.query("next"))

    async def _sign_in(self, visit: Visit) -> Response:
        token, below = visit.field("token").removeprefix("Bearer "), visit.field("next")
        visit.call.caller = caller = await self._authenticator.caller_with(token)
        self._service.policy.check_workspace(caller.workspace)
        response = see_other(visit.url(below if _stays_below(below) else ""))
        self._sessions.start(visit.request, response, visit.root, caller, token)
        visit.call.outcome = "signed in"
        return response

    async def _sign_out(self, visit: Visit) -> Response:
        with suppress(CallRefused):  # one whose session has ended may sign out too
            visit.call.caller = await self._sessions.caller(visit.request)
        response = see_other(visit.url("/sign-in"))
        self._sessions.end(visit.request, response, visit.root)
        visit.call.outcome = "signed out"
        return response


def _stays_below(path: str) -> bool:
    """Browsers resolve `..` in a path, also where it is percent-encoded."""
    segments = re.split("[/#]", unquote(path.partition("?")[0]))
    return bool(re.fullmatch(r"/\w[!-~]*", path)) and ".." not in segments


async def _read_form(request: Request) -> dict[str, str]:
    try:
        body = (await read_body(request)).decode(errors="replace")
        return dict(parse_qsl(body, max_num_fields=_MAX_FORM_FIELDS))
    except (ClientDisconnect, ValueError):
        raise InvalidParamsError("The form could not be read: send it again") from None


def _status(error: A2AError) -> int:
    match error:
        case CallRefused():
            return error.status
        case NotFound() | TaskNotFoundError():
            return 404
        case Outdated():
            return 409
        case InvalidParamsError():
            return 400
    return 500


async def _not_found(visit: Visit) -> Page:
    raise NotFound("The console has no such page")


async def _static_file(request: Request) -> Response:
    if not (file := STATIC_FILES.get(request.path_params["name"])):
        return Response(status_code=404, headers=HEADERS)
    # During a deploy, an old instance may be asked for the new file.
    is_named = request.query_params.get("v") == file.version
    caching = {"Cache-Control": "max-age=31536000, immutable"} if is_named else {}
    return Response(file.content, media_type=file.media_type, headers=HEADERS | caching)
