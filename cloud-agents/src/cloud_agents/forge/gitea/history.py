"""Reads commits, trees and files."""

import asyncio
import base64
import posixpath
import tempfile
import threading
from typing import Any
from urllib.parse import quote

from cloud_agents.forge.archives import ARCHIVE_ERRORS, read_limit, unpack
from cloud_agents.forge.gitea.api import GiteaApi, Query
from cloud_agents.forge.protocol import NotFound
from cloud_agents.forge.records import Listing, Snapshot
from cloud_agents.forge.retries import NoResponse
from cloud_agents.forge.snapshots import SnapshotBuilder

BRIEF: dict[str, Query] = {"stat": False, "verification": False, "files": False}
"""Gitea runs git for each of these, for each commit."""

_MAX_TREE_PAGES = 100
_MAX_FILE_BYTES = 100 << 20
_MAX_LINKS = 4


async def ref_commit(api: GiteaApi, ref: str) -> str:
    """Of a ref such as `heads/main`. Gitea answers with all that start with it."""
    found = await api.find(f"git/refs/{quote(ref)}") or []
    for each in found if isinstance(found, list) else [found]:
        if each["ref"] == f"refs/{ref}":
            return str(each["object"]["sha"])
    raise NotFound(f"{api.repo_name} has no refs/{ref}")


async def commits_between(api: GiteaApi, base: str, head: str) -> list[Any]:
    """Those that the base lacks, oldest first."""
    query = BRIEF | {"sha": head, "not": base}
    return (await api.pages("commits", key=None, **query))[::-1]


async def merge_bases(api: GiteaApi, commits: list[Any], head: str) -> list[str]:
    """From `commits_between`: the parents outside them, but for those that another contains."""
    if not commits:
        return [head]
    inside = {commit["sha"] for commit in commits}
    parents = (parent["sha"] for commit in reversed(commits) for parent in commit["parents"])
    best: list[str] = []
    for parent in dict.fromkeys(sha for sha in parents if sha not in inside):
        if not any([await _contains(api, other, parent) for other in best]):
            best = [other for other in best if not await _contains(api, parent, other)] + [parent]
    return best


async def _contains(api: GiteaApi, tip: str, commit: str) -> bool:
    query = BRIEF | {"sha": commit, "not": tip}
    return not await api.get("commits", limit=1, **query)


async def listing(api: GiteaApi, sha: str) -> Listing:
    rows: list[Any] = []
    for page in range(1, _MAX_TREE_PAGES + 1):
        response = await api.get(f"git/trees/{sha}", recursive=True, page=page)
        rows += response["tree"] or []
        if complete := len(rows) >= response["total_count"]:
            break
    entries = [(row["path"], row["mode"], row["sha"]) for row in rows if row["type"] != "tree"]
    return Listing.of(entries, complete=complete)


async def snapshot(api: GiteaApi, sha: str, max_bytes: int, containing: bytes) -> Snapshot:
    async def attempt() -> Snapshot:
        builder, cancelled = SnapshotBuilder(max_bytes, containing), threading.Event()
        with tempfile.TemporaryFile() as file:
            # So much unpacks to more than the limit, however badly it is compressed.
            await api.download(f"archive/{sha}.tar.gz", file.write, 2 * read_limit(builder))
            file.seek(0)
            try:
                return await asyncio.to_thread(unpack, file, builder, cancelled)
            except ARCHIVE_ERRORS as error:
                raise NoResponse(f"Gitea's archive of {sha[:12]} was incomplete") from error
            finally:
                cancelled.set()

    return await api.server.retries.repeat(attempt)


async def read_file(api: GiteaApi, sha: str, path: str) -> bytes | None:
    """As on GitHub, a symlink to a file of the same commit gives that file."""
    ref = sha.removeprefix("refs/heads/")
    for _ in range(_MAX_LINKS):
        # `..` would be resolved in the URL, and lead to another repository's files.
        if {"", ".", ".."} & set(path.split("/")) or "\0" in path:
            return None
        quoted = quote(path, errors="replace")
        entry = await api.find(f"contents/{quoted}", ref=ref)
        if not isinstance(entry, dict) or entry["type"] not in ("file", "symlink"):
            return None
        if entry["type"] == "symlink":
            path = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry["target"]))
        elif entry["content"] or not entry["size"]:
            return base64.b64decode(entry["content"] or "")
        else:  # over 10 MB
            return (await api.read(f"raw/{quoted}", _MAX_FILE_BYTES, ref=ref))[1]
    return None
