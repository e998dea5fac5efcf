"""The local forge's pull requests and squash merges. State is read from the branches each time."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.local.history import contains, resolve
from cloud_agents.forge.local.store import ItemStore, Squash, StoredItem, StoredPull
from cloud_agents.forge.protocol import BaseMoved, MergeRefused, NotFound
from cloud_agents.forge.records import PullRequest
from cloud_agents.forge.trees import merge_base, merged_tree

ACCOUNT = "local"
BRANCHES = "refs/heads/"

_LOCK_WAIT_SECONDS = 60
_LOCK_POLL_SECONDS = 0.05


def pull_of(item: StoredItem) -> StoredPull:
    if not item.pull:
        raise NotFound(f"#{item.number} is an issue, not a pull request")
    return item.pull


class LocalPulls:
    def __init__(self, name: str, git: Git, store: ItemStore) -> None:
        self._name = name
        self._git = git
        self._store = store

    def url(self, number: int) -> str:
        return f"local://{self._name}/pull/{number}"

    async def get(self, number: int) -> PullRequest:
        return await self._describe(await self._store.get(number))

    async def find(self, head: str, base: str | None = None) -> PullRequest | None:
        for item in filter(_is_open_from(head, base), await self._store.all()):
            if (pull := await self._describe(item)).state == "open":
                return pull
        return None

    async def latest(self, head: str) -> PullRequest | None:
        items = [item for item in await self._store.all() if item.pull and item.pull.head == head]
        return await self._describe(max(items, key=lambda item: item.number)) if items else None

    async def between(self, head: str, base: str) -> PullRequest:
        head, base = await self._full_name(head), await self._full_name(base)
        if pull := await self.find(head, base) or await self._merged(head, base):
            return pull
        message = await self._git.text("log", "-1", "--format=%s%n%b", head, "--")
        title, _, body = message.partition("\n")
        item = StoredItem(title=title, body=body.strip(), pull=await self._new(head, base))
        return await self._describe(await self._store.add(item, unless=_is_open_from(head, base)))

    async def _merged(self, head: str, base: str) -> PullRequest | None:
        """The pull request that merged this commit. After a squash, the branches do not show it."""
        wanted = (base, await self._commit(head))
        for item in await self._store.all():
            if (pull := item.pull) and pull.merged and (pull.base, pull.merged.head_sha) == wanted:
                return await self._describe(item)
        return None

    async def propose(
        self, head: str, base: str, title: str, body: str, draft: bool
    ) -> PullRequest:
        fresh = await self._new(head, base)
        fresh.draft = draft
        await self.find(head)  # notices one that was merged by hand, which must not be reused
        item = await self._store.add(
            StoredItem(title=title, body=body, pull=fresh), unless=_is_open_from(head)
        )

        def update(item: StoredItem) -> None:
            item.title, item.body = title, body
            pull_of(item).draft, pull_of(item).head_sha = draft, fresh.head_sha

        return await self._describe(await self._store.change(item.number, update))

    async def merge(self, number: int, head_sha: str, base_sha: str | None) -> None:
        async with _merge_lock(self._git):
            item = await self._store.get(number)
            pull, base = await self._describe(item), pull_of(item).base
            if pull.state != "merged":
                if base_sha and not pull.base_sha.startswith(base_sha):
                    raise BaseMoved(pull.base_branch, pull.base_sha, base_sha)
                squash = await self._squash(pull, base, head_sha)
                await _advance_branch(self._git, base, pull.base_sha, squash.commit)
                await self._record_merge(number, squash)

    async def _squash(self, pull: PullRequest, base: str, head_sha: str) -> Squash:
        if pull.state != "open" or pull.draft:
            raise MergeRefused("it is a draft" if pull.draft else "its branch is gone")
        if pull.head_sha != head_sha:
            raise MergeRefused(f"its branch moved to {pull.head_sha[:7]} after it was checked")
        if not base.startswith(BRANCHES):
            raise MergeRefused(f"its base, {base}, is not a branch of this repository")
        if not (tree := await merged_tree(self._git, pull.base_sha, head_sha)):
            raise MergeRefused(f"it conflicts with {pull.base_branch}")
        name, email = (await self._git.text("log", "-1", "--format=%an%n%ae", head_sha)).split("\n")
        commit = await self._git.text(
            *("commit-tree", tree, "-p", pull.base_sha),
            stdin=f"{pull.title} (#{pull.number})\n\n{pull.body}\n".replace("\0", "").encode(),
            env={"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email},
        )
        squash = Squash(commit=commit, base_sha=pull.base_sha, head_sha=head_sha)
        await self._store.change(pull.number, lambda item: pull_of(item).squashes.append(squash))
        return squash

    async def _record_merge(self, number: int, squash: Squash) -> None:
        """Record a merge permanently, so that later changes to the branches do not hide it."""

        def record(item: StoredItem) -> None:
            item.open = False
            pull_of(item).merged = pull_of(item).merged or squash

        await self._store.change(number, record)

    async def _describe(self, item: StoredItem) -> PullRequest:
        stored = pull_of(item)
        head, base = await resolve(self._git, stored.head), await resolve(self._git, stored.base)
        pull = PullRequest(
            number=item.number,
            url=self.url(item.number),
            title=item.title,
            body=item.body,
            author=ACCOUNT,
            state="open" if item.open and head and base else "closed",
            draft=stored.draft,
            base_branch=stored.base.removeprefix(BRANCHES),
            base_sha=base or stored.base_sha,
            head_branch=stored.head.removeprefix(BRANCHES),
            head_sha=head or stored.head_sha,
            from_fork=not stored.head.startswith(BRANCHES),
            mergeable=None,
        )
        if merge := stored.merged or await self._unrecorded_merge(item.number, pull):
            if item.open:
                await self._record_merge(item.number, merge)
            return replace(pull, state="merged", base_sha=merge.base_sha, head_sha=merge.head_sha)
        return replace(pull, mergeable=pull.state == "open" and await self._merges_cleanly(pull))

    async def _unrecorded_merge(self, number: int, pull: PullRequest) -> Squash | None:
        """A merge interrupted by a crash, in progress in another process, or made by hand."""
        # Read the item after the base, so that it lists every squash that the base can contain.
        stored = pull_of(await self._store.get(number))
        for squash in stored.squashes:
            if await contains(self._git, pull.base_sha, squash.commit):
                return squash
        if (
            pull.base_sha != stored.base_sha
            and await contains(self._git, pull.base_sha, pull.head_sha)
            and await resolve(self._git, stored.base_sha)
            and await merge_base(self._git, stored.base_sha, pull.head_sha) != pull.head_sha
        ):
            return Squash(commit=pull.head_sha, base_sha=stored.base_sha, head_sha=pull.head_sha)
        return None

    async def _merges_cleanly(self, pull: PullRequest) -> bool:
        try:
            return bool(await merged_tree(self._git, pull.base_sha, pull.head_sha))
        except MergeRefused:  # git is too old: report that when merging, not when reading
            return True

    async def _new(self, head: str, base: str) -> StoredPull:
        head_sha, base_sha = await self._commit(head), await self._commit(base)
        return StoredPull(head=head, base=base, head_sha=head_sha, base_sha=base_sha)

    async def _full_name(self, revision: str) -> str:
        """A ref's full name, so that the pull request follows it; else the commit."""
        commit = await self._commit(revision)
        name = await self._git.text(
            "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", revision
        )
        return name if name.startswith("refs/") else commit

    async def _commit(self, revision: str) -> str:
        if not (commit := await resolve(self._git, revision)):
            name = revision.removeprefix(BRANCHES)
            raise NotFound(f"{self._git.folder} has no branch or commit named {name}")
        return commit


