import json

import pytest

from cli.command import cloud_agents
from client.revka_agent import RevkaOnly
from server.sample import BROKEN, HELD, QUICK, RESULT, sample_server
from standins.loopback import free_port

TOKEN = "an-application-token"


@pytest.mark.slow
def test_a_task_is_sent_listed_watched_and_canceled():
    with sample_server(auth_token=TOKEN) as url:

        def call(*args, **options):
            return cloud_agents(*args, "--json", "--auth-token", TOKEN, **options)

        done = call("send", url, "-", "--wait", stdin=json.dumps(QUICK))
        assert (done.code, json.loads(done.json["text"])) == (0, RESULT)
        assert call("send", url, json.dumps(BROKEN), "--wait").code == 3
        held = call("send", url, json.dumps(HELD)).json["id"]
        assert call("task", "list", url, "--limit", 1).json[0]["id"] == held
        assert call("task", "cancel", url, held).code == 0
        watched = call("task", "watch", url, held)
        assert (watched.code, watched.json["state"]) == (3, "canceled")


def test_a_card_is_shown_without_control_characters():
    with RevkaOnly(description="[red]\x1b[2JEchoes") as old:
        shown = cloud_agents("discover", old.url)
    assert shown.out == "Old Agent 1\n[red][2JEchoes\nSignature: none\n  echo: \n"


def test_an_agent_that_is_down_is_named():
    url = f"http://127.0.0.1:{free_port()}"
    refused = cloud_agents("task", "get", url, "t1")
    assert refused.code == 2
    assert f"cannot reach {url}" in refused.err


@pytest.mark.parametrize(
    ("message", "cause"), [("-", "standard input"), ("caf\udce9", "argument 3")]
)
def test_text_that_is_not_utf_8_is_named(message, cause):
    refused = cloud_agents("send", f"http://127.0.0.1:{free_port()}", message, stdin="caf\udce9")
    assert refused.code == 2
    assert f"{cause} is not UTF-8" in refused.err


def test_run_sends_nothing_to_an_agent_without_the_skills(github):
    with RevkaOnly(skills=["odd", {"id": "echo"}]) as old:
        refused = cloud_agents("run", "acme/api#1", "--coder", old.url, "--reviewer", old.url)
    assert (refused.code, old.tasks) == (2, {})
    assert "is Old Agent, which has no coder's skills" in refused.err


def test_a_port_out_of_range_is_refused():
    refused = cloud_agents("discover", "http://127.0.0.1:184800")
    assert (refused.code, "is not an agent's URL" in refused.err) == (2, True)


def test_an_unreachable_url_in_the_card_is_named():
    elsewhere = f"http://127.0.0.1:{free_port()}"
    with sample_server(public_base_url=elsewhere) as url:
        assert f"cannot reach {elsewhere}" in cloud_agents("task", "list", url).err


def test_a_policys_refusal_does_not_blame_the_token(tmp_path):
    (tmp_path / "policy.toml").write_text('[workspaces.a]\nrepositories = ["*"]\nskills = ["*"]\n')
    with sample_server(auth_token=TOKEN, access_policy_file=tmp_path / "policy.toml") as url:
        said = cloud_agents("task", "list", url, "--auth-token", TOKEN).err
    assert "403" in said
    assert "--auth-token" not in said
    assert "jsonrpc" not in said
