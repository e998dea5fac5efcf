"""The interface that every forge implements. All writes are idempotent."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from fnmatch import fnmatchcase
from typing import Protocol

from cloud_agents.errors import AgentError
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
    Site,
    Snapshot,
    TreeEntry,
)


class ForgeError(AgentError):
    """The forge refused, or could not be reached."""


class NotFound(ForgeError):
    """There is no such repository, issue, pull request or commit, or we may not see it."""


class CommentsRefused(ForgeError):
    """The forge declined a review that has inline comments, and may accept it without them."""


class MergeRefused(ForgeError):
    """The forge itself declined a merge: a conflict, a branch rule, or a head that moved."""


class BranchBehind(MergeRefused):
    """A branch rule wants the base merged into the branch first."""


class BaseMoved(MergeRefused):
    def __init__(self, branch: str, actual: str, expected: str) -> None:
        super().__init__(
            f"{branch} is at {actual[:12]}, and the change was tested on {expected[:12]}; "
            "test the merged tree first, as `run --merge` does"
        )


class Repository(Protocol):
    """One repository, for one task. Calls may be made concurrently, and none blocks the loop."""

    @property
    def name(self) -> str: ...

    @property
    def workflow_folders(self) -> Sequence[str]:
        """Those whose files the forge runs with the repository's secrets. Each ends in a slash."""

    async def remote(self) -> Remote:
        """Ask again before a push: a GitHub App's token expires."""

    async def issue(self, number: int) -> Issue: ...

    async def labelled_issues(self, label: str, *, closed_too: bool = False) -> list[Issue]:
        """Oldest first."""

    async def open_issue_once(self, title: str, body: str, *, label: str) -> Issue:
        """The oldest issue with this label, open or closed, or else a new one."""

    async def images(self, issue: Issue) -> list[Image]:
        """The first few in its body, as far as the forge serves them itself."""

    async def comments(self, number: int) -> list[Comment]:
        """The conversation on an issue or pull request, oldest first."""

    async def comment_once(self, number: int, body: str, *, key: str) -> None:
        """Comment, unless we have commented there with this key."""

    async def delete_comment(self, number: int, *, key: str) -> None:
        """Our comment with this key, if there is one."""

    async def close_issue(self, number: int) -> None: ...

    async def pull_request(self, number: int) -> PullRequest: ...

    async def find_pull_request(self, branch: str) -> PullRequest | None:
        """The open pull request from a branch of this repository."""

    async def find_merged_pull_request(self, branch: str) -> PullRequest | None:
        """The latest pull request from a branch of this repository, if it was merged."""

    async def propose(
        self, *, branch: str, base: str, title: str, body: str, draft: bool
    ) -> PullRequest:
        """Open the branch's pull request, or bring the open one up to date, `draft` included.

        Where the repository has no drafts, the result's `draft` is False, and its title starts
        with `markers.DRAFT_PREFIX`.
        """

    async def checks(self, sha: str) -> list[Check]:
        """Check runs and commit statuses, the latest of each, and workflows that have not ended."""

    async def failure_log(self, check: Check) -> str:
        """A failed check's annotations and the end of its log, as far as we may read them."""

    @property
    def sees_all_checks(self) -> bool:
        """False once `checks` has had to leave out a kind that the credentials may not read."""

    @property
    def denied_check_permissions(self) -> Sequence[str]:
        """The permissions that `checks` has turned out to lack."""

    async def branch_rules(self, branch: str) -> BranchRules: ...

    async def compare(self, pull: PullRequest) -> Comparison: ...

    async def trusts_author(self, pull: PullRequest) -> bool:
        """As for a comment."""

    async def reviews(self, number: int) -> list[Review]:
        """Oldest first."""

    async def review_threads(self, number: int) -> list[ReviewThread]:
        """Oldest first."""

    async def reply_once(self, number: int, thread: int, body: str, *, key: str) -> None:
        """Reply in a review thread, unless we have replied there with this key."""

    async def resolve_thread(self, number: int, thread: int) -> None:
        """Mark a review thread as resolved, where the forge has a way."""

    async def signs_commits(self) -> bool:
        """Whether the forge signs what `create_commit` makes with our credentials."""

    async def create_commit(
        self, *, message: str, parents: Sequence[str], entries: Sequence[TreeEntry], tree: str
    ) -> str:
        """A signed commit, on no branch yet. `entries` turn the last parent's tree into `tree`."""

    async def advance_branch(self, branch: str, commit: str, *, is_new: bool) -> None:
        """Move or create a branch, to a commit that the forge has. Never forced."""

    async def post_review(
        self,
        pull: PullRequest,
        *,
        approve: bool | None,
        body: str,
        comments: Sequence[InlineComment],
    ) -> Review:
        """Review at `pull.head_sha`; a comment for None, or where we may not approve or block."""

    async def merge(
        self, pull: PullRequest, method: MergeMethod = "squash", base_sha: str | None = None
    ) -> None:
        """Merge exactly `pull.head_sha`, into `base_sha` if given, or raise `MergeRefused`."""

    async def enqueue(self, pull: PullRequest, base_sha: str | None = None) -> None:
        """As `merge`, but add it to the merge queue, unless it is there."""

    async def is_queued(self, pull: PullRequest) -> bool: ...

    async def changes(self, pull: PullRequest) -> Changes:
        """Consistent at one head: a newer one than `pull`'s if a push came in between."""

    async def listing(self, sha: str) -> Listing:
        """A commit's paths and object ids, in one request."""

    async def snapshot(self, sha: str, *, max_bytes: int, containing: bytes = b"") -> Snapshot:
        """A commit's text files, or those of them that hold some bytes, in one request."""

    async def read_file(self, sha: str, path: str) -> bytes | None:
        """One file of a commit, or None where there is no such file."""


class Forge(Protocol):
    @property
    def site(self) -> Site: ...

    def open(self, repo_name: str) -> AbstractAsyncContextManager[Repository]:
        """Raises `ForgeError` for a repository outside `ALLOWED_REPOS`."""

    async def access(self, repo_name: str | None = None) -> RepoPermissions:
        """Writes nothing. Raises `ForgeError` for credentials that the forge does not accept."""


def is_allowed(name: str, globs: Sequence[str]) -> bool:
    """Case is ignored, as the forges ignore it."""
    return not globs or any(fnmatchcase(name.lower(), glob.lower()) for glob in globs)


def require_allowed(name: str, globs: Sequence[str], *, formerly: str | None = None) -> None:
    if not is_allowed(name, globs):
        subject = f"{formerly} has moved to {name}, which" if formerly else name
        raise ForgeError(f"{subject} is not in ALLOWED_REPOS: the operator can add it there")
