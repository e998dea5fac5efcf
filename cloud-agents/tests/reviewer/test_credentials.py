import base64
import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloud_agents.agents.reviewer.credentials import credentials_in
from reviewer.reviewing import AWS_KEY

NOISE = base64.b64encode(hashlib.sha512(b"noise").digest()).decode().replace("/", "x")[:64]
WORD = "".join(filter(str.isalnum, NOISE))
PEM = "-----BEGIN " + f"PRIVATE KEY-----\n{NOISE}\n-----END"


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


def sureness(path, text):
    return {found.is_sure for found in credentials_in(path, text)}


def test_what_is_surely_live_is_sure():
    for path, text in [
        ("a.py", f"auth('ghp_{WORD[:36]}')"),
        ("tests/test_a.py", f"auth('{AWS_KEY}')"),
        ("deploy/latest.pem", PEM),
        ("src/com/example/A.java", f'String clientSecret = "{WORD[:32]}";'),
        (".env.local", f"DEPLOY_TOKEN={WORD[:32]}"),
        ("run.sh", f"export AWS_SECRET_ACCESS_KEY={WORD[:40]}"),
        ("a.py", f"connect('postgres://app:{WORD[:16]}@db.shop.invalid/a')"),
    ]:
        assert sureness(path, text) == {True}, text


def test_what_may_be_a_sample_or_public_is_left_to_the_model():
    for path, text in [
        ("a.py", "login(password='h0rseb4ttery')"),
        ("src/LoginTest.java", f'password = "{WORD[:32]}"'),
        (".env.example", f"API_KEY={WORD[:32]}"),
        ("a.rs", f'#[cfg(test)]\nmod tests {{ const SECRET: &str = "{WORD[:32]}"; }}'),
        ("testdata/key.pem", PEM),
        ("a.py", PEM.replace("-----END", "...\n-----END")),
        ("a.py", f"auth('eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{WORD[:43]}')"),
        ("a.py", "auth('ghp_" + "1234567890abcdefghij" * 2 + "')"),
        ("a.js", f"firebase.init({{apiKey: 'AIza{WORD[:35]}'}})"),
        ("a.html", f"https://files.invalid/a?X-Amz-Credential={AWS_KEY}%2F"),
        ("a.py", f'password_hash = "{WORD[:32]}"'),
        ("a.yaml", f"secret: {base64.b64encode(b'oauth2-proxy-client-secret').decode()}"),
        ("a.py", f"connect('postgres://app:{WORD[:20]}@localhost/a')"),
    ]:
        assert sureness(path, text) == {False}, text


def test_a_name_a_pattern_a_date_a_translation_or_a_command_is_not_reported():
    for path, text in [
        ("a.yaml", "secretName: shop-tls-2026\nexistingSecret: pg15auth\nsecret: pg15-k8s-auth"),
        ("a.py", 'PASSWORD_HASHER = "pbkdf2_sha256"\nSECRET = "OAUTH2_CLIENT_SECRET"'),
        ("a.py", 'PASSWORD = "^[A-Za-z0-9]+"\nPASSWORD_CHANGED = "2026-01-15"'),
        ("zh.yml", "password_too_short: 密码长度不能少于8个字符"),
        ("a.py", f'next_page_token = "{WORD[:32]}"'),
        ("run.sh", "PASSWORD=k3j4h5g6;./run|sh"),
    ]:
        assert sureness(path, text) == set(), text


@settings(max_examples=50)
@given(st.lists(st.sampled_from(["secret", "=", '"', "\n", "İ", "://a:", "@", WORD, PEM, AWS_KEY])))
def test_every_value_is_in_the_text_and_long_enough_to_mask(pieces):
    text = "".join(pieces)
    for found in credentials_in(".env", text):
        assert len(found.value) >= 8
        assert found.value in text[found.offset :]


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
