import base64
import hashlib
import json

import pytest

from reviewer.reviewing import AWS_KEY, finding, proposal, proposing, review
from standins.model import call

NOISE = base64.b64encode(hashlib.sha512(b"noise").digest()).decode().replace("/", "x")[:64]
WORD = "".join(filter(str.isalnum, NOISE))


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


async def test_a_value_that_the_base_has_does_not_block_and_a_doubtful_one_goes_to_the_model(
    model, change
):
    head = {"b.py": f'KEY = "{AWS_KEY}"\n', "tests/test_a.py": "login(password='h0rseb4ttery')\n"}
    model.respond(proposing())
    done = await review(change({"a.py": f'OLD = "{AWS_KEY}"\n'}, head))
    assert done.verdict == "approved"
    assert "- tests/test_a.py, line 1:" in model.requests[0].prompt
    assert "h0rseb4ttery" not in model.requests[0].text


async def test_keys_that_start_alike_are_not_taken_for_one(model, change):
    def key(row):
        rows = ["-----BEGIN OPENSSH " + "PRIVATE KEY-----", NOISE, row, row[::-1], "-----END\n"]
        return "\n".join(rows)

    model.respond(proposing())
    old, new = key(NOISE.swapcase()), key(NOISE[20:] + NOISE[:20])
    done = await review(change({"tests/id": old}, {"copy": old, "id": new}))
    assert done.places == [("id", 2)]


async def test_a_credential_in_a_notebooks_cell_blocks_and_is_masked(model, change):
    cell = {"cell_type": "code", "source": [f'password = "{WORD[:30]}"']}
    model.respond(proposing())
    done = await review(change({}, {"a.ipynb": json.dumps({"cells": [cell]}, indent=1)}))
    assert WORD[:30] not in model.requests[0].text
    assert done.verdict == "needs_changes"


async def test_a_later_review_masks_a_credential_that_was_taken_out_or_is_in_a_reply(model, shop):
    long = "".join(f"value_{n} = {n}\n" for n in range(400))
    pull, other = shop.add_pull("x", {"a.py": f'KEY = "{AWS_KEY}"\n{long}'}), AWS_KEY[:-2] + "2Q"
    model.respond(proposing())
    await review(pull, post=True)
    shop.commit("x", {"a.py": long})
    shop.add_reply(pull, pull.review_comments[0], f"Is {other} better?", "contributor")
    await review(pull, post=True)
    sent = "".join(request.text for request in model.requests)
    assert ("better?" in sent, AWS_KEY in sent, other in sent) == (True, False, False)
