"""What a fix records, what it costs, and how it stops at a budget."""

import pytest

from cloud_agents.factory import build_agent, open_engine
from cloud_agents.settings import Settings
from cloud_agents.tasks.engine import follow
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.task import State, Task
from coder.shop import (
    ADD_TEST,
    BREAK,
    CLEAN,
    FILES,
    FIX_BUG,
    OPEN,
    QUICK_RUNNER,
    Shop,
    outcome,
    shell,
)
from standins.model import call


@pytest.fixture
def shop(github):
    return Shop(github, FILES | QUICK_RUNNER)


@pytest.fixture
def settings():
    return {}


@pytest.fixture
async def fix(shop, model, settings):
    """Returns the task and its events. The calls share one engine."""
    chosen = Settings(**settings)
    agent = build_agent("coder", chosen)
    async with open_engine(agent, chosen) as engine:

        async def run():
            request = parse_request(agent, [{"repo_name": "acme/shop", "issue_number": 42}])
            task = await engine.submit(Task(owner="tester", request=request))
            items = [item async for item in follow(engine, task)]
            return items[-1], [item for item in items if not isinstance(item, Task)]

        yield run


@pytest.mark.slow
async def test_a_transcript_has_the_calls_the_test_runs_and_the_decisions(fix, github, model):
    mend = call("edit_file", path="shop.py", old="price - count", new="price * count")
    model.script(shell(f"echo {github.token}"), call("guess"), ADD_TEST, BREAK, OPEN, mend, OPEN)

    task, events = await fix()

    def of(kind):
        return [event for event in events if event.kind == kind]

    assert (outcome(task), task.title, task.request.number) == (CLEAN, "Wrong total", 42)
    assert "total(5, 3) should be 15." in of("prompt")[0].text
    assert of("tool_call")[0].arguments == {"command": "echo [REDACTED]"}
    assert [e.call_id for e in of("tool_call")] == [e.call_id for e in of("tool_result")]
    assert [e.name for e in of("tool_result") if e.failed] == ["guess", "github_open_pr"]
    assert github.token not in "".join(event.model_dump_json() for event in events)
    assert (of("test_run")[0].label, of("test_run")[0].green) == ("Suite on the base", True)
    assert any("tests/test_total.py::test_three" in run.failed_tests for run in of("test_run"))
    assert [decision.outcome for decision in of("decision")] == ["handed_back", "accepted"]
    assert "+    return price * count" in of("diff")[0].text
    assert task.cost_usd == task.detail["usage"]["cost_usd"] > 0
    assert task.cost_usd == pytest.approx(sum(reply.cost_usd for reply in of("model_reply")))


# Only replies cost, a dollar a token, so the first one spends any of these budgets.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "name", "next_runs"),
    [
        ({"model_price": "0,1000000", "task_budget_usd": 2}, "TASK_BUDGET_USD", True),
        ({"model_price": "0,1000000", "monthly_budget_usd": "ACME/*=2,99"}, "MONTHLY_", False),
    ],
)
async def test_at_a_budget_the_work_stops_as_a_draft(fix, shop, model, name, next_runs):
    model.respond(lambda request: FIX_BUG)

    task, events = await fix()

    assert (task.state, task.result["draft"], len(model.requests)) == (State.COMPLETED, True, 1)
    for said in (task.result["summary"], shop.pull.body.replace("\\", "")):
        assert "budget of $2.00" in said
        assert name in said
    assert [event.outcome for event in events if event.kind == "decision"] == ["draft"]

    await fix()
    assert len(model.requests) == 1 + next_runs
