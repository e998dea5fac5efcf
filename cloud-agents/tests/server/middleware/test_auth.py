"""Authentication, and the workspace that a caller gets."""

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from pydantic import ValidationError

from cloud_agents.errors import AgentError
from cloud_agents.server.app import create_app
from cloud_agents.settings import Settings
from server.issuer import AUDIENCE
from server.sample import QUICK, in_memory, sample_agent, sample_server
from servers import Revka, until
from standins.loopback import Response


def status(url, token):
    return Revka(url, token).post("tasks/list", {}).status_code


def test_a_fixed_token_and_jwts_work_side_by_side(issuer, web):
    with sample_server(**issuer.settings, auth_token="the-right-token\n") as url:
        assert status(url, "the-right-token") == status(url, issuer.token()) == 200
        assert status(url, "the-wrong-token") == 401
        for headers in (
            {"X-Serverless-Authorization": "Bearer the-right-token"},
            {"Authorization": "Bearer 한글".encode()},
        ):
            assert web.post(url, headers=headers).status_code == 401
        for public in ("/health", "/agent-card.json", "/.well-known/jwks.json", "/docs"):
            assert web.get(url + public).status_code == 200


def test_the_workspace_is_the_ws_claim_else_the_group_path_else_the_subject(issuer, audit):
    cases = [
        ({"ws": "acme", "groups": ["/teams/beta"]}, "acme"),
        ({"groups": ["/teams/acme/dev", "/everyone", "admins"]}, "acme/dev"),
        ({"groups": ["/teamsters"], "aud": ["account", AUDIENCE]}, "ci"),
    ]
    with sample_server(**issuer.settings, auth_group_prefix="/teams") as url:
        for claims, _ in cases:
            assert status(url, issuer.token(**claims)) == 200
        ambiguous = Revka(url, issuer.token(groups=["/teams/a", "/teams/b"])).post("tasks/list", {})

    assert [record["workspace"] for record in audit()[:3]] == [name for _, name in cases]
    assert ambiguous.status_code == 403
    assert "`ws` claim" in ambiguous.text


def test_invalid_tokens_are_refused(issuer):
    claims, header = issuer.claims(), {"kid": issuer.kid}
    issuer.keys["shared"] = {"kty": "oct", "kid": "shared", "k": "eHh4" * 11, "alg": "HS256"}
    tokens = [
        jwt.encode(claims, None, "none", header),
        jwt.encode(claims, "x" * 33, "HS256", header),
        jwt.encode(claims, "x" * 33, "HS256", {"kid": "shared"}),
        jwt.encode(claims, ec.generate_private_key(ec.SECP256R1()), "ES256", header),
        jwt.encode(claims, issuer.key, "ES256"),
        issuer.token(iss="https://id.example"),
        issuer.token(exp=None),
        issuer.token(sub=None),
        issuer.token(nbf=2**33),
        issuer.token(ws=["a", "b"]),
        "a.b.c",
    ]
    with sample_server(**issuer.settings) as url:
        assert [status(url, token) for token in tokens] == [401] * len(tokens)
        assert status(url, issuer.token()) == 200


def test_keys_are_cached_and_a_new_one_is_found(issuer):
    with sample_server(**issuer.settings) as url:
        old = issuer.token()
        assert [status(url, old) for _ in range(3)] == [200] * 3
        assert issuer.fetches == 1

        issuer.rotate(rsa.generate_private_key(65537, 2048), "RS256")
        until(lambda: status(url, issuer.token()) == 200)
        assert (status(url, old), issuer.fetches) == (200, 2)


@pytest.mark.parametrize("outage", [Response(status=500), Response(b"<html>"), Response({})])
def test_an_outage_of_the_provider_is_a_503(issuer, outage):
    issuer.outage = outage
    with sample_server(**issuer.settings) as url:
        assert status(url, issuer.token()) == 503


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:3000", "Host": "localhost:8080"}, 403),
        ({"Origin": "http://other.example:8080", "Host": "other.example:8080"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Origin": "http://localhost:8080", "Host": "localhost:8080"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "agent.example"}, 200),
    ],
)
def test_a_web_page_cannot_call_a_loopback_server(web, headers, expected):
    with sample_server(public_base_url="https://agent.example") as url:
        body = {"skill_id": "sample-review", "params": QUICK}
        assert web.post(f"{url}/a2a/task", json=body, headers=headers).status_code == expected
        assert len(Revka(url).list()) == (expected == 200)


def test_on_cloud_run_any_host_is_served_and_named_with_https(web):
    host = {"Host": "coder.run.example"}
    with sample_server(k_service="coder-agent") as url:
        assert web.get(f"{url}/a2a/task/unknown", headers=host).status_code == 404
        card = web.get(f"{url}/agent-card.json", headers=host).json()
    assert card["url"] == "https://coder.run.example"


def test_half_of_the_jwt_settings_is_an_error():
    with pytest.raises(ValidationError, match="AUTH_AUDIENCE"):
        Settings(auth_jwks_url="https://id.example/keys", auth_issuer="https://id.example")


def test_a_workspace_that_the_policy_does_not_name_is_refused(issuer, tmp_path):
    policy = tmp_path / "policy.toml"
    text = '[workspaces.acme]\r\nrepositories = ["*"]\r\nskills = ["*"]\r\n'
    policy.write_bytes(text.encode("utf-8-sig"))
    with sample_server(**issuer.settings, access_policy_file=policy) as url:
        assert status(url, issuer.token(ws="acme")) == 200
        assert status(url, issuer.token(ws="beta")) == 403


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[workspaces.acme]\nrepos = ["*"]\nskills = []', "workspaces.acme.repos"),
        ("[workspaces", "TOML"),
        ("", "workspaces"),
        (None, "No such file"),
    ],
)
def test_an_invalid_policy_fails_at_startup(tmp_path, text, named):
    if text is not None:
        (tmp_path / "policy").write_text(text)
    with pytest.raises(AgentError, match=named):
        create_app(sample_agent(), Settings(access_policy_file=tmp_path / "policy"), in_memory)
