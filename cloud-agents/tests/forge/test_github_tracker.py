"""What the autopilot reads from GitHub and writes to it."""

import pytest

from cloud_agents.forge.github.tracker import GitHubTrackers
from cloud_agents.forge.protocol import ForgeError, NotFound
from cloud_agents.settings import Settings
from forge.hosts import NAME


@pytest.fixture
async def tracker(repo):
    repo.collaborators |= {"reader": "read", "reviewer": "write", "ci[bot]": "write"}
    async with GitHubTrackers(Settings(trusted_accounts="Reviewer")).open(NAME) as tracker:
        yield tracker


async def events(tracker, item):
    return await tracker.events(await tracker.item(item.number))


async def test_an_idle_sweep_takes_two_requests(github, repo, tracker):
    old, new = repo.add_issue("Old"), repo.add_issue("New", "Text", author="stranger")
    repo.advance_clock()
    repo.label(new, "agent")
    repo.assign(new, "agent")
    repo.close(new)

    [item] = await tracker.changed_items(int(new.updated_at))
    assert await tracker.branch_head() == repo.head("develop")

    assert len(github.requests) == 2
    assert (item.number, item.open, item.author, item.is_pull) == (2, False, "stranger", False)
    assert (item.labels, item.assignees) == (("agent",), ("agent",))
    assert [item.number for item in await tracker.changed_items(None)] == [old.number]


async def test_a_history_is_in_order_and_says_who_acted(repo, tracker):
    pull = repo.add_pull("feature", {"app.py": "new\n"})
    for step in (
        lambda: repo.add_review(pull, "changes_requested", "No"),
        lambda: repo.label(pull, "agent"),
        lambda: repo.add_review_comment(pull, "Here", "app.py", 1),
        lambda: repo.add_review(pull, "commented"),
        lambda: repo.add_review(pull, "pending", "Unsent"),
        lambda: repo.assign(pull, "maintainer", by="reader"),
        lambda: repo.add_comment(pull, "Hello"),
        lambda: repo.dismiss(pull, repo.add_review(pull, "approved"), by="reviewer"),
        lambda: repo.close(pull),
        lambda: repo.reopen(pull, by="contributor"),
    ):
        step()
        repo.advance_clock()
    repo.edit_comment(pull, pull.review_comments[0], "There")

    found = await events(tracker, pull)

    assert [(each.kind, each.actor, each.by_writer, each.text) for each in found] == [
        ("changes_requested", "maintainer", True, "No"),
        ("labeled", "maintainer", True, "agent"),
        ("inline_comment", "maintainer", True, "There"),
        ("assigned", "reader", False, "maintainer"),
        ("comment", "maintainer", True, "Hello"),
        ("review_dismissed", "maintainer", True, ""),
        ("reopened", "contributor", False, ""),
    ]
    assert found[0].commit == pull.head_sha
    assert len({each.id for each in found}) == len(found)


@pytest.mark.parametrize("crowd", [0, 20])
async def test_only_people_with_write_access_are_writers(repo, tracker, crowd):
    issue = repo.add_issue("Bug")
    others = ["agent", "reviewer", "ci[bot]", "reader", *(f"user-{n}" for n in range(crowd))]
    for author in (*others, "maintainer"):
        repo.add_comment(issue, "merge", author)

    assert [each.actor for each in await events(tracker, issue) if each.by_writer] == ["maintainer"]
    repo.collaborators["maintainer"] = "read"
    assert not any(each.by_writer for each in await events(tracker, issue))


async def test_a_flood_hides_nothing_and_is_read_once(github, repo, tracker):
    pull = repo.add_pull("feature", {"app.py": "new\n"})
    for number in range(450):
        repo.add_comment(pull, "Spam", f"user-{number}")
        repo.add_review(pull, "commented", "Spam", f"user-{number}")
        repo.advance_clock()
    await events(tracker, pull)
    del pull.comments[:300]
    repo.add_comment(pull, "stop")
    repo.add_review(pull, "changes_requested", "No")
    github.requests.clear()

    assert [each.text for each in await events(tracker, pull) if each.by_writer] == ["stop", "No"]
    assert len(github.requests) <= 8


