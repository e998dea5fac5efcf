"""Gathers what a review is about: the whole diff, and the base's word on how to judge it."""

import asyncio
import codecs
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from cloud_agents.agents.reviewer.attributes import ATTRIBUTES
from cloud_agents.agents.reviewer.diff import FileDiff, lines_of, parse_hunks
from cloud_agents.agents.reviewer.policy import CONFIG, Policy, has_binary_name, is_binary
from cloud_agents.agents.reviewer.rebuild import hunks_between
from cloud_agents.agents.reviewer.tree import Tree
from cloud_agents.conventions.rulebook import Rulebook
from cloud_agents.conventions.rules import folders_above, rule_files_for
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import ForgeError, Repository
from cloud_agents.forge.records import ChangedFile, PullRequest
from cloud_agents.settings import Settings

_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True)
class Change:
    pull: PullRequest
    files: dict[str, FileDiff]
    unlisted: int
    head: Tree
    policy: Policy
    rulebook: Rulebook


async def load_change(repo: Repository, number: int, settings: Settings) -> Change:
    pull = await repo.pull_request(number)
    changes = await repo.changes(pull)
    pull = replace(pull, head_sha=changes.head_sha)
    commits = (pull.base_sha, changes.merge_base, pull.head_sha)
    trees = {sha: Tree(repo, sha, settings.review_snapshot_bytes) for sha in commits}
    base, start, head = (trees[sha] for sha in commits)

    paths = [change.path for change in changes.files]
    rule_files = rule_files_for(paths)
    wanted = [*rule_files, CONFIG, *(up + ATTRIBUTES for up in ["", *folders_above(paths)])]
    found = await base.find(wanted)
    at_base = (await base.snapshot()).files

    def read_base() -> tuple[Policy, Rulebook, list[FileDiff]]:
        policy = Policy.read(found, settings.review_skip)
        files = [
            FileDiff(c, skipped=policy.reason_to_skip(c, at_base.get(c.previous_path or c.path)))
            for c in changes.files
        ]
        _refuse_past(settings, sum(len(f.change.patch or "") for f in files if not f.skipped))
        for file in files:
            hunks = parse_hunks(file.change)
            file.hunks, file.rebuilt = hunks or [], hunks is None
        return policy, Rulebook.from_files({p: found[p] for p in rule_files if p in found}), files

    policy, rulebook, files = await asyncio.to_thread(read_base)
    size = 0
    for file in files:
        if file.rebuilt:
            await _rebuild(file, start, head)
        size += 0 if file.skipped else sum(len(line.text) + 2 for line in file.lines())
        _refuse_past(settings, size)
    return Change(pull, {f.path: f for f in files}, changes.unlisted, head, policy, rulebook)


def _refuse_past(settings: Settings, size: int) -> None:
    if size > settings.review_max_chars:
        raise AgentError(
            f"The diff is over {settings.review_max_chars:,} characters: split the pull request, "
            f"skip files under [review] in {CONFIG}, or raise REVIEW_MAX_CHARS"
        )


async def _rebuild(file: FileDiff, start: Tree, head: Tree) -> None:
    try:
        old, new = await _versions(file.change, start, head)
    except ForgeError as error:
        file.skipped, file.unread = None, str(error)
        return
    if old == new:
        return
    # git calls a file binary for one NUL byte, which source code can have, and all UTF-16 has.
    was_data = _is_opaque(old) and not old.startswith(_UTF_16) and _keeps_its_type(file.change)
    if is_binary(new or old) and (was_data or has_binary_name(file.path)):
        file.skipped = file.skipped or "binary"
    elif _is_opaque(new) and not file.skipped:
        file.unread = (
            f"binary, but not by its name: save it as UTF-8, or list it under skip in {CONFIG}"
        )
    else:
        before = [] if _is_opaque(old) else lines_of(old)
        file.hunks = await asyncio.to_thread(hunks_between, before, lines_of(new))


async def _versions(change: ChangedFile, start: Tree, head: Tree) -> tuple[bytes, bytes]:
    old_path = change.previous_path or change.path
    if change.status in ("modified", "renamed"):
        before = (await start.listing()).ids.get(old_path)
        if before and before == (await head.listing()).ids.get(change.path):
            return b"", b""  # only its name or mode has changed, so there is nothing to fetch
    old = b"" if change.status == "added" else await start.read_exactly(old_path)
    new = b"" if change.status == "removed" else await head.read_exactly(change.path)
    if old is None or new is None:
        raise ForgeError("the forge gives neither its patch nor its content")
    return old, new


def _keeps_its_type(change: ChangedFile) -> bool:
    names = (change.previous_path or change.path, change.path)
    return len({PurePosixPath(name).suffix for name in names}) == 1


def _is_opaque(content: bytes) -> bool:
    """Binary to git, and not UTF-8 either."""
    return is_binary(content) and "\N{REPLACEMENT CHARACTER}" in content.decode(errors="replace")
