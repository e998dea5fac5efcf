"""What stands against a merge. Each rule gives its reason, or None."""

from collections.abc import Sequence

from cloud_agents.forge.markers import DRAFT_PREFIX, marked_verdict
from cloud_agents.forge.records import Check, PullRequest, Review

_MAX_NAMES = 5


def blocker(pull: PullRequest, expected_head: str) -> str | None:
    if pull.state == "closed":
        return "it was closed without being merged; reopen it first"
    if pull.draft:
        return "it is a draft; revise it, or mark it ready for review"
    if pull.title.lstrip().lower().startswith(DRAFT_PREFIX.lower()):
        return f"its title marks it as a draft; revise it, or remove {DRAFT_PREFIX}"
    if not pull.head_sha.startswith(expected_head):
        return (
            f"its head is {pull.head_sha[:12]}, not the expected head_sha {expected_head[:12]}; "
            "review the new commit first"
        )
    if pull.mergeable is False:
        return f"it conflicts with {pull.base_branch}; resolve the conflicts first"
    return None


def failing_checks(checks: Sequence[Check]) -> str | None:
    failed = [check.name for check in checks if check.state == "failed"]
    return f"it has failing checks: {listed(failed)}" if failed else None


def objection(reviews: Sequence[Review], pull: PullRequest) -> str | None:
    """As on GitHub, a request for changes stands until its author approves or it is dismissed.

    Anyone can review a public repository, so a stranger's does not count. A bot's does: only
    one that was installed can review, and it may be our Reviewer under an account of its own.
    """
    standing, verdicts = {}, []
    for review in reviews:
        if review.state != "commented" and (review.trusted or review.author.endswith("[bot]")):
            standing[review.author] = review.state
        counts = review.commit == pull.head_sha and review.state != "dismissed"
        if counts and (verdict := marked_verdict(review)):
            verdicts.append(verdict)
            # A workflow's token may request changes, but can approve only in a comment.
            if verdict == "approved":
                standing[review.author] = "approved"
    if verdicts[-1:] == ["needs_changes"]:
        return (
            "it has changes requested: the Reviewer's verdict at this commit is needs_changes; "
            "revise it, and post a new review"
        )
    if objectors := [author for author, state in standing.items() if state == "changes_requested"]:
        return f"it has changes requested by {listed(objectors)}; they must post an approval first"
    return None


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more
