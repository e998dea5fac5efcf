"""The commands around a review: dismissals, and the measure of a history."""

import json

import pytest

from cli.command import cloud_agents
from repos import commit, git, make_repo
from reviewer.reviewing import AWS_KEY, CART, FLOAT_CART, finding


@pytest.mark.slow
def test_a_local_finding_is_dismissed_remembered_and_forgotten(tmp_path):
    shop, script = make_repo(tmp_path / "shop", {"cart.py": CART}), tmp_path / "script.json"
    git(shop, "checkout", "-q", "-b", "tax")
    commit(shop, {"cart.py": FLOAT_CART})
    upheld = {
        "when": "try to refute",
        "replies": [{"json": {"reason": "So.", "code_is": "faulty"}}],
    }
    script.write_text(json.dumps([upheld, {"replies": [{"json": {"findings": [finding()]}}]}]))
    review = cloud_agents("review", shop, "--post", "--json", env={"MODEL_SCRIPT": str(script)})
    key = review.json["detail"]["findings"][0]["id"]

    assert key in cloud_agents("dismissals", "add", shop, "0" * 12).err
    assert cloud_agents("dismissals", "add", shop, key, "--reason", "We round later").code == 0
    assert cloud_agents("merge", shop, "--json").json["merge_status"] == "merged"
    assert "We round later" in cloud_agents("dismissals", "list", shop).out
    assert cloud_agents("dismissals", "remove", shop, key).code == 0
    assert cloud_agents("dismissals", "list", shop, "--json").json == []


@pytest.mark.slow
def test_a_history_is_measured_and_left_as_it_was(tmp_path):
    shop = make_repo(tmp_path, {"cart.py": CART})
    commit(shop, {"uv.lock": "version = 1\n", "logo.png": b"\x89PNG\0\xff"})
    leak = commit(shop, {"keys.py": f'KEY = "{AWS_KEY}"\n'})
    refs = git(shop, "for-each-ref")

    done = cloud_agents("eval", "history", shop, "--json")

    assert (done.json["blocked"]["count"], done.json["blocked"]["of"]) == (1, 2)
    assert list(done.json["reasons"]) == [leak]
    assert AWS_KEY not in done.out + done.err
    assert git(shop, "for-each-ref") == refs
