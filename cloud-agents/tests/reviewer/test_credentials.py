import base64
import hashlib

import pytest

from cloud_agents.agents.reviewer.credentials import credentials_in
from reviewer.reviewing import AWS_KEY

NOISE = base64.b64encode(hashlib.sha512(b"noise").digest()).decode().replace("/", "x")[:64]
WORD = "".join(filter(str.isalnum, NOISE))


@pytest.mark.parametrize(
    ("path", "text", "value"),
    [
        ("a.py", 'key = "{}"  # pragma: allowlist secret', AWS_KEY),
        ("a.py", "auth('{}')", "ghp_" + WORD[:36]),
        ("a.py", "auth('{}')", "eyJhbGciOiJIUzI1NiJ9." + f"eyJzdWIiOiIxIn0.{WORD[:43]}"),
        ("a.js", "pay('{}')", "sk_live_" + WORD[:50]),
        ("a.js", "x;" * 795 + "maps('{}')", "AIza" + WORD[:35]),
        ("a.py", 'DB_PASSWORD = "{}"', "tr0ub4dor&3horse"),
        ("a.py", 'api_key: str = "{}"', WORD[:20]),
        ("a.json", '{{"clientSecret": "{}"}}', WORD[:20]),
        (".env", "API_KEY={}", WORD[:20]),
        ("uv.lock", 'url = "https://ci:{}@packages.invalid/a"', WORD[:20]),
        ("id", "-----BEGIN RSA " + "PRIVATE KEY-----\n{}\n-----END", NOISE),
        ("a.json", '"-----BEGIN ' + 'PRIVATE KEY-----\\n{}\\n-----END"', NOISE),
    ],
)
def test_a_credential_is_found_whole(path, text, value):
    assert any(value in found.value for found in credentials_in(path, text.format(value)))


@pytest.mark.parametrize(
    "text",
    [
        'password = os.environ["DB_PASSWORD"]',
        'password = "changeme123"',
        'secret = "${SECRET_2024}"',
        'url = "postgresql://postgres:postgres@localhost/db"',
        'if line.startswith("-----BEGIN RSA ' + 'PRIVATE KEY-----"):',
        '"@aws-sdk/client-secrets-manager": "3.600.0-beta1"',
        'secret_name = "prod/db-password-v2"',
        'api_key_header = "X-Api-Key"',
        "email = keyJson.client_email; kind = keyJWK.x5c",
        "def test_it_weighs_each_parcel_before_it_prices_the_whole_order():",
        "export GITHUB_TOKEN=ghp_" + "x" * 36,
        "aws_access_key_id = AKIA" + "IOSFODNN7EXAMPLE",
    ],
)
def test_code_about_credentials_is_not_reported(text):
    assert list(credentials_in("a.py", text)) == []


@pytest.mark.parametrize("word", ["password", 'secret="', "://a:", "BEGIN " + "PRIVATE KEY "])
def test_a_key_is_found_after_a_long_line_of_near_matches(word):
    found = credentials_in("a.py", f"{word * 20_000} {AWS_KEY}")
    assert {each.value for each in found} == {AWS_KEY}


def test_a_lock_file_of_hashes_is_not_reported():
    digests = [hashlib.sha512(str(n).encode()) for n in range(3000)]
    text = "\n".join(
        f'"secret-{n}": "sha512-{base64.b64encode(d.digest()).decode()} sha256:{d.hexdigest()}"'
        for n, d in enumerate(digests)
    )
    assert list(credentials_in("package-lock.json", text)) == []
