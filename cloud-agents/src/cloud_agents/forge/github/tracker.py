"""GitHub's issues and pull requests, as the autopilot follows them."""

import math
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from fnmatch import fnmatchcase
from typing import Any

from cloud_agents.forge.github import webhooks
from cloud_agents.forge.github.api import GitHubApi, RequestRejected, ResourceNotFound
from cloud_agents.forge.github.credentials import TokenCache, credentials_for, listing_credentials
from cloud_agents.forge.github.repository import truncate_body
from cloud_agents.forge.github.tracker_events import history
from cloud_agents.forge.github.tracker_lists import LongLists, read_all
from cloud_agents.forge.github.tracker_people import People, login, seconds
from cloud_agents.forge.markers import comment_marker, marked_key
from cloud_agents.forge.protocol import ForgeError, NotFound, require_allowed
from cloud_agents.forge.tracker import Event, Hint, Item, StatusState, Tracker
from cloud_agents.settings.groups import ForgeSettings

_READ_ISSUES = "Issues: read"
_READ_PULLS = "Pull requests: read"
_READ_METADATA = "Metadata: read"
_WRITE_COMMENTS = "Issues: write and Pull requests: write"
_MAX_DESCRIPTION = 140
# GitHub refuses a status whose description has one.
_FOUR_BYTE_CHARACTER = re.compile("[\U00010000-\U0010ffff]")


class GitHubTrackers:
    def __init__(self, settings: ForgeSettings) -> None:
        self._settings = settings
        self._tokens: TokenCache = {}
        self._lists = LongLists()
        self._account: str | None = None

    @asynccontextmanager
    async def open(self, repo_name: str) -> AsyncIterator[Tracker]:
        require_allowed(repo_name, self._settings.allowed_repos)
        with self._api(repo_name) as api:
            trusted = self._settings.trusted_accounts
            yield GitHubTracker(api, repo_name, self.account, trusted, self._lists)

    async def account(self) -> str:
        if self._account is None:
            with self._api(None) as api:
                self._account = await api.credentials.account(api)
        if self._account is None:
            raise ForgeError(
                "The autopilot needs an account on GitHub: run `cloud-agents setup github`, "
                "or set GITHUB_TOKEN"
            )
        return self._account

    async def repositories(self) -> list[str]:
        globs = self._settings.allowed_repos or ("*",)
        patterns = [glob.lower() for glob in globs if re.search(r"[*?[]", glob)]
        names = {glob.lower(): glob for glob in globs if glob.lower() not in patterns}
        for repository in await self._writable() if patterns else ():
            name = repository["full_name"]
            matches = any(fnmatchcase(name.lower(), pattern) for pattern in patterns)
            if matches and not repository["archived"]:
                names[name.lower()] = name
        return sorted(names.values())

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> Hint | None:
        return webhooks.read_delivery(headers, body)

    async def _writable(self) -> list[Any]:
        with self._api(None) as api:
            if not api.credentials.is_app:
                listed = await read_all(api, "/user/repos", _READ_METADATA)
                return [each for each in listed if each["permissions"]["push"]]
            if not self._settings.github_app_id:
                return await _installed_on(api)
            installations = await read_all(api, "/app/installations", "no permission")
        repositories = []
        for installation in installations:
            if not installation["suspended_at"]:
                credentials = listing_credentials(self._settings, installation, self._tokens)
                with closing(GitHubApi(self._settings, credentials, None)) as api:
                    repositories += await _installed_on(api)
        return repositories

    def _api(self, repo_name: str | None) -> closing[GitHubApi]:
        credentials = credentials_for(self._settings, repo_name, self._tokens)
        return closing(GitHubApi(self._settings, credentials, repo_name))


async def _installed_on(api: GitHubApi) -> list[Any]:
    return await api.pages("/installation/repositories", needs=_READ_METADATA, key="repositories")


