"""Reads and writes one GitHub repository, for one task."""

import base64
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

from cloud_agents.forge.github import images, responses
from cloud_agents.forge.github.api import GitHubApi, RequestRejected, ResourceNotFound
from cloud_agents.forge.github.checks import CheckReader
from cloud_agents.forge.github.commits import CommitWriter
from cloud_agents.forge.github.credentials import TokenCache, credentials_for
from cloud_agents.forge.github.merging import Merger
from cloud_agents.forge.github.responses import AuthorTrust
from cloud_agents.forge.github.rules import read_branch_rules
from cloud_agents.forge.github.threads import ReviewThreads
from cloud_agents.forge.github.transport import accepts_push, download_snapshot
from cloud_agents.forge.images import MENTION
from cloud_agents.forge.markers import comment_marker, draft_title
from cloud_agents.forge.protocol import (
    CommentsRefused,
    ForgeError,
    NotFound,
    require_allowed,
)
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
    RepoPermissions,
    Review,
    ReviewThread,
    Snapshot,
    TreeEntry,
)
from cloud_agents.forge.snapshots import SnapshotBuilder
from cloud_agents.settings.groups import ForgeSettings

_READ_CODE = "Contents: read"
_READ_ISSUES = "Issues: read"
_READ_PULLS = "Pull requests: read"
_WRITE_ISSUES = "Issues: write"
_WRITE_PULLS = "Pull requests: write"

_EVENTS = {True: "APPROVE", False: "REQUEST_CHANGES", None: "COMMENT"}
_MAX_TITLE = 256
_MAX_BODY = 65_000  # GitHub's limit is 65,536, and a marker may follow
_TRUNCATED = "\n\n(Truncated at GitHub's size limit.)"
_COMPARISON_FILES = 300
_MAX_ATTEMPTS = 3
# Nobody may approve or block their own pull request, and by default no workflow may approve one.
_MAY_ONLY_COMMENT = re.compile("own pull request|not permitted to approve", re.IGNORECASE)


class GitHubClient:
    """Opens repositories with the configured credentials."""

    def __init__(self, settings: ForgeSettings) -> None:
        self._settings = settings
        self._tokens: TokenCache = {}

    @asynccontextmanager
    async def open(self, repo_name: str) -> AsyncIterator["GitHubRepository"]:
        allowed = self._settings.allowed_repos
        require_allowed(repo_name, allowed)
        with closing(self._api(repo_name)) as api:
            metadata = await api.get(f"/repos/{repo_name}", needs="Metadata: read")
            # GitHub answers for a repository's old name too, even after it changed owners.
            require_allowed(metadata["full_name"], allowed, formerly=repo_name)
            yield GitHubRepository(api, metadata, self._settings.trusted_accounts)

    async def access(self, repo_name: str | None) -> RepoPermissions:
        with closing(self._api(None)) as api:
            account = await api.credentials.account(api)
            if repo_name is None:
                return RepoPermissions(account=account, requests_left=await api.requests_left())
        try:
            async with self.open(repo_name) as repository:
                return await repository.access(account)
        except ForgeError as error:
            return RepoPermissions(
                account=account, can_read=False, can_push=False, problem=str(error)
            )

    def _api(self, repo_name: str | None) -> GitHubApi:
        credentials = credentials_for(self._settings, repo_name, self._tokens)
        return GitHubApi(self._settings, credentials, repo_name)


