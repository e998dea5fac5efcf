"""Fetches what a commit only points to: its submodules and its LFS objects.

What cannot be had is recorded in `Clone.missing`, and the task goes on: many suites do not need it.
"""

import re
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from cloud_agents.checkout import lfs
from cloud_agents.checkout.cache import Cache
from cloud_agents.checkout.clone import ATTRIBUTES, REGULAR_MODES, Clone
from cloud_agents.checkout.git_dir import write_git_dir
from cloud_agents.checkout.mirror import FETCH
from cloud_agents.checkout.submodules import Source, UrlRefused, declared, source_of
from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.records import SUBMODULE_MODE, Remote
from cloud_agents.text import named, printable

_MAX_DEPTH = 8
_REASON_CHARS = 300


@dataclass(frozen=True)
class ContentFetcher:
    cache: Cache
    workspace: str
    held: AsyncExitStack
    """What is fetched stays until this closes."""
    max_bytes: int
    """Of one commit's LFS objects."""

    async def fetch(self, clone: Clone, source: Source, commits: Iterable[str]) -> None:
        """Only for the repository's own commits, so that no URL is one that the model wrote."""
        for commit in dict.fromkeys(commits):
            clone.missing |= await self._fetch(clone, source, commit, ())

    async def _fetch(
        self, clone: Clone, source: Source, commit: str, inside: tuple[str, ...]
    ) -> dict[str, str]:
        missing = await self._fetch_lfs(clone, source, commit, inside)
        files = await clone.files(commit)
        links = {path: entry.blob for path, entry in files.items() if entry.mode == SUBMODULE_MODE}
        settings = await declared(clone, commit) if links else {}
        for path, wanted in links.items():
            own, nested = settings.get(path, {}), (*inside, path)
            if wanted in clone.submodules or own.get("update") == "none":
                continue
            try:
                if "url" not in own:
                    raise UrlRefused(".gitmodules has no URL for it")
                if len(nested) > _MAX_DEPTH:
                    raise UrlRefused(f"it is nested more than {_MAX_DEPTH} deep")
                origin = await source_of(source, path, own["url"])
                mirror = await self._mirror(origin.remote, wanted)
                submodule = Clone.create(clone.folder / wanted, len(wanted), mirror=mirror)
                missing |= await self._fetch(submodule, origin, wanted, nested)
                clone.submodules[wanted] = submodule
            except (UrlRefused, GitError) as error:
                missing[f"The submodule {printable('/'.join(nested))}"] = _reason(error)
        return missing

    async def _mirror(self, remote: Remote, commit: str) -> Path:
        scheme = urlsplit(remote.url).scheme or "file"
        config = {"protocol.allow": "never", f"protocol.{scheme}.allow": "always"}
        if scheme == "http":
            config["http.followRedirects"] = "false"

        async def fill(folder: Path) -> None:
            write_git_dir(folder, id_length=len(commit))
            git, url = Git(folder), remote.url
            try:
                await git.run(*FETCH, "--depth=1", "--", url, commit, remote=remote, config=config)
            except GitError as error:
                if not re.search("unadvertised object|dumb http", str(error)):
                    raise
                refspecs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
                await git.run(*FETCH, "--", url, *refspecs, remote=remote, config=config)
                await git.run("cat-file", "commit", commit)

        key = ["submodule", self.workspace, remote.url, bool(remote.token), commit]
        return await self.held.enter_async_context(self.cache.entry(key, fill))

    async def _fetch_lfs(
        self, clone: Clone, source: Source, commit: str, inside: tuple[str, ...]
    ) -> dict[str, str]:
        pointers = await _pointers(clone, commit)
        reason = "the repository does not have it"
        wanted = [pointer for _, pointer in pointers.values()]
        if all(map(clone.lfs.find, wanted)):
            pass
        elif not (source.remote.is_local or lfs.is_installed()):
            reason = lfs.NOT_INSTALLED
        elif source.is_foreign:  # its server could send `git lfs` to any address
            reason = "it is on another host"
        elif sum(pointer.size for pointer in wanted) > self.max_bytes:
            reason = "it is larger than WORKSPACE_MAX_MB"
        elif clone.mirror:
            async with self.cache.updating(clone.mirror):
                try:
                    await clone.lfs.download(source.remote, commit, wanted)
                except GitError as error:
                    reason = _reason(error)
                await self.cache.measure(clone.mirror)
        found = {blob: pointer for blob, pointer in pointers.values() if clone.lfs.find(pointer)}
        clone.add_lfs(found)
        paths = ["/".join([*inside, p]) for p, (blob, _) in pointers.items() if blob not in found]
        return {f"The Git LFS content of {named(paths, 3)}": reason} if paths else {}


async def _pointers(clone: Clone, commit: str) -> dict[str, tuple[str, lfs.Pointer]]:
    """Each with its blob, by path."""
    files = await clone.files(commit)
    attributes = await clone.read([e for path, e in files.items() if path.endswith(ATTRIBUTES)])
    if not any(b"filter=lfs" in (text or b"") for text in attributes):
        return {}
    small = (
        path
        for path, entry in files.items()
        if entry.mode in REGULAR_MODES and not entry.in_lfs and entry.size < lfs.MAX_POINTER_BYTES
    )
    paths = await clone.given_to_lfs(commit, small)
    contents = await clone.read([files[path] for path in paths])
    return {
        path: (files[path].blob, pointer)
        for path, data in zip(paths, contents, strict=True)
        if (pointer := lfs.Pointer.parse(data or b""))
    }


def _reason(error: Exception) -> str:
    if "could not read Username" in str(error):
        return "it does not exist, or needs a credential that the Coder does not send there"
    return printable(" ".join(str(error).split()))[:_REASON_CHARS]
