"""Reviews and their threads.

Gitea has no threads: it shows the comments on one line together. Its API cannot reply either, so a
reply of ours is a new review's comment on the same line, with a marker that names the thread.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cloud_agents.forge.gitea import responses
from cloud_agents.forge.gitea.api import GiteaApi
from cloud_agents.forge.gitea.issues import Issues
from cloud_agents.forge.gitea.locks import exclusive
from cloud_agents.forge.gitea.writers import Writers
from cloud_agents.forge.markers import comment_marker, marked_key
from cloud_agents.forge.protocol import NotFound
from cloud_agents.forge.records import InlineComment, PullRequest, Review, ReviewThread

_EVENTS = {True: "APPROVED", False: "REQUEST_CHANGES", None: "COMMENT"}
_THREAD = re.compile(r"<!-- cloud-agents thread: (\d{1,18}) -->\n[^\n]*\Z")


@dataclass(frozen=True)
class _Thread:
    review: Any
    posts: list[Any]


class Reviews:
    def __init__(self, api: GiteaApi, writers: Writers) -> None:
        self._api = api
        self._writers = writers

    async def submitted(self, number: int) -> list[Any]:
        """Gitea's JSON, oldest first."""
        return list(filter(responses.is_submitted, await self._all(number)))

    async def _all(self, number: int) -> list[Any]:
        return await self._api.pages(f"pulls/{number}/reviews")

    async def inline(self, number: int, reviews: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Each inline comment with its review, oldest first."""
        having = [review for review in reviews if review["comments_count"]]
        lists = await asyncio.gather(
            *(self._api.get(f"pulls/{number}/reviews/{r['id']}/comments") for r in having)
        )
        pairs = [(post, r) for r, posts in zip(having, lists, strict=True) for post in posts]
        return sorted(pairs, key=lambda pair: pair[0]["id"])

    async def read(self, number: int) -> list[Review]:
        posts = await self.submitted(number)
        replaced = await self._replaced(number, posts)
        return [
            responses.review(
                post | {"dismissed": False} if post["id"] in replaced else post,
                post["official"] or await self._writers.trusts(post),
            )
            for post in posts
            if post["body"] or post["state"] != "COMMENT"
        ]

    async def _replaced(self, number: int, posts: Sequence[Any]) -> set[int]:
        """Requests for changes that Gitea calls dismissed only because a later verdict followed.

        A person's dismissal overrules the review's findings, and is in the timeline.
        """
        flagged = {p["id"] for p in posts if p["dismissed"] and p["state"] == "REQUEST_CHANGES"}
        timeline = await Issues(self._api, self._writers).timeline(number) if flagged else []
        return flagged - {e["review_id"] for e in timeline if e["type"] == "dismiss_review"}

    async def post(
        self, pull: PullRequest, approve: bool | None, body: str, comments: Sequence[InlineComment]
    ) -> Review:
        account, body = await self._api.server.account(), body.strip()

        async def find() -> Any:
            for post in reversed(await self.submitted(pull.number)):
                if post["body"] and responses.author(post) == account:
                    same = (post["commit_id"], post["body"].strip()) == (pull.head_sha, body)
                    return post if same else None
            return None

        may_judge = pull.author != account and pull.state == "open"
        event = _EVENTS[approve if may_judge else None]
        fields = {"event": event, "body": body, "commit_id": pull.head_sha}
        inline = [{"path": c.path, "new_position": c.line, "body": c.body} for c in comments]
        return responses.review(await self._submit(pull.number, fields, inline, find), trusted=True)

    async def threads(self, number: int) -> list[ReviewThread]:
        return [await self._record(thread) for thread in await self._threads(number)]

    async def reply_once(self, number: int, thread_id: int, body: str, key: str) -> None:
        async def read() -> _Thread:
            for thread in await self._threads(number):
                if thread.posts[0]["id"] == thread_id:
                    return thread
            raise NotFound(f"{self._api.repo_name}#{number} has no review thread {thread_id}")

        async def find() -> Any:
            for post in (await read()).posts:
                if marked_key(post["body"]) == key and await self._writers.trusts(post):
                    return post
            return None

        thread = await read()
        first = thread.posts[0]
        reply = {
            "path": first["path"],
            "new_position": first["position"],
            "old_position": first["original_position"],
            "body": f"{body}\n\n<!-- cloud-agents thread: {thread_id} -->\n{comment_marker(key)}",
        }
        fields = {"event": "COMMENT", "commit_id": thread.review["commit_id"]}
        await self._submit(number, fields, [reply], find)

    async def _submit(
        self,
        number: int,
        fields: dict[str, str],
        comments: Sequence[Any],
        find: Callable[[], Awaitable[Any]],
    ) -> Any:
        """A request that broke off leaves its comments in a draft, which the next one submits."""

        async def send() -> Any:
            drafts = (
                [r for r in await self._all(number) if r["state"] == "PENDING"] if comments else []
            )
            ours = [r for r in drafts if responses.author(r) == await self._api.server.account()]
            left = {(post["path"], post["body"]) for post, _ in await self.inline(number, ours)}
            new = [each for each in comments if (each["path"], each["body"]) not in left]
            # Gitea wants a text or a new comment.
            text = fields.get("body") or ("" if new else "See the comments.")
            review = {**fields, "body": text, "comments": new}
            return await self._api.send("POST", f"pulls/{number}/reviews", review)

        async with exclusive(self._api, "review", number):
            return await find() or await self._api.server.retries.once(send, find)

    async def _threads(self, number: int) -> list[_Thread]:
        """A reply from the web page is listed under the review that it answers."""
        by_id: dict[int, _Thread] = {}
        by_place: dict[tuple[object, ...], _Thread] = {}
        for post, review in await self.inline(number, await self.submitted(number)):
            place = (review["id"], post["path"], post["position"], post["original_position"])
            named = _THREAD.search(post["body"])
            if named and int(named[1]) in by_id and await self._writers.trusts(post):
                thread = by_place[place] = by_id[int(named[1])]
            elif place in by_place:
                thread = by_place[place]
            else:
                thread = by_place[place] = by_id[post["id"]] = _Thread(review, [])
            thread.posts.append(post)
        return list(by_id.values())

    async def _record(self, thread: _Thread) -> ReviewThread:
        first = thread.posts[0]
        return ReviewThread(
            id=first["id"],
            path=first["path"],
            start_line=None,
            line=first["position"] or first["original_position"] or None,
            code=first["diff_hunk"],
            outdated=thread.review["stale"],
            resolved=bool(first["resolver"]),
            comments=[responses.comment(p, await self._writers.trusts(p)) for p in thread.posts],
        )
