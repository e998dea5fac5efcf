"""Merges two commits with git, without a work tree."""

from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.protocol import MergeRefused

_CONFLICT = 1
_UNKNOWN_OPTION = 129


async def merge_base(git: Git, one: str, other: str) -> str | None:
    try:
        return await git.text("merge-base", one, other)
    except GitError as error:
        if error.exit_code != 1:
            raise
        return None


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
