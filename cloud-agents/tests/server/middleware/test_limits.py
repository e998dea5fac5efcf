import pytest

from databases import redis_server
from server.sample import QUICK, sample_server
from servers import Revka
from standins.loopback import free_port

TOKEN = "the-right-token"


def start(url, token=TOKEN, skill="sample-review", **more):
    new = {"skill_id": skill, "params": QUICK, **more}
    return Revka(url, token).post("task.create", new)


def test_polls_and_resent_ids_are_not_counted():
    with sample_server(auth_token=TOKEN, skill_calls_per_minute=2) as url:
        for _ in range(4):
            assert start(url, task_id="same").status_code == 200
            Revka(url, TOKEN).get("same")
        assert start(url, skill="sample-merge").status_code == 200
        over = start(url, skill="sample-merge")

    assert over.status_code == 429
    assert 0 < int(over.headers["Retry-After"]) <= 60
    assert over.json()["id"] == "r1"


def test_each_caller_of_a_workspace_has_limits_of_its_own(issuer):
    with sample_server(**issuer.settings, model_tasks_per_day=1) as url:
        tokens = [issuer.token(ws="acme", sub=name) for name in ("ann", "bob", "ann")]
        assert [start(url, token).status_code for token in tokens] == [200, 200, 429]


def test_without_auth_tasks_are_not_counted():
    with sample_server(skill_calls_per_minute=1, model_tasks_per_day=1) as url:
        assert [start(url).status_code for _ in range(3)] == [200] * 3


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [200, 429, 429]),
        ({"trusted_proxy_hops": 1}, [200, 429, 200]),
        ({"k_service": "coder-agent"}, [200, 429, 200]),
        ({"trusted_proxy_hops": 2}, [200, 200, 429]),
    ],
)
def test_discovery_is_counted_by_the_address_that_a_trusted_proxy_saw(web, settings, expected):
    chains = ["192.0.2.1, 192.0.2.8", "192.0.2.2, 192.0.2.8", "192.0.2.1, 192.0.2.9"]
    with sample_server(discovery_per_minute=1, **settings) as url:
        card = f"{url}/agent-card.json"
        seen = [web.get(card, headers={"X-Forwarded-For": chain}).status_code for chain in chains]
        assert web.get(f"{url}/health").status_code == 200
    assert seen == expected


def test_replicas_count_together_in_redis():
    with redis_server() as redis:
        shared = {"auth_token": TOKEN, "model_tasks_per_day": 2, "rate_limit_url": redis}
        with sample_server(**shared) as one, sample_server(**shared) as other:
            answers = [start(url) for url in (one, other, one)]

    assert [answer.status_code for answer in answers] == [200, 200, 429]
    assert int(answers[-1].headers["Retry-After"]) > 86_000


def test_with_redis_down_tasks_are_refused_and_the_card_is_served(web):
    nowhere = f"redis://127.0.0.1:{free_port()}"
    with sample_server(auth_token=TOKEN, rate_limit_url=nowhere) as url:
        assert start(url).status_code == 503
        assert web.get(f"{url}/agent-card.json").status_code == 200
