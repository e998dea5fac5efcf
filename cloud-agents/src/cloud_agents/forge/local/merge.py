"""A squash merge in plain git."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.local.history import merge_base
from cloud_agents.forge.protocol import MergeRefused

_CONFLICT = 1
_UNKNOWN_OPTION = 129
_LOCK_WAIT_SECONDS = 60
_LOCK_POLL_SECONDS = 0.05


@asynccontextmanager
async def one_merge_at_a_time(git: Git) -> AsyncIterator[None]:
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
            raise MergeRefused(f"another merge in {git.folder} has not ended: try again later")
        yield
    finally:
        os.close(folder)


async def merged_tree(git: Git, base: str, head: str) -> str | None:
    """The files that a merge would leave, or None for a conflict."""
    if not (start := await merge_base(git, base, head)):
        return None
    if start == base:
        return f"{head}^{{tree}}"
    try:
        return await git.text("merge-tree", "--write-tree", "--no-messages", base, head)
    except GitError as error:
        if error.exit_code == _CONFLICT:
            return None
        if error.exit_code == _UNKNOWN_OPTION or "unknown rev --write-tree" in str(error):
            raise MergeRefused("to merge into a branch that has moved needs git 2.38") from error
        raise


async def advance(git: Git, ref: str, old: str, new: str) -> None:
    """Move a branch from `old` to its child, and with it the work tree that has it checked out."""
    branch = ref.removeprefix("refs/heads/")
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
