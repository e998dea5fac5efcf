"""Finds an agent's card, and checks its signature when it has one."""

import json
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import httpx
import jwt
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.signing import SignatureVerificationError, create_signature_verifier
from google.protobuf.json_format import ParseError
from jwt.utils import base64url_encode

from cloud_agents.client.connection import RemoteError, agent_url, origin, transport_errors
from cloud_agents.client.legacy_card import signed_bytes

_CARD_PATHS = ("/.well-known/agent-card.json", "/agent-card.json")
_KEYS_PATH = "/.well-known/jwks.json"
_ALGORITHMS = ["ES256", "ES384", "ES512", "RS256", "RS384", "RS512", "PS256", "EdDSA"]
_MAX_BYTES = 1 << 20
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Card:
    fields: dict[str, Any]
    """As the agent gave them."""
    verified_by: str | None
    """Where the key that signed it is published. None for a card with no signature."""

    @property
    def skills(self) -> dict[str, str]:
        """Each skill's description, by its id."""
        listed = self.fields.get("skills")
        return {
            str(skill.get("id")): str(skill.get("description", ""))
            for skill in (listed if isinstance(listed, list) else ())
            if isinstance(skill, dict)
        }


async def discover(http: httpx.AsyncClient, url: httpx.URL, keys_url: str | None = None) -> Card:
    base = str(url.copy_with(query=None, fragment=None)).rstrip("/")
    base = base.removesuffix(_CARD_PATHS[0]).removesuffix(_CARD_PATHS[1])
    for path in _CARD_PATHS:
        if (fields := await _json_object(http, httpx.URL(base + path))) is not None:
            break
    else:
        raise RemoteError(f"{base} has no agent card at {' or '.join(_CARD_PATHS)}")
    if not (isinstance(fields.get("name"), str) and fields["name"].strip()):
        raise RemoteError(f"the card at {base}{path} has no name")
    if not fields.get("signatures"):
        if keys_url:
            raise RemoteError(f"the card at {base}{path} is not signed, and --jwks-url was given")
        return Card(fields, verified_by=None)
    return Card(fields, await _verify(http, url, fields, keys_url))


async def _json_object(http: httpx.AsyncClient, url: httpx.URL) -> dict[str, Any] | None:
    body = bytearray()
    with transport_errors(url):
        async with http.stream("GET", url, timeout=_TIMEOUT_SECONDS) as response:
            if not response.is_success:
                return None
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _MAX_BYTES:
                    raise RemoteError(f"{url} is larger than 1 MiB")
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


async def _verify(
    http: httpx.AsyncClient, url: httpx.URL, fields: dict[str, Any], keys_url: str | None
) -> str:
    try:
        source = agent_url(keys_url) if keys_url else _own_keys_url(url, fields["signatures"][0])
        published = await _json_object(http, source)
        if published is None:
            raise RemoteError(f"the card is signed, but {source} has no keys: pass --jwks-url")
        keys = jwt.PyJWKSet.from_dict(published)
        if "supportedInterfaces" in fields:
            verifier = create_signature_verifier(lambda kid, jku: _key(keys, kid), _ALGORITHMS)
            verifier(parse_agent_card(deepcopy(fields)))
        else:
            _verify_legacy(fields, keys)
    except (SignatureVerificationError, jwt.PyJWTError, ParseError, ValueError) as error:
        raise RemoteError(f"the signature on {origin(url)}'s card is not valid: {error}") from error
    except (LookupError, TypeError) as error:
        raise RemoteError(f"the signature on {origin(url)}'s card is malformed") from error
    return str(source)


def _own_keys_url(url: httpx.URL, signature: dict[str, Any]) -> httpx.URL:
    """Only the agent's own origin: a forged card could name any other in `jku`."""
    header = jwt.get_unverified_header(f"{signature['protected']}..")
    return httpx.URL(origin(url)).copy_with(path=httpx.URL(header.get("jku") or _KEYS_PATH).path)


def _key(keys: jwt.PyJWKSet, kid: str | None) -> jwt.PyJWK:
    for key in keys.keys:
        if key.key_id == kid:
            return key
    raise jwt.InvalidKeyError(f"no published key has the id {kid}")


def _verify_legacy(fields: dict[str, Any], keys: jwt.PyJWKSet) -> None:
    payload = base64url_encode(signed_bytes(fields)).decode()
    for signature in fields["signatures"]:
        token = f"{signature['protected']}.{payload}.{signature['signature']}"
        try:
            jwt.decode(token, _key(keys, jwt.get_unverified_header(token).get("kid")), _ALGORITHMS)
        except jwt.PyJWTError:
            continue
        return
    raise SignatureVerificationError("no valid signature found")
