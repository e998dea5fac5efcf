"""Markers in titles, comments and reviews, for facts that a forge has no field for.

A review's verdict needs one because GitHub lets an account only comment on its own pull request.
"""

import re
from typing import Literal, cast
from urllib.parse import quote, unquote

from cloud_agents.forge.records import Review

Verdict = Literal["approved", "needs_changes"]

DRAFT_PREFIX = "[Draft]"
"""Starts the title of a draft pull request in a repository that does not support drafts."""

TASK_TRAILER = "Cloud-Agents-Task"
"""The trailer of each commit that the Coder makes."""

_COMMENT = re.compile(r"<!-- cloud-agents comment: (\S+) -->\Z")
_VERDICT = re.compile(r"<!-- cloud-agents verdict: (approved|needs_changes) -->")


def verdict_marker(verdict: Verdict) -> str:
    """The first line of a review's body."""
    return f"<!-- cloud-agents verdict: {verdict} -->"


def marked_verdict(review: Review) -> Verdict | None:
    """Only the first line counts, so a marker in quoted text is ignored."""
    match = _VERDICT.match(review.body)
    return cast(Verdict, match[1]) if match and review.trusted else None


def comment_marker(key: str) -> str:
    """The last line of a comment, which lets a later run see that it was already posted."""
    return f"<!-- cloud-agents comment: {quote(key)} -->"


def marked_key(body: str) -> str | None:
    match = _COMMENT.search(body[-500:])
    return unquote(match[1]) if match else None


def is_signed_for_app(author_email: str, committer_email: str) -> bool:
    """Whether a commit has the addresses that GitHub gives one that an App makes by its API."""
    return "[bot]@" in author_email and committer_email.startswith("noreply@")


def draft_title(title: str) -> str:
    return title if title.startswith(DRAFT_PREFIX) else f"{DRAFT_PREFIX} {title}"
