import base64
import json
import logging
import subprocess
import sys
import time
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloud_agents.logs import configure_logging
from cloud_agents.redact import MASK, Redactor
from cloud_agents.settings import Settings

SECRET = "s3cret/with+odd=signs&more"


def test_a_secret_is_masked_in_its_plain_and_url_forms():
    redact = Redactor([SECRET])
    assert redact(f"a {SECRET} b {quote(SECRET, safe='')}") == f"a {MASK} b {MASK}"


@given(st.binary(max_size=20), st.binary(max_size=20))
def test_a_secret_is_masked_wherever_it_falls_in_base64(before, after):
    encoded = base64.b64encode(before + SECRET.encode() + after).decode()
    left = Redactor([SECRET])(encoded).replace(MASK, "")
    assert len(encoded) - len(left) >= len(SECRET) * 4 // 3 - 2


def test_a_secret_is_masked_where_its_base64_was_wrapped():
    token = SECRET * 4
    printed = base64.encodebytes(token.encode()).decode()
    assert printed.count("\n") == 2
    assert Redactor([token])(f"before\n{printed}after") == f"before\n{MASK}\nafter"
    assert Redactor([token]).holds_secret(printed)


def test_tokens_that_are_not_ours_are_masked_by_their_shape_but_are_not_our_secret():
    text = f"token ghp_{'a1' * 18}"
    assert Redactor()(text) == f"token {MASK}"
    assert not Redactor([SECRET]).holds_secret(text)


def test_a_minted_secret_is_forgotten_only_once_it_has_long_expired():
    redact = Redactor([SECRET])
    for secret, seconds_left in {"long-gone": -7200, "just-gone": -60, "still-good": 60}.items():
        redact.learn(secret, expires_at=time.time() + seconds_left)
    assert redact(f"long-gone just-gone still-good {SECRET}") == f"long-gone {MASK} {MASK} {MASK}"


def test_json_is_masked_at_every_depth():
    value = {"list": [{"deep": SECRET}, 7], SECRET: None}
    assert Redactor([SECRET]).json(value) == {"list": [{"deep": MASK}, 7], MASK: None}


def test_a_database_password_that_is_a_word_is_masked_only_in_its_url():
    url = "postgresql://app:postgres@db/tasks"
    redact = Settings(database_url=url).redactor
    assert redact(f"postgres refused {url}") == f"postgres refused postgresql://app{MASK}db/tasks"


def test_log_lines_are_masked_with_their_tracebacks_and_fields():
    program = f"""
import logging
from cloud_agents.logs import configure_logging, current_task_id
from cloud_agents.redact import Redactor
configure_logging(Redactor([{SECRET!r}]), level="INFO", as_json=True)
current_task_id.set("t1")
logging.getLogger("library").error(
    "sent %s", {SECRET!r}, exc_info=ValueError({SECRET!r}), extra={{"fields": {{"x": {SECRET!r}}}}}
)"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    line = json.loads(done.stderr)
    assert line["message"] == f"sent {MASK}\nValueError: {MASK}"
    assert (line["severity"], line["task_id"], line["x"]) == ("ERROR", "t1", MASK)


@pytest.mark.parametrize(
    "secret", ["plain-secret", 'with "quotes"', "two\nlines-of-it", "비밀번호-비밀번호"]
)
def test_a_log_line_is_masked_whether_or_not_json_escapes_the_secret(secret, capsys):
    configure_logging(Redactor([secret]), level="NOTSET", as_json=True)
    logging.getLogger("library").error("sent %s", secret)
    assert json.loads(capsys.readouterr().err)["message"] == f"sent {MASK}"


@pytest.mark.parametrize("key", ["AQ." + "Ab8_-" * 10, "ghs_12345_eyJhbGc.eyJpc3M-x.c2ln_x"])
def test_newer_keys_are_masked_whole(key):
    assert Redactor()(f"a {key} b") == f"a {MASK} b"


@pytest.mark.parametrize("key", ["placeholder", "not-needed", "sk-no-key-required", "YOUR_API_KEY"])
def test_a_dummy_key_masks_nothing(key):
    assert Settings(openai_api_key=key).redactor(f"<input {key}>") == f"<input {key}>"
    assert Settings(auth_token=key).redactor(key) == MASK
