"""Signs the card, and publishes the keys that check it."""

import hashlib
import json
import re

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import a2a_pb2 as pb
from a2a.utils.signing import ProtectedHeader, create_agent_card_signer
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
    load_pem_public_key,
)
from jwt import api_jws
from jwt.algorithms import ECAlgorithm, RSAAlgorithm
from jwt.utils import base64url_encode
from pydantic import SecretStr

from cloud_agents.client.legacy_card import signed_bytes
from cloud_agents.errors import AgentError
from cloud_agents.server.bodies import Json

_PEM = re.compile(r"-----BEGIN ([A-Z ]*KEY)-----.+?-----END \1-----", re.DOTALL)


def new_key(algorithm: str) -> bytes:
    key = (
        ec.generate_private_key(ec.SECP256R1())
        if algorithm == "ES256"
        else rsa.generate_private_key(public_exponent=65537, key_size=3072)
    )
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


class Signer:
    def __init__(self, key: SecretStr, retired: SecretStr | None) -> None:
        self._pem, *others = _pems(key, "CARD_SIGNING_KEY")
        if others or "PRIVATE KEY-----" not in self._pem:
            raise AgentError("CARD_SIGNING_KEY must be one private key: see `cloud-agents keygen`")
        self.public_keys = [_public_jwk(self._pem, "CARD_SIGNING_KEY")]
        for pem in _pems(retired, "CARD_RETIRED_KEYS") if retired else ():
            if (jwk := _public_jwk(pem, "CARD_RETIRED_KEYS")) not in self.public_keys:
                self.public_keys.append(jwk)

    def sign(self, card: pb.AgentCard, jwks_url: str) -> None:
        """Adds a signature for 1.0 clients and one for 0.3: they canonicalise differently."""
        jwk = self.public_keys[0]
        header = ProtectedHeader(alg=jwk["alg"], kid=jwk["kid"], jku=jwks_url, typ="JOSE")
        create_agent_card_signer(self._pem, header)(card)
        payload = signed_bytes(agent_card_to_dict(card))
        jws = api_jws.encode(payload, self._pem, jwk["alg"], dict(header))
        protected, _, signature = jws.split(".")
        card.signatures.add(protected=protected, signature=signature)


def _pems(text: SecretStr, setting: str) -> list[str]:
    # Env files hold a key on one line, with `\n` written out.
    found = _PEM.finditer(text.get_secret_value().replace("\\n", "\n"))
    if pems := [match[0] for match in found]:
        return pems
    raise AgentError(
        f"{setting} must be the PEM text of an EC or RSA key, not a path or a symmetric secret: "
        "`cloud-agents keygen` makes one"
    )


def _public_jwk(pem: str, setting: str) -> Json:
    try:
        if "PRIVATE KEY-----" in pem:
            key: object = load_pem_private_key(pem.encode(), None).public_key()
        else:
            key = load_pem_public_key(pem.encode())
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise AgentError(f"{setting} is damaged, or is encrypted with a password") from None
    if isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1):
        algorithm, jwk = "ES256", ECAlgorithm.to_jwk(key, as_dict=True)
    elif isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048:
        algorithm, jwk = "RS256", RSAAlgorithm.to_jwk(key, as_dict=True)
    else:
        raise AgentError(f"{setting} must be a P-256 key, or an RSA key of 2048 bits or more")
    jwk.pop("key_ops", None)
    compact = json.dumps(jwk, separators=(",", ":"), sort_keys=True).encode()
    thumbprint = base64url_encode(hashlib.sha256(compact).digest()).decode()  # RFC 7638
    return {**jwk, "kid": thumbprint, "alg": algorithm, "use": "sig"}
