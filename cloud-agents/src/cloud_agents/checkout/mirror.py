"""The cached clone of a repository, from which each task's own git directory borrows objects.

It holds the default branch and the tags, and only a fetch from the repository writes to it.
"""

import json
import os
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from cloud_agents.checkout.cache import Cache
from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.git_dir import write_git_dir
from cloud_agents.errors import AgentError
from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.records import Remote
from cloud_agents.threads import in_thread

Refs = Mapping[str, str]
"""Object ids by the full name of a ref."""

HEADS, TAGS = "refs/heads/", "refs/tags/"
FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--update-shallow")

_FETCHED = "fetched.json"
_OUTDATED = "outdated"
_LEFT_BY_A_KILLED_FETCH = ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*")


async def list_refs(remote: Remote) -> Refs:
    """Its branches and tags. This also proves that the task may read the repository."""
    listing = await Git(Path("/")).run(
        "ls-remote", "--heads", "--tags", "--refs", "--", remote.url, remote=remote
    )
    return _parse_refs(listing)


async def open_clone(
    folder: Path, remote: Remote, refs: Refs, cache: Cache, workspace: str, held: AsyncExitStack
) -> Clone:
    """A new git directory with the default branch and the tags. It works until `held` closes."""
    default = HEADS + remote.default_branch
    wanted = {ref: sha for ref, sha in refs.items() if ref == default or ref.startswith(TAGS)}
    if not refs:
        raise AgentError(
            f"the repository has no branch {remote.default_branch}: push a first commit to it"
        )
    id_length = len(next(iter(refs.values())))

    async def create(mirror: Path) -> None:
        write_git_dir(mirror, id_length=id_length)
        (mirror / _FETCHED).write_text("{}")

    # An outdated mirror that another task still uses cannot be removed, so the next one is taken.
    generation = 0
    while True:
        key = ["mirror", workspace, remote.url, id_length, generation]
        async with AsyncExitStack() as holding:
            mirror = await holding.enter_async_context(cache.entry(key, create))
            async with cache.updating(mirror):
                if (fetched := await _update(mirror, remote, wanted, cache)) is not None:
                    held.push_async_exit(holding.pop_all())
                    return Clone.create(folder, id_length, mirror=mirror, refs=fetched)
        if not await cache.discard(key):
            generation += 1


async def fetch_branches(clone: Clone, remote: Remote, refs: Refs, *names: str) -> list[str]:
    """Each branch's head. What the mirror lacks goes into the task's own directory."""
    full = [HEADS + name for name in names]
    if lacking := [ref for ref in full if clone.refs.get(ref) != refs[ref]]:
        local = [f"refs/fetched/{index}" for index in range(len(lacking))]
        refspecs = [f"+{ref}:{to}" for ref, to in zip(lacking, local, strict=True)]
        await clone.git.run(*FETCH, "--", remote.url, *refspecs, remote=remote)
        heads = (await clone.git.text("rev-parse", *local)).split()
        refs = {**refs, **dict(zip(lacking, heads, strict=True))}
    return [refs[ref] for ref in full]


async def _update(mirror: Path, remote: Remote, wanted: Refs, cache: Cache) -> Refs | None:
    """The mirror's refs. None if it holds history that the repository has dropped since."""
    if (mirror / _OUTDATED).exists():
        return None
    known: Refs = json.loads((mirror / _FETCHED).read_bytes())
    if known == wanted:
        return known
    git = Git(mirror)
    try:
        await _fetch(git, remote, [ref for ref in wanted if ref.startswith(HEADS)])
    finally:
        await cache.measure(mirror)
    listing = _parse_refs(await git.run("for-each-ref", "--format=%(objectname)%09%(refname)"))
    fetched = {ref: sha for ref, sha in listing.items() if ref in wanted}
    if dropped := set(known.values()) - set(fetched.values()):
        revisions = "\n".join([*dropped, *(f"^{sha}" for sha in fetched.values())])
        if await git.run("rev-list", "-1", "--stdin", stdin=revisions.encode()):
            (mirror / _OUTDATED).touch()
            return None
    (mirror / f"{_FETCHED}.part").write_text(json.dumps(fetched))
    (mirror / f"{_FETCHED}.part").replace(mirror / _FETCHED)
    return fetched


async def _fetch(git: Git, remote: Remote, branches: list[str]) -> None:
    await in_thread(_remove_leftovers, git.folder)
    refspecs = [f"+{ref}:{ref}" for ref in branches]
    try:
        await git.run(
            *FETCH, "--prune", "--", remote.url, *refspecs, f"+{TAGS}*:{TAGS}*", remote=remote
        )
    except GitError:
        if not remote.is_local:
            raise
        # A partial clone has the files of its newest commit, but not those of its history.
        await git.run(*FETCH, "--depth=1", "--", remote.url, *refspecs, remote=remote)


def _remove_leftovers(mirror: Path) -> None:
    for pattern in _LEFT_BY_A_KILLED_FETCH:
        for path in list(mirror.glob(pattern)):
            path.unlink(missing_ok=True)


def _parse_refs(listing: bytes) -> Refs:
    lines = (os.fsdecode(line).partition("\t") for line in listing.splitlines())
    return {ref: sha for sha, _, ref in lines}