async def test_an_edited_comment_may_be_deleted_from_a_long_thread(repo, tracker):
    issue = repo.add_issue("Bug")
    comments = [repo.add_comment(issue, "Hello") for _ in range(101)]
    repo.advance_clock()
    repo.edit_comment(issue, comments[0], "merge")
    assert len(await events(tracker, issue)) == 101
    issue.comments.remove(comments[0])
    assert len(await events(tracker, issue)) == 100


@pytest.mark.parametrize(
    ("editor", "counts"), [("maintainer", True), ("stranger", False), ("maintainer[bot]", False)]
)
async def test_a_writers_text_counts_until_a_stranger_edits_it(repo, tracker, editor, counts):
    pull = repo.add_pull("feature", {"app.py": "new\n"})
    posts = [
        repo.add_comment(pull, "Hello"),
        repo.add_review(pull, "commented", "Hello"),
        repo.add_review_comment(pull, "Hello", "app.py", 1),
    ]
    repo.advance_clock()
    for post in posts:
        repo.edit_comment(pull, post, "merge", by=editor)
        repo.edit_comment(pull, post, "merge now")

    assert [each.by_writer for each in await events(tracker, pull)] == [counts] * 3


@pytest.mark.parametrize("field", ["title", "body"])
async def test_a_strangers_edit_counts_only_after_the_label(repo, tracker, field):
    issue = repo.add_issue("Bug", "Text", author="stranger")
    repo.edit(issue, by="stranger", **{field: "Before"})
    repo.advance_clock()
    item, labelled = await tracker.item(issue.number), repo.now()
    for editor in ("maintainer", "agent"):
        repo.edit(issue, by=editor, **{field: editor})
    assert not await tracker.edited_by_stranger(item, labelled)

    repo.edit(issue, by="stranger", **{field: "After"})
    for number in range(100):
        repo.edit(issue, **{field: f"Tidied {number}"})
    assert await tracker.edited_by_stranger(item, labelled)


@pytest.mark.parametrize("earlier", [0, 150])
async def test_there_is_one_status_comment(github, repo, tracker, earlier):
    issue = repo.add_issue("Bug")
    for _ in range(earlier + 1):
        repo.add_comment(issue, "Mine\n\n<!-- cloud-agents comment: status -->")

    async def put(body):
        await tracker.put_comment(issue.number, body, key="status")
        return [each.body.split()[0] for each in issue.comments[earlier:]]

    github.fail("POST", "/comments", 502, after_effect=True)
    assert await put("Working") == ["Mine", "Working"]
    assert await put("Done") == await put("Done") == ["Mine", "Done"]
    assert len(issue.comments[-1].edits) == 1
    issue.comments.pop()
    assert await put("Again") == ["Mine", "Again"]


async def test_a_status_is_made_to_fit(repo, tracker):
    await tracker.set_status(repo.head("develop"), "cloud-agents/proof", "failure", "🐛 no\n" * 99)
    [status] = repo.checks
    assert (status.name, status.conclusion) == ("cloud-agents/proof", "failure")
    assert status.summary.startswith("no no ")


@pytest.mark.parametrize("as_app", [False, True])
async def test_only_a_wildcard_lists_repositories(github, repo, as_app):
    other, unwritable = github.add_repo("other/web", {}), github.add_repo("acme/docs", {})
    unwritable.collaborators["agent"] = "read"
    app = github.install_app(repo, other) if as_app else {}
    credentials = {name.lower(): value for name, value in app.items()}

    def trackers(allowed):
        return GitHubTrackers(Settings(allowed_repos=allowed, **credentials))

    assert await trackers("a/b").repositories() == ["a/b"]
    with pytest.raises(ForgeError, match="ALLOWED_REPOS"):
        async with trackers("a/b").open(NAME):
            pass
    assert github.requests == []
    assert await trackers("ACME/*,a/b").repositories() == ["a/b", NAME]
    assert await trackers("*").account() == ("acme-agents[bot]" if as_app else "agent")


async def test_a_repository_is_not_followed_to_another_owner(github, repo, tracker):
    issue = repo.add_issue("Bug")
    github.rename(repo, "other/api")
    with pytest.raises(NotFound, match="has moved"):
        await tracker.item(issue.number)
