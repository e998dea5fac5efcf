"""Converts GitHub's JSON to forge records, and decides whether a post's author is trusted."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from cloud_agents.forge.github.api import GitHubApi, RequestRejected
from cloud_agents.forge.markers import is_signed_for_app, marked_key
from cloud_agents.forge.records import (
    ChangedFile,
    Comment,
    Commit,
    Comparison,
    Issue,
    MergeState,
    PullRequest,
    Review,
    ReviewThread,
)

_FILE_STATUS: dict[str, Literal["added", "modified", "removed", "renamed"]] = {
    "added": "added",
    "copied": "added",
    "removed": "removed",
    "renamed": "renamed",
}
# Drafts and conflicts have fields of their own. A state that we do not know counts as blocked.
_MERGE_STATES: dict[str, MergeState] = {
    "clean": "clean",
    "has_hooks": "clean",
    "unstable": "unstable",
    "behind": "behind",
    "unknown": "unknown",
}
# A private member of an organisation looks like an outsider, so outsiders are looked up too.
# The cap keeps a popular issue from using up the rate limit.
_MAX_OUTSIDER_LOOKUPS = 30
_KNOWN_ASSOCIATIONS = ("MEMBER", "COLLABORATOR", "CONTRIBUTOR")


def author(post: Any) -> str:
    """A deleted account has no `user`."""
    return str(post["user"]["login"]) if post.get("user") else "ghost"


def issue(response: Any) -> Issue:
    is_open = response["state"] == "open"
    return Issue(
        response["number"],
        response["title"],
        response.get("body") or "",
        is_open,
        response["html_url"],
        reopened=is_open and response.get("state_reason") == "reopened",
    )


def pull_request(response: Any) -> PullRequest:
    base, head = response["base"], response["head"]
    return PullRequest(
        number=response["number"],
        url=response["html_url"],
        title=response["title"],
        body=response["body"] or "",
        author=author(response),
        state="merged" if response["merged_at"] else response["state"],
        draft=response.get("draft", False),
        base_branch=base["ref"],
        base_sha=base["sha"],
        head_branch=head["ref"],
        head_sha=head["sha"],
        # A fork that was deleted leaves no `repo`.
        from_fork=not head["repo"] or head["repo"]["id"] != base["repo"]["id"],
        mergeable=response.get("mergeable"),
        merge_state=_MERGE_STATES.get(response.get("mergeable_state", "unknown"), "blocked"),
        updated_at=datetime.fromisoformat(response["updated_at"]).timestamp(),
    )


def comment(response: Any, trusted: bool) -> Comment:
    body = response.get("body") or ""
    return Comment(author(response), body, trusted, marked_key(body) if trusted else None)


def review_thread(first: Any, comments: Sequence[Comment], *, resolved: bool) -> ReviewThread:
    outdated = not first.get("line") and first.get("subject_type") != "file"
    when = "original_" if outdated else ""
    return ReviewThread(
        id=first.get("in_reply_to_id") or first["id"],
        path=first["path"],
        start_line=first.get(f"{when}start_line"),
        line=None if first.get("subject_type") == "file" else first.get(f"{when}line"),
        code=first["diff_hunk"],
        outdated=outdated,
        resolved=resolved,
        comments=comments,
    )


def review(response: Any, trusted: bool) -> Review:
    return Review(
        author=author(response),
        state=response["state"].lower(),
        commit=response["commit_id"] or "",
        body=response["body"] or "",
        trusted=trusted,
        url=response["html_url"],
    )


def changed_file(response: Any) -> ChangedFile:
    status = _FILE_STATUS.get(response["status"], "modified")
    return ChangedFile(
        path=response["filename"],
        status=status,
        previous_path=response.get("previous_filename") if status == "renamed" else None,
        # A copy's patch is against its source, which would leave most of the new file unseen.
        patch=None if response["status"] == "copied" else response.get("patch"),
        changed_lines=response["changes"],
    )


def comparison(response: Any) -> Comparison:
    commits = []
    for each in response["commits"]:
        commit = each["commit"]
        author, committer = ((commit[role] or {}).get("email") for role in ("author", "committer"))
        rewritten = author != committer and not is_signed_for_app(author or "", committer or "")
        commits.append(Commit(each["sha"], commit["message"], rewritten))
    return Comparison(response["base_commit"]["sha"], response["merge_base_commit"]["sha"], commits)


class AuthorTrust:
    """Trusts our own posts and those of people with write access. Looks up each author once."""

    def __init__(self, api: GitHubApi, repo_name: str, trusted_accounts: Sequence[str]) -> None:
        self._api = api
        self._repo_name = repo_name
        self._writers = {account.lower(): True for account in trusted_accounts}
        self._outsider_lookups = 0
        self._account: str | None = None
        self._account_lock = asyncio.Lock()

    async def is_ours(self, post: Any) -> bool:
        async with self._account_lock:
            self._account = self._account or await self._api.credentials.account(self._api)
        return author(post) == self._account

    async def trusts(self, post: Any, *, capped: bool = True) -> bool:
        """Only OWNER proves anything: a MEMBER or COLLABORATOR may have read access alone."""
        login, association = author(post), post.get("author_association")
        if login.lower() in self._writers:
            return self._writers[login.lower()]
        if association == "OWNER" or await self.is_ours(post):
            return True
        if not post.get("user") or login.endswith("[bot]") or self._account is None:
            return False
        if capped and association not in _KNOWN_ASSOCIATIONS:
            self._outsider_lookups += 1
            if self._outsider_lookups > _MAX_OUTSIDER_LOOKUPS:
                return False
        writes = self._writers[login.lower()] = await self._has_write_access(login)
        return writes

    async def _has_write_access(self, login: str) -> bool:
        path = f"/repos/{self._repo_name}/collaborators/{login}/permission"
        try:
            answer = await self._api.get(path, needs="Metadata: read")
        except RequestRejected as error:
            if error.status in (403, 404):  # GitHub hides this from read-only callers
                return False
            raise
        return answer["permission"] in ("admin", "write")  # "maintain" is given as "write"
