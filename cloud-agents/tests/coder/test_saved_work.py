"""Whatever stops a task, its edits end in a draft or a patch, for the next run to go on from."""

import threading
from pathlib import Path

import pytest

from coder.shop import (
    ADD_TEST,
    BRANCH,
    CLEAN,
    FILES,
    FIX_BUG,
    OPEN,
    QUICK_RUNNER,
    READ,
    Shop,
    outcome,
    shell,
    write,
)
from servers import Revka, detail_of, result_of, server_process
from standins.loopback import Response
from standins.model import call, fail, together

DAILY_QUOTA = {
    "error": {
        "code": 429,
        "message": "You exceeded your current quota.",
        "status": "RESOURCE_EXHAUSTED",
        "details": [
            {
                "@type": "type.googleapis.com/google.rpc.QuotaFailure",
                "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}],
            }
        ],
    }
}


@pytest.fixture
def shop(github):
    return Shop(github, FILES | QUICK_RUNNER)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "cause", "requests"),
    [
        (fail(503), "answered 503", 7),
        (Response(DAILY_QUOTA, 429), "quota is used up", 2),
        (call("read_file", path="nowhere"), "same failing call", 5),
    ],
    ids=["an outage", "a daily quota", "a repeated call"],
)
async def test_a_model_that_cannot_go_on_leaves_a_draft(shop, model, reply, cause, requests):
    model.script(FIX_BUG)
    model.respond(lambda request: reply)

    task = await shop.fix()

    assert outcome(task) == ("passed", "no_new_test", True)
    assert cause in shop.pull.body
    assert len(model.requests) == requests


@pytest.mark.slow
async def test_a_resumed_fix_finishes_the_draft(shop, model):
    model.script(FIX_BUG, together(ADD_TEST, OPEN))
    draft = await shop.fix(max_model_calls=1)

    task = await shop.fix({"resume": True})

    assert "+    return price * count" in model.requests[1].prompt
    assert outcome(task) == CLEAN
    assert shop.git("rev-parse", f"{BRANCH}^") == draft.result["head_sha"]


@pytest.mark.slow
async def test_the_model_is_stopped_in_time_to_push_a_draft(shop, model):
    model.script(together(ADD_TEST, FIX_BUG), shell("sleep 100"))

    task = await shop.fix(task_timeout_seconds=40)

    assert outcome(task) == ("passed", "fails_before_passes_after", True)
    assert "TASK_TIMEOUT_SECONDS" in shop.pull.body


@pytest.mark.slow
async def test_git_is_retried_while_the_server_fails(shop, github, model):
    github.fail("GET", "info/refs", 503)
    github.fail("POST", "git-receive-pack", 502, times=2)
    model.script(together(ADD_TEST, FIX_BUG, OPEN))

    assert outcome(await shop.fix()) == CLEAN


@pytest.mark.slow
async def test_after_a_refused_push_the_next_run_needs_no_model(shop, github, model):
    binary = shell("printf '\\0\\377' >logo; chmod +x shop.py")
    model.script(together(ADD_TEST, FIX_BUG, binary, OPEN))

    refused = await shop.fix(github_token=github.add_token("agent", lacks={"contents:write"}))
    patch = Path(refused.detail["saved_patch"])
    listed = shop.git("apply", "--numstat", str(patch))
    shop.repo.commit("main", {"news.txt": "meanwhile"})
    task = await shop.fix()

    assert "Contents: write. The edits are saved" in refused.error
    assert "tests/test_total.py" in listed
    assert outcome(task) == CLEAN
    assert (len(model.requests), shop.pull.title) == (1, "Multiply by the count")
    assert shop.changed() == ["logo", "shop.py", "tests/test_total.py"]
    assert not patch.exists()


@pytest.mark.slow
async def test_saved_edits_go_back_to_the_model_if_more_was_said_since(shop, github, model):
    model.script(together(ADD_TEST, FIX_BUG, OPEN), OPEN)
    await shop.fix(github_token=github.add_token("agent", lacks={"contents:write"}))
    shop.repo.add_comment(42, "Mind zero, too.")

    assert outcome(await shop.fix()) == CLEAN
    assert "## Saved edits" in model.requests[1].prompt


@pytest.mark.slow
def test_after_a_crash_a_durable_task_goes_on_with_its_conversation(shop, model, tmp_path):
    waiting, killed = threading.Event(), threading.Event()

    def hang(request):
        waiting.set()
        killed.wait(120)
        return READ

    model.script(ADD_TEST, FIX_BUG, hang, OPEN)
    env = {"DATABASE_URL": f"sqlite:///{tmp_path}/tasks.db", "TAKEOVER_SECONDS": "2"}
    with server_process("coder", env) as first:
        Revka(first.url).send({"repo_name": "acme/shop", "issue_number": 42}, id="one")
        assert waiting.wait(120)
        first.process.kill()
        killed.set()
    with server_process("coder", env) as second:
        task = Revka(second.url).wait("one")

    assert result_of(task)["proof"] == "fails_before_passes_after"
    assert len(model.requests) == 4
    assert model.requests[3].turn == 2
    assert "interrupted" in model.requests[3].last
    assert detail_of(task)["usage"]["calls"] == 3


@pytest.mark.slow
async def test_a_forbidden_workflow_does_not_cost_the_rest_of_the_work(shop, model):
    workflow = write(".github/workflows/ci.yml", "on: push\n")
    model.script(together(ADD_TEST, FIX_BUG, workflow, OPEN), OPEN)

    await shop.fix(max_gate_tries=1)

    assert outcome(await shop.fix()) == CLEAN
    assert shop.changed() == ["shop.py", "tests/test_total.py"]
