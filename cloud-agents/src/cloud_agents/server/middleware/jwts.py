"""Verifies JWTs from an identity provider. Imported only when AUTH_JWKS_URL is set."""

import asyncio
import logging
from typing import Any

import jwt

from cloud_agents.server.call import Caller, Forbidden, Unauthenticated, Unavailable
from cloud_agents.settings.groups import ServerSettings

log = logging.getLogger(__name__)

# Never `none`, nor HMAC, with which a public key could be used as the secret.
ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
ALGORITHMS += ["EdDSA"]
CLOCK_SKEW_SECONDS = 5
FETCH_SECONDS = 5


class JwtVerifier:
    def __init__(self, jwks_url: str, settings: ServerSettings) -> None:
        self._settings = settings
        # An unknown `kid` refetches the keys, at most once a second; a withdrawn key lasts 300 s.
        self._keys = jwt.PyJWKClient(
            jwks_url, lifespan=300, cooldown_duration=1, timeout=FETCH_SECONDS
        )
        self._fetch_lock = asyncio.Lock()
        google = any(issuer.endswith("accounts.google.com") for issuer in settings.auth_issuer)
        if google and not settings.access_policy_file:
            log.warning("Any Google account can get a token for this audience: set a policy")

    async def caller(self, token: str) -> Caller:
        try:
            claims = jwt.decode(
                token,
                await self._key(jwt.get_unverified_header(token)),
                algorithms=ALGORITHMS,
                issuer=self._settings.auth_issuer,
                audience=self._settings.auth_audience,
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "iss", "aud", "sub"]},
            )
        except jwt.PyJWTError as error:
            raise Unauthenticated(f"The bearer token is refused: {error}") from None
        return Caller(_name(claims["sub"], "sub"), self._workspace(claims))

    async def _key(self, header: dict[str, Any]) -> jwt.PyJWK:
        if header.get("alg") not in ALGORITHMS:
            raise jwt.InvalidAlgorithmError("it is not signed with a private key")
        try:
            async with asyncio.timeout(2 * FETCH_SECONDS), self._fetch_lock:
                return await asyncio.to_thread(self._keys.get_signing_key, header.get("kid", ""))
        except (jwt.PyJWKClientConnectionError, jwt.PyJWKSetError, OSError, ValueError) as error:
            log.warning("AUTH_JWKS_URL gave no keys: %r", error)
            raise Unavailable("The identity provider's keys cannot be fetched") from None
        except jwt.PyJWKClientError:
            raise jwt.InvalidKeyError("its key is not among those at AUTH_JWKS_URL") from None

    def _workspace(self, claims: dict[str, Any]) -> str:
        if claims.get("ws") not in (None, ""):
            return _name(claims["ws"], "ws")
        prefix = self._settings.auth_group_prefix.rstrip("/") + "/"
        groups = claims.get("groups")
        # The whole path counts: /acme/dev and /beta/dev share no tasks.
        paths = {
            group.removeprefix(prefix)
            for group in (groups if isinstance(groups, list) else [groups])
            if isinstance(group, str) and group.startswith(prefix)
        }
        if len(paths) > 1:
            raise Forbidden(
                f"The token has several groups under {prefix}: give it a `ws` claim, "
                "or narrow AUTH_GROUP_PREFIX"
            )
        return _name(paths.pop(), "groups") if paths else _name(claims["sub"], "sub")


def _name(value: object, claim: str) -> str:
    if type(value) in (str, int) and 0 < len(name := str(value)) <= 256 and name.isprintable():
        return name
    raise Unauthenticated(f"The token's `{claim}` claim must be one name of up to 256 characters")
