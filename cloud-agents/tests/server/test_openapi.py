"""No request that the OpenAPI description suggests, valid or not, makes the server fail."""

import json

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st

from server.sample import sample_server

METHODS = [
    *("message/send", "message/stream", "tasks/get", "tasks/cancel", "tasks/list"),
    *("SendMessage", "GetTask", "ListTasks", "task.create", "task.status", "sample-review"),
]
KEYS = st.sampled_from(
    "id message parts text data messageId taskId contextId role limit historyLength "  # noqa: SIM905
    "configuration pageToken status skill_id params repo_name pr_number".split()
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)


@pytest.mark.slow
@pytest.mark.parametrize("examples", [5, pytest.param(200, marks=pytest.mark.slow)])
def test_schemathesis_finds_no_server_error(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sample_server(discovery_per_minute=0, max_tasks=10_000) as url:
        schema = schemathesis.openapi.from_url(f"{url}/openapi.json")
        operations = [found.ok() for found in schema.get_all_operations()]
        assert len(operations) == 11
        for operation in operations:
            modes = schemathesis.GenerationMode
            cases = operation.as_strategy()
            if operation.body:
                cases |= operation.as_strategy(generation_mode=modes.NEGATIVE)

            @given(cases)
            @settings(max_examples=examples)
            def answers(case):
                response = case.call()
                assert response.status_code < 500
                assert "Internal error" not in response.text

            answers()


@pytest.mark.slow
def test_no_json_rpc_params_are_an_internal_error(url, web):
    @given(st.sampled_from(METHODS), st.dictionaries(KEYS, VALUES, max_size=3))
    @settings(max_examples=200)
    def answers(method, params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        version = "1.0" if method[0].isupper() else "0.3"
        response = web.post(url, content=body, headers={"A2A-Version": version})
        assert response.status_code == 200
        assert "-32603" not in response.text

    answers()
