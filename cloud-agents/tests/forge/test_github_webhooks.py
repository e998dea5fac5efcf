"""GitHub's deliveries: malformed ones, and those that Octokit publishes."""

import json
from urllib.parse import urlencode

import pytest

from cloud_agents.forge.github.tracker import GitHubTrackers
from cloud_agents.forge.github.webhooks import EVENTS
from cloud_agents.forge.tracker import Hint
from cloud_agents.settings import Settings
from forge.octokit import from_npm

SHA = "a" * 40
REPOSITORY = {"repository": {"id": 1, "full_name": "acme/api", "default_branch": "main"}}
RUN = {
    "head_sha": SHA,
    "pull_requests": [{"number": n, "base": {"repo": {"id": n}}} for n in (1, 2)],
}


@pytest.fixture
def read():
    trackers = GitHubTrackers(Settings())

    def read(event, payload):
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        return trackers.read_delivery({"x-github-event": event}, body)

    return read


def test_a_delivery_names_what_may_have_changed(read):
    status = {"sha": SHA, "context": "ci", "state": "failure"}
    for event, fields, expected in (
        ("issues", {"issue": {"number": 7}}, Hint("acme/api", (7,))),
        ("push", {"ref": "refs/heads/main"}, Hint("acme/api")),
        ("push", {"ref": "refs/tags/main"}, None),
        ("status", status, Hint("acme/api", (), SHA)),
        ("status", status | {"context": "cloud-agents/proof"}, None),
        ("check_run", {"action": "completed", "check_run": RUN}, Hint("acme/api", (1,), SHA)),
        ("check_run", {"action": "created", "check_run": RUN}, None),
        ("ping", {}, None),
    ):
        form = urlencode({"payload": json.dumps(REPOSITORY | fields)}).encode()
        assert read(event, REPOSITORY | fields) == read(event, form) == expected


def test_a_malformed_delivery_is_of_no_interest(read):
    for payload in (b"", b"{", b"\xff", b"[" * 10**5, b"payload=", [], None, REPOSITORY):
        assert {read(event, payload) for event in EVENTS} == {None}
    for number in (None, True, -1, 2**63, [1]):
        assert read("issues", REPOSITORY | {"issue": {"number": number}}) is None
    assert read("issues", {"repository": {"full_name": "a/../b"}, "issue": {"number": 1}}) is None


def is_of_interest(event, payload):
    if event == "push":
        return payload["ref"] == f"refs/heads/{payload['repository']['default_branch']}"
    if event == "status":
        return payload["state"] != "pending"
    return not event.endswith(("_run", "_suite")) or payload["action"] == "completed"


@pytest.mark.slow
def test_every_published_example_is_read(read, tmp_path):
    text = from_npm("@octokit/webhooks-examples@7.6.1", "api.github.com/index.json", tmp_path)
    understood = set()
    for kind in json.loads(text):
        for payload in kind["examples"]:
            event, hint = kind["name"], read(kind["name"], payload)
            assert bool(hint) == (event in EVENTS and is_of_interest(event, payload))
            if hint:
                understood.add(event)
                assert hint.repo_name == payload["repository"]["full_name"]
                if item := payload.get("issue") or payload.get("pull_request"):
                    assert hint.numbers == (item["number"],)
                elif event != "push":
                    assert hint.commit == (payload.get("sha") or payload[event]["head_sha"])
    assert understood == set(EVENTS)


def least(schema, schemas, name=""):
    """A value with only the fields that the schema requires."""
    if "$ref" in schema:
        return least(schemas[schema["$ref"].rpartition("/")[2]], schemas, name)
    if "allOf" in schema:
        parts = [least(part, schemas, name) for part in schema["allOf"]]
        return {key: value for part in parts for key, value in part.items()}
    if choices := schema.get("oneOf") or schema.get("anyOf"):
        return least(choices[0], schemas, name)
    if "enum" in schema:
        return next((value for value in schema["enum"] if value != "pending"), None)
    kinds = schema.get("type", "object")
    match kinds if isinstance(kinds, str) else next(iter(sorted(kinds, key="null".__eq__))):
        case "object":
            properties = schema.get("properties", {})
            required = schema.get("required", ())
            return {key: least(properties.get(key, {}), schemas, key) for key in required}
        case "array":
            return [least(schema.get("items", {}), schemas)]
        case "string":
            return {"full_name": "acme/api", "ref": f"refs/heads/{SHA}"}.get(name, SHA)
    return 1


@pytest.mark.slow
def test_only_fields_that_the_schemas_require_are_needed(read, tmp_path):
    text = from_npm("@octokit/openapi-webhooks@12.1.0", "generated/api.github.com.json", tmp_path)
    document, understood = json.loads(text), set()
    for name, webhook in document["webhooks"].items():
        event = webhook["post"]["x-github"]["subcategory"].replace("-", "_")
        if event in EVENTS:
            schema = webhook["post"]["requestBody"]["content"]["application/json"]["schema"]
            payload = least(schema, document["components"]["schemas"])
            if event.endswith(("_run", "_suite")):
                payload.setdefault("action", name.rpartition("-")[2])
            assert bool(read(event, payload)) == is_of_interest(event, payload), name
            understood.add(event)
    assert understood == set(EVENTS)
