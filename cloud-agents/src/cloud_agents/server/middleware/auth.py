"""Authentication and authorization: who is calling, and what their workspace may use."""

import hmac
import ipaddress
import re
import tomllib
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from a2a.utils.errors import A2AError
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cloud_agents.errors import AgentError
from cloud_agents.redact import Redactor
from cloud_agents.server.bodies import describe_errors
from cloud_agents.server.call import (
    ANONYMOUS,
    Call,
    Caller,
    CallRefused,
    Forbidden,
    TooLarge,
    Unauthenticated,
    translate_errors,
)
from cloud_agents.server.middleware.audit import AuditLog
from cloud_agents.server.middleware.limits import RateLimiter
from cloud_agents.settings.groups import ServerSettings

MAX_BODY_BYTES = 1024 * 1024
TOKEN_CALLER = Caller("AUTH_TOKEN")
ANY_WORKSPACE = "*"

_PROXY_HEADERS = re.compile(
    r"forwarded|via|x-forwarded-.*|x-original-.*|.*-(real|client|connecting)-ip|tailscale-.*"
)


class AuthMiddleware:
    """Identifies the caller of each HTTP request, limits its size, and audits it.

    `protocol_of` maps a path to its protocol. Paths of `discovery` need no token. Paths that map
    to None, such as health checks, skip all of this.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        redact: Redactor,
        authenticator: "Authenticator",
        policy: "AccessPolicy",
        limiter: RateLimiter,
        audit: AuditLog,
        protocol_of: Callable[[str], str | None],
    ) -> None:
        self._app = app
        self._redact = redact
        self._authenticator = authenticator
        self._policy = policy
        self._limiter = limiter
        self._audit = audit
        self._protocol_of = protocol_of

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (protocol := self._protocol_of(scope["path"])):
            return await self._app(scope, receive, send)
        with self._audit.call(protocol, f"{scope['method']} {scope['path']}") as call:
            scope["cloud_agents.call"] = call
            call.json_rpc = protocol in ("jsonrpc", "mcp")
            try:
                with translate_errors(call, self._redact):
                    body = await self._admit(call, Request(scope, receive))
            except A2AError as error:
                return await _error_response(call, error)(scope, receive, send)
            if body is None:
                call.outcome = "disconnected"
                return None
            response = _DeferredResponse(call, scope, receive, send)
            return await self._app(scope, _replaying(body, receive), response.send)

    async def _admit(self, call: Call, request: Request) -> bytes | None:
        """Returns the request's body, or None if the client has disconnected."""
        if call.protocol == "discovery":
            await self._limiter.count_discovery(self._authenticator.address(request))
        else:
            call.caller = await self._authenticator.caller(request)
            self._policy.check_workspace(call.workspace)
        try:
            return await read_body(request)
        except ClientDisconnect:
            return None


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    size = int(request.headers.get("content-length", 0))
    body = bytearray()
    if size <= limit:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                break
        else:
            return bytes(body)
    raise TooLarge("The request is over 1 MiB: name the issue, and leave its text out")


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


class _DeferredResponse:
    """Holds back a response's headers until its body begins, so that a refusal can replace it.

    The SDKs start a stream with HTTP 200 before they ask the service for its first event.
    """

    def __init__(self, call: Call, scope: Scope, receive: Receive, send: Send) -> None:
        self._call, self._scope, self._receive, self._send = call, scope, receive, send
        self._head: Message | None = None
        self._replaced = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._head = message
            return
        if head := self._head:
            self._head = None
            if refusal := self._call.refusal:
                self._replaced = True
                await _error_response(self._call, refusal)(self._scope, self._receive, self._send)
            else:
                if head["status"] >= 400 and not self._call.outcome:
                    self._call.outcome = f"error: HTTP {head['status']}"
                await self._send(head)
        if not self._replaced:
            await self._send(message)


def _error_response(call: Call, error: A2AError) -> Response:
    status = error.status if isinstance(error, CallRefused) else 500
    headers = {}
    if isinstance(error, Unauthenticated):
        headers["WWW-Authenticate"] = "Bearer"
    if isinstance(error, CallRefused) and error.retry_after is not None:
        headers["Retry-After"] = str(error.retry_after)
    body: dict[str, object] = {"error": {"code": status, "message": error.message}}
    if call.json_rpc:
        body |= {"jsonrpc": "2.0", "id": call.request_id}
    if isinstance(error, Forbidden):
        status = call.forbidden_status
    return JSONResponse(body, status, headers)


