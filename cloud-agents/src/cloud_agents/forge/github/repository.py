"""One GitHub repository, for one task."""

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from cloud_agents.forge.github import replies
from cloud_agents.forge.github.api import Api, Missing, Refused
from cloud_agents.forge.github.downloads import accepts_push, download_snapshot
from cloud_agents.forge.github.proposals import Proposals, fit_body
from cloud_agents.forge.github.trust import Trust
from cloud_agents.forge.markers import comment_marker
from cloud_agents.forge.protocol import CommentsRefused, ForgeError, MergeRefused, NotFound
from cloud_agents.forge.records import (
    Changes,
    Check,
    Comment,
    InlineComment,
    Issue,
    Listing,
    PullRequest,
    Remote,
    RepoPermissions,
    Review,
    Snapshot,
)
from cloud_agents.settings import Settings

_READ_CODE = "Contents: read"
_READ_ISSUES = "Issues: read"
_READ_PULLS = "Pull requests: read"
_WRITE_ISSUES = "Issues: write"

_COMPARISON_FILES = 300
_TRIES = 3
# Nobody may judge their own pull request, and by default no workflow may approve one.
_MAY_ONLY_COMMENT = re.compile("own pull request|not permitted to approve", re.IGNORECASE)


class GitHubRepository:
    def __init__(self, api: Api, about: Any, settings: Settings) -> None:
        self.name: str = about["full_name"]
        self._api = api
        self._about = about
        self._path = f"/repos/{self.name}"
        self._trust = Trust(api, self.name, settings.trusted_accounts)
        self._proposals = Proposals(api, self.name)

    async def remote(self) -> Remote:
        token = await self._api.credentials.token()
        return Remote(self._about["clone_url"], self._about["default_branch"], token)

    async def access(self, account: str | None) -> RepoPermissions:
        remote = await self.remote()
        can_push = await self._api.persist(lambda: accepts_push(remote))
        who = self._api.credentials.name
        return RepoPermissions(
            account=account,
            can_read=True,
            can_push=can_push,
            requests_left=await self._api.requests_left(),
            problem=None if can_push else f"To push to {self.name}, {who} needs Contents: write",
        )

    async def issue(self, number: int) -> Issue:
        reply = await self._api.get(f"{self._path}/issues/{number}", needs=_READ_ISSUES)
        if "pull_request" in reply:
            raise NotFound(f"{self.name}#{number} is a pull request, not an issue")
        if not reply["repository_url"].lower().endswith(self._path.lower()):
            raise NotFound(f"{self.name}#{number} has moved to {reply['html_url']}")
        return replies.issue(reply)

    async def comments(self, number: int) -> list[Comment]:
        return await self._comments(f"{self._path}/issues/{number}/comments", _READ_ISSUES)

    async def review_comments(self, number: int) -> list[Comment]:
        return await self._comments(f"{self._path}/pulls/{number}/comments", _READ_PULLS)

    async def _comments(self, path: str, needs: str) -> list[Comment]:
        posts = await self._api.pages(path, needs=needs)
        return [replies.comment(post, await self._trust.trusts(post)) for post in posts]

    async def comment_once(self, number: int, body: str, *, key: str) -> None:
        path, mark = f"{self._path}/issues/{number}/comments", comment_marker(key)

        async def find() -> Any:
            for post in await self._api.pages(path, needs=_READ_ISSUES):
                if (post.get("body") or "").endswith(mark) and await self._trust.trusts(post):
                    return post
            return None

        if not await find():
            comment = {"body": f"{fit_body(body)}\n\n{mark}"}
            await self._api.once("POST", path, comment, needs=_WRITE_ISSUES, find=find)

    async def close_issue(self, number: int) -> None:
        closed = {"state": "closed", "state_reason": "completed"}
        path = f"{self._path}/issues/{number}"
        await self._api.repeatable("PATCH", path, needs=_WRITE_ISSUES, body=closed)

    async def pull_request(self, number: int) -> PullRequest:
        return replies.pull_request(await self._pull(number))

    async def _pull(self, number: int) -> Any:
        try:
            return await self._api.get(f"{self._path}/pulls/{number}", needs=_READ_PULLS)
        except Missing as error:
            raise NotFound(f"{self.name} has no pull request #{number} (404)") from error

    async def find_pull_request(self, branch: str) -> PullRequest | None:
        reply = await self._proposals.find(branch)
        return replies.pull_request(reply) if reply else None

    async def propose(
        self, *, branch: str, base: str, title: str, body: str, draft: bool
    ) -> PullRequest:
        return replies.pull_request(await self._proposals.propose(branch, base, title, body, draft))

    async def checks(self, sha: str) -> list[Check]:
        commit = f"{self._path}/commits/{sha}"
        runs = await self._api.pages(f"{commit}/check-runs", needs="Checks: read", key="check_runs")
        statuses = await self._api.pages(
            f"{commit}/status", needs="Commit statuses: read", key="statuses"
        )
        return [*replies.check_runs(runs), *map(replies.commit_status, statuses)]

    async def reviews(self, number: int) -> list[Review]:
        return [
            # A request for changes is never passed over to save a request: it stops a merge.
            replies.review(
                post, await self._trust.trusts(post, ration=post["state"] != "CHANGES_REQUESTED")
            )
            for post in await self._submitted_reviews(number)
        ]

    async def _submitted_reviews(self, number: int) -> list[Any]:
        posts = await self._api.pages(f"{self._path}/pulls/{number}/reviews", needs=_READ_PULLS)
        return [post for post in posts if post["state"] != "PENDING"]

    async def post_review(
        self, pull: PullRequest, *, approve: bool, body: str, comments: Sequence[InlineComment]
    ) -> Review:
        body = fit_body(body).strip()
        review = {
            "commit_id": pull.head_sha,
            "body": body,
            "comments": list(map(_inline, comments)),
        }

        async def find() -> Any:
            for post in reversed(await self._submitted_reviews(pull.number)):
                if post["body"] and await self._trust.is_ours(post):
                    same = (post["commit_id"], post["body"].strip()) == (pull.head_sha, body)
                    return post if same else None
            return None

        async def submit(event: str) -> Any:
            path, needs = f"{self._path}/pulls/{pull.number}/reviews", "Pull requests: write"
            try:
                return await self._api.once(
                    "POST", path, review | {"event": event}, needs=needs, find=find
                )
            except Refused as refusal:
                if event != "COMMENT" and _MAY_ONLY_COMMENT.search(str(refusal)):
                    return await submit("COMMENT")
                if comments and refusal.status == 422:
                    raise CommentsRefused(str(refusal)) from refusal
                raise

        posted = await find() or await submit("APPROVE" if approve else "REQUEST_CHANGES")
        return replies.review(posted, trusted=True)

    async def merge(self, pull: PullRequest) -> None:
        path = f"{self._path}/pulls/{pull.number}/merge"
        squash = {"merge_method": "squash", "sha": pull.head_sha}

        async def merged() -> bool:
            return (await self.pull_request(pull.number)).state == "merged"

        for failures in range(_TRIES):
            try:
                await self._api.once("PUT", path, squash, needs="Contents: write", find=merged)
                return
            except Refused as refusal:
                if await merged():
                    return
                overtaken = "Base branch was modified" in str(refusal)  # by another merge
                if not overtaken or failures == _TRIES - 1:
                    raise MergeRefused(str(refusal)) from refusal
            await self._api.pause(failures)

    async def changes(self, pull: PullRequest) -> Changes:
        """A comparison names both commits, so no push can disturb it, but it lists 300 files.

        The pull request's own list goes to 3,000, and follows the branch: it holds only if the
        pull request is at the same commits afterwards. It also confirms a comparison that lists
        nothing, which would be approved unread.
        """
        for _ in range(_TRIES):
            span = f"{self._path}/compare/{pull.base_sha}...{pull.head_sha}"
            comparison = await self._api.get(span, needs=_READ_CODE, per_page=1)
            files = comparison.get("files", [])
            changes = Changes(pull.head_sha, comparison["merge_base_commit"]["sha"], [])
            if 0 < len(files) < _COMPARISON_FILES:
                return replace(changes, files=list(map(replies.changed_file, files)))
            files = await self._api.pages(
                f"{self._path}/pulls/{pull.number}/files", needs=_READ_PULLS, whole=False
            )
            reply = await self._pull(pull.number)
            before, pull = pull, replies.pull_request(reply)
            if (before.base_sha, before.head_sha) == (pull.base_sha, pull.head_sha):
                unlisted = max(0, reply["changed_files"] - len(files))
                return replace(
                    changes, files=list(map(replies.changed_file, files)), unlisted=unlisted
                )
        raise ForgeError(f"{pull.url} was pushed to each time it was read: try again when it rests")

    async def listing(self, sha: str) -> Listing:
        reply = await self._api.get(f"{self._path}/git/trees/{sha}", needs=_READ_CODE, recursive=1)
        ids = {entry["path"]: entry["sha"] for entry in reply["tree"] if entry["type"] != "tree"}
        return Listing(ids, complete=not reply["truncated"])

    async def snapshot(self, sha: str, *, max_bytes: int) -> Snapshot:
        async def download() -> Snapshot:
            reply = await self._api.repeatable(
                "GET", f"{self._path}/tarball/{sha}", needs=_READ_CODE
            )
            return await download_snapshot(reply.headers["location"], max_bytes)

        return await self._api.persist(download)

    async def read_file(self, sha: str, path: str) -> bytes | None:
        # `..` would be resolved in the URL, and lead to another repository's files.
        if {"", ".", ".."} & set(path.split("/")):
            return None
        try:
            url = f"{self._path}/contents/{quote(path, errors='replace')}"
            entry = await self._api.get(url, needs=_READ_CODE, ref=sha)
        except Missing:
            return None
        if not isinstance(entry, dict) or entry["type"] != "file":
            return None
        if entry["encoding"] != "base64":  # over 1 MB
            entry = await self._api.get(f"{self._path}/git/blobs/{entry['sha']}", needs=_READ_CODE)
        return base64.b64decode(entry["content"])


def _inline(comment: InlineComment) -> dict[str, object]:
    place = {"path": comment.path, "line": comment.line, "side": "RIGHT"}
    if comment.start_line and comment.start_line < comment.line:
        place |= {"start_line": comment.start_line, "start_side": "RIGHT"}
    return place | {"body": fit_body(comment.body)}