class GitHubTracker:
    def __init__(
        self,
        api: GitHubApi,
        repo_name: str,
        account: Callable[[], Awaitable[str]],
        trusted_accounts: Sequence[str],
        lists: LongLists,
    ) -> None:
        self._api = api
        self._name = repo_name
        self._path = f"/repos/{repo_name}"
        self._account = account
        self._trusted_accounts = trusted_accounts
        self._lists = lists

    async def changed_items(self, since: float | None) -> list[Item]:
        query = {"state": "open"}
        if since is not None:
            # A second early, since GitHub documents `since` as both "after" and "at or after".
            start = time.gmtime(max(0, since - 1))
            query = {"state": "all", "since": time.strftime("%Y-%m-%dT%H:%M:%SZ", start)}
        # Newest first, so that an update between two pages moves no other item out of sight.
        query |= {"sort": "updated", "direction": "desc"}
        listed = await read_all(self._api, f"{self._path}/issues", _READ_ISSUES, 1, **query)
        items = {each["number"]: _item(self._here(each)) for each in reversed(listed)}
        return [item for item in items.values() if item.updated_at >= math.floor(since or 0)]

    async def branch_head(self) -> str:
        try:
            commits = await self._api.get(
                f"{self._path}/commits", needs="Contents: read", per_page=1
            )
        except RequestRejected as error:
            if error.status == 409:  # the repository is empty
                return ""
            raise
        return str(commits[0]["sha"])

    async def item(self, number: int) -> Item:
        return _item(await self._issue(number))

    async def events(self, item: Item) -> list[Event]:
        try:
            return await self._events(item)
        except RequestRejected as error:
            if error.status != 422:
                raise
        # GraphQL refuses to list the edits of a comment that was deleted after we read it.
        self._lists.forget(self._comments(item.number))
        self._lists.forget(f"{self._path}/pulls/{item.number}/comments")
        return await self._events(item)

    async def _events(self, item: Item) -> list[Event]:
        events = await self._issue_events(item.number)
        comments = await self._lists.comments(self._api, self._comments(item.number), _READ_ISSUES)
        inline, reviews = [], []
        if item.is_pull:
            path = f"{self._path}/pulls/{item.number}"
            inline = await self._lists.comments(self._api, f"{path}/comments", _READ_PULLS)
            reviews = await self._lists.appended(self._api, f"{path}/reviews", _READ_PULLS)
        return await history(await self._people(), events, comments, inline, reviews)

    async def edited_by_stranger(self, item: Item, after: float) -> bool:
        """GitHub's times are whole seconds, so an edit in the same second counts."""
        after, people = math.floor(after), await self._people()
        node = (await self._issue(item.number))["node_id"]
        editors = {edit.editor for edit in (await people.edits([node]))[node] if edit.at >= after}
        editors |= {
            login(event["actor"])
            for event in await self._issue_events(item.number)
            if event["event"] == "renamed" and seconds(event["created_at"]) >= after
        }
        return bool(await people.strangers(editors))

    async def put_comment(self, number: int, body: str, *, key: str) -> None:
        path, account = self._comments(number), await self._account()
        fields = {"body": f"{truncate_body(body)}\n\n{comment_marker(key)}"}

        async def find() -> Any:
            for post in await self._lists.comments(self._api, path, _READ_ISSUES):
                if login(post["user"]) == account and marked_key(post["body"].rstrip()) == key:
                    return post
            return None

        if (post := await find()) and not await self._edit(post, fields):
            self._lists.forget(path)
            if post := await find():
                await self._edit(post, fields)
        if not post:
            await self._api.send_once("POST", path, fields, needs=_WRITE_COMMENTS, find=find)

    async def _edit(self, post: Any, fields: Mapping[str, str]) -> bool:
        """False if the comment has been deleted."""
        if post["body"] != fields["body"]:
            path = f"{self._path}/issues/comments/{post['id']}"
            try:
                await self._api.send_idempotent("PATCH", path, needs=_WRITE_COMMENTS, body=fields)
            except ResourceNotFound:
                return False
            post.update(fields)
        return True

    async def update_branch(self, number: int) -> None:
        path = f"{self._path}/pulls/{number}/update-branch"
        await self._api.send_idempotent("PUT", path, needs="Pull requests: write", body={})

    async def set_status(
        self, sha: str, name: str, state: StatusState, description: str, url: str = ""
    ) -> None:
        description = " ".join(_FOUR_BYTE_CHARACTER.sub("", description).split())
        if len(description) > _MAX_DESCRIPTION:
            description = description[: _MAX_DESCRIPTION - 1] + "…"
        status = {"context": name, "state": state, "description": description}
        await self._api.send_idempotent(
            "POST",
            f"{self._path}/statuses/{sha}",
            needs="Commit statuses: write",
            body=status | {"target_url": url or None},
        )

    def _comments(self, number: int) -> str:
        return f"{self._path}/issues/{number}/comments"

    async def _issue(self, number: int) -> Any:
        return self._here(await self._api.get(f"{self._path}/issues/{number}", needs=_READ_ISSUES))

    async def _issue_events(self, number: int) -> list[Any]:
        path = f"{self._path}/issues/{number}/events"
        return await self._lists.appended(self._api, path, _READ_ISSUES)

    async def _people(self) -> People:
        return People(self._api, self._name, [await self._account(), *self._trusted_accounts])

    def _here(self, issue: Any) -> Any:
        """GitHub follows an issue or a repository to its new place, which may not be allowed."""
        if not issue["repository_url"].lower().endswith(self._path.lower()):
            raise NotFound(f"An item of {self._name} has moved to {issue['html_url']}")
        return issue


def _item(issue: Any) -> Item:
    return Item(
        number=issue["number"],
        is_pull="pull_request" in issue,
        title=issue["title"],
        body=issue.get("body") or "",
        author=login(issue["user"]),
        open=issue["state"] == "open",
        labels=tuple(label["name"] for label in issue["labels"]),
        assignees=tuple(map(login, issue.get("assignees") or ())),
        updated_at=seconds(issue["updated_at"]),
        url=issue["html_url"],
    )
