"""A forge on plain git repositories, for use with no GitHub account."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.local import history
from cloud_agents.forge.local.pulls import ACCOUNT, BRANCHES, LocalPulls, pull_of
from cloud_agents.forge.local.store import ItemStore, StoredComment, StoredItem, StoredReview
from cloud_agents.forge.markers import marked_key
from cloud_agents.forge.protocol import ForgeError, MergeRefused, NotFound, require_allowed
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
from cloud_agents.forge.references import closed_by
from cloud_agents.forge.snapshots import SnapshotBuilder
from cloud_agents.settings.groups import ForgeSettings

_CONTEXT_LINES = 3


class LocalForge:
    def __init__(
        self, settings: ForgeSettings, *, site: Site, non_default_prefixes: tuple[str, ...]
    ) -> None:
        """It has no pages, so `site` is the one whose links callers may use for its names."""
        self.site = site
        self._allowed = settings.allowed_repos
        pairs = (pair.partition("=") for pair in settings.local_repos)
        self._repositories = {
            name.strip().lower(): LocalRepository(name.strip(), path.strip(), non_default_prefixes)
            for name, _, path in pairs
        }

    @asynccontextmanager
    async def open(self, repo_name: str) -> AsyncIterator["LocalRepository"]:
        require_allowed(repo_name, self._allowed)
        if not (repository := self._repositories.get(repo_name.lower())):
            raise NotFound(f"{repo_name} is not in LOCAL_REPOS: add {repo_name}=PATH there")
        await repository.require_git()
        yield repository

    async def access(self, repo_name: str | None = None) -> RepoPermissions:
        try:
            if repo_name is None:
                for repository in self._repositories.values():
                    await repository.require_git()
                return RepoPermissions(account=ACCOUNT)
            async with self.open(repo_name):
                return RepoPermissions(account=ACCOUNT, can_read=True, can_push=True)
        except ForgeError as error:
            return RepoPermissions(
                account=ACCOUNT, can_read=False, can_push=False, problem=str(error)
            )


class LocalRepository:
    """Whoever can write the repository's refs has write access, so every post is trusted."""

    workflow_folders = (".github/workflows/", ".gitea/workflows/")  # it may be pushed to either
    sees_all_checks = True
    denied_check_permissions = ()

    def __init__(
        self, name: str, path: Path | str, non_default_prefixes: tuple[str, ...] = ()
    ) -> None:
        """A branch that starts with one of `non_default_prefixes` is never the default branch."""
        self.name = name
        self._non_default_prefixes = non_default_prefixes
        self._git = Git(Path(path).expanduser().absolute())
        self._store = ItemStore(name, self._git)
        self._pulls = LocalPulls(name, self._git, self._store)

    async def require_git(self) -> None:
        """Raise unless the path is the top of a git repository."""
        folder = self._git.folder
        try:
            inside = await self._git.text("rev-parse", "--show-prefix")
        except (GitError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise NotFound(f"{folder} is not a git repository ({cause})") from error
        if inside:
            raise NotFound(f"{folder} is inside a git repository: name its top folder")

    async def remote(self) -> Remote:
        """The default branch is the one checked out or, failing that, one with a common name."""
        current = await self._git.text("branch", "--show-current")
        checked_out = [] if current.startswith(self._non_default_prefixes) else [current]
        for branch in [*checked_out, "main", "master", "develop", "trunk"]:
            if branch and await history.resolve(self._git, BRANCHES + branch):
                return Remote(str(self._git.folder), branch)
        raise ForgeError(
            f"{self._git.folder} has no branch to start from: check one out, with a commit"
        )

    async def open_issue(self, title: str, body: str) -> Issue:
        """The same text gives the same issue."""
        await self.require_git()
        item = await self._store.add(
            StoredItem(title=title, body=body),
            unless=lambda item: not item.pull and (item.title, item.body) == (title, body),
        )
        return self._as_issue(item)

    async def labelled_issues(self, label: str, *, closed_too: bool = False) -> list[Issue]:
        items = (item for item in await self._store.all() if item.label == label)
        return [self._as_issue(item) for item in items if item.open or closed_too]

    async def open_issue_once(self, title: str, body: str, *, label: str) -> Issue:
        new = StoredItem(title=title, body=body, label=label)
        return self._as_issue(await self._store.add(new, unless=lambda item: item.label == label))

    async def issue(self, number: int) -> Issue:
        return self._as_issue(await self._store.get(number))

    def _as_issue(self, item: StoredItem) -> Issue:
        if item.pull:
            raise NotFound(f"{self.name}#{item.number} is a pull request, not an issue")
        url = f"local://{self.name}/issues/{item.number}"
        return Issue(item.number, item.title, item.body, item.open, url)

    async def images(self, issue: Issue) -> list[Image]:
        return []

    async def comments(self, number: int) -> list[Comment]:
        return list(map(_as_comment, (await self._store.get(number)).comments))

    async def comment_once(self, number: int, body: str, *, key: str) -> None:
        def add(item: StoredItem) -> None:
            if all(comment.key != key for comment in item.comments):
                item.comments.append(StoredComment(body=body, key=key))

        await self._store.change(number, add)

    async def delete_comment(self, number: int, *, key: str) -> None:
        def delete(item: StoredItem) -> None:
            item.comments = [comment for comment in item.comments if comment.key != key]

        await self._store.change(number, delete)

    async def close_issue(self, number: int) -> None:
        def close(item: StoredItem) -> None:
            self._as_issue(item)
            item.open = False

        await self._store.change(number, close)

    async def pull_request(self, number: int) -> PullRequest:
        return await self._pulls.get(number)

    async def find_pull_request(self, branch: str) -> PullRequest | None:
        return await self._pulls.find(BRANCHES + branch)

    async def find_merged_pull_request(self, branch: str) -> PullRequest | None:
        pull = await self._pulls.latest(BRANCHES + branch)
        return pull if pull and pull.state == "merged" else None

    async def pull_request_for(self, head: str, base: str) -> PullRequest:
        """The pull request between two revisions, open or merged, or else opened now."""
        await self.require_git()
        return await self._pulls.between(head, base)

    async def propose(
        self, *, branch: str, base: str, title: str, body: str, draft: bool
    ) -> PullRequest:
        return await self._pulls.propose(BRANCHES + branch, BRANCHES + base, title, body, draft)

    async def checks(self, sha: str) -> list[Check]:
        """Plain git runs none."""
        return []

    async def failure_log(self, check: Check) -> str:
        return ""

    async def signs_commits(self) -> bool:
        return False

    async def create_commit(
        self, *, message: str, parents: Sequence[str], entries: Sequence[TreeEntry], tree: str
    ) -> str:
        raise ForgeError("a local repository signs no commits")

    async def advance_branch(self, branch: str, commit: str, *, is_new: bool) -> None:
        raise ForgeError("a local repository's branches are moved by a push")

    async def branch_rules(self, branch: str) -> BranchRules:
        return BranchRules()

    async def compare(self, pull: PullRequest) -> Comparison:
        return await history.compare(self._git, pull.base_sha, pull.head_sha)

    async def trusts_author(self, pull: PullRequest) -> bool:
        return True

    async def reviews(self, number: int) -> list[Review]:
        reviews = pull_of(await self._store.get(number)).reviews
        return [self._as_review(number, review) for review in reviews]

    async def review_threads(self, number: int) -> list[ReviewThread]:
        """A thread's id is its place among the inline comments, which are never removed."""
        head = (await self.pull_request(number)).head_sha
        threads: list[ReviewThread] = []
        stored = pull_of(await self._store.get(number))
        for review in stored.reviews:
            for comment in review.comments:
                replies = [reply for reply in stored.replies if reply.thread == len(threads) + 1]
                path, last = comment.path or "", comment.line or 0
                then, now = [await self._lines(sha, path) for sha in (review.commit, head)]
                shown = slice(max((comment.start_line or last) - _CONTEXT_LINES - 1, 0), last)
                thread = ReviewThread(
                    id=len(threads) + 1,
                    path=path,
                    start_line=comment.start_line,
                    line=comment.line,
                    code="\n".join(f" {line}" for line in then[shown]),
                    outdated=then[shown] != now[shown],
                    resolved=len(threads) + 1 in (stored.resolved or ()),
                    comments=list(map(_as_comment, [comment, *replies])),
                )
                threads.append(thread)
        return threads

    async def _lines(self, sha: str, path: str) -> list[str]:
        with suppress(ForgeError, GitError):  # a commit that was rebased away may be gone
            return (await self.read_file(sha, path) or b"").decode(errors="replace").splitlines()
        return []

    async def reply_once(self, number: int, thread: int, body: str, *, key: str) -> None:
        def add(item: StoredItem) -> None:
            replies = pull_of(item).replies
            if all((reply.thread, reply.key) != (thread, key) for reply in replies):
                replies.append(StoredComment(body=body, key=key, thread=thread))

        await self._store.change(number, add)

    async def resolve_thread(self, number: int, thread: int) -> None:
        def resolve(item: StoredItem) -> None:
            pull_of(item).resolved = sorted({*(pull_of(item).resolved or ()), thread})

        await self._store.change(number, resolve)

    async def post_review(
        self,
        pull: PullRequest,
        *,
        approve: bool | None,
        body: str,
        comments: Sequence[InlineComment],
    ) -> Review:
        stored = [
            StoredComment(
                body=each.body, path=each.path, line=each.line, start_line=each.start_line
            )
            for each in comments
        ]
        review = StoredReview(
            approve=bool(approve), commit=pull.head_sha, body=body, comments=stored
        )
        review.neutral = approve is None or None

        def add(item: StoredItem) -> None:
            reviews = pull_of(item).reviews
            if [_as_posted(each) for each in reviews[-1:]] != [_as_posted(review)]:
                reviews.append(review)

        await self._store.change(pull.number, add)
        return self._as_review(pull.number, review)

    def _as_review(self, number: int, review: StoredReview) -> Review:
        approved = Review(
            ACCOUNT, "approved", review.commit, review.body, True, self._pulls.url(number)
        )
        if review.approve:
            return approved
        return replace(approved, state="commented" if review.neutral else "changes_requested")

    async def merge(
        self, pull: PullRequest, method: MergeMethod = "squash", base_sha: str | None = None
    ) -> None:
        """Always a squash, the one method that `branch_rules` allows."""
        await self._pulls.merge(pull.number, pull.head_sha, base_sha)
        for number in closed_by(pull.body):
            with suppress(ForgeError):  # as on GitHub, a wrong number does not undo the merge
                await self.close_issue(number)

    async def enqueue(self, pull: PullRequest, base_sha: str | None = None) -> None:
        raise MergeRefused("a local repository has no merge queue")

    async def is_queued(self, pull: PullRequest) -> bool:
        return False

    async def changes(self, pull: PullRequest) -> Changes:
        return await history.changes(self._git, pull.base_sha, pull.head_sha)

    async def listing(self, sha: str) -> Listing:
        return await history.listing(self._git, sha)

    async def snapshot(self, sha: str, *, max_bytes: int, containing: bytes = b"") -> Snapshot:
        return await history.snapshot(self._git, sha, SnapshotBuilder(max_bytes, containing))

    async def read_file(self, sha: str, path: str) -> bytes | None:
        return await history.read_file(self._git, sha, path)


def _as_comment(comment: StoredComment) -> Comment:
    return Comment(ACCOUNT, comment.body, True, comment.key or marked_key(comment.body))


def _as_posted(review: StoredReview) -> object:
    """Version 0.1 stored no `start_line`."""
    return review.model_dump(exclude={"comments": {"__all__": {"start_line"}}})
