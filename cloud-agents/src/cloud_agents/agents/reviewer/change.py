"""Reads a pull request: its whole diff, and the base commit's rules and configuration."""

import asyncio
import codecs
import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from cloud_agents.agents.reviewer.diff import FileDiff, hunks_between, lines_of, parse_hunks
from cloud_agents.agents.reviewer.policy import ATTRIBUTES, ReviewPolicy
from cloud_agents.conventions.loading import load_rulebook
from cloud_agents.conventions.rulebook import Rulebook
from cloud_agents.conventions.rules import folders_above
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import ForgeError, Repository
from cloud_agents.forge.records import ChangedFile, Listing, PullRequest, Snapshot
from cloud_agents.forge.snapshots import has_binary_name, is_binary
from cloud_agents.repo_config import CONFIG_FILE
from cloud_agents.settings.groups import ReviewerSettings

log = logging.getLogger(__name__)

_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True)
class PullRequestChange:
    pull: PullRequest
    files: dict[str, FileDiff]
    unlisted: int
    head: "CommitFiles"
    policy: ReviewPolicy
    rulebook: Rulebook


async def load_change(
    repo: Repository, number: int, settings: ReviewerSettings
) -> PullRequestChange:
    pull = await repo.pull_request(number)
    changes = await repo.changes(pull)
    pull = replace(pull, head_sha=changes.head_sha)
    commits = (pull.base_sha, changes.merge_base, pull.head_sha)
    trees = {sha: CommitFiles(repo, sha, settings.review_snapshot_bytes) for sha in commits}
    base, start, head = (trees[sha] for sha in commits)

    paths = [change.path for change in changes.files]
    wanted = [CONFIG_FILE, *(up + ATTRIBUTES for up in ["", *folders_above(paths)])]
    found = await base.find(wanted)
    at_base = (await base.snapshot()).files

    def read_base() -> tuple[ReviewPolicy, list[FileDiff]]:
        policy = ReviewPolicy.read(found, settings.review_skip)
        files = [
            FileDiff(c, skipped=policy.reason_to_skip(c, at_base.get(c.previous_path or c.path)))
            for c in changes.files
        ]
        _check_size(settings, sum(len(f.change.patch or "") for f in files if not f.skipped))
        for file in files:
            hunks = parse_hunks(file.change)
            file.hunks, file.rebuilt = hunks or [], hunks is None
        return policy, files

    policy, files = await asyncio.to_thread(read_base)
    rulebook = await load_rulebook((await base.listing()).ids, base.read_exactly, paths)
    size = 0
    for file in files:
        if file.rebuilt:
            await _rebuild_hunks(file, start, head)
        size += 0 if file.skipped else sum(len(line.text) + 2 for line in file.lines())
        _check_size(settings, size)
    return PullRequestChange(
        pull, {f.path: f for f in files}, changes.unlisted, head, policy, rulebook
    )


class CommitFiles:
    """A commit's files. Fetches its archive on first use, and any file that the archive lacks."""

    def __init__(self, repo: Repository, sha: str, max_bytes: int) -> None:
        self.sha = sha
        self._repo = repo
        self._max_bytes = max_bytes
        self._snapshot: Snapshot | None = None
        self._listing: Listing | None = None
        self._lock = asyncio.Lock()
        self._fetched: dict[str, bytes | None] = {}

    async def snapshot(self) -> Snapshot:
        async with self._lock:
            if self._snapshot is None:
                try:
                    self._snapshot = await self._repo.snapshot(self.sha, max_bytes=self._max_bytes)
                except ForgeError as error:
                    log.warning("Reading %s one file at a time: %s", self.sha[:12], error)
                    self._snapshot = Snapshot({}, complete=False)
        return self._snapshot

    async def listing(self) -> Listing:
        async with self._lock:
            self._listing = self._listing or await self._repo.listing(self.sha)
        return self._listing

    async def read(self, path: str) -> bytes | None:
        content = (await self.snapshot()).files.get(path)
        return await self._fetch_one(path) if content is None else content

    async def read_exactly(self, path: str) -> bytes | None:
        """The bytes that git stores. An archive holds no links, and attributes can alter it."""
        listing = await self.listing()
        if path not in listing.ids:
            return None if listing.complete else await self._fetch_one(path)
        content = (await self.snapshot()).files.get(path)
        if content is not None and _is_blob(content, listing.ids[path]):
            return content
        return await self._fetch_one(path)

    async def find(self, paths: Iterable[str]) -> dict[str, bytes]:
        """The content of each path that exists."""
        contents = {path: await self.read_exactly(path) for path in paths}
        return {path: content for path, content in contents.items() if content is not None}

    async def _fetch_one(self, path: str) -> bytes | None:
        if path not in self._fetched:
            self._fetched[path] = await self._repo.read_file(self.sha, path)
        return self._fetched[path]


def _check_size(settings: ReviewerSettings, size: int) -> None:
    if size > settings.review_max_chars:
        raise AgentError(
            f"The diff is over {settings.review_max_chars:,} characters: split the pull request, "
            f"skip files under [review] in {CONFIG_FILE}, or raise REVIEW_MAX_CHARS"
        )


async def _rebuild_hunks(file: FileDiff, start: CommitFiles, head: CommitFiles) -> None:
    try:
        old, new = await _versions(file.change, start, head)
    except ForgeError as error:
        file.skipped, file.unread = None, str(error)
        return
    if old == new:
        return
    # git calls a file binary for one NUL byte, which source code can have, and all UTF-16 has.
    was_data = (
        _is_binary_non_utf8(old) and not old.startswith(_UTF_16) and _keeps_extension(file.change)
    )
    if is_binary(new or old) and (was_data or has_binary_name(file.path)):
        file.skipped = file.skipped or "binary"
    elif _is_binary_non_utf8(new) and not file.skipped:
        file.unread = (
            f"binary, but not by its name: save it as UTF-8, or list it under skip in {CONFIG_FILE}"
        )
    else:
        before = [] if _is_binary_non_utf8(old) else lines_of(old)
        file.hunks = await asyncio.to_thread(hunks_between, before, lines_of(new))


async def _versions(
    change: ChangedFile, start: CommitFiles, head: CommitFiles
) -> tuple[bytes, bytes]:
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


def _keeps_extension(change: ChangedFile) -> bool:
    names = (change.previous_path or change.path, change.path)
    return len({PurePosixPath(name).suffix for name in names}) == 1


def _is_binary_non_utf8(content: bytes) -> bool:
    return is_binary(content) and "\N{REPLACEMENT CHARACTER}" in content.decode(errors="replace")


def _is_blob(content: bytes, object_id: str) -> bool:
    hashed = hashlib.new("sha1" if len(object_id) == 40 else "sha256", b"blob %d\0" % len(content))
    hashed.update(content)
    return hashed.hexdigest() == object_id
