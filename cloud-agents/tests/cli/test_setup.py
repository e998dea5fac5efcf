"""`cloud-agents setup`, with the test as the browser."""

import hmac
import html
import json
import queue
import re
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from dotenv import dotenv_values

from cli.command import cloud_agents
from cloud_agents.forge.github.tracker import GitHubTrackers
from cloud_agents.settings import Settings
from coder.shop import ADD_TEST, FILES, FIX_BUG, OPEN, QUICK_RUNNER, Shop
from programs import needs
from servers import COMMAND
from standins.loopback import Response, StandIn
from standins.model import together


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config/settings.env"


@contextmanager
def setting_up(file, *args):
    """The process, and the address that it shows."""
    command = [COMMAND, "setup", "github", "--env-file", file, *args]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            assert process.stdout.readline().startswith("Open")
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def submit(page):
    form = re.search(r'(?s)action="(.*?)".*value="(.*?)"', httpx.get(page).text)
    action, manifest = map(html.unescape, form.groups())
    httpx.post(action, data={"manifest": manifest}, follow_redirects=True).raise_for_status()
    return action, json.loads(manifest)


async def test_an_app_is_created_and_saved_beside_what_was_there(github, file):
    repo = github.add_repo("acme/api", {"app.py": ""})
    file.parent.mkdir()
    file.write_text('# Mine\nMODEL_NAME=${HOME}\nexport webhook_secret="old\nsecret"\nPORT=1')
    with setting_up(file, "--url", "https://agents.example/", "--org", "acme") as (process, page):
        origin = page.partition("/?")[0]
        for path in ("/", "/created?code=forged&state=wrong", "/created?code=forged&state=é"):
            assert httpx.get(origin + path).status_code == 403
        action, manifest = submit(page)
        printed = process.communicate()[0]

    assert process.returncode == 0, printed
    assert action.startswith(f"{github.url}/organizations/acme/settings/apps/new?state=")
    assert manifest["hook_attributes"]["url"] == "https://agents.example/webhook"
    assert manifest["public"] is False
    assert "Authorization" not in github.requests[-1].headers
    assert "/installations/new" in printed
    assert f"ALLOWED_REPOS='acme/*' cloud-agents --env-file {file} serve autopilot\n" in printed
    assert github.webhook_secret not in printed
    assert file.stat().st_mode & 0o777 == 0o600
    assert list(file.parent.iterdir()) == [file]
    assert file.read_text().startswith(
        '# Mine\nMODEL_NAME=${HOME}\n# export webhook_secret="old\n# secret"\nPORT=1\n'
    )
    settings = Settings(**{name.lower(): value for name, value in dotenv_values(file).items()})
    assert settings.webhook_secret.get_secret_value() == github.webhook_secret
    async with GitHubTrackers(settings).open(repo.name) as tracker:
        await tracker.put_comment(repo.add_issue("Bug").number, "Working", key="status")
        await tracker.set_status(await tracker.branch_head(), "cloud-agents/proof", "success", "")
    assert repo.issues[1].comments[0].author == "acme-agents[bot]"


@pytest.mark.slow
def test_an_app_with_no_webhook_may_do_all_that_a_fix_and_a_merge_take(github, model, file):
    shop = Shop(github, FILES | QUICK_RUNNER)
    model.script(together(ADD_TEST, FIX_BUG, OPEN))
    with setting_up(file) as (process, page):
        assert "default_events" not in submit(page)[1]
        assert "serve autopilot --poll" in process.communicate()[0]

    assert cloud_agents("--env-file", file, "fix", "acme/shop#42").code == 0
    assert cloud_agents("--env-file", file, "merge", f"acme/shop#{shop.pull.number}").code == 0
    assert "--replace" in cloud_agents("--env-file", file, "setup", "github").err


@pytest.mark.slow
def test_a_code_that_github_refuses_saves_nothing(github, file):
    github.fail("POST", "/conversions", 404)
    with setting_up(file) as (process, page):
        submit(page)
        assert "delete it. Then run this again" in process.communicate()[0]
    assert (process.returncode, file.read_text()) == (2, "")


@pytest.mark.slow
def test_what_is_wrong_is_said_before_anything_is_created(github, file):
    for args, message in (
        (("--url", "agents.example"), "--url must be"),
        (("--url", "https://[agents"), "--url must be"),
        (("--org", "acme/api"), "--org must be"),
        (("--env-file", f"{__file__}/settings.env"), "cannot write the settings"),
        (("--env-file", file, "--port", github.port), "cannot listen"),
    ):
        assert message in cloud_agents("setup", "github", *args).err
    assert "set GITEA_URL" in cloud_agents("setup", "gitea", "acme/api", "--env-file", file).err
    assert github.requests == []


class Receiver(StandIn):
    def __init__(self):
        self.deliveries = queue.Queue()

    def handle(self, request):
        self.deliveries.put(request)
        return Response()


@pytest.mark.slow
@needs("gitea")
def test_a_real_gitea_signs_its_deliveries_with_the_saved_secret(gitea, file):
    repo = gitea.ann.add_repo("acme/api", {})
    repo.add_collaborator(gitea.bot)
    with Receiver() as receiver:
        command = ("--env-file", file, "setup", "gitea", "acme/api", "--url", receiver.url)
        assert "an admin's GITEA_TOKEN" in cloud_agents(*command).err
        for _ in range(2):
            done = cloud_agents(*command, env={"GITEA_TOKEN": gitea.ann.token})
            assert done.code == 0, done.err
        repo.add_issue("Bug")
        delivery = receiver.deliveries.get(timeout=60)

    [(name, secret)] = dotenv_values(file).items()
    assert (name, "#" in file.read_text(), secret in done.out) == ("WEBHOOK_SECRET", False, False)
    assert "ALLOWED_REPOS=acme/api cloud-agents" in done.out
    assert [label["name"] for label in repo.api("GET", "/labels")] == ["agent"]
    assert (len(repo.api("GET", "/hooks")), delivery.path) == (1, "/webhook")
    signature = hmac.new(secret.encode(), delivery.body, "sha256").hexdigest()
    assert delivery.headers["X-Hub-Signature-256"] == f"sha256={signature}"
