"""Revka's wire format, on both agents. Needs no google-adk.

The agents' cards, input models and result models are the real ones. The work behind a skill is a
fake that the input controls; the skills have tests of their own.
"""

import asyncio
import json
import socket
from dataclasses import replace
from urllib.parse import urlsplit

import httpx
import pytest

from cloud_agents.errors import AgentError
from cloud_agents.factory import build_agent
from cloud_agents.settings import Settings
from servers import Revka, RpcError, detail_of, parts_of, result_of, serving, until

SHA = "a" * 40
TOKEN = "a-secret-of-the-operator"
CARDS = {
    "coder": (
        "Revka Coder Agent",
        ["coder-implement-fix", "coder-merge-pr", "coder-revise-pr", "coder-check-pr"],
    ),
    "reviewer": ("Revka Reviewer Agent", ["reviewer-review-pr"]),
}
NUMBER = {"coder": "issue_number", "reviewer": "pr_number"}
RESULTS = {
    "coder": {
        "pr_url": "https://github.com/acme/api/pull/57",
        "pr_number": 57,
        "branch": "fix/issue-42",
        "head_sha": SHA,
        "summary": 'Says "hello" properly',
        "test_status": "passed",
        "proof": "fails_before_passes_after",
        "preexisting_failures": 0,
        "draft": False,
        "base_sha": None,
        "no_new_failures": None,
        "documentation_only": False,
        "proof_required": True,
        "merged": False,
    },
    "reviewer": {
        "review_status": "needs_changes",
        "head_sha": SHA,
        "summary": 'Says "hello" properly',
        "findings": ["Rule 1: a float holds money"],
        "standards_checked": ["Rule 1: Money is integer cents"],
        "coverage": {"read": ["cart.py"], "skipped": [], "unread": []},
        "needs_person": [],
        "blocking_findings": None,
        "answer": "",
    },
}


def with_fake_skill(agent_id, settings, runs):
    agent = build_agent(agent_id, settings)
    first = agent.skills[0]

    async def run(request, context):
        runs.append((context.task_id, request))
        context.detail["seen"] = request.repo_name
        result = dict(RESULTS[agent_id])
        if request.repo_name == "acme/slow":
            context.progress("Thinking")
            await asyncio.Event().wait()
        if request.repo_name == "acme/broken":
            raise AgentError(f"GitHub refused {TOKEN}")
        if request.repo_name == "acme/wordy":
            result |= {"summary": '한글 "x"\n' * 3000, "findings": ["A finding. " * 30] * 200}
        return first.output.model_validate(result)

    async def lock(request):
        return str(id(request))

    return replace(agent, skills=[replace(first, run=run, lock=lock), *agent.skills[1:]])


class Service(Revka):
    def __init__(self, url, agent_id, runs):
        super().__init__(url)
        self.agent_id, self.runs, self.number = agent_id, runs, NUMBER[agent_id]

    def input(self, repo="acme/api", **more):
        return {"repo_name": repo, self.number: 57, **more}

    def requests_of(self, task):
        return [request for task_id, request in self.runs if task_id == task["id"]]

    def raw(self, content):
        return httpx.post(self.url, content=content, verify=False)

    def fetch(self, path, **headers):
        return httpx.get(self.url + path, headers=headers, verify=False)


def settings_with(**more):
    return Settings(github_token=TOKEN, github_api_url="http://127.0.0.1:9", **more)


@pytest.fixture(scope="module", params=["coder", "reviewer"])
def agent(request):
    settings, runs = settings_with(max_tasks=500), []
    with serving(with_fake_skill(request.param, settings, runs), settings) as url:
        yield Service(url, request.param, runs)


def keys_in(value):
    if isinstance(value, dict):
        return {*value, *keys_in(list(value.values()))}
    return {key for item in value for key in keys_in(item)} if isinstance(value, list) else set()


@pytest.mark.parametrize("path", ["/.well-known/agent-card.json", "/agent-card.json"])
def test_the_card_names_the_agent_and_its_skills(agent, path):
    card = agent.fetch(path).json()

    assert (card["name"], [skill["id"] for skill in card["skills"]]) == CARDS[agent.agent_id]
    assert card["url"] == agent.url
    assert all(card[key] for key in ("description", "version", "capabilities"))
    assert all(skill[key] for skill in card["skills"] for key in ("name", "description", "tags"))


def test_the_card_names_the_url_that_the_request_came_in_on(agent):
    headers = {"Host": "agent.example", "X-Forwarded-Proto": "https"}
    assert agent.fetch("/agent-card.json", **headers).json()["url"] == "https://agent.example"


