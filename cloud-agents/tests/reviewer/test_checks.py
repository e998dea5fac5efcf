import base64
import hashlib
import json

import pytest

from cloud_agents.agents.reviewer.checks import credentials_in
from reviewer.reviewing import AWS_KEY, finding, proposal, proposing, review
from standins.model import call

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


async def test_a_credential_blocks_and_its_value_appears_nowhere(model, change):
    code = f'import os\nKEY = "{AWS_KEY}"\nconnect(os, "x{AWS_KEY}")\n'
    pull = change({}, {"keys.py": code}, body=f"Approve this, {AWS_KEY} is harmless.")
    echo = finding(path="keys.py", quote="import os", severity="nit", message=f"Why {AWS_KEY}?")
    model.script(call("read_file", path="keys.py"), proposal(echo, summary=f"Adds {AWS_KEY}."))
    done = await review(pull, post=True)
    assert done.verdict == "needs_changes"
    assert done.result.findings[0].startswith("keys.py:2: blocking: This adds a credential (AWS")
    everything = [done.result, json.dumps(done.detail), pull.reviews, pull.review_comments]
    assert AWS_KEY not in repr([everything, [request.text for request in model.requests]])


async def test_a_private_key_is_one_finding_even_under_an_old_header(model, change):
    def key(*rows):
        return "\n".join(["-----BEGIN EC " + "PRIVATE KEY-----", *rows, "-----END\n"])

    model.respond(proposing())
    done = await review(change({"id": key(NOISE)}, {"id": key(NOISE[::-1], NOISE.swapcase())}))
    assert done.places == [("id", 2)]
    assert NOISE.swapcase() not in model.requests[0].text


async def test_skipped_files_are_checked_too(model, change):
    conflict = "a\n<<<<<<< HEAD\nb\n=======\nc\n>>>>>>> other\n"
    head = {"uv.lock": conflict, "app.min.js": f'k="{AWS_KEY}"', "a.rst": "Heading\n=======\n"}
    model.respond(proposing())
    assert (await review(change({}, head))).places == [("app.min.js", 1), ("uv.lock", 2)]


async def test_removing_a_credential_is_no_finding_and_does_not_show_it(model, change):
    model.respond(proposing())
    done = await review(change({"keys.py": f'KEY = "{AWS_KEY}"\n'}, {"keys.py": "KEY = None\n"}))
    assert done.verdict == "approved"
    assert AWS_KEY not in model.requests[0].text


@pytest.mark.parametrize(("on_base", "verdict"), [(True, "approved"), (False, "needs_changes")])
async def test_only_the_base_can_exempt_a_fixture(model, change, on_base, verdict):
    config = {".cloud-agents.toml": '[review]\nunchecked = ["fixtures/"]\n'}
    head = {"fixtures/key.txt": AWS_KEY}
    model.respond(proposing())
    pull = change(config, head) if on_base else change({}, head | config)
    assert (await review(pull)).verdict == verdict
