"""Converts Gitea's JSON to forge records."""

import re
from datetime import datetime
from typing import Any, Literal

from cloud_agents.forge.markers import marked_key
from cloud_agents.forge.records import Check, Comment, Commit, Issue, PullRequest, Review
from cloud_agents.forge.tracker import Item

WIP = re.compile(r"^(WIP:|\[WIP\]) *", re.IGNORECASE)
"""What makes a pull request a draft."""

_CHECK_STATES: dict[str, Literal["pending", "passed"]] = {
    "pending": "pending",
    "success": "passed",
    "skipped": "passed",
}
_REVIEW_STATES: dict[str, Literal["approved", "changes_requested", "commented"]] = {
    "APPROVED": "approved",
    "REQUEST_CHANGES": "changes_requested",
    "COMMENT": "commented",
}


def author(post: Any) -> str:
    """An imported post belongs to whoever imported it, who did not write it."""
    return (
        str(post["user"]["login"]) if post["user"] and not post.get("original_author") else "ghost"
    )


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def issue(response: Any, *, reopened: bool = False) -> Issue:
    is_open = response["state"] == "open"
    return Issue(
        response["number"],
        response["title"],
        response["body"],
        is_open,
        response["html_url"],
        reopened=is_open and reopened,
    )


def item(response: Any) -> Item:
    return Item(
        number=response["number"],
        is_pull=bool(response["pull_request"]),
        title=response["title"],
        body=response["body"],
        author=author(response),
        open=response["state"] == "open",
        labels=tuple(label["name"] for label in response["labels"] or ()),
        assignees=tuple(user["login"] for user in response["assignees"] or ()),
        updated_at=seconds(response["updated_at"]),
        url=response["html_url"],
    )


def pull_request(response: Any) -> PullRequest:
    base, head = response["base"], response["head"]
    return PullRequest(
        number=response["number"],
        url=response["html_url"],
        title=WIP.sub("", response["title"]) if response["draft"] else response["title"],
        body=response["body"],
        author=author(response),
        state="merged" if response["merged"] else response["state"],
        draft=response["draft"],
        base_branch=base["ref"],
        base_sha=base["sha"],
        head_branch=head["label"] or head["ref"],  # `ref` changes when the branch is deleted
        head_sha=head["sha"],
        # One that was opened by a push to `refs/for/` has no branch, and anyone may open it.
        from_fork=head["repo_id"] != base["repo_id"] or not head["label"],
        # False also stands for a draft, and for a check that has not ended.
        mergeable=response["mergeable"] or None,
        updated_at=seconds(response["updated_at"]),
    )


def comment(post: Any, trusted: bool) -> Comment:
    return Comment(
        author(post), post["body"], trusted, marked_key(post["body"]) if trusted else None
    )


def is_submitted(post: Any) -> bool:
    """The list of reviews also holds drafts, and requests for a review."""
    return post["state"] in _REVIEW_STATES


def review(post: Any, trusted: bool) -> Review:
    return Review(
        author=author(post),
        state="dismissed" if post["dismissed"] else _REVIEW_STATES[post["state"]],
        commit=post["commit_id"],
        body=post["body"],
        trusted=trusted,
        url=post["html_url"],
    )


def check(status: Any) -> Check:
    state: Literal["pending", "passed", "failed"] = _CHECK_STATES.get(status["status"], "failed")
    return Check(status["context"], state, status["description"] or "")


def commit(response: Any) -> Commit:
    about = response["commit"]
    rewritten = about["author"]["email"] != about["committer"]["email"]
    return Commit(response["sha"], about["message"], rewritten)
