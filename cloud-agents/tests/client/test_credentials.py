import sys

import pytest

from client.revka_agent import RevkaOnly
from cloud_agents.client.connection import ClientAuth
from cloud_agents.client.remote import open_agent
from cloud_agents.errors import AgentError
from standins.loopback import free_port

USER_ACCOUNT = """
if any(arg.startswith("--audiences") for arg in sys.argv):
    sys.exit("ERROR: Invalid account type for `--audiences`. Requires valid service account.")
print("a-users-token")
"""


@pytest.fixture
def gcloud(tmp_path, monkeypatch):
    """No metadata server, and on PATH only the gcloud that the test writes, if it does."""
    monkeypatch.setenv("GCE_METADATA_HOST", f"127.0.0.1:{free_port()}")
    monkeypatch.setenv("PATH", str(tmp_path))

    def write(program):
        (tmp_path / "gcloud").write_text(f"#!{sys.executable}\nimport sys, time\n{program}")
        (tmp_path / "gcloud").chmod(0o755)

    return write


async def sent(**options):
    """The origin that was called, and the headers that it got."""
    with RevkaOnly() as agent:
        async with open_agent(f"{agent.url}/", ClientAuth(**options)):
            return agent.url, agent.requests[-1].headers


async def test_the_metadata_server_mints_one_token_for_the_origin(metadata):
    origin, headers = await sent(cloud_run_auth=True, auth_token="application")
    assert headers["X-Serverless-Authorization"] == f"Bearer identity-for-{origin}"
    assert headers["Authorization"] == "Bearer application"
    assert len(metadata.requests) == 1


async def test_a_given_token_is_sent_and_nothing_is_minted():
    _, headers = await sent(cloud_run_token="given\n")
    assert headers["X-Serverless-Authorization"] == "Bearer given"
    assert "Authorization" not in headers


async def test_gcloud_gets_the_audience_and_the_configuration(gcloud):
    gcloud("print(*sys.argv[1:], sep=',')")
    _, headers = await sent(cloud_run_audience="https://a.example", gcloud_configuration="work")
    assert headers["X-Serverless-Authorization"] == (
        "Bearer auth,print-identity-token,--configuration=work,--audiences=https://a.example"
    )


async def test_a_user_account_gets_a_token_without_an_audience(gcloud):
    gcloud(USER_ACCOUNT)
    _, headers = await sent(cloud_run_auth=True)
    assert headers["X-Serverless-Authorization"] == "Bearer a-users-token"


@pytest.mark.parametrize(
    ("program", "timeout", "cause"),
    [
        (None, 20, "gcloud is not on PATH"),
        ("sys.exit('No active account')", 20, "No active account"),
        ("time.sleep(60)", 0.2, "within 0.2 s"),
    ],
)
async def test_a_failure_to_get_a_token_names_the_cause(gcloud, program, timeout, cause):
    if program:
        gcloud(program)
    with pytest.raises(AgentError, match=cause):
        await sent(cloud_run_auth=True, cloud_run_timeout=timeout)
