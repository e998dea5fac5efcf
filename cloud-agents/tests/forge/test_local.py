"""The local forge, in a repository that someone is working in."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from cloud_agents.factory import open_forge
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.forge.protocol import ForgeError, MergeRefused, NotFound
from cloud_agents.settings import Settings
from forge.hosts import NAME, LocalHost, propose
from repos import git, write_files

BRANCH = "fix/issue-1"
ITEMS = "refs/cloud-agents/items"


@pytest.fixture
def host(tmp_path):
    return LocalHost(tmp_path / "shop")


@pytest.fixture
def repository(host):
    return LocalRepository(NAME, host.path)


@pytest.fixture
async def pull(host, repository):
    host.commit(BRANCH, {"app.py": "fixed\n", "new.py": "new\n"})
    return await propose(repository)


def store(host, number, item):
    (host.path.parent / "item.json").write_text(json.dumps(item))
    blob = git(host.path, "hash-object", "-w", "../item.json")
    git(host.path, "update-ref", f"{ITEMS}/{number}", blob)


def stored(host, number):
    return json.loads(git(host.path, "cat-file", "blob", f"{ITEMS}/{number}"))


async def test_the_same_text_gives_the_same_issue(repository):
    texts = [("Bug", "버그\r\n"), ("Bug", "other"), ("Bug", "버그\r\n")]
    assert [(await repository.open_issue(*text)).number for text in texts] == [1, 2, 1]


async def test_processes_that_write_at_once_lose_and_repeat_nothing(host, repository):
    code = """
import asyncio, sys
from cloud_agents.forge.local.forge import LocalRepository
async def main(path, me):
    repository = LocalRepository("acme/api", path)
    for n in range(4):
        shared = await repository.open_issue("Shared", "")
        await repository.open_issue(f"{me} {n}", "")
        await repository.comment_once(shared.number, f"{me} {n}", key=f"{me} {n}")
        await repository.comment_once(shared.number, f"all {n}", key=f"all {n}")
print(flush=True); input()
asyncio.run(main(*sys.argv[1:]))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-c", code, host.path, me], **pipes) for me in "abc"
    ]
    for writer in writers:
        writer.stdout.readline()
    await asyncio.gather(*(asyncio.to_thread(writer.communicate, b"\n") for writer in writers))

    own = [f"{me} {n}" for me in "abc" for n in range(4)]
    assert sorted([(await repository.issue(n)).title for n in range(2, 14)]) == own
    comments = [comment.body for comment in await repository.comments(1)]
    assert sorted(comments) == sorted(own + [f"all {n}" for n in range(4)])


async def test_proposing_and_reviewing_leave_work_in_progress_alone(host, repository, pull):
    write_files(host.path, {"app.py": "staged\n"})
    git(host.path, "add", "app.py")
    write_files(host.path, {"app.py": "unstaged\n"})
    index = (host.path / ".git/index").read_bytes()

    await propose(repository, title="Again")
    await repository.changes(await repository.pull_request_for(BRANCH, "develop"))
    snapshot = await repository.snapshot(pull.base_sha, max_bytes=1000)
    await repository.post_review(pull, approve=True, body="Fine", comments=[])

    assert snapshot.files["app.py"] == b"one\ntwo\nthree\n"
    assert (host.path / ".git/index").read_bytes() == index
    assert (host.path / "app.py").read_text() == "unstaged\n"


async def test_a_merge_updates_a_clean_work_tree(host, repository, pull):
    write_files(host.path, {"notes.txt": "untracked\n"})
    await repository.merge(pull)
    assert (host.path / "app.py").read_text() == "fixed\n"
    assert git(host.path, "status", "--porcelain") == "?? notes.txt"


@pytest.mark.parametrize(
    ("mine", "reason"),
    [("docs/guide.md", "uncommitted changes"), ("new.py", "would be overwritten")],
)
async def test_a_merge_is_refused_over_unsaved_work(host, repository, pull, mine, reason):
    write_files(host.path, {mine: "mine\n", ".git/info/exclude": "new.py\n"})

    with pytest.raises(MergeRefused, match=reason):
        await repository.merge(pull)

    assert (host.path / mine).read_text() == "mine\n"
    assert await repository.pull_request(pull.number) == pull


async def test_a_merge_into_a_branch_that_is_not_checked_out_moves_only_it(host, repository, pull):
    git(host.path, "switch", "--quiet", "--create", "elsewhere")
    write_files(host.path, {"app.py": "mine\n"})
    await repository.merge(pull)
    assert git(host.path, "show", "develop:app.py") == "fixed"
    assert (host.path / "app.py").read_text() == "mine\n"


async def test_a_bare_repository_merges(host, tmp_path):
    host.commit(BRANCH, {"app.py": "fixed\n"})
    git(tmp_path, "clone", "--quiet", "--bare", host.path, "bare.git")
    async with open_forge(Settings(local_repos=f"{NAME}={tmp_path}/bare.git")).open(NAME) as bare:
        await bare.merge(await propose(bare))
    assert git(tmp_path / "bare.git", "show", "develop:app.py") == "fixed"


