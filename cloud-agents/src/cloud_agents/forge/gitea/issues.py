"""Issues, their labels, and the comments on them and on pull requests."""

from contextlib import suppress
from functools import partial
from typing import Any

from cloud_agents.forge.gitea import responses
from cloud_agents.forge.gitea.api import GiteaApi, RequestRejected, ResourceNotFound
from cloud_agents.forge.gitea.locks import exclusive
from cloud_agents.forge.gitea.writers import Writers
from cloud_agents.forge.images import MENTION, first_images
from cloud_agents.forge.markers import comment_marker, marked_key
from cloud_agents.forge.protocol import NotFound
from cloud_agents.forge.records import Comment, Image, Issue

_LABEL_COLOUR = "#5319e7"


class Issues:
    def __init__(self, api: GiteaApi, writers: Writers) -> None:
        self._api = api
        self._writers = writers

    async def read(self, number: int) -> Issue:
        response = await self._api.get(f"issues/{number}")
        if response["pull_request"]:
            raise NotFound(f"{self._api.repo_name}#{number} is a pull request, not an issue")
        entries = await self.timeline(number) if response["state"] == "open" else []
        return responses.issue(response, reopened=any(e["type"] == "reopen" for e in entries))

    async def timeline(self, number: int) -> list[Any]:
        """With no page given, Gitea sends all of it. Its pages can be empty before the end."""
        return await self._api.get(f"issues/{number}/timeline") or []

    async def labelled(self, label: str, *, closed_too: bool) -> list[Issue]:
        return list(map(responses.issue, await self._labelled(label, closed_too)))

    async def _labelled(self, label: str, closed_too: bool) -> list[Any]:
        if not await self._label(label):  # Gitea would ignore the filter
            return []
        state = "all" if closed_too else "open"
        items = await self._api.pages("issues", type="issues", state=state, labels=label)
        matching = [item for item in items if label in responses.item(item).labels]
        return sorted(matching, key=lambda item: item["number"])

    async def open_once(self, title: str, body: str, label: str) -> Issue:
        async def find() -> Any:
            return next(iter(await self._labelled(label, closed_too=True)), None)

        fields = {"title": title, "body": body, "labels": [await self.create_label(label)]}
        async with exclusive(self._api, "issue", label):
            return responses.issue(await self._api.post_once("issues", fields, find))

    async def create_label(self, name: str) -> int:
        """Unless it is there. Returns its id."""
        fields = {"name": name, "color": _LABEL_COLOUR}
        async with exclusive(self._api, "label", name):
            return int(
                (await self._api.post_once("labels", fields, partial(self._label, name)))["id"]
            )

    async def _label(self, name: str) -> Any:
        return next(
            (each for each in await self._api.pages("labels") if each["name"] == name), None
        )

    async def images(self, issue: Issue) -> list[Image]:
        """Only its own attachments, so an issue cannot choose where the token is sent."""

        async def download(url: str, max_bytes: int) -> tuple[str, bytes] | None:
            with suppress(RequestRejected):
                return await self._api.read(url, max_bytes)
            return None

        if not MENTION.search(issue.body):
            return []
        files = [asset["uuid"] for asset in await self._api.get(f"issues/{issue.number}/assets")]
        shown = sorted((uuid for uuid in files if uuid in issue.body), key=issue.body.index)
        site = self._api.server.url
        return await first_images([f"{site}/attachments/{uuid}" for uuid in shown], download)

    async def comments(self, number: int) -> list[Comment]:
        posts = await self._api.get(f"issues/{number}/comments")
        return [responses.comment(post, await self._writers.trusts(post)) for post in posts]

    async def comment(self, number: int, body: str, key: str, *, edit: bool = False) -> None:
        """Unless there is one with this key. With `edit`, that one is brought up to date."""
        fields = {"body": f"{body}\n\n{comment_marker(key)}"}
        find = partial(self._keyed_comment, number, key, only_ours=edit)
        async with exclusive(self._api, "comment", number, key):
            post = await self._api.post_once(f"issues/{number}/comments", fields, find)
            if edit and post["body"] != fields["body"]:
                await self._api.put("PATCH", f"issues/comments/{post['id']}", fields)

    async def delete_comment(self, number: int, key: str) -> None:
        if post := await self._keyed_comment(number, key, only_ours=False):
            with suppress(ResourceNotFound):
                await self._api.put("DELETE", f"issues/comments/{post['id']}")

    async def _keyed_comment(self, number: int, key: str, *, only_ours: bool) -> Any:
        for post in await self._api.get(f"issues/{number}/comments"):
            if marked_key(post["body"]) == key and (
                responses.author(post) == await self._api.server.account()
                or (not only_ours and await self._writers.trusts(post))
            ):
                return post
        return None
