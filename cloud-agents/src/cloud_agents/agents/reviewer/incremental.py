"""Narrows a later review to what has changed since the last one."""

import asyncio
from contextlib import suppress

from cloud_agents.agents.reviewer.change import PullRequestChange
from cloud_agents.agents.reviewer.commit_files import CommitFiles
from cloud_agents.agents.reviewer.credentials import CredentialMask, credentials_in
from cloud_agents.agents.reviewer.diff import (
    NEW_EDITS_ONLY,
    FileDiff,
    hunks_between,
    lines_of,
    size_of,
)
from cloud_agents.agents.reviewer.digests import has_digest
from cloud_agents.forge.posted_findings import ReadRecord
from cloud_agents.forge.protocol import ForgeError, Repository
from cloud_agents.forge.records import Listing
from cloud_agents.forge.snapshots import is_binary

_WHOLE_DIFF_CHARS = 3000
_CONTEXT_LINES = 15
_MAX_FETCHES = 20


async def leave_out_what_was_read(
    repo: Repository,
    change: PullRequestChange,
    record: ReadRecord,
    commit: str,
    mask: CredentialMask,
) -> bool:
    """Also tells whether any file at all differs from that commit's, as after a rebase.

    `commit` is the one that was reviewed. If the forge no longer has it, everything is read.

    A file was read if both its versions, the head's and the merge base's, are still the same.
    """
    known = {each.sha: each for each in (change.start, change.head)}
    trees = [known.get(sha) or CommitFiles(repo, sha, 0) for sha in (record.merge_base, commit)]
    try:
        old_start, old_head = [await tree.listing() for tree in trees]
    except ForgeError:
        return True
    start, head = await change.start.listing(), await change.head.listing()
    if not all(each.complete for each in (old_start, old_head, start, head)):
        return True
    paths = {path for file in change.files.values() for path in _paths(file)}
    # What was taken back, such as a test or a guard, shows in no diff, and the rest relied on it.
    withdrawn = set(_differing(old_start, old_head)) - paths
    if any(old_head.entry(path) != head.entry(path) for path in withdrawn):
        return True
    edited = []
    for file in change.files.values():
        if file.is_to_read and file.path not in record.not_read and _same(file, old_start, start):
            file.read_before = _same(file, old_head, head)
            if file.is_to_read and old_head.modes.get(file.path) == head.modes.get(file.path):
                edited += [file] * (file.path in old_head.ids and file.path in head.ids)
    long = [f for f in edited if f.digest is None and size_of(f.shown) > _WHOLE_DIFF_CHARS]
    with suppress(ForgeError):
        for file in long[:_MAX_FETCHES]:
            await _show_only_new_edits(file, trees[1], change.head, mask)
    return bool(_differing(old_head, head))


def _paths(file: FileDiff) -> list[str]:
    return list(filter(None, [file.path, file.change.previous_path]))


def _same(file: FileDiff, one: Listing, other: Listing) -> bool:
    return all(one.entry(path) == other.entry(path) for path in _paths(file))


def _differing(one: Listing, other: Listing) -> list[str]:
    return [path for path in {*one.ids, *other.ids} if one.entry(path) != other.entry(path)]


async def _show_only_new_edits(
    file: FileDiff, reviewed: CommitFiles, head: CommitFiles, mask: CredentialMask
) -> None:
    old, new = await reviewed.read_exactly(file.path), await head.read_exactly(file.path)
    # Of such a version, the last review may have read only a digest.
    if old is not None and new is not None and not (is_binary(old) or has_digest(file.path)):
        hunks = await asyncio.to_thread(hunks_between, lines_of(old), lines_of(new), _CONTEXT_LINES)
        if hunks and size_of(hunks) < size_of(file.shown):
            # One that was pushed and then taken out is in no other diff.
            await asyncio.to_thread(
                mask.learn, credentials_in(file.path, old.decode(errors="replace"))
            )
            file.shown = hunks
            file.notes.append(NEW_EDITS_ONLY)
