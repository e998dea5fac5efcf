"""What every forge does."""

import asyncio

import pytest

from cloud_agents.factory import open_forge
from cloud_agents.forge.git import Git
from cloud_agents.forge.protocol import ForgeError, MergeRefused, NotFound
from cloud_agents.forge.records import InlineComment
from forge.hosts import FILES, NAME, GiteaHost, GitHubHost, LocalHost, propose
from programs import needs

BRANCH = "fix/issue-1"


@pytest.fixture(
    params=["github", "local", pytest.param("gitea", marks=[pytest.mark.slow, needs("gitea")])]
)
def host(request, tmp_path):
    if request.param == "github":
        return GitHubHost(request.getfixturevalue("github"))
    if request.param == "gitea":
        return GiteaHost(request.getfixturevalue("gitea"))
    return LocalHost(tmp_path / "my shop")


@pytest.fixture
async def repository(host):
    async with open_forge(host.settings()).open(NAME) as repository:
        yield repository


@pytest.fixture
async def pull(host, repository):
    host.commit(BRANCH, {"app.py": "one\n2\nthree\n"})
    return await propose(repository)


async def test_a_branch_pushed_to_the_remote_becomes_a_pull_request(repository, tmp_path):
    remote = await repository.remote()
    await Git(tmp_path).run("clone", remote.url, "clone", remote=remote)
    clone = Git(tmp_path / "clone")
    await clone.run("commit", "--allow-empty", "--message", "Fix")
    await clone.run("push", remote.url, f"HEAD:refs/heads/{BRANCH}", remote=remote)
    title = "-결제 $(id) `x` 🎉"

    pull = await propose(repository, base=remote.default_branch, title=title)

    assert (pull.title, pull.base_branch, pull.head_branch) == (title, "develop", BRANCH)
    assert (pull.state, pull.from_fork) == ("open", False)
    assert pull.head_sha == await clone.text("rev-parse", "HEAD")


async def test_proposing_again_updates_the_one_pull_request(host, repository, pull):
    head = host.commit(BRANCH, {"more.py": "more\n"})

    for draft in (True, False):
        again = await propose(repository, title="Better", body="New", draft=draft)
        for seen in (again, await repository.find_pull_request(BRANCH)):
            assert (seen.number, seen.head_sha) == (pull.number, head)
            assert (seen.title, seen.body, seen.draft) == ("Better", "New", draft)
    assert await repository.find_pull_request("other") is None


async def test_proposals_made_at_once_give_one_pull_request(host, repository):
    host.commit(BRANCH, {"app.py": "new\n"})
    pulls = await asyncio.gather(*(propose(repository) for _ in range(4)))
    assert {pull.number for pull in pulls} == {1}


async def test_an_issue_is_commented_on_once_for_each_key_and_closed(host, repository):
    number = await host.add_issue("Bug", "It breaks")
    for key in ("a", "a", "b -->"):
        await repository.comment_once(number, f"Note {key[0]}", key=key)
    await repository.close_issue(number)
    await repository.close_issue(number)

    issue, comments = await repository.issue(number), await repository.comments(number)
    assert (issue.title, issue.body, issue.open) == ("Bug", "It breaks", False)
    assert [(c.body[:6], c.trusted) for c in comments] == [("Note a", True), ("Note b", True)]


async def test_issues_and_pull_requests_are_not_confused(host, repository, pull):
    number = await host.add_issue("Bug", "")
    with pytest.raises(NotFound, match="is a pull request"):
        await repository.issue(pull.number)
    for wrong in (number, 99):
        with pytest.raises(NotFound, match=f"#{wrong}"):
            await repository.pull_request(wrong)


async def test_a_review_is_posted_once_and_a_changed_verdict_again(repository, pull):
    inline = [InlineComment("app.py", 2, "Spell it", start_line=1)]
    for body, comments in (("No", inline), ("No", inline), ("Yes", []), ("No", [])):
        await repository.post_review(pull, approve=body == "Yes", body=body, comments=comments)

    reviews = await repository.reviews(pull.number)
    assert [review.body for review in reviews] == ["No", "Yes", "No"]
    assert {(review.commit, review.trusted) for review in reviews} == {(pull.head_sha, True)}
    [thread] = await repository.review_threads(pull.number)
    assert (thread.path, thread.line, thread.outdated) == ("app.py", 2, False)

    for _ in range(2):
        await repository.reply_once(pull.number, thread.id, "Done", key="a key")
    [thread] = await repository.review_threads(pull.number)
    assert [(c.body[:4], c.key) for c in thread.comments] == [("Spel", None), ("Done", "a key")]


async def test_a_merge_is_one_commit_that_closes_the_issue_it_fixes(host, repository):
    number = await host.add_issue("Bug", "")
    host.commit(BRANCH, {"app.py": "first\n"})
    host.commit(BRANCH, {"app.py": "second\n"})
    pull = await propose(repository, body=f"Fixes #{number}, and fixes #99")
    base = host.commit("develop", {"other.py": "moved on\n"})

    await repository.merge(pull)
    await repository.merge(pull)

    assert host.git("log", "--format=%s %P", f"{base}..develop") == f"Fix it (#2) {base}"
    assert host.git("show", "develop:app.py", "develop:other.py") == "second\nmoved on"
    assert (await repository.pull_request(pull.number)).state == "merged"
    assert not (await repository.issue(number)).open
    assert await repository.find_pull_request(BRANCH) is None


