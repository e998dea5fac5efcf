"""A hosted repository, as tests set it up and look at it."""

import re
import threading
import time
from dataclasses import dataclass, field, replace

from standins.github.activity import MAINTAINER, Activity
from standins.github.bare import Bare

CLOSES = re.compile(r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +#(\d+)")


@dataclass
class Comment:
    id: int
    author: str
    body: str
    path: str | None = None
    line: int | None = None
    start_line: int | None = None
    commit: str | None = None
    reply_to: int | None = None
    resolved: bool = False
    created_at: float = field(default_factory=time.time)
    edits: list = field(default_factory=list)
    """Of the body, oldest first. Each is a login and a time."""

    @property
    def updated_at(self):
        return self.edits[-1][1] if self.edits else self.created_at


@dataclass
class Review:
    id: int
    author: str
    state: str
    """APPROVED, CHANGES_REQUESTED, COMMENTED, DISMISSED or PENDING."""
    commit: str
    body: str
    created_at: float = field(default_factory=time.time)
    edits: list = field(default_factory=list)


@dataclass
class Check:
    id: int
    sha: str
    name: str
    conclusion: str | None
    """None while it runs."""
    summary: str
    status: bool
    """A commit status, not a check run."""
    workflow: "WorkflowRun | None" = None
    """Set for a job of Actions."""
    log: str | None = None
    annotations: tuple = ()
    """Each is a path, a line and a message."""
    url: str | None = None


@dataclass
class WorkflowRun:
    id: int
    sha: str
    name: str
    conclusion: str | None
    """None until its last job has ended."""


@dataclass(frozen=True)
class Protection:
    """A branch's ruleset or, if `classic`, its branch protection rule."""

    classic: bool = False
    approvals: int = 0
    checks: tuple = ()
    strict: bool = False
    signatures: bool = False
    linear: bool = False
    queue: bool = False
    methods: tuple = ("merge", "squash", "rebase")


@dataclass(kw_only=True)
class Issue:
    number: int
    title: str
    body: str | None
    author: str = MAINTAINER
    state: str = "open"
    comments: list = field(default_factory=list)
    updated_at: float = field(default_factory=time.time)
    created_at: float = field(default_factory=time.time)
    labels: list = field(default_factory=list)
    assignees: list = field(default_factory=list)
    events: list = field(default_factory=list)
    edits: list = field(default_factory=list)
    reopened = False

    def __setattr__(self, name, value):
        if name == "state" and value != self.state:
            self.reopened = value == "open"
        super().__setattr__(name, value)


@dataclass(kw_only=True)
class Pull(Issue):
    branch: str
    base: str
    draft: bool = False
    fork: bool = False
    merged: bool = False
    head_sha: str = ""
    base_sha: str = ""
    """The base at the last push: GitHub does not keep it current."""
    merge_commit: str | None = None
    reviews: list = field(default_factory=list)
    review_comments: list = field(default_factory=list)
    unknown_reads: int = 1
    """For how many more reads `mergeable` is null."""
    queued: bool = False
    """The test plays the queue: it calls `Repo.squash`, or sets this to False."""
    merge_request: dict | None = None


class Repo(Activity):
    def __init__(self, name, path, default_branch, private, ids):
        self.name, self.path = name, path
        self.default_branch, self.private = default_branch, private
        self.git = Bare(path, default_branch)
        self.id, self._ids = next(ids), ids
        self.lock = threading.RLock()
        self.issues, self.pulls, self.checks = {}, {}, []
        self.collaborators = {MAINTAINER: "write"}
        """Login to admin, write or read. Anyone else has no role."""
        self.has_drafts = True
        self.listed_entries = 100_000
        self.merge_rule = None
        """The message of a branch rule that forbids merging."""
        self.merge_methods = {"squash"}
        self.has_rulesets = True
        self.protections, self.workflow_runs = {}, []
        self.signed = set()
        """The commits that GitHub made for an App."""
        self._forks = set()

    def protect(self, branch, **rules):
        self.protections[branch] = Protection(**rules)

    def protection(self, branch):
        return self.protections.get(branch, Protection())

    def _ref(self, branch):
        return f"refs/{'forks' if branch in self._forks else 'heads'}/{branch}"

    def head(self, branch):
        return self.git.ref(self._ref(branch))

    @property
    def branches(self):
        names = self.git.run("for-each-ref", "--format=%(refname:short)", "refs/heads")
        return names.decode().split()

    def read(self, ref, path):
        """A file's text, or None."""
        content = self.git.run("cat-file", "blob", f"{self.head(ref) or ref}:{path}", check=False)
        return None if content is None else content.decode()

    def commit(self, branch, files, message="Change files", start=None):
        """On top of `start`; else of the branch; else of the default branch."""
        with self.lock:
            parent = self.git.resolve(start) if start else self.head(branch)
            parent = parent or self.head(self.default_branch)
            sha = self.git.commit(self._ref(branch), parent, files, message)
            self.follow_branches()
            return sha

    def follow_branches(self):
        """What GitHub does after a push."""
        with self.lock:
            for pull in self.pulls.values():
                self.follow(pull)

    def follow(self, pull):
        if pull.state == "open" and (head := self.head(pull.branch)) not in (None, pull.head_sha):
            pull.head_sha, pull.base_sha = head, self.head(pull.base)
            pull.updated_at, pull.unknown_reads = self.now(), max(1, pull.unknown_reads)
            self.git.set_ref(f"refs/pull/{pull.number}/head", head)

    def item(self, number):
        """An issue or pull request, given as itself or by number."""
        number = getattr(number, "number", number)
        return self.issues.get(int(number)) or self.pulls.get(int(number))

    def _next_number(self):
        return max([0, *self.issues, *self.pulls]) + 1

    def add_issue(self, title, body="", number=None, author=MAINTAINER):
        with self.lock:
            number = number or self._next_number()
            issue = Issue(number=number, title=title, body=body, author=author)
            issue.created_at = self.touch(issue)
            self.issues[number] = issue
            return issue

    def add_pull(
        self, branch, files=None, title="Change files", body="", *, number=None, base=None, **fields
    ):
        """`fields` are `draft`, `fork` and `author`. With no files, a new branch is empty."""
        with self.lock:
            base = base or self.default_branch
            if fields.get("fork"):
                self._forks.add(branch)
            if files is not None or not self.head(branch):
                self.commit(branch, files or {}, title, start=None if self.head(branch) else base)
            fields.setdefault("author", "contributor")
            number = number or self._next_number()
            pull = Pull(number=number, title=title, body=body, branch=branch, base=base, **fields)
            pull.created_at = self.touch(pull)
            self.follow(pull)
            self.pulls[number] = pull
            return pull

    def add_comment(self, number, body, author=MAINTAINER):
        comment = Comment(next(self._ids), author, body)
        return self._post(number, self.item(number).comments, comment)

    def add_review(self, number, state, body="", author=MAINTAINER, commit=None):
        pull = self.item(number)
        review = Review(next(self._ids), author, state.upper(), commit or pull.head_sha, body)
        return self._post(pull, pull.reviews, review)

    def add_review_comment(self, number, body, path, line, author=MAINTAINER, start_line=None):
        pull = self.item(number)
        comment = Comment(next(self._ids), author, body, path, line, start_line, pull.head_sha)
        return self._post(pull, pull.review_comments, comment)

    def add_reply(self, number, first, body, author=MAINTAINER):
        reply = replace(first, id=next(self._ids), author=author, body=body, reply_to=first.id)
        return self._post(number, self.item(number).review_comments, reply)

    def _post(self, number, posts, post):
        with self.lock:
            post.created_at, post.edits = self.touch(self.item(number)), []
            posts.append(post)
            return post

    def add_check(self, ref, name, conclusion="success", summary="", status=False, workflow=None):
        """On a commit or a branch's head. Set the result's `conclusion` later to finish it."""
        sha = self.head(ref) or ref
        check = Check(next(self._ids), sha, name, conclusion, summary, status, workflow)
        self.checks.append(check)
        return check

    def add_workflow_run(self, ref, name, conclusion=None):
        run = WorkflowRun(next(self._ids), self.head(ref) or ref, name, conclusion)
        self.workflow_runs.append(run)
        return run

    def merged_tree(self, pull):
        return self.git.merged_tree(self.head(pull.base), pull.head_sha)

    def squash(self, pull):
        self.merge(pull, "squash")

    def merge(self, pull, method):
        """A rebase leaves the right files, but in one commit."""
        with self.lock:
            base, message = self.head(pull.base), f"{pull.title} (#{pull.number})"
            parents = ["-p", base, *(["-p", pull.head_sha] if method == "merge" else [])]
            commit = self.git.run("commit-tree", self.merged_tree(pull), *parents, "-m", message)
            pull.merge_commit = commit.decode().strip()
            self.git.set_ref(self._ref(pull.base), pull.merge_commit)
            pull.merged, pull.state, pull.updated_at = True, "closed", self.now()
            pull.queued = False
            for number in CLOSES.findall(pull.body or ""):
                if pull.base == self.default_branch and int(number) in self.issues:
                    self.close(number)
