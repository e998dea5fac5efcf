"""What the autopilot sees of a real Gitea."""

import hmac
import time

import pytest

from cloud_agents.factory import open_trackers
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.tracker import Hint
from cloud_agents.settings import Settings
from forge.hosts import FILES, NAME
from programs import needs
from standins.loopback import Response, StandIn

pytestmark = [pytest.mark.slow, needs("gitea")]


class Listener(StandIn):
    def __init__(self):
        self.deliveries = []

    def handle(self, request):
        self.deliveries.append(({k.lower(): v for k, v in request.headers.items()}, request.body))
        return Response()


def add_repo(gitea, name=NAME, files=(), **options):
    repo = gitea.ann.add_repo(name, dict(files), **options)
    repo.add_collaborator(gitea.bot)
    repo.add_collaborator(gitea.eve, "read")
    return repo


@pytest.fixture
async def tracker(gitea):
    async with open_trackers(Settings()).open(NAME) as tracker:
        yield tracker


async def test_what_people_do_arrives_as_hints_changed_items_and_events(gitea, tracker):
    repo = add_repo(gitea, files=FILES)
    trackers = open_trackers(Settings(gitea_token=gitea.ann.token))
    quiet = repo.add_issue("Quiet")
    with Listener() as listener:
        for secret in ("old secret", "new secret"):
            await trackers.install(NAME, listener.url, secret, "agent")
        head = repo.commit("feature", {"app.py": "one\n2\nthree\n"})
        number = repo.add_pull("feature", "Feature")
        repo.label(number, "agent")
        repo.unlabel(number, "agent")
        repo.edit(number, assignees=["bot"])
        repo.comment(number, "@bot review")
        repo.by(gitea.eve).review(number, "REQUEST_CHANGES", "No", [("app.py", 2, "Here")])
        await tracker.put_comment(number, "Working", key="status")
        await tracker.set_status(head, "cloud-agents/proof", "pending", "x" * 999)
        repo.set_status(head, "ci", "failure")
        time.sleep(1.1)
        since = time.time()
        assert await tracker.changed_items(since) == []
        repo.commit("feature", {"more.py": ""})
        while not any(b'"synchronized"' in body for _, body in listener.deliveries):
            time.sleep(0.05)

    hints = [trackers.read_delivery(*delivery) for delivery in listener.deliveries]
    assert set(hints) == {None, Hint(NAME, (number,)), Hint(NAME, commit=head)}
    assert hints.count(Hint(NAME, commit=head)) == 1
    assert hints.count(Hint(NAME, (number,))) == 8
    for headers, body in listener.deliveries:
        assert headers["x-gitea-signature"] == hmac.new(b"new secret", body, "sha256").hexdigest()
    [item] = await tracker.changed_items(since)
    assert (item, item.is_pull, item.assignees) == (await tracker.item(number), True, ("bot",))
    assert {each.number for each in await tracker.changed_items(None)} == {quiet, number}
    assert [(e.kind, e.by_writer, e.text[:7], e.commit) for e in await tracker.events(item)] == [
        ("labeled", True, "agent", ""),
        ("unlabeled", True, "agent", ""),
        ("assigned", True, "bot", ""),
        ("comment", True, "@bot re", ""),
        ("inline_comment", False, "Here", head),
        ("changes_requested", False, "No", head),
        ("comment", False, "Working", ""),
    ]
    assert await tracker.branch_head() == repo.api("GET", "/branches/main")["commit"]["id"]


async def test_our_comment_is_edited_in_place_and_a_copy_of_it_is_not(gitea, tracker):
    repo = add_repo(gitea)
    number, copy = repo.add_issue("Bug"), "Mine\n\n<!-- cloud-agents comment: status -->"
    repo.comment(number, copy)
    for text in ("Working", "Done", "Done"):
        await tracker.put_comment(number, text, key="status")
    assert repo.comments(number) == [copy, copy.replace("Mine", "Done")]
    assert await tracker.branch_head() == ""


@pytest.mark.parametrize("private", [False, True])
async def test_a_strangers_edit_after_the_label_is_seen(gitea, tracker, private):
    repo = add_repo(gitea, private=private)
    stranger = repo.by(gitea.eve)
    before, body, title = (stranger.add_issue("Bug", "Text") for _ in range(3))
    writers = repo.add_issue("Bug", "Text")
    stranger.edit(before, body="Early")
    time.sleep(1.05)
    labelled = int(time.time())
    repo.label(before, "agent")
    time.sleep(0.05 + 2 * private)
    stranger.edit(body, body="Late")
    stranger.edit(title, title="Late")
    repo.edit(writers, title="Late", body="Late")

    items = [await tracker.item(number) for number in (before, body, title, writers)]
    edited = [await tracker.edited_by_stranger(item, labelled) for item in items]
    assert edited == [False, True, True, False]


async def test_only_an_admin_installs_the_hook_and_a_writer_the_label(gitea):
    repo, trackers = add_repo(gitea), open_trackers(Settings())
    await trackers.install(NAME, None, "", "agent")
    with pytest.raises(ForgeError, match="only an admin of acme/api"):
        await trackers.install(NAME, gitea.server.url, "secret", "agent")
    assert [label["name"] for label in repo.api("GET", "/labels")] == ["agent"]


async def test_a_wildcard_stands_for_the_repositories_that_we_may_push_to(gitea):
    add_repo(gitea), add_repo(gitea, "ann/other"), gitea.ann.add_repo("acme/theirs", {})
    trackers = open_trackers(Settings(allowed_repos="acme/*, x/y"))
    assert (await trackers.account(), await trackers.repositories()) == ("bot", ["x/y", NAME])
    for body in (b"", b"[]", b'{"repository": {"full_name": "a/.."}, "issue": {"number": 1}}'):
        assert trackers.read_delivery({"x-gitea-event": "issues"}, body) is None