@pytest.mark.parametrize("pushed_to", [BRANCH, "develop"], ids=["moved head", "conflict"])
async def test_a_merge_is_refused_after_a_push_to_the_head_or_a_conflicting_base(
    host, repository, pull, pushed_to
):
    host.commit(pushed_to, {"app.py": "one\nTWO\nthree\n"})
    before = host.git("rev-parse", "develop")

    with pytest.raises(MergeRefused):
        await repository.merge(pull)

    assert host.git("rev-parse", "develop") == before
    assert (await repository.pull_request(pull.number)).mergeable is (pushed_to == BRANCH)


async def test_changes_are_those_since_the_merge_base(host, repository):
    long = "".join(f"line {n}\n" for n in range(20))
    start = host.commit("develop", {"old name.py": long})
    files = {
        "app.py": "one\ndiff --git a/x b/x\nthree\n",
        "docs/guide.md": None,
        "logo.png": b"\x89PNG\0",
        "old name.py": None,
        '새 "이름".py': long + "end\n",
    }
    head = host.commit(BRANCH, files)
    host.commit("develop", {"unrelated.py": "x\n"})

    changes = await repository.changes(await propose(repository))

    assert (changes.head_sha, changes.merge_base, changes.unlisted) == (head, start, 0)
    assert [(f.path, f.status, f.previous_path, f.changed_lines) for f in changes.files] == [
        ("app.py", "modified", None, 2),
        ("docs/guide.md", "removed", None, 1),
        ("logo.png", "added", None, 0),
        ('새 "이름".py', "renamed", "old name.py", 1),
    ]
    assert changes.files[0].patch == "@@ -1,3 +1,3 @@\n one\n-two\n+diff --git a/x b/x\n three"
    assert changes.files[2].patch is None


async def test_a_snapshot_holds_what_fits_and_says_if_that_is_all(host, repository):
    sha = host.commit("develop", {"big.txt": "x" * 5000, "한글.txt": ""})
    small = {path: text.encode() for path, text in FILES.items()} | {"한글.txt": b""}

    whole = await repository.snapshot(sha, max_bytes=10_000)
    capped = await repository.snapshot(sha, max_bytes=1000)

    assert (whole.files, whole.complete) == (small | {"big.txt": b"x" * 5000}, True)
    assert (capped.files, capped.complete) == (small, False)


async def test_a_listing_has_what_an_archive_hides(host, repository):
    sha = host.commit("develop", {".gitattributes": "* export-ignore\n"})
    listing = await repository.listing(sha)
    paths = [*FILES, ".gitattributes"]
    assert listing.ids == {path: host.git("rev-parse", f"{sha}:{path}") for path in paths}
    assert listing.complete


async def test_a_file_is_read_byte_for_byte_whatever_its_name_or_size(host, repository):
    files = {"a b/#1?%41*.txt": b"\xff\r\n", "large.bin": bytes(2**20 + 1), "empty": b""}
    sha = host.commit("develop", files)

    assert {path: await repository.read_file(sha, path) for path in files} == files
    for path in ("missing", "docs", "", "/app.py", "../api/app.py", "docs/../app.py", "*.py"):
        assert await repository.read_file(sha, path) is None


async def test_allowed_repos_ignores_case_and_refuses_the_rest(host):
    async with open_forge(host.settings(allowed_repos="x/y, ACME/*")).open("Acme/API") as opened:
        assert opened.name == NAME
    with pytest.raises(ForgeError, match="acme/api is not in ALLOWED_REPOS"):
        async with open_forge(host.settings(allowed_repos="acme/web")).open(NAME):
            pass


async def test_access_tells_what_can_be_done_with_a_repository(host):
    forge = open_forge(host.settings())
    anywhere, here, nowhere = [await forge.access(name) for name in (None, NAME, "acme/none")]

    assert (anywhere.account, anywhere.can_read) == (here.account, None)
    assert (here.can_read, here.can_push, here.problem) == (True, True, None)
    assert not nowhere.can_read
    assert "acme/none" in nowhere.problem


async def test_an_issue_is_opened_once_for_a_label_and_a_comment_is_deleted_by_key(
    host, repository
):
    await host.add_issue("Another", "")
    first, again = [await repository.open_issue_once(t, "B", label="list") for t in ("A", "Z")]
    for key in ("one", "two"):
        await repository.comment_once(first.number, key, key=key)
    for _ in range(2):
        await repository.delete_comment(first.number, key="one")
    await repository.close_issue(first.number)

    assert first == again
    assert [comment.key for comment in await repository.comments(first.number)] == ["two"]
    assert await repository.labelled_issues("list") == []
    assert len(await repository.labelled_issues("list", closed_too=True)) == 1


async def test_a_snapshot_passes_over_images_and_can_be_narrowed_to_a_text(host, repository):
    sha = host.commit(BRANCH, {"a.png": "x" * 90, "b.json": "y" * 90, "z.py": "two = 2\n"})

    snapshot = await repository.snapshot(sha, max_bytes=100)
    narrowed = await repository.snapshot(sha, max_bytes=100, containing=b"two")

    assert (snapshot.left_out, snapshot.complete) == ({"a.png", "b.json"}, False)
    assert (set(narrowed.files), narrowed.complete) == ({"app.py", "z.py"}, True)
