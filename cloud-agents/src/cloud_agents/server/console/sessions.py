"""Who is signed in, and whether a form is ours. No state is kept, so any instance can tell."""

import hashlib
import hmac
import re
import secrets
import time
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

from cloud_agents.server.call import Caller, Forbidden, Unauthenticated
from cloud_agents.server.middleware.auth import TOKEN_CALLER, Authenticator
from cloud_agents.settings.groups import ServerSettings

SESSION_SECONDS = 12 * 3600
# Browsers drop a cookie of over 4,096 bytes, its name included.
_MAX_COOKIE_CHARS = 4000
_SIGNED = re.compile(r"until-([0-9]{1,12})-[0-9a-f]{64}")
_FORM_TOKEN = re.compile(r"[\w-]{43}", re.ASCII)


class Sessions:
    """A JWT is its own session. AUTH_TOKEN never expires, so it only signs one that does."""

    def __init__(
        self, agent_id: str, settings: ServerSettings, authenticator: Authenticator
    ) -> None:
        self._settings = settings
        self._authenticator = authenticator
        # Servers on one host share their cookies, whatever the port.
        self._session_cookie = f"cloud_agents_{agent_id}"
        self._form_cookie = f"cloud_agents_{agent_id}_forms"

    async def caller(self, request: Request) -> Caller:
        """An `Authorization` header counts too, as from a proxy that has signed the person in."""
        authorization = request.headers.get("authorization", "")
        if not self._settings.auth_required or authorization.lower().startswith("bearer "):
            return await self._authenticator.caller(request)
        if not (session := request.cookies.get(self._session_cookie)):
            raise Unauthenticated("Sign in first")
        if not (signed := _SIGNED.fullmatch(session)):
            return await self._authenticator.caller_with(session)
        until = int(signed[1])
        if until < time.time() or not hmac.compare_digest(session, self._signed(until)):
            raise Unauthenticated("The session has ended: sign in again")
        return TOKEN_CALLER

    def has_session(self, request: Request) -> bool:
        return self._settings.auth_required and self._session_cookie in request.cookies

    def start(
        self, request: Request, response: Response, root: str, caller: Caller, token: str
    ) -> None:
        if caller is TOKEN_CALLER:
            token = self._signed(int(time.time()) + SESSION_SECONDS)
        if len(token) > _MAX_COOKIE_CHARS:
            raise Unauthenticated("The token is too long for a cookie: get one with fewer claims")
        self._set(request, response, root, self._session_cookie, token, SESSION_SECONDS)

    def end(self, request: Request, response: Response, root: str) -> None:
        self._set(request, response, root, self._session_cookie, "", 0)

    def form_token(self, request: Request) -> str:
        """The browser's own, or a new one."""
        token = request.cookies.get(self._form_cookie, "")
        return token if _FORM_TOKEN.fullmatch(token) else secrets.token_urlsafe(32)

    def keep_form_token(self, request: Request, response: Response, root: str, token: str) -> None:
        if request.cookies.get(self._form_cookie) != token:
            self._set(request, response, root, self._form_cookie, token, None)

    def check_form(self, request: Request, sent_token: str) -> None:
        """The origin is checked as well, since a site on the same host can set our cookies."""
        headers = request.headers
        if site := headers.get("sec-fetch-site"):
            is_ours = site == "same-origin"
        else:
            hosts = {headers.get("host"), urlsplit(self._settings.public_base_url or "").netloc}
            origin = headers.get("origin")
            is_ours = origin is None or origin.partition("://")[2] in hosts - {""}
        if not is_ours:
            raise Forbidden("The form was sent from another site, so nothing was done")
        if not hmac.compare_digest(sent_token.encode(), self.form_token(request).encode()):
            raise Forbidden("The form has expired. Allow cookies, reload the page and try again")

    def _signed(self, until: int) -> str:
        if not (key := self._settings.auth_token):
            return ""
        message = f"{self._session_cookie} {until}".encode()
        digest = hmac.new(key.get_secret_value().encode(), message, hashlib.sha256).hexdigest()
        return f"until-{until}-{digest}"

    def _set(
        self,
        request: Request,
        response: Response,
        root: str,
        name: str,
        value: str,
        seconds: int | None,
    ) -> None:
        public = urlsplit(self._settings.public_base_url or "")
        is_https = (
            bool(self._settings.k_service)
            or request.headers.get("x-forwarded-proto") == "https"
            or (public.scheme, public.netloc) == ("https", request.headers.get("host"))
        )
        # Lax, so that a link from the forge arrives signed in.
        response.set_cookie(
            name, value, seconds, path=root, secure=is_https, httponly=True, samesite="lax"
        )
