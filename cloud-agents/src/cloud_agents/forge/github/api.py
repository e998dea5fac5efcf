"""One task's requests to GitHub: what is tried again, for how long, and what a refusal means."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Protocol, TypeVar

import requests

from cloud_agents.forge.github.connection import Connection, Reply
from cloud_agents.forge.protocol import ForgeError, NotFound
from cloud_agents.settings import Settings

_TRIES = 4
_PAGE_SIZE = 100
_MAX_PAGES = 30

T = TypeVar("T")


class Unanswered(ForgeError):
    """No answer, or a 5xx: a write may or may not have happened."""


class Refused(ForgeError):
    """A 4xx: the request had no effect."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Missing(Refused, NotFound):
    pass


class Credentials(Protocol):
    name: str
    """As errors call them."""
    renewal: str
    """What to do when GitHub rejects them."""

    async def token(self) -> str | None: ...

    def forget(self) -> bool:
        """Drop a token that GitHub rejected. True if another can be had."""

    async def account(self, api: "Api") -> str | None: ...


class Api:
    """`needs` is the permission that a request takes, for the error that says it is lacking."""

    def __init__(self, settings: Settings, credentials: Credentials, repo_name: str | None) -> None:
        self.credentials = credentials
        self._settings = settings
        self._repo_name = repo_name
        self._connection = Connection(settings.github_api_url)
        self._patience = settings.github_rate_limit_wait_seconds

    def close(self) -> None:
        self._connection.close()

    async def get(self, path: str, *, needs: str, **query: object) -> Any:
        return (await self.repeatable("GET", path, needs=needs, query=query)).json

    async def pages(
        self, path: str, *, needs: str, key: str | None = None, whole: bool = True, **query: object
    ) -> list[Any]:
        """A list, which some replies hold under a `key`. Unless `whole`, its start will do."""
        items: list[Any] = []
        for page in range(1, _MAX_PAGES + 1):
            paging = {"per_page": _PAGE_SIZE, "page": page}
            reply = await self.repeatable("GET", path, needs=needs, query=query | paging)
            items += reply.json[key] if key else reply.json
            if 'rel="next"' not in reply.headers.get("link", ""):
                return items
        if whole:
            raise ForgeError(f"{path} lists more than {len(items):,} items, the most that we read")
        return items

    async def graphql(self, query: str, *, needs: str, **variables: object) -> Any:
        """For queries, and for mutations that are harmless to repeat."""
        body = {"query": query, "variables": variables}
        reply = await self.repeatable("POST", self._connection.graphql_url, needs=needs, body=body)
        if errors := reply.json.get("errors"):
            status = 403 if errors[0].get("type") == "FORBIDDEN" else 422
            raise self._refusal(Reply(status, {}, reply.json), "a GraphQL request", needs, True)
        return reply.json["data"]

    async def requests_left(self) -> int | None:
        """Asking is free. An Enterprise Server with no limit answers 404."""
        if self._settings.github_app_id and not self._repo_name:
            return None  # each installation has its own limit
        try:
            limits = await self.get("/rate_limit", needs="no permission")
        except Missing:
            return None
        return int(limits["resources"]["core"]["remaining"])

    async def repeatable(
        self,
        method: str,
        path: str,
        *,
        needs: str,
        query: Mapping[str, object] | None = None,
        body: object = None,
    ) -> Reply:
        """A read, or a write that leaves the same state however often it is made."""
        return await self.persist(lambda: self._send(method, path, needs, query or {}, body))

    async def once(
        self,
        method: str,
        path: str,
        body: object,
        *,
        needs: str,
        find: Callable[[], Awaitable[Any]],
    ) -> Any:
        """A write that is sent again only after `find` has looked for its effect, in vain."""

        async def attempt() -> Any:
            try:
                return (await self._send(method, path, needs, {}, body)).json
            except Unanswered as error:
                # GitHub goes on with a request after its gateway has given up on it.
                await self.pause(1)
                try:
                    if effect := await find():
                        return effect
                except ForgeError as blind:
                    raise ForgeError(
                        f"{error}, and whether it took effect could not be seen ({blind}). "
                        "Run the task again: it will not be done twice"
                    ) from blind
                raise

        return await self.persist(attempt)

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Try again, a few times, for as long as GitHub gives no answer."""
        for failures in range(_TRIES - 1):
            try:
                return await attempt()
            except Unanswered:
                await self.pause(failures)
        try:
            return await attempt()
        except Unanswered as error:
            raise ForgeError(
                f"{error}, {_TRIES} times: check GITHUB_API_URL, or try again later"
            ) from error

    async def pause(self, failures: int) -> None:
        await asyncio.sleep(self._settings.github_retry_seconds * 2**failures)

    async def _send(
        self, method: str, path: str, needs: str, query: Mapping[str, object], body: object
    ) -> Reply:
        request, renewed = f"{method} {path}", False
        while True:
            token = await self.credentials.token()
            reply = await self._exchange(method, path, token, query, body)
            if reply.status == 401 and not renewed and (renewed := self.credentials.forget()):
                continue
            if (wait := _rate_limit_wait(reply)) is None:
                break
            await self._sit_out(wait, signed_in=bool(token))
        if reply.status >= 500:
            raise Unanswered(f"GitHub answered {reply.status} to {request}")
        if reply.status >= 400 or (reply.status >= 300 and "/tarball/" not in path):
            raise self._refusal(reply, request, needs, signed_in=bool(token))
        if reply.json is None and reply.status < 300:
            raise ForgeError(
                f"{self._settings.github_api_url} answered {request} with no JSON: "
                "set GITHUB_API_URL to the API's root, such as https://HOST/api/v3"
            )
        return reply

    async def _exchange(
        self, method: str, path: str, token: str | None, query: Mapping[str, object], body: object
    ) -> Reply:
        try:
            return await self._connection.send(method, path, token, query, body)
        except (requests.RequestException, ValueError) as error:
            raise Unanswered(
                f"{self._settings.github_api_url} gave no answer to {method} {path} "
                f"({type(error).__name__})"
            ) from error
        except RuntimeError as error:  # how PyGithub declines a redirect to another host
            raise ForgeError(f"GITHUB_API_URL is not GitHub's API: {error}") from error

    async def _sit_out(self, wait: float, *, signed_in: bool) -> None:
        if wait > self._patience:
            remedy = "try again then" if signed_in else "set GITHUB_TOKEN for a higher limit"
            raise ForgeError(
                f"GitHub's rate limit is used up for another {math.ceil(wait / 60)} min, longer "
                f"than GITHUB_RATE_LIMIT_WAIT_SECONDS lets a task wait: {remedy}"
            )
        self._patience -= wait
        await asyncio.sleep(wait)

    def _refusal(self, reply: Reply, request: str, needs: str, signed_in: bool) -> Refused:
        who, where = self.credentials.name, self._repo_name or "the repository"
        said = f"GitHub answered {reply.status} to {request} ({reply.message})"
        match reply.status:
            case 401 if signed_in:
                message = f"GitHub rejected {who} ({reply.message}): {self.credentials.renewal}"
            case 401 | 403 if not signed_in:
                message = f"{said}: set GITHUB_TOKEN to a token with {needs} on {where}"
            case 403:
                message = f"{said}: {who} needs {needs} on {where}"
            case 404 | 410:
                remedy = f"give {who}" if signed_in else "set GITHUB_TOKEN to a token with"
                cause = "it does not exist, or it is private"
                return Missing(f"{said}: {cause}; if so, {remedy} {needs} on {where}", reply.status)
            case _:
                message = said
        return Refused(message, reply.status)


def _rate_limit_wait(reply: Reply) -> float | None:
    """Seconds until a request that a rate limit turned away may be sent again."""
    headers = reply.headers
    if reply.status not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return max(1, int(headers["retry-after"]))
    if headers.get("x-ratelimit-remaining") == "0" and "x-ratelimit-reset" in headers:
        # By GitHub's clock, in case ours is off.
        now = (
            parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time.time()
        )
        return max(1, int(headers["x-ratelimit-reset"]) - now)
    # GitHub asks for a minute's pause where a secondary limit names no time.
    return 60 if reply.status == 429 or "rate limit" in reply.message.lower() else None
