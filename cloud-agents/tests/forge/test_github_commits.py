"""A commit's checks, changes and files on GitHub."""

from cloud_agents.forge.records import Check
from forge.hosts import opened
from standins.loopback import Response


async def test_checks_are_runs_and_statuses_without_those_superseded(repo, repository, pull):
    for name, conclusion, status in (
        ("lint", "cancelled", False),
        ("lint", "skipped", False),
        ("test", "failure", False),
        ("test", "success", False),
        ("build", None, False),
        ("deploy", "error", True),
        ("deploy", "success", True),
        ("scan", "error", True),
    ):
        repo.add_check("feature", name, conclusion, summary="Why", status=status)

    checks = await repository.checks(pull.head_sha)

    assert sorted(f"{check.name} {check.state}" for check in checks) == [
        *("build pending", "deploy passed", "lint passed"),
        *("scan failed", "test failed", "test passed"),
    ]
    assert Check("test", "failed", "Why") in checks


async def test_a_public_fork_is_read_with_no_token_in_five_api_requests(github, repo):
    repo.add_pull("feature", {"app.py": "theirs\n"}, fork=True)
    async with opened(github_token=None) as repository:
        pull = await repository.pull_request(1)
        changes = await repository.changes(pull)
        head, base = [
            await repository.snapshot(sha, max_bytes=1000)
            for sha in (changes.head_sha, changes.merge_base)
        ]
    assert pull.from_fork
    assert (head.files["app.py"], base.files["app.py"]) == (b"theirs\n", b"one\ntwo\nthree\n")
    assert sum(request.path.startswith("/repos/") for request in github.requests) == 5


async def test_a_push_in_mid_review_does_not_change_a_small_list(repo, repository, pull):
    repo.commit("feature", {"late.py": "late\n"})
    changes = await repository.changes(pull)
    assert (changes.head_sha, [file.path for file in changes.files]) == (pull.head_sha, ["app.py"])


async def test_a_push_between_pages_gives_the_whole_list_at_the_new_head(github, repo, repository):
    repo.add_pull("feature", {f"f{number:03}.py": f"{number}\n" for number in range(301)})
    pull = await repository.pull_request(1)
    github.on("GET", "/files$", lambda: repo.commit("feature", {"a.py": "a\n"}), True, times=1)

    changes = await repository.changes(pull)

    assert changes.head_sha == repo.head("feature") != pull.head_sha
    assert len({file.path for file in changes.files}) == len(changes.files) == 302


async def test_files_past_three_thousand_are_counted(repo, repository):
    repo.add_pull("feature", {f"f{number}.py": "x\n" for number in range(3005)})
    changes = await repository.changes(await repository.pull_request(1))
    assert (len(changes.files), changes.unlisted) == (3000, 5)


async def test_the_archives_host_gets_no_token_and_a_broken_download_is_retried(
    github, repository, pull
):
    github.on("GET", "legacy.tar.gz", lambda: Response(b"\x1f\x8b\x08\0cut short"), times=1)
    snapshot = await repository.snapshot(pull.head_sha, max_bytes=1000)
    downloads = [request for request in github.requests if "legacy.tar.gz" in request.path]
    assert snapshot.complete
    assert [request.headers["Authorization"] for request in downloads] == [None, None]


async def test_an_archive_that_unpacks_to_far_more_than_the_cap_is_abandoned(repo, repository):
    sha = repo.commit("develop", {"big.bin": bytes(12 * 2**20), "last.txt": "unreached"})
    snapshot = await repository.snapshot(sha, max_bytes=1000)
    assert (list(snapshot.files), snapshot.complete) == (["app.py"], False)
