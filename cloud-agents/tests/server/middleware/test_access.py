"""Every protocol against every kind of caller."""

import json
import time
from dataclasses import dataclass
from uuid import uuid4

import pytest

from server.calls import LOOKUPS, STARTS
from server.issuer import Issuer
from server.sample import HELD, sample_server
from servers import Revka, until

POLICY = """
[workspaces."*"]
repositories = ["acme/*"]
skills = ["sample-review"]
"""
TASK = {"repo_name": "Acme/API", "pr_number": 57}


@dataclass
class Answer:
    status: int
    headers: dict
    text: str
    """The body, or a stream's first event."""


@dataclass
class ProtectedServer:
    url: str
    issuer: Issuer

    def call(self, web, request, token):
        method, path, body, headers = request
        headers = {**(headers or {}), **({"Authorization": f"Bearer {token}"} if token else {})}
        with web.stream(method, self.url + path, json=body, headers=headers) as response:
            lines = (line for line in response.iter_lines() if "{" in line)
            return Answer(response.status_code, response.headers, next(lines))

    def new_workspace_token(self, **claims):
        return self.issuer.token(ws=str(uuid4()), **claims)

    def invalid_tokens(self):
        return [
            None,
            self.new_workspace_token(exp=int(time.time()) - 60),
            self.new_workspace_token(aud="another"),
        ]


@pytest.fixture(scope="module")
def protected(tmp_path_factory):
    policy = tmp_path_factory.mktemp("policy") / "policy.toml"
    policy.write_text(POLICY)
    with (
        Issuer() as issuer,
        sample_server(**issuer.settings, access_policy_file=policy, model_tasks_per_day=1) as url,
    ):
        yield ProtectedServer(url, issuer)


@pytest.mark.parametrize("protocol", STARTS)
def test_starting_a_task_needs_a_valid_token_the_policy_and_quota(protected, web, audit, protocol):
    token, start = protected.new_workspace_token(), STARTS[protocol]

    for invalid in protected.invalid_tokens():
        answer = protected.call(web, start(TASK), invalid)
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    for outside in ({**TASK, "repo_name": "beta/api"}, {**TASK, "action": "merge"}):
        answer = protected.call(web, start(outside), token)
        assert answer.status == (200 if protocol == "revka" else 403)
        assert "access policy does not give" in json.loads(answer.text)["error"]["message"]
    assert protected.call(web, start(TASK), token).status == 200
    over = protected.call(web, start(TASK), token)
    assert over.status == 429
    assert 86_000 < int(over.headers["Retry-After"]) <= 86_400
    assert protected.call(web, start(TASK), protected.new_workspace_token()).status == 200

    records = until(lambda: len(audit()) >= 8 and audit())
    assert sorted("denial" in record for record in records) == [False] * 2 + [True] * 6
    assert sum(record.get("skill") == "sample-review" for record in records) == 4
    [task] = Revka(protected.url, token).list()
    assert task["id"] in [record.get("task_id") for record in records]


def test_only_its_own_workspace_can_read_a_transcript(protected, web):
    token = protected.new_workspace_token()
    task = Revka(protected.url, token).send(HELD)
    request = ("GET", f"/a2a/task-events/{task['id']}", None, None)

    assert "Reading" in protected.call(web, request, token).text
    assert protected.call(web, request, protected.new_workspace_token()).status == 404


@pytest.mark.parametrize("protocol", LOOKUPS)
def test_only_its_own_workspace_can_see_or_cancel_a_task(protected, web, protocol):
    token = protected.new_workspace_token()
    owner = Revka(protected.url, token)
    task = owner.send(HELD)  # which takes the caller to its limit
    request = LOOKUPS[protocol](task["id"])

    for invalid in protected.invalid_tokens():
        assert protected.call(web, request, invalid).status == 401
    other = protected.call(web, request, protected.new_workspace_token())
    assert task["id"] not in other.text if "list" in protocol.lower() else "not found" in other.text
    assert owner.get(task["id"])["status"]["state"] == "working"

    own = protected.call(web, request, token)
    assert own.status == 200
    assert task["id"] in own.text
    assert "not found" not in own.text
    assert (owner.get(task["id"])["status"]["state"] == "canceled") == (
        "cancel" in protocol.lower()
    )


def test_workspaces_share_neither_ids_nor_capacity(issuer):
    with sample_server(**issuer.settings, max_tasks=2) as url:
        acme, beta = (Revka(url, issuer.token(ws=name)) for name in ("acme", "beta"))
        kept = acme.wait(acme.send(TASK, id="same")["id"])

        assert beta.wait(beta.send({**TASK, "pr_number": 1}, id="same")["id"])["pr_number"] == 1
        for _ in range(3):
            beta.run(TASK)
        assert acme.get("same") == kept
