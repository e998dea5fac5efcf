"""Who we are on GitHub: nobody, a token's owner, or an App."""

import asyncio
import time
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import jwt
from github import Auth

from cloud_agents.forge.github.api import Api, Credentials, Missing, Refused
from cloud_agents.forge.protocol import ForgeError, NotFound
from cloud_agents.settings import Settings

# A token that is handed to git must outlast the push.
_RENEW_BEFORE_SECONDS = 600


@dataclass(frozen=True)
class _Minted:
    token: str = field(repr=False)
    expires_at: float
    account: str


@dataclass
class AppMemory:
    """An App's tokens by repository, which tasks share until they near their end."""

    tokens: dict[str, _Minted] = field(default_factory=dict)


def credentials_for(settings: Settings, repo_name: str | None, memory: AppMemory) -> Credentials:
    if not (settings.github_app_id and settings.github_app_private_key):
        return _Token(settings.github_token.get_secret_value() if settings.github_token else None)
    app = _App(settings.github_app_id, settings.github_app_private_key.get_secret_value())
    return _Installation(settings, app, repo_name, memory) if repo_name else app


class _Token:
    name = "GITHUB_TOKEN"
    renewal = "it is mistyped, expired or revoked; set a new one"

    def __init__(self, token: str | None) -> None:
        self._token = token

    async def token(self) -> str | None:
        return self._token

    def forget(self) -> bool:
        return False

    async def account(self, api: Api) -> str | None:
        if not self._token:
            return None
        try:
            user = await api.get("/user", needs="no permission")
        except Refused as refusal:
            if refusal.status != 403:
                raise
            # An installation's token, such as a workflow's, has no user, but GraphQL names its bot.
            user = (await api.graphql("query { viewer { login } }", needs="no permission"))[
                "viewer"
            ]
        return str(user["login"])


class _App:
    """The App itself, which may only ask about itself and mint tokens."""

    name = "the GitHub App"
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

    def forget(self) -> bool:
        return False

    async def account(self, api: Api) -> str:
        return f"{(await api.get('/app', needs='no permission'))['slug']}[bot]"


class _Installation:
    """The App on one repository, with tokens that are good for no other."""

    name = _App.name
    renewal = "it may have been suspended or uninstalled; check its installation"

    def __init__(self, settings: Settings, app: _App, repo_name: str, memory: AppMemory) -> None:
        self._settings = settings
        self._app = app
        self._repo_name = repo_name
        self._tokens = memory.tokens
        self._minting = asyncio.Lock()

    async def token(self) -> str:
        return (await self._current()).token

    def forget(self) -> bool:
        self._tokens.pop(self._repo_name.lower(), None)
        return True

    async def account(self, api: Api) -> str:
        return (await self._current()).account

    async def _current(self) -> _Minted:
        key = self._repo_name.lower()
        async with self._minting:
            minted = self._tokens.get(key)
            if not minted or minted.expires_at - time.time() < _RENEW_BEFORE_SECONDS:
                minted = self._tokens[key] = await self._mint()
            return minted

    async def _mint(self) -> _Minted:
        with closing(Api(self._settings, self._app, self._repo_name)) as api:
            installation = await self._find(api)
            reply = await api.repeatable(
                "POST",
                f"/app/installations/{installation['id']}/access_tokens",
                needs="an installation",
                body={"repositories": [self._repo_name.partition("/")[2]]},
            )
        expires_at = datetime.fromisoformat(reply.json["expires_at"]).timestamp()
        self._settings.redactor.learn(reply.json["token"], expires_at=expires_at)
        return _Minted(reply.json["token"], expires_at, f"{installation['app_slug']}[bot]")

    async def _find(self, api: Api) -> Any:
        try:
            return await api.get(f"/repos/{self._repo_name}/installation", needs="an installation")
        except Missing as error:
            raise NotFound(
                f"The GitHub App is not installed on {self._repo_name}, or there is no such "
                "repository: install it from the App's settings page"
            ) from error
