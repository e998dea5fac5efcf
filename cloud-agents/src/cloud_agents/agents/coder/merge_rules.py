"""What stands against a merge: the pull request's state, its reviews, evidence and checks.

Each function returns a reason in words, or None.
"""

from collections.abc import Sequence

from cloud_agents.agents.coder.evidence_marker import EvidenceMarker
from cloud_agents.forge.markers import DRAFT_PREFIX, TASK_TRAILER, marked_verdict
from cloud_agents.forge.posted_findings import (
    ReviewHistory,
    is_for_base,
    posted_findings,
    read_record,
)
from cloud_agents.forge.records import BranchRules, Check, Comparison, PullRequest, Review
from cloud_agents.forge.tracker import PROOF_STATUS, REVIEW_STATUS
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.text import named

_MAX_NAMES = 5


def blocking_state(pull: PullRequest, expected_head: str) -> str | None:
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
        return f"it conflicts with {pull.base_branch}; revise it, or resolve the conflicts first"
    return None


def failing_checks(checks: Sequence[Check]) -> str | None:
    failed = [check.name for check in checks if check.state == "failed"]
    return f"it has failing checks: {named(failed, _MAX_NAMES)}" if failed else None


def requested_changes(history: ReviewHistory, pull: PullRequest) -> str | None:
    """As on GitHub, a request for changes applies until its author approves or it is dismissed.

    Anyone can review a public repository, so a stranger's does not count. A bot's does: only
    one that was installed can review, and it may be our Reviewer under an account of its own.
    """
    objections = _reviewers_objections(history, pull)
    if standing := next((text for text, overruled in objections if not overruled), None):
        return f"it has changes requested: {standing}"
    states = {}
    for review in history.reviews:
        verdict = marked_verdict(review)
        if review.state != "commented" and (review.trusted or review.author.endswith("[bot]")):
            states[review.author] = review.state
        # A workflow's token may request changes, but can approve only in a comment.
        if (verdict == "approved" and _is_current(review, pull)) or (verdict and objections):
            states[review.author] = "approved"
    if authors := [author for author, state in states.items() if state == "changes_requested"]:
        names = named(authors, _MAX_NAMES)
        return f"it has changes requested by {names}; they must post an approval first"
    return None


def _reviewers_objections(history: ReviewHistory, pull: PullRequest) -> list[tuple[str, bool]]:
    """Each with whether a maintainer has overruled it. A push alone ends none of them."""
    last = history.last
    if not last or marked_verdict(last) == "approved" or last.state == "dismissed":
        return []
    is_current, dismissed = last.commit == pull.head_sha, history.dismissals()
    where = "this commit" if is_current else last.commit[:12]
    verdict = f"the Reviewer's verdict at {where} is needs_changes"
    objections = [
        (f"{verdict}; revise it, and post a new review", finding.key in dismissed)
        for finding in posted_findings(last)
        if not finding.dismissed
        if finding.severity == "blocking" or (finding.severity is None and is_current)
    ]
    has_lost = history.has_lost_findings(pull.head_sha)
    if read_record(last).needs_person or has_lost or (is_current and not objections):
        text = f"{verdict}, and someone with write access must approve it"
        objections.append((text, bool(history.approver(pull.head_sha))))
    return objections


def missing_review(reviews: Sequence[Review], pull: PullRequest) -> str | None:
    for review in reviews:
        approves = review.state == "approved" or marked_verdict(review) == "approved"
        if approves and review.trusted and _is_current(review, pull):
            return None
    return (
        f"{CONFIG_FILE} requires a review, and no approval of {pull.head_sha[:12]} is posted; "
        "post the Reviewer's, or have someone with write access approve it"
    )


def _is_current(review: Review, pull: PullRequest) -> bool:
    is_same_change = review.commit == pull.head_sha and is_for_base(review, pull.base_branch)
    return is_same_change and review.state != "dismissed"


def stale_evidence(
    evidence: EvidenceMarker | None, pull: PullRequest, comparison: Comparison
) -> str | None:
    """A task can push and then fail to write its evidence. A person's commits are their own."""
    if evidence is None or evidence.names(pull.head_sha):
        return None
    for commit in reversed(comparison.commits):
        if evidence.names(commit.sha):
            break
        if f"\n{TASK_TRAILER}: " in commit.message and not commit.rewritten:
            return (
                f"its evidence was measured at {evidence.commit[:12]}, not at the Coder's commit "
                f"{commit.sha[:12]}; run the task that pushed it again, or revise it"
            )
    return None


def missing_proof(evidence: EvidenceMarker | None, pull: PullRequest) -> str | None:
    if evidence is None or not evidence.names(pull.head_sha):
        gap = f"the Coder has recorded no evidence for {pull.head_sha[:12]}"
    elif evidence.proof != "fails_before_passes_after" and not evidence.documentation_only:
        gap = f"its proof is {evidence.proof}"
    elif evidence.test_status == "failed" and evidence.draft and not evidence.no_new_failures:
        gap = "its tests failed"
    else:
        return None
    return f"{CONFIG_FILE} requires a proof, and {gap}; revise it, or merge it by hand"


def branch_rule_refusal(pull: PullRequest, rules: BranchRules) -> str | None:
    """An admin's token would get past these without asking. The merge queue applies them itself."""
    if rules.queue:
        return None
    if not rules.methods:
        return (
            f"the rules of {pull.base_branch} and the repository's settings allow no merge method"
        )
    if pull.merge_state == "behind":
        return f"{pull.base_branch} takes only branches that are up to date; update this one first"
    if pull.merge_state == "blocked":
        requires = f", which require {', '.join(rules.requirements)}" if rules.requirements else ""
        return (
            f"it is blocked by the rules of {pull.base_branch}{requires}; MERGE never bypasses "
            "them, so see the pull request's page for what is missing"
        )
    return None


def waiting_for(
    pull: PullRequest, checks: Sequence[Check], rules: BranchRules, *, sees_all_checks: bool
) -> str | None:
    if pending := [check.name for check in checks if check.state == "pending"]:
        return f"pending checks: {named(pending, _MAX_NAMES)}"
    if pull.mergeable is None or pull.merge_state == "unknown":
        return "the forge to look for conflicts"
    missing = rules.missing_checks({PROOF_STATUS, REVIEW_STATUS, *(c.name for c in checks)})
    # Of checks that the token cannot read, only GitHub's summary tells.
    if missing and sees_all_checks:
        return f"required checks to register: {named(missing, _MAX_NAMES)}"
    if missing and pull.merge_state == "blocked":
        return f"required checks that the token cannot see: {named(missing, _MAX_NAMES)}"
    if pull.merge_state == "unstable" and not sees_all_checks:
        return "a check that the token cannot read, which GitHub says is pending or failing"
    return None