class GitHubRepository:
    workflow_folders = (".github/workflows/",)

    def __init__(self, api: GitHubApi, metadata: Any, trusted_accounts: Sequence[str]) -> None:
        self.name: str = metadata["full_name"]
        self._api = api
        self._metadata = metadata
        self._path = f"/repos/{self.name}"
        self._trust = AuthorTrust(api, self.name, trusted_accounts)
        self._branch_pulls = _BranchPulls(api, self.name)
        self._checks = CheckReader(api, self.name)
        self._merger = Merger(api, self.name)
        self._threads = ReviewThreads(api, self.name, self._trust)
        self._commits = CommitWriter(api, self.name)

    async def remote(self) -> Remote:
        token = await self._api.credentials.token()
        url, branch = self._metadata["clone_url"], self._metadata["default_branch"]
        denied = f"GITHUB_TOKEN cannot push to {self.name}: it needs Contents: write"
        return Remote(url, branch, token, self._api.retry_seconds, "x-access-token", denied)

    async def access(self, account: str | None) -> RepoPermissions:
        remote = await self.remote()
        can_push = await self._api.with_retries(lambda: accepts_push(remote))
        who = self._api.credentials.name
        return RepoPermissions(
            account=account,
            can_read=True,
            can_push=can_push,
            requests_left=await self._api.requests_left(),
            problem=None if can_push else f"To push to {self.name}, {who} needs Contents: write",
        )

    async def issue(self, number: int) -> Issue:
        response = await self._api.get(f"{self._path}/issues/{number}", needs=_READ_ISSUES)
        if "pull_request" in response:
            raise NotFound(f"{self.name}#{number} is a pull request, not an issue")
        if not response["repository_url"].lower().endswith(self._path.lower()):
            raise NotFound(f"{self.name}#{number} has moved to {response['html_url']}")
        return responses.issue(response)

    async def labelled_issues(self, label: str, *, closed_too: bool = False) -> list[Issue]:
        return list(map(responses.issue, await self._labelled(label, closed_too)))

    async def _labelled(self, label: str, closed_too: bool) -> list[Any]:
        path, state = f"{self._path}/issues", "all" if closed_too else "open"
        items = await self._api.pages(
            path, needs=_READ_ISSUES, labels=label, state=state, direction="asc"
        )
        return [item for item in items if "pull_request" not in item]

    async def open_issue_once(self, title: str, body: str, *, label: str) -> Issue:
        async def find() -> Any:
            return next(iter(await self._labelled(label, closed_too=True)), None)

        path, fields = f"{self._path}/issues", {"title": title, "body": body, "labels": [label]}
        issue = await find() or await self._api.send_once(
            "POST", path, fields, needs=_WRITE_ISSUES, find=find
        )
        return responses.issue(issue)

    async def images(self, issue: Issue) -> list[Image]:
        if not MENTION.search(issue.body):
            return []
        path = f"{self._path}/issues/{issue.number}"
        rendered = await self._api.get_rendered(path, needs=_READ_ISSUES)
        return await images.images_in(rendered.get("body_html") or "", issue.url)

    async def comments(self, number: int) -> list[Comment]:
        posts = await self._api.pages(f"{self._path}/issues/{number}/comments", needs=_READ_ISSUES)
        return [responses.comment(post, await self._trust.trusts(post)) for post in posts]

    async def review_threads(self, number: int) -> list[ReviewThread]:
        return await self._threads.read(number)

    async def reply_once(self, number: int, thread: int, body: str, *, key: str) -> None:
        await self._threads.reply_once(number, thread, truncate_body(body), key)

    async def resolve_thread(self, number: int, thread: int) -> None:
        await self._threads.resolve(number, thread)

    async def signs_commits(self) -> bool:
        return self._api.credentials.is_app

    async def create_commit(
        self, *, message: str, parents: Sequence[str], entries: Sequence[TreeEntry], tree: str
    ) -> str:
        return await self._commits.create(message, parents, entries, tree)

    async def advance_branch(self, branch: str, commit: str, *, is_new: bool) -> None:
        await self._commits.advance(branch, commit, is_new=is_new)

    async def comment_once(self, number: int, body: str, *, key: str) -> None:
        path, find = f"{self._path}/issues/{number}/comments", partial(self._comment, number, key)
        if not await find():
            comment = {"body": f"{truncate_body(body)}\n\n{comment_marker(key)}"}
            await self._api.send_once("POST", path, comment, needs=_WRITE_ISSUES, find=find)

    async def delete_comment(self, number: int, *, key: str) -> None:
        if post := await self._comment(number, key):
            path = f"{self._path}/issues/comments/{post['id']}"
            with suppress(ResourceNotFound):
                await self._api.send_idempotent("DELETE", path, needs=_WRITE_ISSUES)

    async def _comment(self, number: int, key: str) -> Any:
        path, marker = f"{self._path}/issues/{number}/comments", comment_marker(key)
        for post in await self._api.pages(path, needs=_READ_ISSUES):
            if (post.get("body") or "").endswith(marker) and await self._trust.trusts(post):
                return post
        return None

    async def close_issue(self, number: int) -> None:
        closed = {"state": "closed", "state_reason": "completed"}
        path = f"{self._path}/issues/{number}"
        await self._api.send_idempotent("PATCH", path, needs=_WRITE_ISSUES, body=closed)

    async def pull_request(self, number: int) -> PullRequest:
        return responses.pull_request(await self._pull(number))

    async def _pull(self, number: int) -> Any:
        try:
            return await self._api.get(f"{self._path}/pulls/{number}", needs=_READ_PULLS)
        except ResourceNotFound as error:
            raise NotFound(f"{self.name} has no pull request #{number} (404)") from error

    async def find_pull_request(self, branch: str) -> PullRequest | None:
        response = await self._branch_pulls.find(branch)
        return responses.pull_request(response) if response else None

    async def find_merged_pull_request(self, branch: str) -> PullRequest | None:
        response = await self._branch_pulls.find(branch, state="all")
        return responses.pull_request(response) if response and response["merged_at"] else None

    async def propose(
        self, *, branch: str, base: str, title: str, body: str, draft: bool
    ) -> PullRequest:
        return responses.pull_request(
            await self._branch_pulls.propose(branch, base, title, body, draft)
        )

    async def checks(self, sha: str) -> list[Check]:
        return await self._checks.read(sha)

    async def failure_log(self, check: Check) -> str:
        return await self._checks.failure_log(check)

    @property
    def sees_all_checks(self) -> bool:
        return self._checks.sees_all

    @property
    def denied_check_permissions(self) -> Sequence[str]:
        return self._checks.denied

    async def branch_rules(self, branch: str) -> BranchRules:
        return await read_branch_rules(self._api, self._metadata, branch)

    async def compare(self, pull: PullRequest) -> Comparison:
        return await self._merger.compare(pull)

    async def trusts_author(self, pull: PullRequest) -> bool:
        return await self._trust.trusts({"user": {"login": pull.author}}, capped=False)

    async def reviews(self, number: int) -> list[Review]:
        return [
            # A request for changes blocks a merge, so its author is always looked up.
            responses.review(
                post, await self._trust.trusts(post, capped=post["state"] != "CHANGES_REQUESTED")
            )
            for post in await self._submitted_reviews(number)
        ]

    async def _submitted_reviews(self, number: int) -> list[Any]:
        posts = await self._api.pages(f"{self._path}/pulls/{number}/reviews", needs=_READ_PULLS)
        return [post for post in posts if post["state"] != "PENDING"]

    async def post_review(
        self,
        pull: PullRequest,
        *,
        approve: bool | None,
        body: str,
        comments: Sequence[InlineComment],
    ) -> Review:
        body = truncate_body(body).strip()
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
            path = f"{self._path}/pulls/{pull.number}/reviews"
            try:
                return await self._api.send_once(
                    "POST", path, review | {"event": event}, needs=_WRITE_PULLS, find=find
                )
            except RequestRejected as error:
                if event != "COMMENT" and _MAY_ONLY_COMMENT.search(str(error)):
                    return await submit("COMMENT")
                if comments and error.status == 422:
                    raise CommentsRefused(str(error)) from error
                raise

        posted = await find() or await submit(_EVENTS[approve])
        return responses.review(posted, trusted=True)

    async def merge(
        self, pull: PullRequest, method: MergeMethod = "squash", base_sha: str | None = None
    ) -> None:
        await self._merger.merge(pull, method, base_sha)

    async def enqueue(self, pull: PullRequest, base_sha: str | None = None) -> None:
        await self._merger.enqueue(pull, base_sha)

    async def is_queued(self, pull: PullRequest) -> bool:
        return await self._merger.is_queued(pull)

    async def changes(self, pull: PullRequest) -> Changes:
        """A comparison names both commits, so no push can disturb it, but it lists 300 files.

        The pull request's own list goes to 3,000, and follows the branch: it holds only if the
        pull request is at the same commits afterwards. It also confirms a comparison that lists
        nothing, which would be approved unread.
        """
        for _ in range(_MAX_ATTEMPTS):
            span = f"{self._path}/compare/{pull.base_sha}...{pull.head_sha}"
            comparison = await self._api.get(span, needs=_READ_CODE, per_page=1)
            files = comparison.get("files", [])
            changes = Changes(pull.head_sha, comparison["merge_base_commit"]["sha"], [])
            if 0 < len(files) < _COMPARISON_FILES:
                return replace(changes, files=list(map(responses.changed_file, files)))
            files = await self._api.pages(
                f"{self._path}/pulls/{pull.number}/files", needs=_READ_PULLS, whole=False
            )
            response = await self._pull(pull.number)
            before, pull = pull, responses.pull_request(response)
            if (before.base_sha, before.head_sha) == (pull.base_sha, pull.head_sha):
                unlisted = max(0, response["changed_files"] - len(files))
                return replace(
                    changes, files=list(map(responses.changed_file, files)), unlisted=unlisted
                )
        raise ForgeError(
            f"{pull.url} was pushed to each time it was read: try again when pushes stop"
        )

    async def listing(self, sha: str) -> Listing:
        response = await self._api.get(
            f"{self._path}/git/trees/{sha}", needs=_READ_CODE, recursive=1
        )
        entries = [
            (e["path"], e["mode"], e["sha"]) for e in response["tree"] if e["type"] != "tree"
        ]
        return Listing.of(entries, complete=not response["truncated"])

    async def snapshot(self, sha: str, *, max_bytes: int, containing: bytes = b"") -> Snapshot:
        async def download() -> Snapshot:
            response = await self._api.send_idempotent(
                "GET", f"{self._path}/tarball/{sha}", needs=_READ_CODE
            )
            builder = SnapshotBuilder(max_bytes, containing)
            return await download_snapshot(response.headers["location"], builder)

        return await self._api.with_retries(download)

    async def read_file(self, sha: str, path: str) -> bytes | None:
        # `..` would be resolved in the URL, and lead to another repository's files.
        if {"", ".", ".."} & set(path.split("/")):
            return None
        try:
            url = f"{self._path}/contents/{quote(path, errors='replace')}"
            entry = await self._api.get(url, needs=_READ_CODE, ref=sha)
        except ResourceNotFound:
            return None
        if not isinstance(entry, dict) or entry["type"] != "file":
            return None
        if entry["encoding"] != "base64":  # over 1 MB
            entry = await self._api.get(f"{self._path}/git/blobs/{entry['sha']}", needs=_READ_CODE)
        return base64.b64decode(entry["content"])