async def test_merges_made_at_once_each_land_once(host, repository, pull):
    host.commit("second", {"second.py": "2\n"})
    pulls = [pull, pull, await propose(repository, "second", title="Second")]
    await asyncio.gather(*map(repository.merge, pulls))
    subjects = git(host.path, "log", "--format=%s").splitlines()
    assert sorted(subjects) == ["Fix it (#1)", "Second (#2)", "Start"]
    assert git(host.path, "status", "--porcelain") == ""


async def test_a_merge_that_a_crash_left_unrecorded_is_not_made_again(host, repository, pull):
    await repository.merge(pull)
    item = stored(host, 1) | {"open": True}
    del item["pull"]["merged"]
    store(host, 1, item)

    assert (await repository.pull_request(1)).state == "merged"
    await repository.merge(pull)
    assert git(host.path, "rev-list", "--count", "develop") == "2"


async def test_a_branch_merged_by_hand_is_merged_and_its_next_change_is_new(host, repository, pull):
    git(host.path, "merge", "--quiet", BRANCH)
    assert (await repository.pull_request(1)).state == "merged"
    host.commit(BRANCH, {"app.py": "again\n"})
    assert (await repository.pull_request(1)).state == "merged"
    assert (await propose(repository)).number == 2


async def test_a_deleted_branch_closes_its_pull_request(host, repository, pull):
    git(host.path, "branch", "--delete", "--force", BRANCH)
    assert (await repository.pull_request(1)).state == "closed"


async def test_any_revision_can_be_reviewed(host, repository):
    head = host.commit("feature", {"app.py": "new\n"})
    git(host.path, "switch", "--quiet", "feature")
    pulls = [
        await repository.pull_request_for(name, "develop") for name in ("HEAD", "feature", head)
    ]

    assert [(pull.number, pull.head_sha) for pull in pulls] == [(1, head), (1, head), (2, head)]
    assert (await repository.pull_request_for("develop", "develop")).state == "open"
    for wrong in ("nope", "--all"):
        with pytest.raises(NotFound, match=f"no branch or commit named {wrong}"):
            await repository.pull_request_for("HEAD", wrong)


async def test_a_file_that_became_a_symlink_shifts_no_other_patch(host, repository):
    git(host.path, "switch", "--quiet", "--create", BRANCH)
    (host.path / "app.py").unlink()
    (host.path / "app.py").symlink_to("z.py")
    head = host.commit(BRANCH, {"z.py": "last\n"})

    changes = await repository.changes(await propose(repository))

    assert (changes.files[1].path, changes.files[1].patch) == ("z.py", "@@ -0,0 +1 @@\n+last")
    assert await repository.read_file(head, "app.py") == b"last\n"


async def test_fixes_start_from_the_branch_checked_out_unless_it_is_a_fix(host, pull):
    defaults = []
    for target in (["--create", "feature"], [BRANCH], ["--detach"]):
        git(host.path, "switch", "--quiet", *target)
        async with open_forge(host.settings()).open(NAME) as repository:
            defaults.append((await repository.remote()).default_branch)
    assert defaults == ["feature", "develop", "develop"]


async def test_a_name_is_never_a_path_and_a_path_must_be_a_repository(host, tmp_path):
    pairs = f"a/missing={tmp_path}/missing, a/plain={tmp_path}, a/inner={host.path}/docs"
    forge = open_forge(Settings(local_repos=pairs))
    for name, message in (
        (str(host.path), "not in LOCAL_REPOS"),
        ("a/missing", "not a git repository"),
        ("a/plain", "not a git repository"),
        ("a/inner", "name its top folder"),
    ):
        assert message in (await forge.access(name)).problem


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")
async def test_another_users_repository_is_refused_with_advice_that_works(host, repository):
    os.chown(host.path, 12345, 12345)
    with pytest.raises(NotFound, match="run as the repository's owner") as refusal:
        await repository.require_git()
    assert "safe.directory" not in str(refusal.value)


async def test_version_1_is_read_and_fields_of_later_releases_survive(host, repository):
    head, base = host.commit(BRANCH, {"app.py": "x\n"}), git(host.path, "rev-parse", "develop")
    note = {"body": "Here", "path": "app.py", "line": 1}
    pull = {"head": f"refs/heads/{BRANCH}", "base": "refs/heads/develop", "draft": True}
    pull |= {"head_sha": head, "base_sha": base, "squashes": []}
    pull |= {"reviews": [{"approve": False, "commit": head, "body": "No", "comments": [note]}]}
    item = {"version": 1, "number": 7, "title": "T", "body": "B", "open": True, "pull": pull}
    store(host, 7, item | {"comments": [{"body": "Hi", "key": "a"}], "labels": ["later"]})

    await repository.comment_once(7, "More", key="b")
    git(host.path, "gc", "--quiet", "--prune=now")

    assert (await repository.pull_request(7)).draft
    assert [review.state for review in await repository.reviews(7)] == ["changes_requested"]
    assert [comment.body for comment in await repository.comments(7)] == ["Hi", "More"]
    assert stored(host, 7)["labels"] == ["later"]


@pytest.mark.parametrize(
    ("item", "message"), [({"version": 2}, "newer release"), ([], "damaged: remove it")]
)
async def test_an_item_that_cannot_be_read_is_refused_untouched(host, repository, item, message):
    store(host, 1, item)
    with pytest.raises(ForgeError, match=message):
        await repository.close_issue(1)
    assert stored(host, 1) == item
