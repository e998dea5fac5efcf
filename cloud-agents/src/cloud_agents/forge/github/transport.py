"""Blocking HTTP calls to GitHub, run off the event loop: API requests, downloads and git."""

import asyncio
import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import requests
import urllib3
from github import Auth, Github
from github.Requester import Requester

from cloud_agents.forge.archives import ARCHIVE_ERRORS, unpack
from cloud_agents.forge.records import Remote, Snapshot
from cloud_agents.forge.retries import NoResponse
from cloud_agents.forge.snapshots import SnapshotBuilder

JSON, HTML = "application/vnd.github+json", "application/vnd.github.html+json"
TIMEOUT_SECONDS = 30
_DOWNLOAD_ERRORS = (*ARCHIVE_ERRORS, urllib3.exceptions.HTTPError)

T = TypeVar("T")


@dataclass(frozen=True)
class ApiResponse:
    status: int
    headers: Mapping[str, str]
    """With names in lower case."""
    json: Any
    """None where the body is not JSON, as on a proxy's error page."""

    @property
    def message(self) -> str:
        """GitHub's error message."""
        body = self.json if isinstance(self.json, dict) else {}
        details = [
            error.get("message") or f"{error.get('field')} is {error.get('code')}"
            if isinstance(error, dict)
            else error
            for error in body.get("errors") or ()
        ]
        return ": ".join(filter(None, [body.get("message"), *details]))[:500] or "no reason given"


class ApiConnection:
    """One PyGithub client, used by one thread at a time."""

    def __init__(self, api_url: str) -> None:
        self._bearer = _Bearer()
        self._lock = threading.Lock()
        # PyGithub's own retry repeats POSTs, and its pauses cannot be cancelled.
        self._client = Github(
            auth=self._bearer,
            base_url=api_url,
            timeout=TIMEOUT_SECONDS,
            user_agent="cloud-agents",
            retry=None,
            seconds_between_requests=None,
            seconds_between_writes=None,
        )
        self.graphql_url = self._client.requester.graphql_url

    async def send(
        self,
        method: str,
        path: str,
        token: str | None,
        query: Mapping[str, Any],
        body: object,
        accept: str,
    ) -> ApiResponse:
        def exchange() -> ApiResponse:
            self._bearer.current = token
            status, headers, text = self._client.requester.requestJson(
                method, path, dict(query), {"Accept": accept}, body
            )
            is_json = text and "json" in headers.get("content-type", "")
            return ApiResponse(status, headers, json.loads(text) if is_json else None)

        return await _in_thread(exchange, self._lock)

    def close(self) -> None:
        self._client.close()


async def download_snapshot(url: str, builder: SnapshotBuilder) -> Snapshot:
    """Streams an archive, which PyGithub cannot: it buffers bodies and knows only the API's host.

    GitHub signs the URL, so no token is sent with it and no error message includes it.
    """
    cancelled = threading.Event()
    try:
        return await _in_thread(lambda: _unpack(url, builder, cancelled))
    except _DOWNLOAD_ERRORS as error:
        raise NoResponse(
            f"GitHub's archive download was incomplete ({type(error).__name__})"
        ) from None
    finally:
        cancelled.set()


def _unpack(url: str, builder: SnapshotBuilder, cancelled: threading.Event) -> Snapshot:
    with requests.get(
        url, auth=Requester.noopAuth, stream=True, timeout=TIMEOUT_SECONDS
    ) as response:
        response.raise_for_status()
        return unpack(response.raw, builder, cancelled)


async def download(url: str, max_bytes: int) -> tuple[str, bytes] | None:
    """The media type and the first bytes at a signed URL, with no token and no redirect."""

    def read() -> tuple[str, bytes] | None:
        with requests.get(
            url,
            auth=Requester.noopAuth,
            stream=True,
            allow_redirects=False,
            timeout=TIMEOUT_SECONDS,
        ) as response:
            if response.status_code != 200:
                return None
            media_type = response.headers.get("Content-Type", "").partition(";")[0].strip()
            return media_type, response.raw.read(max_bytes, decode_content=True)

    try:
        return await _in_thread(read)
    except _DOWNLOAD_ERRORS:
        return None


async def accepts_push(remote: Remote) -> bool:
    """Asks git's own endpoint: the API reports the user's rights, which a token may not have."""

    def ask(token: str) -> bool:
        with requests.get(
            f"{remote.url}/info/refs?service=git-receive-pack",
            auth=(remote.username, token),
            allow_redirects=False,
            stream=True,
            timeout=TIMEOUT_SECONDS,
        ) as response:
            if response.status_code >= 500:
                response.raise_for_status()
            return response.status_code == 200

    if not (token := remote.token):
        return False
    try:
        return await _in_thread(lambda: ask(token))
    except requests.RequestException as error:
        raise NoResponse(f"{remote.url} gave no answer ({type(error).__name__})") from error


async def _in_thread(
    work: Callable[[], T], lock: AbstractContextManager[object] | None = None
) -> T:
    """Like `asyncio.to_thread`, but a hung request holds up neither a shared pool nor our exit.

    Work that is cancelled while it waits for the lock never starts.
    """
    future: Future[T] = Future()

    def run() -> None:
        with lock or nullcontext():
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:  # noqa: BLE001 - raised again where it is awaited
                    future.set_exception(error)

    threading.Thread(target=run, name="github", daemon=True).start()
    return await asyncio.wrap_future(future)


class _Bearer(Auth.Auth):
    """The token of the request being sent: an App's token can change during a task."""

    current: str | None = None

    @property
    def token_type(self) -> str:
        return "Bearer"

    @property
    def token(self) -> str:
        return self.current or ""

    def authentication(self, headers: dict[str, str]) -> None:
        if self.current:
            super().authentication(headers)
