"""Reads and writes one Gitea repository, for one task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from cloud_agents.forge.gitea import history, responses
from cloud_agents.forge.gitea.api import GiteaApi
from cloud_agents.forge.gitea.changes import read_changes
from cloud_agents.forge.gitea.issues import Issues
from cloud_agents.forge.gitea.pulls import Pulls
from cloud_agents.forge.gitea.reviews import Reviews
from cloud_agents.forge.gitea.rules import read_branch_rules
from cloud_agents.forge.gitea.writers import Writers
from cloud_agents.forge.protocol import ForgeError, MergeRefused
from cloud_agents.forge.records import (
    BranchRules,
    Changes,
    Check,
    Comment,
    Comparison,
    Image,
    InlineComment,
    Issue,
    Listing,
    MergeMethod,
    PullRequest,
    Remote,
    Review,
    ReviewThread,
    Snapshot,
    TreeEntry,
)


def push_denied(repo_name: str) -> str:
    return (
        f"GITEA_TOKEN cannot push to {repo_name}: it needs the scope write:repository, and its "
        "account needs write access"
    )


class GiteaRepository:
    workflow_folders = (".gitea/workflows/", ".github/workflows/")
    sees_all_checks = True
    denied_check_permissions = ()

    def __init__(self, api: GiteaApi, metadata: Any) -> None:
        server = api.server
        self.name = api.repo_name
        self._api = api
        self._metadata = metadata
        # Not `clone_url`: the token goes only to GITEA_URL, which may be an inner address.
        url, branch = f"{server.url}/{self.name}.git", metadata["default_branch"]
        self._remote = Remote(
            url, branch, server.token, server.retries.seconds, push_denied=push_denied(self.name)
        )
        self._writers = Writers(api)
        self._issues = Issues(api, self._writers)
        self._pulls = Pulls(api, self._remote)
        self._reviews = Reviews(api, self._writers)
        self._rules: dict[str, BranchRules] = {}

    async def remote(self) -> Remote:
        return self._remote

    async def issue(self, number: int) -> Issue:
        return await self._issues.read(number)

    async def labelled_issues(self, label: str, *, closed_too: bool = False) -> list[Issue]:
        return await self._issues.labelled(label, closed_too=closed_too)

    async def open_issue_once(self, title: str, body: str, *, label: str) -> Issue:
        return await self._issues.open_once(title, body, label)

    async def images(self, issue: Issue) -> list[Image]:
        return await self._issues.images(issue)

    async def comments(self, number: int) -> list[Comment]:
        return await self._issues.comments(number)

    async def comment_once(self, number: int, body: str, *, key: str) -> None:
        await self._issues.comment(number, body, key)

    async def delete_comment(self, number: int, *, key: str) -> None:
        await self._issues.delete_comment(number, key)

    async def close_issue(self, number: int) -> None:
        await self._api.put("PATCH", f"issues/{number}", {"state": "closed"})

    async def pull_request(self, number: int) -> PullRequest:
        pull = await self._pulls.read(number)
        if pull.state == "open" and await self._is_blocked(pull):
            return replace(pull, merge_state="blocked")
        return pull

    async def _is_blocked(self, pull: PullRequest) -> bool:
        """Gitea does not say. What is missed here, it refuses at the merge."""
        rules = await self.branch_rules(pull.base_branch)
        reviews = await self._reviews.submitted(pull.number) if rules.approvals else []
        standing = [r for r in reviews if r["official"] and not r["dismissed"]]
        return (
            bool(rules.other) or sum(r["state"] == "APPROVED" for r in standing) < rules.approvals
        )

    async def find_pull_request(self, branch: str) -> PullRequest | None:
        return await self._pulls.find_open(branch)

    async def find_merged_pull_request(self, branch: str) -> PullRequest | None:
        return await self._pulls.find_merged(branch)

    async def propose(
        self, *, branch: str, base: str, title: str, body: str, draft: bool
    ) -> PullRequest:
        return await self._pulls.propose(branch, base, title, body, draft)

    async def checks(self, sha: str) -> list[Check]:
        """Gitea's Actions report as commit statuses."""
        statuses = await self._api.pages(f"commits/{quote(sha, safe='')}/status", key="statuses")
        return list(map(responses.check, statuses))

    async def failure_log(self, check: Check) -> str:
        return ""

    async def branch_rules(self, branch: str) -> BranchRules:
        if branch not in self._rules:
            self._rules[branch] = await read_branch_rules(self._api, self._metadata, branch)
        return self._rules[branch]

    async def compare(self, pull: PullRequest) -> Comparison:
        return await self._pulls.compare(pull)

    async def trusts_author(self, pull: PullRequest) -> bool:
        return await self._writers.trusts({"user": {"login": pull.author}})

    async def reviews(self, number: int) -> list[Review]:
        return await self._reviews.read(number)

    async def review_threads(self, number: int) -> list[ReviewThread]:
        return await self._reviews.threads(number)

    async def reply_once(self, number: int, thread: int, body: str, *, key: str) -> None:
        await self._reviews.reply_once(number, thread, body, key)

    async def resolve_thread(self, number: int, thread: int) -> None:
        """Gitea's API has no way."""

    async def signs_commits(self) -> bool:
        return False

    async def create_commit(
        self, *, message: str, parents: Sequence[str], entries: Sequence[TreeEntry], tree: str
    ) -> str:
        raise ForgeError("Gitea signs no commits for us")

    async def advance_branch(self, branch: str, commit: str, *, is_new: bool) -> None:
        raise ForgeError("Gitea's branches are moved by a push")

    async def post_review(
        self,
        pull: PullRequest,
        *,
        approve: bool | None,
        body: str,
        comments: Sequence[InlineComment],
    ) -> Review:
        return await self._reviews.post(pull, approve, body, comments)

    async def merge(
        self, pull: PullRequest, method: MergeMethod = "squash", base_sha: str | None = None
    ) -> None:
        await self._pulls.merge(pull, method, base_sha)

    async def enqueue(self, pull: PullRequest, base_sha: str | None = None) -> None:
        raise MergeRefused("Gitea has no merge queue")

    async def is_queued(self, pull: PullRequest) -> bool:
        return False

    async def changes(self, pull: PullRequest) -> Changes:
        return await read_changes(self._api, pull)

    async def listing(self, sha: str) -> Listing:
        return await history.listing(self._api, sha)

    async def snapshot(self, sha: str, *, max_bytes: int, containing: bytes = b"") -> Snapshot:
        return await history.snapshot(self._api, sha, max_bytes, containing)

    async def read_file(self, sha: str, path: str) -> bytes | None:
        return await history.read_file(self._api, sha, path)
