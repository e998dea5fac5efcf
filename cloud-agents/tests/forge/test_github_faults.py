"""The GitHub forge when GitHub is slow, failing, or rejects a request."""

import asyncio
import subprocess
import sys
import threading

import pytest

from cloud_agents.forge.protocol import ForgeError
from forge.hosts import FILES, NAME, opened, propose
from standins.loopback import Response, free_port


def sent(github, method):
    return [request for request in github.requests if request.method == method]


def test_choosing_a_forge_does_not_import_pygithub():
    code = (
        "import sys; from cloud_agents.factory import Settings, open_forge;"
        "open_forge(Settings()); sys.exit('github' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("after_effect", [True, False], ids=["after", "before"])
async def test_a_502_before_or_after_a_write_leaves_one_of_each(
    github, repo, repository, after_effect
):
    issue = repo.add_issue("Bug")
    repo.commit("fix/issue-1", {"app.py": "fixed\n"})
    for method, path in (
        ("POST", "/pulls$"),
        ("POST", "/reviews$"),
        ("POST", "/comments$"),
        ("PUT", ""),
    ):
        github.fail(method, path, 502, after_effect=after_effect)

    pull = await propose(repository)
    await repository.post_review(pull, approve=True, body="Fine", comments=[])
    await repository.merge(pull)
    await repository.comment_once(issue.number, "Done", key="k")

    [hosted] = repo.pulls.values()
    assert pull.url == f"{github.url}/acme/api/pull/2"
    assert (len(hosted.reviews), len(issue.comments), hosted.merged) == (1, 1, True)
    assert len(sent(github, "PUT")) == (1 if after_effect else 2)


async def test_a_write_is_not_repeated_when_its_effect_cannot_be_seen(github, repo, repository):
    issue = repo.add_issue("Bug")

    def go_down():
        github.fail("GET", "", 503, times=99)
        return Response(b"<html>Bad gateway</html>", 502)

    github.on("POST", "/comments$", go_down, after_effect=True)
    with pytest.raises(ForgeError, match="whether it took effect could not be seen"):
        await repository.comment_once(issue.number, "Done", key="k")
    assert len(sent(github, "POST")) == len(issue.comments) == 1


async def test_a_read_is_tried_four_times(github, repository, pull):
    github.fail("GET", "/pulls/1$", 503, times=3)
    assert (await repository.pull_request(1)).number == 1
    github.fail("GET", "/pulls/1$", 503, times=4)
    with pytest.raises(ForgeError, match=r"answered 503 .* 4 times"):
        await repository.pull_request(1)


async def test_an_address_that_is_not_the_api_is_named(github, repo):
    github.on("GET", "", lambda: Response(b"<html>", headers={"Content-Type": "text/html"}))
    for url in (github.url, f"http://127.0.0.1:{free_port()}"):
        with pytest.raises(ForgeError, match="GITHUB_API_URL"):
            async with opened(github_api_url=url):
                pass


async def test_a_short_rate_limit_is_waited_out(github, repository, pull):
    github.limit_rate(0, reset_in=1)
    assert (await repository.pull_request(1)).number == 1
    assert [request.response.status for request in github.requests[-2:]] == [403, 200]


async def test_a_long_rate_limit_fails_at_once_with_the_way_out(github, repo):
    github.limit_rate(0, reset_in=1790)
    with pytest.raises(ForgeError, match=r"another 30 min.*set GITHUB_TOKEN"):
        async with opened(github_token=None):
            pass
    assert len(github.requests) == 1


async def test_waits_for_secondary_limits_add_up_to_the_wait_budget(github, repo):
    github.fail("GET", "", 429, times=99, headers={"Retry-After": "1"})
    with pytest.raises(ForgeError, match="GITHUB_RATE_LIMIT_WAIT_SECONDS"):
        async with opened(github_rate_limit_wait_seconds=1):
            pass
    assert len(github.requests) == 2


async def test_calls_made_at_once_each_get_their_own_answer(repo, repository):
    titles = [repo.add_issue(f"Bug {number}").title for number in range(1, 101)]
    issues = await asyncio.gather(*(repository.issue(number) for number in range(1, 101)))
    assert [issue.title for issue in issues] == titles


async def test_a_cancel_neither_waits_for_github_nor_sends_what_was_queued(
    github, repo, repository
):
    issue, arrived, release = repo.add_issue("Bug"), threading.Event(), threading.Event()
    github.on("GET", "/issues/1$", lambda: (arrived.set(), release.wait(60)), times=1)
    held = asyncio.create_task(repository.issue(1))
    await asyncio.to_thread(arrived.wait, 60)
    queued = asyncio.create_task(repository.close_issue(1))
    await asyncio.sleep(0)

    for task in (held, queued):
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    assert not hasattr(github.requests[-1], "response")
    release.set()
    assert (await repository.issue(issue.number)).open


async def test_refusals_name_the_cause_and_the_way_out(github, repo):
    github.add_repo("acme/secret", FILES, private=True)
    reader = github.add_token(github.login, lacks={"issues:write"})
    repo.add_issue("Bug")
    for name, token, message in (
        (NAME, "expired-token", "GitHub rejected GITHUB_TOKEN .*set a new one"),
        ("acme/secret", None, "private; if so, set GITHUB_TOKEN"),
        ("acme/secret", github.add_token("stranger"), "private; if so, give GITHUB_TOKEN"),
        (NAME, None, "set GITHUB_TOKEN to a token with Issues: write on acme/api"),
        (NAME, reader, "GITHUB_TOKEN needs Issues: write on acme/api"),
    ):
        with pytest.raises(ForgeError, match=message):
            async with opened(name, github_token=token) as repository:
                await repository.close_issue(1)


async def test_a_renamed_repository_is_written_to_under_its_new_name(github, repo):
    issue = repo.add_issue("Bug")
    github.rename(repo, "other/service")
    async with opened() as repository:
        await repository.close_issue(issue.number)
    assert (repository.name, issue.state) == ("other/service", "closed")

    with pytest.raises(ForgeError, match="moved to other/service, which is not in ALLOWED_REPOS"):
        async with opened(allowed_repos="acme/*"):
            pass


async def test_a_repository_that_is_not_allowed_costs_no_request(github, repo):
    with pytest.raises(ForgeError, match="ALLOWED_REPOS"):
        async with opened(allowed_repos="other/*"):
            pass
    assert github.requests == []
