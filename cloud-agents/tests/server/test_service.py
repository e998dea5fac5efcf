"""What callers are told when the engine fails."""

import pytest

from cloud_agents.tasks.engine import EngineUnavailable
from cloud_agents.tasks.memory import MemoryEngine
from server.calls import STARTS
from server.sample import QUICK, sample_server

PASSWORD = "the-databases-password"


@pytest.fixture
def answers_when(web):
    def answers(error):
        class Failing(MemoryEngine):
            async def submit(self, task, admit=None):
                raise error

        with sample_server(engine=Failing, github_token=PASSWORD) as url:
            requests = [start(QUICK) for start in STARTS.values()]
            return [
                web.post(url + path, json=body, headers=head) for _, path, body, head in requests
            ]

    return answers


def test_an_engine_that_is_down_is_a_redacted_503_in_every_protocol(answers_when):
    for answer in answers_when(EngineUnavailable(f"cannot log in with {PASSWORD}")):
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "5")
        assert answer.json()["error"]["message"] == "cannot log in with [REDACTED]"


def test_a_bug_is_logged_and_its_text_reaches_no_caller(answers_when, caplog):
    for answer in answers_when(KeyError("an inner detail")):
        assert "Internal error" in answer.text
        assert "an inner detail" not in answer.text
    assert "an inner detail" in caplog.text
