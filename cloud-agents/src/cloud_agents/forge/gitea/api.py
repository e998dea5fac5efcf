"""Requests to Gitea's API: retries, paging and error messages."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import httpx

from cloud_agents.forge.protocol import ForgeError, NotFound
from cloud_agents.forge.retries import NoResponse, Retries
from cloud_agents.settings.groups import ForgeSettings

_TIMEOUT_SECONDS = 60  # a merge runs the repository's hooks before it answers
_PAGE_SIZE = 50
_MAX_ITEMS = 3000

Query = str | int | bool


class RequestRejected(ForgeError):
    """A 3xx or 4xx: the request had no effect."""

    def __init__(self, message: str, status: int, reason: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        """In Gitea's words."""


class ResourceNotFound(RequestRejected, NotFound):
    pass


class GiteaServer:
    """What outlives a task: the settings, and our login."""

    def __init__(self, settings: ForgeSettings) -> None:
        assert settings.gitea_url
        assert settings.gitea_token
        self.settings = settings
        self.url = settings.gitea_url
        self.token = settings.gitea_token.get_secret_value()
        self.retries = Retries(settings.gitea_retry_seconds, "GITEA_URL")
        self._account: str | None = None

    @asynccontextmanager
    async def connect(self, repo_name: str = "") -> AsyncIterator["GiteaApi"]:
        async with httpx.AsyncClient(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"token {self.token}", "User-Agent": "cloud-agents"},
            timeout=_TIMEOUT_SECONDS,
            verify=await asyncio.to_thread(_certificates),
        ) as http:
            yield GiteaApi(self, http, repo_name)

    async def account(self) -> str:
        if self._account is None:
            async with self.connect() as api:
                self._account = str((await api.get("/user"))["login"])
        return self._account


class GiteaApi:
    """A path with no leading slash is under the repository."""

    def __init__(self, server: GiteaServer, http: httpx.AsyncClient, repo_name: str) -> None:
        self.server = server
        self.repo_name = repo_name
        self._http = http

    async def get(self, path: str, **query: Query) -> Any:
        return self._json(await self._get(path, query))

    async def find(self, path: str, **query: Query) -> Any:
        """None where there is no such thing."""
        try:
            return await self.get(path, **query)
        except ResourceNotFound:
            return None

    async def pages(self, path: str, *, key: str | None = None, **query: Query) -> list[Any]:
        return [item async for item in self.each(path, key=key, **query)]

    async def each(
        self, path: str, *, key: str | None = None, **query: Query
    ) -> AsyncIterator[Any]:
        """A list's items, read from `key` if given. Not for comments, which ignore the page."""
        count = page = 0
        while count < _MAX_ITEMS:
            response = await self._get(
                path, query | {"limit": _PAGE_SIZE, "page": (page := page + 1)}
            )
            items = (self._json(response)[key] if key else self._json(response)) or []
            for item in filter(None, items):
                yield item
            count += len(items)
            total = response.headers.get("x-total-count", "")
            if not items or (total.isdecimal() and count >= int(total)):
                return
        raise ForgeError(f"{path} lists more than {_MAX_ITEMS:,} items, the most that we read")

    async def put(self, method: str, path: str, body: object = None) -> Any:
        """A write that leaves the same state however often it is made."""
        return await self.server.retries.repeat(lambda: self.send(method, path, body))

    async def post_once(self, path: str, body: object, find: Callable[[], Awaitable[Any]]) -> Any:
        """What `find` finds, or else what the request creates."""
        return await find() or await self.server.retries.once(
            lambda: self.send("POST", path, body), find
        )

    async def send(self, method: str, path: str, body: object = None) -> Any:
        """One try. Raises `NoResponse`."""
        response = await self._exchange(method, path, {}, body)
        return self._json(response) if response.content else None

    async def download(
        self, path: str, write: Callable[[bytes], object], max_bytes: int, **query: Query
    ) -> str:
        """One try, which stops soon after `max_bytes`. Returns the media type."""
        async with self._response("GET", path, query, None) as response:
            async for chunk in response.aiter_bytes():
                write(chunk)
                if (max_bytes := max_bytes - len(chunk)) < 0:
                    break
            return str(response.headers.get("content-type", "")).partition(";")[0].strip()

    async def read(self, path: str, max_bytes: int, **query: Query) -> tuple[str, bytes]:
        """The media type, and up to so many bytes."""

        async def attempt() -> tuple[str, bytes]:
            data = bytearray()
            return await self.download(path, data.extend, max_bytes, **query), bytes(
                data[:max_bytes]
            )

        return await self.server.retries.repeat(attempt)

    async def _get(self, path: str, query: dict[str, Query]) -> httpx.Response:
        return await self.server.retries.repeat(lambda: self._exchange("GET", path, query, None))

    async def _exchange(
        self, method: str, path: str, query: dict[str, Query], body: object
    ) -> httpx.Response:
        async with self._response(method, path, query, body) as response:
            await response.aread()
            return response

    @asynccontextmanager
    async def _response(
        self, method: str, path: str, query: dict[str, Query], body: object
    ) -> AsyncIterator[httpx.Response]:
        # Only a repository's own address is followed, so that its new name can be checked.
        follow = not path
        if not path.startswith(("/", f"{self.server.url}/")):
            path = f"/repos/{self.repo_name}/{path}".removesuffix("/")
        request = f"{method} {path}"
        try:
            async with self._http.stream(
                method, path, params=query, json=body, follow_redirects=follow
            ) as response:
                if not response.is_success:
                    await response.aread()
                    raise self._error(response, request)
                yield response
        except httpx.RequestError as error:
            raise NoResponse(
                f"{self.server.url} gave no answer to {request} ({type(error).__name__})"
            ) from error

    def _json(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise ForgeError(
                f"{self.server.url} answered {response.url.path} with no JSON: "
                "set GITEA_URL to the address of Gitea's home page"
            ) from None

    def _error(self, response: httpx.Response, request: str) -> ForgeError:
        status, where = response.status_code, self.repo_name or "the repository"
        try:
            reason = str(response.json()["message"])[:500]
        except (ValueError, KeyError, TypeError):
            reason = ""
        message = f"Gitea answered {status} to {request} ({reason or 'no reason given'})"
        if status >= 500 or status == 429:
            return NoResponse(message)
        if status == 404:
            advice = f"it does not exist, or the account of GITEA_TOKEN may not see {where}"
            if not self.repo_name:
                advice = "set GITEA_URL to the address of Gitea's home page"
            return ResourceNotFound(f"{message}: {advice}", status, reason)
        if status == 401:
            message = f"Gitea rejected GITEA_TOKEN ({reason}): create a new one"
        elif status == 403:
            message += (
                f": GITEA_TOKEN needs write access to {where}, and the scopes write:repository, "
                "write:issue and read:user"
            )
        elif status < 400:
            message += ": use the repository's present name, and Gitea's own address as GITEA_URL"
        return RequestRejected(message, status, reason)


@cache
def _certificates() -> ssl.SSLContext:
    """They take longer to load than a request takes."""
    return httpx.create_ssl_context()
