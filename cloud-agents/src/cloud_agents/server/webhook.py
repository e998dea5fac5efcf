"""`POST /webhook`: checks a delivery's signature, has it stored, and answers at once."""

import hashlib
import hmac
import re
from collections.abc import Awaitable, Callable, Mapping

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from cloud_agents.server.call import TooLarge
from cloud_agents.server.middleware.auth import read_body
from cloud_agents.tasks.engine import EngineUnavailable

WEBHOOK_PATH = "/webhook"
MAX_DELIVERY_BYTES = 5 * 1024 * 1024

Receive = Callable[[Mapping[str, str], bytes], Awaitable[bool]]
"""Stores a delivery if it is of interest. Raises `PermissionError` for another repository's."""

# GitHub's header, which Gitea sends too.
_SIGNATURE = re.compile(r"sha256=([0-9a-f]{64})")
_BAD_SIGNATURE = "The signature does not match: give the forge's webhook this WEBHOOK_SECRET"
_TOO_LARGE = "The delivery is over 5 MiB. The sweep will find what it was about"


def webhook_route(secret: str, receive: Receive) -> Route:
    async def webhook(request: Request) -> JSONResponse:
        if not (signed := _SIGNATURE.fullmatch(request.headers.get("x-hub-signature-256", ""))):
            return _refusal(401, _BAD_SIGNATURE)
        try:
            body = await read_body(request, MAX_DELIVERY_BYTES)
        except TooLarge:
            return _refusal(413, _TOO_LARGE)
        except ClientDisconnect:
            return _refusal(400, "The delivery was cut short")
        expected = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        if not hmac.compare_digest(signed[1], expected):
            return _refusal(401, _BAD_SIGNATURE)
        if body.startswith(b"payload="):
            return _refusal(415, "Set the webhook's content type to application/json")
        try:
            is_stored = await receive(request.headers, body)
        except PermissionError as error:
            return _refusal(403, str(error))
        except EngineUnavailable as error:
            return _refusal(503, str(error))
        return JSONResponse({"stored": is_stored}, 202 if is_stored else 200)

    return Route(WEBHOOK_PATH, webhook, methods=["POST"])


def _refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": {"code": status, "message": message}}, status)
