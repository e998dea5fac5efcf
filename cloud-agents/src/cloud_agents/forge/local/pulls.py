"""The local forge's pull requests. Their commits and state are read from the branches each time."""

from collections.abc import Callable
from dataclasses import replace

from cloud_agents.forge.git import Git
from cloud_agents.forge.local.history import contains, merge_base, resolve
from cloud_agents.forge.local.merge import advance, merged_tree, one_merge_at_a_time
from cloud_agents.forge.local.store import Item, Pull, Squash, Store
from cloud_agents.forge.protocol import MergeRefused, NotFound
from cloud_agents.forge.records import PullRequest

ACCOUNT = "local"
BRANCHES = "refs/heads/"


def pull_of(item: Item) -> Pull:
    if not item.pull:
        raise NotFound(f"#{item.number} is an issue, not a pull request")
    return item.pull


class LocalPulls:
    def __init__(self, name: str, git: Git, store: Store) -> None:
        self._name = name
        self._git = git
        self._store = store

    def url(self, number: int) -> str:
        return f"local://{self._name}/pull/{number}"

    async def get(self, number: int) -> PullRequest:
        return await self._describe(await self._store.get(number))

    async def find(self, head: str, base: str | None = None) -> PullRequest | None:
        for item in filter(_from(head, base), await self._store.all()):
            if (pull := await self._describe(item)).state == "open":
                return pull
        return None

    async def between(self, head: str, base: str) -> PullRequest:
        head, base = await self._full_name(head), await self._full_name(base)
        if pull := await self.find(head, base) or await self._merged(head, base):
            return pull
        message = await self._git.text("log", "-1", "--format=%s%n%b", head, "--")
        title, _, body = message.partition("\n")
        item = Item(title=title, body=body.strip(), pull=await self._new(head, base))
        return await self._describe(await self._store.add(item, unless=_from(head, base)))

    async def _merged(self, head: str, base: str) -> PullRequest | None:
        """The one that merged this very commit. After a squash, the branches cannot tell."""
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
        item = await self._store.add(Item(title=title, body=body, pull=fresh), unless=_from(head))

        def update(item: Item) -> None:
            item.title, item.body = title, body
            pull_of(item).draft, pull_of(item).head_sha = draft, fresh.head_sha

        return await self._describe(await self._store.change(item.number, update))

    async def merge(self, number: int, head_sha: str) -> None:
        async with one_merge_at_a_time(self._git):
            item = await self._store.get(number)
            pull, base = await self._describe(item), pull_of(item).base
            if pull.state != "merged":
                squash = await self._squash(pull, base, head_sha)
                await advance(self._git, base, pull.base_sha, squash.commit)
                await self._settle(number, squash)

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

    async def _settle(self, number: int, squash: Squash) -> None:
        """Record a merge for good, whatever becomes of the branches."""

        def record(item: Item) -> None:
            item.open = False
            pull_of(item).merged = pull_of(item).merged or squash

        await self._store.change(number, record)

    async def _describe(self, item: Item) -> PullRequest:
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
                await self._settle(item.number, merge)
            return replace(pull, state="merged", base_sha=merge.base_sha, head_sha=merge.head_sha)
        return replace(pull, mergeable=pull.state == "open" and await self._merges_cleanly(pull))

    async def _unrecorded_merge(self, number: int, pull: PullRequest) -> Squash | None:
        """One that a crash cut short, that another process is making, or that was made by hand."""
        # Read after the base was, so that every squash which the base can hold is noted in it.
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
        except MergeRefused:  # an old git, which should stop only a merge, where it is explained
            return True

    async def _new(self, head: str, base: str) -> Pull:
        head_sha, base_sha = await self._commit(head), await self._commit(base)
        return Pull(head=head, base=base, head_sha=head_sha, base_sha=base_sha)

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


def _from(head: str, base: str | None = None) -> Callable[[Item], bool]:
    return lambda item: bool(
        item.open and item.pull and item.pull.head == head and base in (None, item.pull.base)
    )
