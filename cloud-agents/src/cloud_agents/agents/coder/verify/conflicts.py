"""Checks how the model resolved the conflicts of a merge."""

import re

from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.checkout.changes import changed_paths

# Git names the two commits in its markers, so no file's own text is taken for one.
_MARKER = re.compile(rb"^(<{7,}|>{7,}) [0-9a-f]{40,64}\b", re.MULTILINE)
_CONFLICT = re.compile(
    rb"^<{7,} [0-9a-f]{40}.*?^>{7,} [0-9a-f]{40}[^\n]*", re.MULTILINE | re.DOTALL
)


async def with_markers(task: PreparedTask, tree: str) -> list[str]:
    if not task.merge:
        return []
    files = await task.clone.files(tree)
    paths = sorted(
        {*task.merge.conflicts, *changed_paths(await task.clone.files(task.start), files)}
    )
    contents = await task.clone.read([files.get(path) for path in paths])
    return [path for path, data in zip(paths, contents, strict=True) if _MARKER.search(data or b"")]


async def losing_target_changes(task: PreparedTask, tree: str) -> list[str]:
    """The conflicted files that lack something of the target's, which was in no marked conflict."""
    if not (task.merge and task.branch.tip):
        return []
    trees = [await task.clone.files(t) for t in (task.branch.tip, task.base, task.start, tree)]
    lost = []
    for path in task.merge.conflicts:
        ours, theirs, merged, resolved = await task.clone.read([each.get(path) for each in trees])
        if not _MARKER.search(merged or b""):  # a binary file, or one that a side deleted
            is_lost = resolved != theirs and resolved == ours
        else:
            clean = _lines(_CONFLICT.sub(b"", merged or b""))
            is_lost = bool((clean & _lines(theirs)) - _lines(ours) - _lines(resolved))
        lost += [path] * is_lost
    return lost


def _lines(data: bytes | None) -> set[bytes]:
    return set(map(bytes.strip, (data or b"").splitlines())) - {b""}