class Authenticator:
    """Identifies a caller by the fixed token or a JWT."""

    def __init__(self, settings: ServerSettings, *, is_public: bool = False) -> None:
        """`is_public`: anyone may reach the port, so with no auth only this machine may call."""
        self._settings = settings
        self._is_public = is_public
        self._public_host = urlsplit(settings.public_base_url or "").netloc.lower()
        self._jwts = None
        if settings.auth_jwks_url:
            from cloud_agents.server.middleware.jwts import JwtVerifier

            self._jwts = JwtVerifier(settings.auth_jwks_url, settings)

    async def caller(self, request: Request) -> Caller:
        if not self._settings.auth_required:
            if self._is_public:
                require_this_machine(request)
            self._refuse_web_pages(request)
            return ANONYMOUS
        # `X-Serverless-Authorization` is for Cloud Run's IAM, so it is not read here.
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated("Send a token as `Authorization: Bearer TOKEN`")
        return await self.caller_with(token.encode("latin-1").decode(errors="replace"))

    async def caller_with(self, token: str) -> Caller:
        fixed = self._settings.auth_token
        if fixed and hmac.compare_digest(token.encode(), fixed.get_secret_value().encode()):
            return TOKEN_CALLER
        if self._jwts:
            return await self._jwts.caller(token)
        raise Unauthenticated("The bearer token is not this server's AUTH_TOKEN")

    def address(self, request: Request) -> str:
        """Each proxy appends the address that it saw, so only the last entries can be trusted."""
        hops = self._settings.trusted_proxy_hops
        if hops is None:
            hops = 1 if self._settings.k_service else 0
        forwarded = ",".join(request.headers.getlist("x-forwarded-for")).split(",")
        if 0 < hops <= len(forwarded) and (address := forwarded[-hops].strip()):
            return address
        return request.client.host if request.client else ""

    def _refuse_web_pages(self, request: Request) -> None:
        """With no auth set, any page in the user's browser could otherwise start tasks."""
        host = request.headers.get("host", "").lower()
        origin = request.headers.get("origin")
        if origin and origin.lower().partition("://")[2] not in {host, self._public_host} - {""}:
            raise Forbidden("Other sites' pages may not call a server that has no auth set")
        # DNS rebinding passes the check above: the page's own host name resolves to loopback.
        is_named_otherwise = host and host != self._public_host and not _names_loopback(host)
        if self._settings.loopback_only and is_named_otherwise:
            raise Forbidden(
                "With no auth set, call this server as localhost, or set PUBLIC_BASE_URL"
            )


def require_this_machine(request: Request) -> None:
    if not is_this_machine(request):
        raise Forbidden(
            "With no auth set, this is served only to localhost, and not through a proxy. "
            "To open it to others, set AUTH_TOKEN or AUTH_JWKS_URL"
        )


def is_this_machine(request: Request) -> bool:
    """A proxy on loopback shows in its headers. nginx may add none, but then speaks HTTP/1.0."""
    return (
        is_loopback(request.client.host if request.client else "")
        and _names_loopback(request.headers.get("host", "").lower())
        and not any(map(_PROXY_HEADERS.fullmatch, request.headers))
        and request.scope["http_version"] != "1.0"
    )


def _names_loopback(host: str) -> bool:
    return is_loopback(host[1:].partition("]")[0] if host[:1] == "[" else host.partition(":")[0])


def is_loopback(host: str) -> bool:
    if host in ("localhost", "127.0.0.1"):
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Grant(BaseModel):
    model_config = ConfigDict(extra="forbid")

    repositories: list[str]
    skills: list[str]


class AccessPolicy(BaseModel):
    """The repositories and skills that each workspace may use."""

    model_config = ConfigDict(extra="forbid")

    workspaces: dict[str, Grant]

    def check_workspace(self, workspace: str) -> Grant:
        if grant := self.workspaces.get(workspace) or self.workspaces.get(ANY_WORKSPACE):
            return grant
        raise Forbidden(f"The access policy has no entry for the workspace {workspace}")

    def check(self, workspace: str, skill_id: str, repository: str) -> None:
        grant = self.check_workspace(workspace)
        for name, patterns in ((skill_id, grant.skills), (repository, grant.repositories)):
            # Forges ignore the case of a repository's name.
            if not any(fnmatchcase(name.lower(), pattern.strip().lower()) for pattern in patterns):
                raise Forbidden(
                    f"The access policy does not give {name} to the workspace {workspace}"
                )


def load_policy(path: Path | None) -> AccessPolicy:
    if path is None:
        return AccessPolicy(workspaces={ANY_WORKSPACE: Grant(repositories=["*"], skills=["*"])})
    try:
        return AccessPolicy.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise AgentError(f"ACCESS_POLICY_FILE {path}: {describe_errors(error)}") from None
    except OSError as error:
        raise AgentError(f"ACCESS_POLICY_FILE {path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise AgentError(f"ACCESS_POLICY_FILE {path} is not UTF-8 TOML: {error}") from None