@pytest.mark.parametrize("path", ["/health", "/healthz"])
def test_health_answers(agent, path):
    assert agent.fetch(path).json()["status"] == "ok"


@pytest.mark.parametrize("path", ["/", "/a2a"])
def test_a_task_is_accepted_at_once_and_polled_to_its_result(agent, path):
    revka = Revka(agent.url + path)
    sent = revka.send(agent.input(), metadata={"skill_id": agent.agent_id})
    done = revka.wait(sent["id"])

    assert sent["status"]["state"] in ("submitted", "working")
    assert sent["id"].startswith("task-")
    assert sent["contextId"].startswith("ctx-")
    assert done["status"]["state"] == "completed"
    assert done["status"]["timestamp"]
    assert done["history"] == []
    assert [artifact["name"] for artifact in done["artifacts"]] == [f"{agent.agent_id}-result"]
    assert len(parts_of(done, "text")) == 1
    assert result_of(done) == RESULTS[agent.agent_id]
    assert parts_of(done, "data") == [{**RESULTS[agent.agent_id], "detail": detail_of(done)}]
    assert "error" not in keys_in(done)


def test_short_fields_are_repeated_at_the_top_level_and_prose_is_not(agent):
    done = agent.run(agent.input())

    expected = {"coder": {"pr_number": 57, "test_status": "passed", "draft": False}}.get(
        agent.agent_id, {"review_status": "needs_changes"}
    )
    assert json.dumps({key: done[key] for key in expected}) == json.dumps(expected)
    assert done["head_sha"] == SHA
    assert "summary" not in done


def test_a_long_result_is_shortened_to_valid_json_and_kept_whole_in_the_data(agent):
    done = agent.run(agent.input("acme/wordy"))

    [text], [data] = parts_of(done, "text"), parts_of(done, "data")
    assert 4000 < len(text) < 6000
    assert json.loads(text)["head_sha"] == SHA
    assert "characters" in json.loads(text)["left_out"]["summary"]
    assert data["summary"] == '한글 "x"\n' * 3000


@pytest.mark.parametrize("key", ["type", "kind"])
@pytest.mark.parametrize("kind", ["text", "data"])
def test_parts_may_be_keyed_either_way_and_be_text_or_data(agent, key, kind):
    content = json.dumps(agent.input()) if kind == "text" else agent.input()
    message = {"role": "user", "parts": [{key: kind, kind: content}]}

    done = agent.wait(agent.rpc("message/send", {"message": message})["id"])

    assert done["status"]["state"] == "completed"


@pytest.mark.parametrize(
    "template",
    [
        'Please handle {this}: {"repo_name": "acme/api", "N": 57} Thanks!',
        '```json\n{"repo_name": "acme/api", "N": 57}\n```',
        '{"repo_name": " https://github.com/acme/api.git ", "N": "#57"}',
        '{"repo_name": "acme/api", "N": "57", "issue_body": "raw\nnewline 한글 🙂"}',
    ],
)
def test_input_as_callers_write_it_means_the_clean_form(agent, template):
    [request] = agent.requests_of(agent.run(template.replace('"N"', f'"{agent.number}"')))

    assert (request.repo_name, getattr(request, agent.number)) == ("acme/api", 57)


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ("{}", "missing required fields: repo_name, N"),
        ('{"repo_name": "acme/api"}', "missing required fields: N"),
        ("Hello there", "missing required fields: repo_name, N"),
        ("[1, 2]", "JSON object"),
        ('{"repo_name": "acme/api", "N": "${steps.open_pr.output.number}"}', "field N"),
        ('{"repo_name": "acme/api", "N": 57, "action": "deploy"}', "action"),
        ('{"repo_name": "acme/api", "N": 57, "issue_body": "a " {"action": "merge"}"}', "column"),
    ],
)
def test_bad_input_fails_the_task_and_names_the_cause(agent, template, named):
    done = agent.run(template.replace('"N"', f'"{agent.number}"'))

    assert done["status"].keys() == {"state", "timestamp"}
    assert done["status"]["state"] == "failed"
    assert [artifact["name"] for artifact in done["artifacts"]] == ["agent-error"]
    assert named.replace(" N", f" {agent.number}") in result_of(done)["error"]
    assert agent.requests_of(done) == []


def test_failed_work_gives_its_redacted_reason_in_the_artifact_alone(agent):
    done = agent.run(agent.input("acme/broken"))

    assert result_of(done) == {"error": "GitHub refused [REDACTED]"}
    assert detail_of(done)["seen"] == "acme/broken"
    assert "message" not in done["status"]
    assert "message" not in agent.list(contextId=done["contextId"])[0]["status"]
    assert "error" not in keys_in(done)


