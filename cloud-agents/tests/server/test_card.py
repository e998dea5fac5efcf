import stat
from copy import deepcopy
from datetime import datetime

import jwt
import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jsonschema import validate
from typer.testing import CliRunner

from cloud_agents.cli.keygen import app as commands
from cloud_agents.errors import AgentError
from cloud_agents.server.app import create_app
from cloud_agents.server.signing import new_key
from cloud_agents.settings import Settings
from server.sample import QUICK, RESULT, in_memory, sample_agent, sample_server

PUBLIC = "https://agent.example"


def verify(card, jwks):
    keys = jwt.PyJWKSet.from_dict(jwks)
    create_signature_verifier(lambda kid, jku: keys[kid], ["ES256", "RS256"])(
        parse_agent_card(card)
    )


def published(web, **settings):
    with sample_server(public_base_url=f"{PUBLIC}/", **settings) as url:
        card = web.get(f"{url}/.well-known/agent.json", headers={"Host": "other.example"}).json()
        return card, web.get(f"{url}/.well-known/jwks.json").json()


def private_pem(key):
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(
        serialization.Encoding.PEM, form, serialization.NoEncryption()
    ).decode()


def test_the_card_lists_schemas_auth_issuer_and_time(web, issuer):
    card, _ = published(web, **issuer.settings)
    schemas, issuance = (extension["params"] for extension in card["capabilities"]["extensions"])

    validate(QUICK, schemas["sample-review"]["input"])
    validate(RESULT, schemas["sample-review"]["output"])
    assert schemas["sample-merge"]["input"]["required"] == ["repo_name", "pr_number"]
    assert issuance["issuer"] == card["url"] == PUBLIC
    assert datetime.fromisoformat(issuance["issuedAt"]).tzinfo
    assert card["security"] == [{"jwt": []}]
    assert card["securitySchemes"]["jwt"]["scheme"] == "bearer"
    assert not card["capabilities"]["pushNotifications"]


@pytest.mark.parametrize("algorithm", ["ES256", "RS256"])
def test_a_key_from_keygen_signs_a_card_that_cannot_be_altered(web, tmp_path, algorithm):
    path = tmp_path / "key.pem"
    keygen = [str(path), "--algorithm", algorithm]
    assert CliRunner().invoke(commands, keygen).exit_code == 0
    card, jwks = published(web, card_signing_key=path.read_text(), auth_token="the-right-token")

    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert [(key["alg"], "d" in key) for key in jwks["keys"]] == [(algorithm, False)]
    assert "other.example" not in str(card)
    verify(deepcopy(card), jwks)
    card["supportedInterfaces"][0]["url"] = "https://other.example"
    with pytest.raises(InvalidSignaturesError):
        verify(card, jwks)
    assert "exists" in str(CliRunner().invoke(commands, keygen).exception)


def test_during_a_rotation_old_and_new_cards_verify(web):
    old, new = new_key("ES256").decode(), private_pem(ec.generate_private_key(ec.SECP256R1()))
    old_card, _ = published(web, card_signing_key=old)
    on_one_line = new.replace("\n", "\\n")
    new_card, jwks = published(web, card_signing_key=on_one_line, card_retired_keys=old)

    assert len(jwks["keys"]) == 2
    verify(old_card, jwks)
    verify(new_card, jwks)


@pytest.mark.parametrize(
    ("key", "url", "named"),
    [
        (lambda: "a shared secret of a good length", PUBLIC, "symmetric"),
        (lambda: new_key("ES256").decode(), None, "PUBLIC_BASE_URL"),
        (lambda: new_key("ES256").decode().replace("MI", "xx"), PUBLIC, "damaged"),
        (lambda: private_pem(rsa.generate_private_key(65537, 1024)), PUBLIC, "2048"),
        (lambda: private_pem(ec.generate_private_key(ec.SECP384R1())), PUBLIC, "P-256"),
    ],
)
def test_an_unsafe_signing_setup_fails_at_startup(key, url, named):
    with pytest.raises(AgentError, match=named):
        create_app(sample_agent(), Settings(card_signing_key=key(), public_base_url=url), in_memory)
