"""Lists, transcripts, costs and metrics, over HTTP."""

import json

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cloud_agents.settings import Settings
from server.calls import V1, rpc, v03
from servers import serving
from tasks.fake_agent import FakeAgent

TOKEN = "an-application-token"


@pytest.fixture
def fake(tmp_path):
    return FakeAgent(tmp_path)


@pytest.fixture
def http(fake):
    with (
        serving(fake.agent, Settings(auth_token=TOKEN)) as url,
        httpx.Client(base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}) as client,
    ):
        yield client


def run(http, name, *acts, wait=True, **job):
    params = {"name": name, "acts": acts, **job}
    body = {"skill_id": "job", "params": params, "wait": wait, "task_id": name}
    return http.post("/a2a/task", json=body).json()


def test_the_list_is_searched_and_paged(http):
    for number in (1, 2, 3):
        run(http, f"t{number}", "title Wrong total", "spend pro 0.5", issue_number=number)
    run(http, "other", "title Slow", "fail no")

    first = http.get("/a2a/tasks", params={"search": "total", "limit": 2}).json()
    last = http.get("/a2a/tasks", params={"search": "total", **first["next"]}).json()
    [failed] = http.get("/a2a/tasks?states=failed,canceled").json()["tasks"]

    assert [task["task_id"] for task in first["tasks"] + last["tasks"]] == ["t3", "t2", "t1"]
    assert (last["next"], failed["title"]) == (None, "Slow")
    shown = {"repository": "acme/api", "number": 1, "title": "Wrong total", "cost_usd": 0.5}
    assert shown.items() <= last["tasks"][0].items()


def test_a_transcript_is_paged_and_says_when_it_is_done(http, fake):
    run(http, "a/b", "say one", "output two", "wait go", wait=False)

    def page(**params):
        found = http.get("/a2a/task-events/a/b", params=params).json()
        return [event["kind"] for event in found["events"]], found["more"], found["done"]

    assert page(limit=1) == (["step"], True, False)
    assert page(after=1) == (["tool_result"], False, False)
    fake.open("go")
    run(http, "a/b", "say one", "output two", "wait go")
    assert page(kinds="step,decision") == (["step"], False, True)


def test_a_stream_has_every_event_and_a_message_only_for_steps(http):
    job = {"name": "live", "acts": ["say one", "output two", "say three"]}
    _, path, body, _ = rpc("message/stream", v03(job, messageId="1"))

    lines = http.post(path, json=body).text.splitlines()

    results = [json.loads(line[5:])["result"] for line in lines if line.startswith("data:")]
    updates = [each for each in results if "event" in each.get("metadata", {})]
    assert [each["metadata"]["event"]["seq"] for each in updates] == [1, 2, 3]
    assert updates[1]["metadata"]["event"]["output"] == "two"
    assert ["message" in each["status"] for each in updates] == [True, False, True]
    assert results[-1]["status"]["state"] == "completed"


def test_costs_and_metrics_count_the_same_calls_and_need_the_token(http):
    run(http, "priced", "spend metered 0.25", "spend metered 0.5", "spend unmetered")

    totals = http.get("/a2a/task-costs?by=model").json()["totals"]
    scraped = http.get("/metrics").text

    assert [(t["key"], t["cost_usd"]) for t in totals] == [("metered", 0.75), ("unmetered", None)]
    samples = {
        (sample.name.removeprefix("cloud_agents_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(scraped)
        for sample in family.samples
    }
    assert samples["model_cost_usd_total", "metered"] == 0.75
    assert samples["model_unpriced_calls_total", "unmetered"] == 1
    assert samples["task_runs_total", "job", "completed"] >= 1
    assert "acme" not in scraped
    for path in ("/metrics", "/a2a/task-costs"):
        assert http.get(path, headers={"Authorization": ""}).status_code == 401


def test_a_wrong_parameter_is_named(http):
    run(http, "a")
    for path in (
        "/a2a/tasks?states=done",
        "/a2a/tasks?before_time=0001-01-01T00:00:00%2B09:00",
        "/a2a/tasks?number=99999999999",
        "/a2a/task-events/a?after=-1",
        "/a2a/task-costs?by=owner",
    ):
        reply = http.get(path)
        assert reply.status_code == 422, path
        assert path.partition("?")[2].partition("=")[0] in reply.json()["error"]["message"]


@pytest.mark.parametrize("parts", [[], [{}], [{"kind": "video", "text": '{"name": "a"}'}]])
def test_a_message_with_no_known_part_is_invalid_and_makes_no_task(http, parts):
    standard = {"messageId": "1", "role": "user", "parts": parts}
    # A part of 1.0 has no kind: one of a later version has a field that is unknown.
    in_v1 = {"role": "ROLE_USER", "parts": [{"video": "…"} for _ in parts]}
    for _, path, body, headers in (
        rpc("message/send", {"message": {"role": "user", "parts": parts}}),
        rpc("message/send", {"message": standard}),
        rpc("message/stream", {"message": standard}),
        rpc("SendMessage", {"message": standard | in_v1}, headers=V1),
    ):
        reply = http.post(path, json=body, headers=headers).text
        assert "-32602" in reply, (body, reply)
    assert http.get("/a2a/tasks").json()["tasks"] == []
