"""What each release stored opens whole, and work on it goes on. `record.py` says what it holds."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from compatibility import RELEASES
from compatibility.compare import breaks
from compatibility.record import CENTURY
from compatibility.shop import (
    FIXED,
    REPO_NAME,
    audit_records,
    config_keys_in_effect,
    issue,
    json_of,
)
from repos import git
from servers import Revka, result_of, server_process

ITEMS = "refs/cloud-agents/items"


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def shop(release, tmp_path):
    """The release's local forge."""
    shop = tmp_path / "shop"
    git(tmp_path, "init", "--quiet", "--initial-branch=main", shop)
    history = (release / "forge/history.fast-export").read_bytes()
    subprocess.run(["git", "fast-import", "--quiet"], input=history, cwd=shop, check=True)
    git(shop, "reset", "--quiet", "--hard")
    for ref, text in read(release / "forge/items.json").items():
        (tmp_path / "item").write_text(text, "utf-8")
        git(shop, "update-ref", ref, git(shop, "hash-object", "-w", tmp_path / "item"))
    return shop


def read(file):
    return json.loads(file.read_text("utf-8"))


def item(shop, number):
    return json.loads(git(shop, "cat-file", "blob", f"{ITEMS}/{number}"))


def test_an_open_pull_request_is_revised_reviewed_and_merged(shop, model):
    before, head = item(shop, 4), ("--head", "fix/issue-3")
    [old_review] = before["pull"]["reviews"]

    refused = json_of("merge", shop, *head, code=1)
    repeated = json_of("review", shop, *head, "--post", code=1)
    assert "needs_changes" in refused["audit_summary"]
    assert repeated["head_sha"] == old_review["commit"]
    assert item(shop, 4)["pull"]["reviews"] == [old_review]

    model.requests.clear()
    revised = json_of("revise", shop, *head)
    assert "The amount is a placeholder." in model.requests[0].prompt
    body = item(shop, 4)["body"]
    assert revised["head_sha"][:12] in body
    assert old_review["commit"][:12] in before["body"]
    assert old_review["commit"][:12] not in body, "the old evidence is replaced"
    assert body.startswith("Fixes #3")
    assert "Charges the tip: 10 €." in body

    approved = json_of("review", shop, *head, "--post")
    assert approved["detail"]["posted"]["fixed"] == ["tip.sh: The amount is a placeholder."]

    json_of("merge", shop, *head)
    assert (shop / "tip.sh").read_text() == FIXED
    assert item(shop, 3)["open"] is False
    assert breaks(old_review, item(shop, 4)["pull"]["reviews"][0]) == []


def test_a_merged_pull_request_is_reported_with_the_evidence_it_recorded(shop, model):
    again = json_of("run", shop, "--issue", issue("tax"), "--merge")

    assert (again["ending"], again["pull"]["pr_number"], model.requests) == ("merged", 2, [])
    assert again["pull"]["proof"] == "fails_before_passes_after"
    assert len(item(shop, 1)["comments"]) == 1


def test_a_stored_issue_is_fixed_with_every_key_of_the_config_file_in_effect(shop, release, model):
    fix = json_of("fix", shop, "--issue", f"{issue('toll')}\nIt should be 10 €.")
    review = json_of("review", shop, "--head", fix["branch"])

    assert (fix["branch"], fix["pr_number"]) == ("fix/issue-7", 8)
    keys = read(release / "surface.json")["local commands"][".cloud-agents.toml"]
    assert breaks(keys, config_keys_in_effect(fix, review)) == []


@pytest.mark.slow
def test_tasks_that_are_sent_again_know_their_commit_merge_and_comment(shop, model):
    refs = git(shop, "for-each-ref", "refs/heads", f"{ITEMS}/1")
    merge = {"action": "merge", "repo_name": REPO_NAME, "pr_number": 2, "issue_number": 1}

    with server_process("coder", {"LOCAL_REPOS": f"{REPO_NAME}={shop}"}) as server:
        revka = Revka(server.url)
        revka.send({"repo_name": REPO_NAME, "issue_number": 3}, id="pushed")
        fixed, merged = result_of(revka.wait("pushed")), result_of(revka.run(merge))

    # The trailer is a digest of the request, so a new input field must stay out of it when unset.
    assert not model.requests, "the commit's trailer no longer identifies its task"
    assert (fixed["pr_number"], fixed["test_status"]) == (4, "passed")
    assert (merged["merge_status"], merged["issue_closed"]) == ("merged", True)
    assert len(item(shop, 1)["comments"]) == 1
    assert git(shop, "for-each-ref", "refs/heads", f"{ITEMS}/1") == refs


@pytest.mark.slow
def test_a_database_keeps_its_results_and_its_unfinished_tasks_finish(shop, release, model):
    file = shop.parent / "tasks.db"
    with closing(sqlite3.connect(file)) as database:
        database.executescript((release / "database/dump.sql").read_text("utf-8"))
    env = CENTURY | {"LOCAL_REPOS": f"{REPO_NAME}={shop}", "DATABASE_URL": f"sqlite:///{file}"}
    env["TAKEOVER_SECONDS"] = "1"
    finished = read(release / "database/finished-tasks.json")

    with server_process("coder", env) as server:
        revka = Revka(server.url)
        again = {"action": "merge", "repo_name": REPO_NAME, "pr_number": 2}
        today = [revka.send(again, id="completed"), revka.get("failed")]
        results = [result_of(revka.wait(name)) for name in ("working", "queued")]

    assert breaks(indexed(finished), indexed(today)) == []
    assert [(result.get("branch"), result.get("test_status")) for result in results] == [
        ("fix/issue-5", "passed"),
        ("fix/issue-6", "passed"),
    ]
    old, new = read(release / "database/audit.json"), audit_records(env["DATABASE_URL"])
    by_time = [{each["started_at"]: each for each in records} for records in (old, new)]
    assert breaks(*by_time) == []


def indexed(value):
    """With lists as dicts, so that their items keep their order and may gain keys."""
    if isinstance(value, list):
        value = {str(index): each for index, each in enumerate(value)}
    if isinstance(value, dict):
        return {key: indexed(each) for key, each in value.items()}
    return value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "outcomes"), [("fix", {"resolved": 2}), ("review", {"approved": 1, "caught": 1})]
)
def test_an_evaluation_resumes_with_the_case_that_was_left(kind, outcomes, shop, release, model):
    folder = shop.parent
    shutil.copytree(release / "evaluation", folder, dirs_exist_ok=True)
    results = folder / kind / "results.jsonl"
    old_results, old_report = results.read_text(), read(folder / kind / "report.json")

    report = json_of("eval", kind, folder / f"{kind}.jsonl", "--out", folder / kind)

    assert report["outcomes"] == outcomes
    assert results.read_text().startswith(old_results)
    added = results.read_text().removeprefix(old_results).splitlines()
    assert {json.loads(line)["instance_id"] for line in added} == {"tip"}
    assert report["model_calls"] == old_report["model_calls"] + len(model.requests)