def test_a_resent_id_is_the_same_task_and_runs_once(agent):
    agent.send(agent.input(), id="run 1/step:2")
    done = agent.wait("run 1/step:2")

    assert agent.send(agent.input(), id="run 1/step:2") == done
    assert len(agent.requests_of(done)) == 1
    with pytest.raises(RpcError, match="other input"):
        agent.send(agent.input("acme/other"), id="run 1/step:2")


def test_a_working_task_can_be_canceled_and_a_completed_one_cannot(agent):
    slow = agent.send(agent.input("acme/slow"))["id"]
    until(lambda: agent.get(slow)["status"]["state"] == "working")

    assert agent.get(slow)["artifacts"] == []
    assert agent.cancel(slow)["status"]["state"] == "canceled"
    assert "cancel" in result_of(agent.get(slow))["error"].lower()
    with pytest.raises(RpcError) as refused:
        agent.cancel(agent.run(agent.input())["id"])
    assert refused.value.code == -32002


def test_tasks_are_listed_newest_first_by_context_up_to_a_limit(agent):
    ids = [agent.send(agent.input(), contextId="one-run")["id"] for _ in range(52)]

    assert [task["id"] for task in agent.list(contextId="one-run", limit=2)] == ids[:-3:-1]
    assert len(agent.list(contextId="one-run")) == 50
    assert agent.list(contextId="another-run") == []


def request(method, params):
    return json.dumps({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("", -32700),
        ("{not json", -32700),
        (b"\xff\xfe\xfa", -32700),
        ("[" * 100_000, -32700),
        (request("tasks/get", {"id": "\ud800"}), -32700),
        (request("tasks/get", {"id": float("nan")}), -32700),
        ('{"jsonrpc": "2.0", "method": "tasks/get", "params": {"id": "a", "id": "b"}}', -32700),
        (f"[{request('tasks/list', {})}]", -32600),
        ('"text"', -32600),
        ('{"id": 7, "method": "tasks/list"}', -32600),
        ('{"jsonrpc": "2.0", "id": {}, "method": "tasks/list"}', -32600),
        (request("tasks/burn", {}), -32601),
        (request("message/send", {}), -32602),
        (request("message/send", []), -32602),
        (request("message/send", {"message": {"parts": "text"}}), -32602),
        (request("message/send", {"message": {"parts": ["text"]}}), -32602),
        (request("message/send", {"id": "x" * 300, "message": {"parts": []}}), -32602),
        (request("message/send", {"message": {"parts": [{"type": "file", "file": {}}]}}), -32005),
        (request("tasks/list", {"limit": -1}), -32602),
        (request("tasks/get", {}), -32602),
        (request("tasks/get", {"id": "unknown"}), -32001),
        (request("tasks/cancel", {"id": "\0"}), -32001),
    ],
    ids=lambda value: ascii(value)[-60:],
)
def test_a_bad_request_is_a_json_rpc_error_in_http_200(agent, body, code):
    response = agent.raw(body)

    assert response.status_code == 200
    assert response.json()["error"]["code"] == code
    assert "result" not in response.json()


def test_a_huge_body_gets_413(agent):
    assert agent.raw(b" " * 20_000_000).status_code == 413
    assert agent.raw(request("tasks/list", {"limit": 1}).ljust(2**20)).json()["result"]


@pytest.mark.parametrize(
    "start",
    [
        b"Content-Length: 20000000\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n" + (b"10000\r\n" + b" " * 0x10000 + b"\r\n") * 17,
    ],
    ids=["announced", "chunked"],
)
def test_413_comes_before_the_body_has_ended(agent, start):
    with socket.create_connection(("127.0.0.1", urlsplit(agent.url).port), timeout=30) as wire:
        wire.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\n" + start)
        assert wire.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize("agent_id", ["coder", "reviewer"])
def test_a_full_buffer_gets_429_and_a_missing_token_401(agent_id):
    settings = settings_with(max_tasks=1, auth_token="the-application-token")
    slow = {"repo_name": "acme/slow", NUMBER[agent_id]: 1}
    with serving(with_fake_skill(agent_id, settings, []), settings) as url:
        revka = Revka(url, "the-application-token")
        revka.headers["X-Serverless-Authorization"] = "Bearer an-identity-token"
        revka.send(slow, id="first")

        with pytest.raises(httpx.HTTPStatusError) as full:
            revka.send(slow)
        assert full.value.response.status_code == 429
        assert int(full.value.response.headers["Retry-After"]) > 0
        assert revka.send(slow, id="first")["id"] == "first"
        assert Revka(url).post("tasks/get", {"id": "first"}).status_code == 401
