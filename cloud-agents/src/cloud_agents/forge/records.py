"""The data that a forge returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal, Self

MergeMethod = Literal["squash", "merge", "rebase"]
MergeState = Literal["clean", "unstable", "blocked", "behind", "unknown"]

PLAIN_MODE, EXECUTABLE_MODE, LINK_MODE, SUBMODULE_MODE = "100644", "100755", "120000", "160000"


@dataclass(frozen=True, kw_only=True)
class Site:
    """How links to a forge look."""

    host: str | None = None
    """None where it is unknown, and a link to any site passes."""
    setting: str = ""
    """The one that names the host."""
    root: str = ""
    """The path before the owner's name, such as `/git`."""
    pulls: str = "pull"
    """What comes before a pull request's number."""


@dataclass(frozen=True)
class Remote:
    url: str
    """For git; it never holds a credential."""
    default_branch: str
    token: str | None = field(default=None, repr=False)
    retry_seconds: float = 1
    """The pause after a first failure that may pass."""
    username: str = "git"
    """What git sends with the token."""
    push_denied: str = ""
    """What to tell the operator when the token may not push."""

    @property
    def is_local(self) -> bool:
        return self.url.startswith("/")


@dataclass(frozen=True)
class Comment:
    author: str
    body: str
    trusted: bool
    """The author has write access, or is this agent's own account."""
    key: str | None = None
    """Set for one that an agent posted with a key."""


@dataclass(frozen=True, kw_only=True)
class ReviewThread:
    """An inline comment and the replies to it."""

    id: int
    path: str
    start_line: int | None
    line: int | None
    """None for a comment on the whole file."""
    code: str
    """The end of the diff, as the first comment's author saw it. It ends at `line`."""
    outdated: bool
    """The code has changed since, and the lines are those of that time."""
    resolved: bool
    comments: Sequence[Comment]


@dataclass(frozen=True)
class Image:
    media_type: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class TreeEntry:
    """A change to one path of a commit's tree."""

    path: str
    mode: str
    object_id: str | None
    """None removes the path."""
    content: bytes | None = field(repr=False)
    """None for a submodule."""


@dataclass(frozen=True)
class Issue:
    number: int
    title: str
    body: str
    open: bool
    url: str
    reopened: bool = False
    """It is open, and was closed before."""


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    number: int
    url: str
    title: str
    body: str
    author: str
    state: Literal["open", "closed", "merged"]
    draft: bool
    base_branch: str
    base_sha: str
    head_branch: str
    head_sha: str
    from_fork: bool
    mergeable: bool | None
    """None while the forge is still computing it."""
    merge_state: MergeState = "clean"
    """`blocked` or `behind` by a branch rule. `unstable`: some check is pending or failing."""
    updated_at: float | None = None
    """Seconds since the epoch; no push is later. None on a forge that runs no checks."""


@dataclass(frozen=True)
class Commit:
    sha: str
    message: str
    rewritten: bool
    """Its committer is not its author, as after an amend or a rebase by someone else."""


@dataclass(frozen=True)
class Comparison:
    """A pull request's head against its base branch as it is now."""

    base_sha: str
    merge_base: str
    commits: Sequence[Commit]
    """Those that the base lacks, oldest first."""


@dataclass(kw_only=True)
class BranchRules:
    """What the forge requires of a merge into a branch."""

    methods: list[MergeMethod] = field(default_factory=lambda: ["squash"])
    """Those that are allowed, in the order that we prefer."""
    queue: bool = False
    required_checks: set[str] = field(default_factory=set)
    check_patterns: set[str] = field(default_factory=set)
    """Shell patterns, each of which some check must match."""
    up_to_date: bool = False
    """The head must contain the base."""
    approvals: int = 0
    signatures: bool = False
    other: set[str] = field(default_factory=set)
    """Further requirements, in words."""
    complete: bool = True
    """False where the branch has protection that we may not read."""

    def missing_checks(self, names: set[str]) -> list[str]:
        """The required names and patterns that none of these satisfies."""
        unmatched = {p for p in self.check_patterns if not any(fnmatchcase(n, p) for n in names)}
        return sorted((self.required_checks | unmatched) - names)

    @property
    def requirements(self) -> list[str]:
        """In words, what checks alone do not satisfy."""
        approvals = f"{self.approvals} approving review{'s' * (self.approvals > 1)}"
        return [
            *([approvals] if self.approvals else []),
            *(["signed commits"] if self.signatures else []),
            *sorted(self.other),
        ]


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["pending", "passed", "failed"]
    summary: str = ""
    id: int | None = field(default=None, compare=False)
    """Set if it may have annotations or a log."""


@dataclass(frozen=True)
class Review:
    author: str
    state: Literal["approved", "changes_requested", "commented", "dismissed"]
    commit: str
    body: str
    trusted: bool
    """As for a comment."""
    url: str = ""


@dataclass(frozen=True)
class InlineComment:
    """On lines of the head's version of a file, all within one hunk."""

    path: str
    line: int
    body: str
    start_line: int | None = None


@dataclass(frozen=True, kw_only=True)
class ChangedFile:
    path: str
    status: Literal["added", "modified", "removed", "renamed"]
    previous_path: str | None = None
    patch: str | None
    """The hunks, from the first `@@`. None where the forge gives none: a large or binary file."""
    changed_lines: int
    """As the forge counts them, which may be 0 for a file that it finds too large."""


@dataclass(frozen=True)
class Changes:
    """What one head commit changes since the merge base."""

    head_sha: str
    merge_base: str
    files: list[ChangedFile]
    unlisted: int = 0
    """Changed files past the number that the forge will list."""


@dataclass(frozen=True)
class Snapshot:
    """The text files of a commit. Attributes can hide or rewrite some: check a `Listing`."""

    files: Mapping[str, bytes]
    complete: bool
    """False where a size cap left text files out."""
    left_out: frozenset[str] = frozenset()
    """The paths that were seen, and not kept."""


@dataclass(frozen=True)
class Listing:
    """The object id of each file, link and submodule of a commit."""

    ids: Mapping[str, str]
    complete: bool = True
    """False past the number that the forge will list."""
    modes: Mapping[str, str] = field(default_factory=dict)
    """Of those that are not plain files."""

    @classmethod
    def of(cls, entries: Sequence[tuple[str, str, str]], *, complete: bool = True) -> Self:
        """From each one's path, mode and object id."""
        modes = {path: mode for path, mode, _ in entries if mode != PLAIN_MODE}
        return cls({path: blob for path, _, blob in entries}, complete, modes)

    def entry(self, path: str) -> tuple[str, str] | None:
        """Its mode and object id."""
        return (self.modes.get(path, PLAIN_MODE), self.ids[path]) if path in self.ids else None


@dataclass(frozen=True, kw_only=True)
class RepoPermissions:
    """What our credentials allow."""

    account: str | None
    """None without credentials."""
    can_read: bool | None = None
    """None where no repository was named."""
    can_push: bool | None = None
    requests_left: int | None = None
    """Until the rate limit resets. None where there is no limit."""
    problem: str | None = None
    """Why we cannot read or push, and how to fix it."""
