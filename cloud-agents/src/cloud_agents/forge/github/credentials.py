"""Authentication with GitHub: anonymous, a token, or an App."""

import asyncio
import time
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import jwt
from github import Auth

from cloud_agents.forge.github.api import (
    GitHubApi,
    GitHubCredentials,
    RequestRejected,
    ResourceNotFound,
)
from cloud_agents.forge.protocol import ForgeError, NotFound
from cloud_agents.settings.groups import ForgeSettings

# A token that is handed to git must outlast the push.
_RENEW_BEFORE_SECONDS = 600


@dataclass(frozen=True)
class _InstallationToken:
    token: str = field(repr=False)
    expires_at: float
    account: str


TokenCache = dict[str, _InstallationToken]
"""An App's tokens by repository, shared between tasks until they are close to expiry."""


def credentials_for(
    settings: ForgeSettings, repo_name: str | None, tokens: TokenCache
) -> GitHubCredentials:
    if not (settings.github_app_id and settings.github_app_private_key):
        return _FixedToken(
            settings.github_token.get_secret_value() if settings.github_token else None
        )
    app = _App(settings.github_app_id, settings.github_app_private_key.get_secret_value())
    return _Installation(settings, app, repo_name, tokens) if repo_name else app


def listing_credentials(
    settings: ForgeSettings, installation: Any, tokens: TokenCache
) -> GitHubCredentials:
    """The App on all of an installation's repositories, able only to read their metadata."""
    assert settings.github_app_id
    assert settings.github_app_private_key
    app = _App(settings.github_app_id, settings.github_app_private_key.get_secret_value())
    return _Listing(settings, app, installation, tokens)


class _FixedToken:
    name = "GITHUB_TOKEN"
    renewal = "it is mistyped, expired or revoked; set a new one"

    def __init__(self, token: str | None) -> None:
        self._token = token
        self.is_app = (token or "").startswith("ghs_")  # an installation's, such as a workflow's

    async def token(self) -> str | None:
        return self._token

    def discard_token(self) -> bool:
        return False

    async def account(self, api: GitHubApi) -> str | None:
        if not self._token:
            return None
        try:
            user = await api.get("/user", needs="no permission")
        except RequestRejected as error:
            if error.status != 403:
                raise
            # An installation's token, such as a workflow's, has no user, but GraphQL names its bot.
            user = (await api.graphql("query { viewer { login } }", needs="no permission"))[
                "viewer"
            ]
        return str(user["login"])


class _App:
    """The App itself, which may only ask about itself and mint tokens."""

    name = "the GitHub App"
    is_app = True
    renewal = "check GITHUB_APP_ID, GITHUB_APP_PRIVATE_KEY and this machine's clock"

    def __init__(self, app_id: str, private_key: str) -> None:
        # A key on one line of a settings file has `\n` for its line breaks.
        self._auth = Auth.AppAuth(app_id, private_key.replace("\\n", "\n"))

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(self._auth.create_jwt)
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError) as error:
            raise ForgeError(
                "GITHUB_APP_PRIVATE_KEY is not an RSA private key: "
                "set it to the text of the App's .pem file, not to its path"
            ) from error

    def discard_token(self) -> bool:
        return False

    async def account(self, api: GitHubApi) -> str:
        return f"{(await api.get('/app', needs='no permission'))['slug']}[bot]"


class _Installation:
    """The App on one repository, with tokens limited to that repository."""

    name = _App.name
    is_app = True
    renewal = "it may have been suspended or uninstalled; check its installation"

    def __init__(
        self, settings: ForgeSettings, app: _App, repo_name: str, tokens: TokenCache
    ) -> None:
        self._settings = settings
        self._app = app
        self._repo_name = repo_name
        self._tokens = tokens
        self._minting = asyncio.Lock()

    async def token(self) -> str:
        return (await self._current()).token

    def discard_token(self) -> bool:
        self._tokens.pop(self._repo_name.lower(), None)
        return True

    async def account(self, api: GitHubApi) -> str:
        return (await self._current()).account

    async def _current(self) -> _InstallationToken:
        key = self._repo_name.lower()
        async with self._minting:
            minted = self._tokens.get(key)
            if not minted or minted.expires_at - time.time() < _RENEW_BEFORE_SECONDS:
                minted = self._tokens[key] = await self._mint()
            return minted

    async def _mint(self) -> _InstallationToken:
        with closing(GitHubApi(self._settings, self._app, self._repo_name)) as api:
            installation = await self._find(api)
            response = await api.send_idempotent(
                "POST",
                f"/app/installations/{installation['id']}/access_tokens",
                needs="an installation",
                body=self._scope(),
            )
        expires_at = datetime.fromisoformat(response.json["expires_at"]).timestamp()
        self._settings.redactor.learn(response.json["token"], expires_at=expires_at)
        return _InstallationToken(
            response.json["token"], expires_at, f"{installation['app_slug']}[bot]"
        )

    def _scope(self) -> object:
        return {"repositories": [self._repo_name.partition("/")[2]]}

    async def _find(self, api: GitHubApi) -> Any:
        try:
            return await api.get(f"/repos/{self._repo_name}/installation", needs="an installation")
        except ResourceNotFound as error:
            raise NotFound(
                f"The GitHub App is not installed on {self._repo_name}, or there is no such "
                "repository: install it from the App's settings page"
            ) from error


class _Listing(_Installation):
    def __init__(
        self, settings: ForgeSettings, app: _App, installation: Any, tokens: TokenCache
    ) -> None:
        super().__init__(settings, app, f"installation {installation['id']}", tokens)
        self._installation = installation

    def _scope(self) -> object:
        return {"permissions": {"metadata": "read"}}

    async def _find(self, api: GitHubApi) -> Any:
        return self._installation
