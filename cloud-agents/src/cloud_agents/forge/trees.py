"""Merges two commits with git, without a work tree."""

import os
from dataclasses import dataclass

from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.protocol import MergeRefused
from cloud_agents.forge.records import Remote

_CONFLICT = 1
_UNKNOWN_OPTION = 129


@dataclass(frozen=True)
class Merge:
    tree: str
    """With conflict markers, where git can write them."""
    conflicts: tuple[str, ...] = ()
    """Paths."""
    messages: tuple[str, ...] = ()
    is_clean: bool = True
    """Some conflicts, such as a folder that was split, have no path."""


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
    merge = await merge_commits(git, base, head)
    return merge.tree if merge.is_clean else None


async def merge_commits(git: Git, ours: str, theirs: str, remote: Remote | None = None) -> Merge:
    """A partial clone fetches the files that it needs from `remote`."""
    options = ("--write-tree", "--name-only", "-z")
    try:
        output = await git.run("merge-tree", *options, ours, theirs, remote=remote)
        return Merge(output.partition(b"\0")[0].decode())
    except GitError as error:
        if error.exit_code == _UNKNOWN_OPTION or "unknown rev --write-tree" in str(error):
            raise MergeRefused("to merge into a branch that has moved needs git 2.38") from error
        if error.exit_code != _CONFLICT or not error.stdout:
            raise
        output = error.stdout
    files, _, notes = os.fsdecode(output).partition("\0\0")
    tree, *paths = files.split("\0")
    messages = [note.strip() for note in notes.split("\0") if note.startswith("CONFLICT")]
    # Each message follows its type, which begins with the same word and has no colon.
    messages = [note for note in messages if "): " in note]
    return Merge(tree, tuple(filter(None, paths)), tuple(messages), is_clean=False)
