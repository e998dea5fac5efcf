"""HTTP to one agent. Credentials go only to its origin; cross-origin redirects are refused."""

import asyncio
import os
import shutil
import subprocess
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

import httpx

from cloud_agents.errors import AgentError
from cloud_agents.redact import Redactor

# A stream is idle between steps, and an agent that ignores `blocking: false` is idle for longer.
_TIMEOUT = httpx.Timeout(30, read=1800)
# Identity tokens last an hour, and a run may last longer.
_REFRESH_SECONDS = 45 * 60
_METADATA_SECONDS = 2
_IDENTITY_PATH = "/computeMetadata/v1/instance/service-accounts/default/identity"


@dataclass(frozen=True, kw_only=True, repr=False)
class ClientAuth:
    """The credentials of a call: an application token, and Cloud Run's identity token."""

    auth_token: str | None = None
    cloud_run_auth: bool = False
    cloud_run_token: str | None = None
    """Used as it is, in place of minting one."""
    cloud_run_audience: str | None = None
    """Unset: the agent's origin."""
    gcloud_configuration: str | None = None
    cloud_run_timeout: float = 20
    jwks_url: str | None = None
    """The card must be signed by one of these keys. Unset: by the agent's own, if it is signed."""

    @property
    def sends_identity(self) -> bool:
        implied = self.cloud_run_token or self.cloud_run_audience or self.gcloud_configuration
        return self.cloud_run_auth or bool(implied)

    @property
    def has_credentials(self) -> bool:
        return self.sends_identity or bool(self.auth_token)


class RemoteError(AgentError):
    """The agent refused a call, or did not answer as an A2A agent does."""


class UnknownMethod(RemoteError):
    """The agent has no such JSON-RPC method."""


class UnreachableError(RemoteError):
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
async def connect(url: httpx.URL, auth: ClientAuth) -> AsyncIterator[httpx.AsyncClient]:
    headers = CredentialHeaders(auth, origin(url))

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
def transport_errors(url: httpx.URL) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        raise unreachable(url, error) from error


def unreachable(url: httpx.URL, error: httpx.HTTPError) -> UnreachableError:
    return UnreachableError(f"cannot reach {origin(url)}: {str(error) or type(error).__name__}")


async def _check(response: httpx.Response, redact: Redactor) -> None:
    here, status = origin(response.url), response.status_code
    if response.has_redirect_location:
        there = origin(response.url.join(response.headers["Location"]))
        if there != here:
            raise RemoteError(f"{here} redirects to {there}: if you trust that, call it directly")
    elif status in (401, 403, 413, 429) or status >= 500:
        await response.aread()
        message = _error_message(response)
        text = " ".join(redact(message or response.text).split())[:300]
        advice = ""
        # A JSON 403 is the agent's own, for an authenticated caller. Cloud Run's is a web page.
        if status == 401 or (status == 403 and not message):
            advice = ". Check --auth-token; an agent on Cloud Run needs --cloud-run-auth"
        elif wait := response.headers.get("Retry-After"):
            advice = f". Try again in {wait} s"
        kind = UnreachableError if status >= 500 else RemoteError
        raise kind(f"{here} answered {status}: {text}{advice}")


def _error_message(response: httpx.Response) -> str | None:
    with suppress(ValueError, RecursionError):
        match response.json():
            case {"error": {"message": str(message)}}:
                return message
    return None


class CredentialHeaders:
    """The headers for one origin, with an identity token that is renewed before it expires."""

    def __init__(self, auth: ClientAuth, origin: str) -> None:
        self._auth = auth
        self._origin = origin
        self._identity = ""
        self._stale_at = float("-inf")
        self.redact = Redactor()
        """Masks the tokens that were sent."""

    async def current(self) -> dict[str, str]:
        headers = {}
        if token := self._auth.auth_token:
            headers["Authorization"] = self._bearer(token)
        if (auth := self._auth).sends_identity:
            if time.monotonic() > self._stale_at:
                audience = auth.cloud_run_audience or self._origin
                self._identity = auth.cloud_run_token or await _mint(auth, audience)
                self._stale_at = time.monotonic() + _REFRESH_SECONDS
            headers["X-Serverless-Authorization"] = self._bearer(self._identity)
        return headers

    def _bearer(self, token: str) -> str:
        token = token.strip().removeprefix("Bearer ")
        if not (token and token.isascii() and token.isprintable()):
            raise AgentError("a token is blank, or has a character that is not printable ASCII")
        self.redact.learn(token)
        return f"Bearer {token}"


async def _mint(auth: ClientAuth, audience: str) -> str:
    # A named gcloud configuration takes precedence over the machine's account.
    if not auth.gcloud_configuration and (token := await _from_metadata(auth, audience)):
        return token
    return await asyncio.to_thread(_from_gcloud, auth, audience)


async def _from_metadata(auth: ClientAuth, audience: str) -> str | None:
    if os.environ.get("NO_GCE_CHECK") == "true":
        return None
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    timeout = httpx.Timeout(auth.cloud_run_timeout, connect=_METADATA_SECONDS)
    async with httpx.AsyncClient(trust_env=False, timeout=timeout) as http:
        try:
            response = await http.get(
                f"http://{host}{_IDENTITY_PATH}",
                params={"audience": audience, "format": "full"},
                headers={"Metadata-Flavor": "Google"},
            )
        except httpx.TransportError:
            return None
    from_google = response.headers.get("Metadata-Flavor") == "Google"
    return response.text if response.is_success and from_google else None


def _from_gcloud(auth: ClientAuth, audience: str) -> str:
    gcloud = shutil.which("gcloud")
    if gcloud is None:
        raise AgentError(
            "no identity token: there is no metadata server, and gcloud is not on PATH. "
            "Install gcloud and run `gcloud auth login`, or pass --cloud-run-token"
        )
    command = [gcloud, "auth", "print-identity-token"]
    if auth.gcloud_configuration:
        command.append(f"--configuration={auth.gcloud_configuration}")
    done = _run([*command, f"--audiences={audience}"], auth.cloud_run_timeout)
    if done.returncode and "--audiences" in done.stderr:
        # Only service accounts may choose an audience. Cloud Run takes a user's token without.
        done = _run(command, auth.cloud_run_timeout)
    if done.returncode or not done.stdout.strip():
        raise AgentError(f"gcloud gave no identity token: {done.stderr.strip()}")
    return done.stdout


def _run(command: list[str], timeout: float) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise AgentError(f"gcloud gave no identity token within {timeout:g} s") from None
