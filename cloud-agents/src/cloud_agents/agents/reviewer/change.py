"""Reads a pull request: its whole diff, and the base commit's rules and configuration."""

import asyncio
from dataclasses import dataclass, replace

from cloud_agents.agents.reviewer.commit_files import CommitFiles
from cloud_agents.agents.reviewer.diff import FileDiff, parse_hunks, size_of
from cloud_agents.agents.reviewer.digests import has_digest
from cloud_agents.agents.reviewer.file_kinds import make_readable
from cloud_agents.agents.reviewer.policy import (
    ATTRIBUTES,
    MARKED_GENERATED,
    ReviewPolicy,
    looks_generated,
)
from cloud_agents.conventions.loading import load_rulebook
from cloud_agents.conventions.rulebook import Rulebook
from cloud_agents.conventions.rules import folders_above
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import Repository
from cloud_agents.forge.records import ChangedFile, PullRequest
from cloud_agents.forge.snapshots import has_binary_name
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.settings.groups import ReviewerSettings

_GENERATED = "generated"
_EDITED_GENERATED_CHARS = 20_000
_NEW_GENERATED_CHARS = 600_000


@dataclass(frozen=True)
class PullRequestChange:
    pull: PullRequest
    files: dict[str, FileDiff]
    unlisted: int
    start: CommitFiles
    """At the merge base."""
    head: CommitFiles
    policy: ReviewPolicy
    rulebook: Rulebook


async def load_change(
    repo: Repository, pull: PullRequest, settings: ReviewerSettings
) -> PullRequestChange:
    changes = await repo.changes(pull)
    pull = replace(pull, head_sha=changes.head_sha)
    commits = (pull.base_sha, changes.merge_base, pull.head_sha)
    trees = {sha: CommitFiles(repo, sha, settings.review_snapshot_bytes) for sha in commits}
    base, start, head = (trees[sha] for sha in commits)

    paths = [change.path for change in changes.files]
    found = await base.find([CONFIG_FILE, *(up + ATTRIBUTES for up in ["", *folders_above(paths)])])
    policy = await asyncio.to_thread(ReviewPolicy.read, found, settings.review_skip)
    rulebook = await load_rulebook(
        (await base.listing()).ids, base.read_exactly, paths, policy.config.disabled_rules
    )
    files = [FileDiff(change, skipped=policy.reason_to_skip(change)) for change in changes.files]
    size = 0
    for file in files:
        await _read_file(file, policy, start, head)
        size += size_of(file.shown) if file.is_to_read else 0
        if size > settings.review_max_chars:
            raise AgentError(
                f"The diff is over {settings.review_max_chars:,} characters: split the pull "
                f"request, skip files under [review] in {CONFIG_FILE}, or raise REVIEW_MAX_CHARS"
            )
    _read_generated_if_alone(files)
    by_path = {file.path: file for file in files}
    return PullRequestChange(pull, by_path, changes.unlisted, start, head, policy, rulebook)


async def _read_file(
    file: FileDiff, policy: ReviewPolicy, start: CommitFiles, head: CommitFiles
) -> None:
    hunks = await asyncio.to_thread(parse_hunks, file.change)
    file.shown = file.hunks = hunks or []
    file.rebuilt = hunks is None
    as_it_is = policy.must_read(file.path)
    if file.skipped == MARKED_GENERATED and has_digest(file.path):
        file.skipped = None
    as_new = policy.leaves_skipped(file.change) or _leaves_digest(file.change)
    file.rebuilt |= as_new
    await make_readable(file, start, head, as_it_is=as_it_is, as_new=as_new)
    size, was_there = size_of(file.shown), file.change.status in ("modified", "removed")
    if (
        as_it_is
        or not file.is_to_read
        or file.digest is not None
        or size <= _EDITED_GENERATED_CHARS
    ):
        return
    if was_there and looks_generated(file.path, await start.read(file.path)):
        file.skipped = _GENERATED
    elif size > _NEW_GENERATED_CHARS and looks_generated(file.path, None):
        file.unread = f"new, too long to read, and not listed under skip in {CONFIG_FILE}"


def _leaves_digest(change: ChangedFile) -> bool:
    """It is renamed from a name under which reviews saw only a digest of it."""
    old, new = change.previous_path or change.path, change.path
    return any(kind(old) and not kind(new) for kind in (has_digest, has_binary_name))


def _read_generated_if_alone(files: list[FileDiff]) -> None:
    """With no source beside them, generated files are all that there is to judge."""
    generated = [file for file in files if file.skipped in (_GENERATED, MARKED_GENERATED)]
    fits = sum(size_of(file.shown) for file in generated) <= _NEW_GENERATED_CHARS
    if fits and all(file.skipped for file in files):
        for file in generated:
            file.skipped = None
