"""One task's requests to GitHub's API: retries, rate limits and error messages."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Protocol, TypeVar

import requests

from cloud_agents.forge.github.transport import HTML, JSON, ApiConnection, ApiResponse
from cloud_agents.forge.protocol import ForgeError, NotFound
from cloud_agents.forge.retries import NoResponse, Retries
from cloud_agents.settings.groups import ForgeSettings

_PAGE_SIZE = 100
_MAX_PAGES = 30
# GitHub answers these with a redirect to a signed URL.
_DOWNLOAD = re.compile(r"/tarball/|/actions/jobs/\d+/logs$")

T = TypeVar("T")


class RequestRejected(ForgeError):
    """A 4xx: the request had no effect."""

    def __init__(self, message: str, status: int, body: Any = None) -> None:
        super().__init__(message)
        self.body = body
        self.status = status


class ResourceNotFound(RequestRejected, NotFound):
    pass


class GitHubCredentials(Protocol):
    name: str
    """The name used in error messages."""
    renewal: str
    """What to do when GitHub rejects them."""
    is_app: bool

    async def token(self) -> str | None: ...

    def discard_token(self) -> bool:
        """Drop a token that GitHub rejected. True if a new one can be obtained."""

    async def account(self, api: "GitHubApi") -> str | None: ...


class GitHubApi:
    """`needs` is the permission that a request requires, named in the error if it is missing."""

    def __init__(
        self, settings: ForgeSettings, credentials: GitHubCredentials, repo_name: str | None
    ) -> None:
        self.credentials = credentials
        self._settings = settings
        self._repo_name = repo_name
        self._connection = ApiConnection(settings.github_api_url)
        self._retries = Retries(settings.github_retry_seconds, "GITHUB_API_URL")
        self._wait_budget = settings.github_rate_limit_wait_seconds

    @property
    def retry_seconds(self) -> float:
        return self._settings.github_retry_seconds

    def close(self) -> None:
        self._connection.close()

    async def get(self, path: str, *, needs: str, **query: object) -> Any:
        return (await self.send_idempotent("GET", path, needs=needs, query=query)).json

    async def get_rendered(self, path: str, *, needs: str) -> Any:
        """With `body_html` in place of `body`."""
        return (
            await self.with_retries(lambda: self._send("GET", path, needs, {}, None, HTML))
        ).json

    async def pages(
        self, path: str, *, needs: str, key: str | None = None, whole: bool = True, **query: object
    ) -> list[Any]:
        """All pages of a list, read from `key` if given. Unless `whole`, it may be truncated."""
        items: list[Any] = []
        for page in range(1, _MAX_PAGES + 1):
            paging = {"per_page": _PAGE_SIZE, "page": page}
            response = await self.send_idempotent("GET", path, needs=needs, query=query | paging)
            items += response.json[key] if key else response.json
            if 'rel="next"' not in response.headers.get("link", ""):
                return items
        if whole:
            raise ForgeError(f"{path} lists more than {len(items):,} items, the most that we read")
        return items

    async def graphql(self, query: str, *, needs: str, **variables: object) -> Any:
        """For queries, and for mutations that are harmless to repeat."""
        body = {"query": query, "variables": variables}
        response = await self.send_idempotent(
            "POST", self._connection.graphql_url, needs=needs, body=body
        )
        if errors := response.json.get("errors"):
            status = 403 if errors[0].get("type") == "FORBIDDEN" else 422
            raise self._error(
                ApiResponse(status, {}, response.json), "a GraphQL request", needs, True
            )
        return response.json["data"]

    async def requests_left(self) -> int | None:
        """This call is not rate-limited. An Enterprise Server with no limit answers 404."""
        if self._settings.github_app_id and not self._repo_name:
            return None  # each installation has its own limit
        try:
            limits = await self.get("/rate_limit", needs="no permission")
        except ResourceNotFound:
            return None
        return int(limits["resources"]["core"]["remaining"])

    async def send_idempotent(
        self,
        method: str,
        path: str,
        *,
        needs: str,
        query: Mapping[str, object] | None = None,
        body: object = None,
    ) -> ApiResponse:
        """A read, or a write that leaves the same state however often it is made."""
        return await self.with_retries(lambda: self._send(method, path, needs, query or {}, body))

    async def send_once(
        self,
        method: str,
        path: str,
        body: object,
        *,
        needs: str,
        find: Callable[[], Awaitable[Any]],
    ) -> Any:
        """A write that is retried only if `find` shows that it did not take effect."""

        async def write() -> Any:
            return (await self._send(method, path, needs, {}, body)).json

        return await self._retries.once(write, find)

    async def with_retries(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await self._retries.repeat(attempt)

    async def pause(self, failures: int) -> None:
        await self._retries.pause(failures)

    async def _send(
        self,
        method: str,
        path: str,
        needs: str,
        query: Mapping[str, object],
        body: object,
        accept: str = JSON,
    ) -> ApiResponse:
        request, renewed = f"{method} {path}", False
        while True:
            token = await self.credentials.token()
            response = await self._exchange(method, path, token, query, body, accept)
            if (
                response.status == 401
                and not renewed
                and (renewed := self.credentials.discard_token())
            ):
                continue
            if (wait := _rate_limit_wait(response)) is None:
                break
            await self._wait_for_rate_limit(wait, signed_in=bool(token))
        if response.status >= 500:
            raise NoResponse(f"GitHub answered {response.status} to {request}")
        if response.status >= 400 or (response.status >= 300 and not _DOWNLOAD.search(path)):
            raise self._error(response, request, needs, signed_in=bool(token))
        if response.json is None and response.status < 300 and response.status != 204:
            raise ForgeError(
                f"{self._settings.github_api_url} answered {request} with no JSON: "
                "set GITHUB_API_URL to the API's root, such as https://HOST/api/v3"
            )
        return response

    async def _exchange(
        self,
        method: str,
        path: str,
        token: str | None,
        query: Mapping[str, object],
        body: object,
        accept: str,
    ) -> ApiResponse:
        try:
            return await self._connection.send(method, path, token, query, body, accept)
        except (requests.RequestException, ValueError) as error:
            raise NoResponse(
                f"{self._settings.github_api_url} gave no answer to {method} {path} "
                f"({type(error).__name__})"
            ) from error
        except RuntimeError as error:  # how PyGithub declines a redirect to another host
            raise ForgeError(f"GITHUB_API_URL is not GitHub's API: {error}") from error

    async def _wait_for_rate_limit(self, wait: float, *, signed_in: bool) -> None:
        if wait > self._wait_budget:
            remedy = "try again then" if signed_in else "set GITHUB_TOKEN for a higher limit"
            raise ForgeError(
                f"GitHub's rate limit is used up for another {math.ceil(wait / 60)} min, longer "
                f"than GITHUB_RATE_LIMIT_WAIT_SECONDS lets a task wait: {remedy}"
            )
        self._wait_budget -= wait
        await asyncio.sleep(wait)

    def _error(
        self, response: ApiResponse, request: str, needs: str, signed_in: bool
    ) -> RequestRejected:
        who, where = self.credentials.name, self._repo_name or "the repository"
        summary = f"GitHub answered {response.status} to {request} ({response.message})"
        match response.status:
            case 401 if signed_in:
                message = f"GitHub rejected {who} ({response.message}): {self.credentials.renewal}"
            case 401 | 403 if not signed_in:
                message = f"{summary}: set GITHUB_TOKEN to a token with {needs} on {where}"
            case 403:
                message = f"{summary}: {who} needs {needs} on {where}"
            case 404 | 410:
                remedy = f"give {who}" if signed_in else "set GITHUB_TOKEN to a token with"
                cause = "it does not exist, or it is private"
                return ResourceNotFound(
                    f"{summary}: {cause}; if so, {remedy} {needs} on {where}", response.status
                )
            case _:
                message = summary
        return RequestRejected(message, response.status, response.json)


def _rate_limit_wait(response: ApiResponse) -> float | None:
    """Seconds until a rate-limited request may be retried."""
    headers = response.headers
    if response.status not in (403, 429):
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
    return 60 if response.status == 429 or "rate limit" in response.message.lower() else None
