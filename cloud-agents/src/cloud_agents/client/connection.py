"""HTTP to one agent. Credentials go to its origin alone, and no redirect leaves an origin."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import httpx

from cloud_agents.client.credentials import ClientAuth, CredentialHeaders
from cloud_agents.errors import AgentError
from cloud_agents.redact import Redactor

# A stream is silent between steps, and an agent that ignores "do not block" is silent for longer.
_TIMEOUT = httpx.Timeout(30, read=1800)


class RemoteError(AgentError):
    """The agent refused a call, or did not answer as an A2A agent does."""


class Unreachable(RemoteError):
    """No answer, or a 5xx: the same call may work later."""


def agent_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL as error:
        raise RemoteError(f"the agent's address is not a URL: {error}") from None
    if url.userinfo:
        raise RemoteError("a URL must hold no name or password: give a token with --auth-token")
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 2**16:
        raise RemoteError(f"{text!r} is not an agent's URL, such as http://127.0.0.1:8080")
    return url


def origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


@asynccontextmanager
async def connect(url: httpx.URL, access: ClientAuth) -> AsyncIterator[httpx.AsyncClient]:
    headers = CredentialHeaders(access, origin(url))

    async def add_credentials(request: httpx.Request) -> None:
        if origin(request.url) == origin(url):
            request.headers.update(await headers.current())

    async def check(response: httpx.Response) -> None:
        await _check(response, headers.redact)

    http = httpx.AsyncClient(
        timeout=_TIMEOUT,
        follow_redirects=True,
        # No proxy can reach this machine's loopback.
        mounts={"all://127.0.0.1": None, "all://localhost": None},
        event_hooks={"request": [add_credentials], "response": [check]},
    )
    try:
        async with http:
            yield http
    except RemoteError as error:
        # An agent that refuses a token may quote it, and errors are logged.
        error.args = (headers.redact(str(error)),)
        raise


@contextmanager
def reaching(url: httpx.URL) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        raise unreachable(url, error) from error


def unreachable(url: httpx.URL, error: httpx.HTTPError) -> Unreachable:
    return Unreachable(f"cannot reach {origin(url)}: {str(error) or type(error).__name__}")


async def _check(response: httpx.Response, redact: Redactor) -> None:
    here, status = origin(response.url), response.status_code
    if response.has_redirect_location:
        there = origin(response.url.join(response.headers["Location"]))
        if there != here:
            raise RemoteError(f"{here} redirects to {there}: if you trust that, call it directly")
    elif status in (401, 403, 413, 429) or status >= 500:
        await response.aread()
        message = _error_message(response)
        said = " ".join(redact(message or response.text).split())[:300]
        advice = ""
        # An agent's own 403 is of a caller whom it knows. Cloud Run's is a web page.
        if status == 401 or (status == 403 and not message):
            advice = ". Check --auth-token; an agent on Cloud Run needs --cloud-run-auth"
        elif wait := response.headers.get("Retry-After"):
            advice = f". Try again in {wait} s"
        kind = Unreachable if status >= 500 else RemoteError
        raise kind(f"{here} answered {status}: {said}{advice}")


def _error_message(response: httpx.Response) -> str | None:
    with suppress(ValueError, RecursionError):
        match response.json():
            case {"error": {"message": str(message)}}:
                return message
    return None