def _is_open_from(head: str, base: str | None = None) -> Callable[[StoredItem], bool]:
    return lambda item: bool(
        item.open and item.pull and item.pull.head == head and base in (None, item.pull.base)
    )


@asynccontextmanager
async def _merge_lock(git: Git) -> AsyncIterator[None]:
    """A work tree has no compare-and-swap. The lock leaves no file, and ends with its process."""
    folder = os.open(git.folder / await git.text("rev-parse", "--git-common-dir"), os.O_RDONLY)
    try:
        for _ in range(round(_LOCK_WAIT_SECONDS / _LOCK_POLL_SECONDS)):
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(_LOCK_POLL_SECONDS)
        else:
            raise MergeRefused(f"another merge in {git.folder} has not finished: try again later")
        yield
    finally:
        os.close(folder)


async def _advance_branch(git: Git, ref: str, old: str, new: str) -> None:
    """Move a branch from `old` to its child, and with it the work tree that has it checked out."""
    branch = ref.removeprefix(BRANCHES)
    folder = await git.text("for-each-ref", "--format=%(worktreepath)", ref)
    tree = Git(Path(folder))
    try:
        if not folder or await tree.text("rev-parse", "--is-bare-repository") == "true":
            await git.run("update-ref", "-m", "cloud-agents: squash merge", ref, new, old)
        elif await tree.run("--no-optional-locks", "status", "--porcelain", "--untracked-files=no"):
            raise MergeRefused(
                f"{branch} is checked out in {folder} with uncommitted changes: "
                "commit or stash them, and merge again"
            )
        else:
            await tree.run("merge", "--ff-only", "--no-overwrite-ignore", "--quiet", new)
    except (GitError, FileNotFoundError) as error:
        raise MergeRefused(f"{branch} could not be moved: {error}") from error
