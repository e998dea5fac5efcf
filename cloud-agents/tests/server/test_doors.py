"""Every door against every kind of caller."""

import json
import time
from dataclasses import dataclass
from uuid import uuid4

import pytest

from server.doors import REACHES, STARTS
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
class House:
    url: str
    issuer: Issuer

    def knock(self, web, request, token):
        method, path, body, headers = request
        headers = {**(headers or {}), **({"Authorization": f"Bearer {token}"} if token else {})}
        with web.stream(method, self.url + path, json=body, headers=headers) as response:
            lines = (line for line in response.iter_lines() if "{" in line)
            return Answer(response.status_code, response.headers, next(lines))

    def newcomer(self, **claims):
        return self.issuer.token(ws=str(uuid4()), **claims)

    def strangers(self):
        return [None, self.newcomer(exp=int(time.time()) - 60), self.newcomer(aud="another")]


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    policy = tmp_path_factory.mktemp("policy") / "policy.toml"
    policy.write_text(POLICY)
    with (
        Issuer() as issuer,
        sample_server(**issuer.settings, access_policy_file=policy, model_tasks_per_day=1) as url,
    ):
        yield House(url, issuer)


@pytest.mark.parametrize("door", STARTS)
def test_who_may_start_a_task(house, web, audit, door):
    token, start = house.newcomer(), STARTS[door]

    for stranger in house.strangers():
        answer = house.knock(web, start(TASK), stranger)
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    for outside in ({**TASK, "repo_name": "beta/api"}, {**TASK, "action": "merge"}):
        answer = house.knock(web, start(outside), token)
        assert answer.status == (200 if door == "revka" else 403)
        assert "access policy does not give" in json.loads(answer.text)["error"]["message"]
    assert house.knock(web, start(TASK), token).status == 200
    over = house.knock(web, start(TASK), token)
    assert over.status == 429
    assert 86_000 < int(over.headers["Retry-After"]) <= 86_400
    assert house.knock(web, start(TASK), house.newcomer()).status == 200

    records = until(lambda: len(audit()) >= 8 and audit())
    assert sorted("denial" in record for record in records) == [False] * 2 + [True] * 6
    assert sum(record.get("skill") == "sample-review" for record in records) == 4
    [task] = Revka(house.url, token).list()
    assert task["id"] in [record.get("task_id") for record in records]


@pytest.mark.parametrize("door", REACHES)
def test_who_may_reach_a_task(house, web, door):
    token = house.newcomer()
    owner = Revka(house.url, token)
    task = owner.send(HELD)  # which takes the caller to its limit
    request = REACHES[door](task["id"])

    for stranger in house.strangers():
        assert house.knock(web, request, stranger).status == 401
    other = house.knock(web, request, house.newcomer())
    assert task["id"] not in other.text if "list" in door.lower() else "not found" in other.text
    assert owner.get(task["id"])["status"]["state"] == "working"

    own = house.knock(web, request, token)
    assert own.status == 200
    assert task["id"] in own.text
    assert "not found" not in own.text
    assert (owner.get(task["id"])["status"]["state"] == "canceled") == ("cancel" in door.lower())


def test_workspaces_share_neither_ids_nor_room(issuer):
    with sample_server(**issuer.settings, max_tasks=2) as url:
        acme, beta = (Revka(url, issuer.token(ws=name)) for name in ("acme", "beta"))
        kept = acme.wait(acme.send(TASK, id="same")["id"])

        assert beta.wait(beta.send({**TASK, "pr_number": 1}, id="same")["id"])["pr_number"] == 1
        for _ in range(3):
            beta.run(TASK)
        assert acme.get("same") == kept