class _BranchPulls:
    """Opens or updates a branch's one pull request. Methods return GitHub's JSON for it."""

    def __init__(self, api: GitHubApi, repo_name: str) -> None:
        self._api = api
        self._owner = repo_name.partition("/")[0]
        self._path = f"/repos/{repo_name}/pulls"

    async def find(self, branch: str, state: str = "open") -> Any:
        """GitHub lists the newest first."""
        pulls = await self._api.pages(
            self._path, needs="Pull requests: read", state=state, head=f"{self._owner}:{branch}"
        )
        for pull in pulls:
            # The owner may have a fork with a branch of the same name.
            source = pull["head"]["repo"]
            if source and source["id"] == pull["base"]["repo"]["id"]:
                return pull
        return None

    async def propose(self, branch: str, base: str, title: str, body: str, draft: bool) -> Any:
        body = truncate_body(body)
        if not (pull := await self.find(branch)):
            try:
                return await self._open(branch, base, title, body, draft)
            except RequestRejected as error:
                # Another instance, or a request of ours that seemed lost, got there first.
                if "already exists" not in str(error) or not (pull := await self.find(branch)):
                    raise
        return await self._update(pull, title, body, draft)

    async def _open(self, branch: str, base: str, title: str, body: str, draft: bool) -> Any:
        fields = {"head": branch, "base": base, "body": body, "draft": draft}
        try:
            return await self._api.send_once(
                "POST",
                self._path,
                fields | {"title": title[:_MAX_TITLE]},
                needs=_WRITE_PULLS,
                find=lambda: self.find(branch),
            )
        except RequestRejected as error:
            if not (draft and _has_no_drafts(error)):
                raise
        return await self._open(branch, base, draft_title(title), body, draft=False)

    async def _update(self, pull: Any, title: str, body: str, draft: bool) -> Any:
        """Ordered so that unfinished work never looks ready. The base is not changed."""
        if draft and not pull.get("draft"):
            try:
                await self._mutate("convertPullRequestToDraft", pull)
            except RequestRejected as error:
                if not _has_no_drafts(error):
                    raise
                title = draft_title(title)
        fields = {"title": title[:_MAX_TITLE], "body": body}
        path = f"{self._path}/{pull['number']}"
        pull = (
            await self._api.send_idempotent("PATCH", path, needs=_WRITE_PULLS, body=fields)
        ).json
        if pull.get("draft") and not draft:
            await self._mutate("markPullRequestReadyForReview", pull)
            pull["draft"] = False
        return pull

    async def _mutate(self, mutation: str, pull: Any) -> None:
        """The REST API cannot change whether a pull request is a draft."""
        await self._api.graphql(
            f"mutation($id: ID!) {{ {mutation}(input: {{pullRequestId: $id}}) "
            "{ pullRequest { isDraft } } }",
            needs=f"{_WRITE_PULLS} and Contents: write",
            id=pull["node_id"],
        )


def _has_no_drafts(error: RequestRejected) -> bool:
    return error.status == 422 and "draft" in str(error).lower()


def _inline(comment: InlineComment) -> dict[str, object]:
    location = {"path": comment.path, "line": comment.line, "side": "RIGHT"}
    if comment.start_line and comment.start_line < comment.line:
        location |= {"start_line": comment.start_line, "start_side": "RIGHT"}
    return location | {"body": truncate_body(comment.body)}


def truncate_body(body: str) -> str:
    return body if len(body) <= _MAX_BODY else body[:_MAX_BODY] + _TRUNCATED
