"""`task list`, `task log` and `costs`."""

import json

import httpx
import pytest

from cli.command import cloud_agents
from client.revka_agent import RevkaOnly
from cloud_agents.settings import Settings
from cloud_agents.tasks.engine import settle
from servers import serving
from tasks.database.helpers import engine_on
from tasks.fake_agent import FakeAgent

OUTPUT = "\n".join(f"\x1b[2Jline {number}" for number in range(40))


@pytest.mark.slow
def test_a_task_is_listed_and_its_transcript_and_cost_are_shown(tmp_path):
    acts = ["title 합계 is wrong", "say Reading", f"output {OUTPUT}", "spend pro 0.0125"]
    params = {"name": "a", "acts": acts, "issue_number": 42}
    with serving(FakeAgent(tmp_path).agent, Settings()) as url:
        body = {"skill_id": "job", "params": params, "task_id": "t1", "wait": True}
        httpx.post(f"{url}/a2a/task", json=body)

        listed = cloud_agents("task", "list", url).out.splitlines()
        log = cloud_agents("task", "log", url, "t1").out
        later = cloud_agents("task", "log", url, "t1", "--json", "--after", 1, "--follow").out
        costs = cloud_agents("costs", url, "--by", "task").out.splitlines()

    *start, age, cost, title = listed[1].split(maxsplit=6)
    assert start == ["t1", "completed", "job", "acme/api#42"]
    assert (age[-1] in "sm", cost, title) == (True, "$0.0125", "합계 is wrong")
    for shown in ("Reading", "line 39", "28 more lines", "100 in, 0 out, $0.0125", "completed"):
        assert shown in log
    assert "\x1b" not in log
    assert [json.loads(line)["kind"] for line in later.splitlines()] == [
        "tool_result",
        "model_reply",
    ]
    assert costs[1].split() == ["t1", "1", "100", "0", "0", "0", "$0.0125"]


@pytest.mark.slow
def test_another_makers_agent_has_no_transcript():
    with RevkaOnly() as old:
        refused = cloud_agents("task", "log", old.url, "t1")
    assert (refused.code, "keeps no transcripts" in refused.err) == (2, True)


@pytest.mark.slow
async def test_the_operator_reads_every_workspaces_costs_from_the_database(tmp_path):
    url, fake = f"sqlite:///{tmp_path}/tasks.db", FakeAgent(tmp_path)
    async with engine_on(url, fake.agent) as engine:
        await settle(engine, await engine.submit(fake.task("a", "spend pro 1.5")))
        await settle(engine, await engine.submit(fake.task("b", "spend local", owner="other")))

    def costs(*args):
        return cloud_agents("costs", *args, env={"DATABASE_URL": url})

    assert "unknown ($1.50, and 1 call more)" in costs().out
    [total] = costs("--workspace", "acme", "--json").json
    assert (total["key"], total["cost_usd"]) == ("acme/api", 1.5)
    assert "No model calls since" in costs("--repo", "acme/web").err
    assert "set DATABASE_URL" in cloud_agents("costs").err
