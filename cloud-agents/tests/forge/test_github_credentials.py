"""Tokens, Apps and their settings."""

import pytest

from cloud_agents.factory import open_forge
from cloud_agents.forge.protocol import ForgeError, NotFound
from cloud_agents.settings import Settings
from forge.hosts import NAME, opened


async def test_access_knows_a_token_that_cannot_push(github, repo):
    token = github.add_token(github.login, lacks={"contents:write"})
    github.limit_rate(50)
    access = await open_forge(Settings(github_token=token)).access(NAME)
    assert (access.account, access.can_read, access.can_push) == ("agent", True, False)
    assert (access.requests_left, "Contents: write" in access.problem) == (48, True)


async def test_an_apps_token_is_shared_by_tasks_redacted_and_replaced(github, repo, monkeypatch):
    for name, value in github.install_app(repo).items():
        monkeypatch.setenv(name, value.replace("\n", "\\n"))
    settings, issue = Settings(), repo.add_issue("Bug")
    forge = open_forge(settings)

    async def task():
        async with forge.open(NAME) as repository:
            await repository.comment_once(issue.number, "Done", key="k")
            return (await repository.remote()).token

    first = await task()
    assert await task() == first
    github.accounts.pop(first)
    second = await task()

    assert settings.redactor(f"{first} {second}") == "[REDACTED] [REDACTED]"
    assert github.accounts[second].only == NAME
    assert [comment.author for comment in issue.comments] == ["acme-agents[bot]"]
    access = await forge.access(NAME)
    assert (access.account, access.can_push) == ("acme-agents[bot]", True)


async def test_an_apps_token_near_expiry_is_not_given_to_git(github, repo):
    github.app_token_seconds = 60
    app = {name.lower(): value for name, value in github.install_app(repo).items()}
    async with opened(**app) as repository:
        assert (await repository.remote()).token != (await repository.remote()).token


async def test_an_app_that_is_set_up_wrongly_says_how(github, repo):
    app = {name.lower(): value for name, value in github.install_app().items()}
    for wrong, error, message in (
        ({}, NotFound, "not installed on acme/api"),
        ({"github_app_id": "2"}, ForgeError, "check GITHUB_APP_ID"),
        ({"github_app_private_key": "/keys/app.pem"}, ForgeError, "not to its path"),
    ):
        with pytest.raises(error, match=message):
            async with opened(**app | wrong):
                pass


async def test_a_token_and_url_work_as_people_paste_them(github, repo):
    settings = Settings(github_token=f" {github.token}\r\n", github_api_url=f"{github.url}/")
    assert (await open_forge(settings).access()).account == "agent"
    assert (await open_forge(Settings(github_token="")).access()).account is None


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"github_token": "Bearer abc"}, "the token alone"),
        ({"github_api_url": "api.github.com"}, "must be a URL"),
        ({"github_app_id": "1"}, "GITHUB_APP_PRIVATE_KEY"),
        ({"allowed_repos": "acme"}, "matches no repository"),
        ({"local_repos": "/srv/shop"}, "owner/name=PATH"),
    ],
)
def test_a_wrong_setting_is_explained(wrong, message):
    with pytest.raises(ValueError, match=message):
        Settings(**wrong)
