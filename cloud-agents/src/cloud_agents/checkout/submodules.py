"""Where a submodule is fetched from. A repository's authors choose its URLs, so none is trusted."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from cloud_agents.checkout.clone import Clone, split
from cloud_agents.errors import AgentError
from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.protocol import Forge, ForgeError
from cloud_agents.forge.records import Remote
from cloud_agents.threads import in_thread

_SCP_STYLE = re.compile(r"(?:[^@/:]+@)?([\w.-]+):(?!//|:)/?(.+)")
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


class UrlRefused(AgentError):
    pass


@dataclass(frozen=True)
class Source:
    """A repository that is checked out, as the top one or as a submodule."""

    remote: Remote
    forge: Forge | None = None
    """Gives the tokens for its submodules. None for another owner's repository."""
    is_foreign: bool = False
    """On another host than the top repository."""


async def declared(clone: Clone, commit: str) -> dict[str, dict[str, str]]:
    """The settings in `.gitmodules`, by each submodule's path."""
    try:
        listing = await clone.git.run("config", "-z", f"--blob={commit}:.gitmodules", "--list")
    except GitError:
        return {}
    sections: dict[str, dict[str, str]] = {}
    for line in split(listing):
        key, _, value = line.partition("\n")
        section, _, name = key.rpartition(".")
        sections.setdefault(section, {})[name] = value
    return {each["path"].rstrip("/"): each for each in sections.values() if "path" in each}


async def source_of(parent: Source, path: str, url: str) -> Source:
    """A token is only ever one that the forge gave, together with the URL that it is for."""
    base = parent.remote.url
    if parent.remote.is_local:
        if await in_thread(Path(base, path, ".git").exists):
            return Source(Remote(str(Path(base, path)), ""))
        with suppress(GitError):
            base = await Git(Path(base)).text("config", "remote.origin.url")
    own, wanted = urlsplit(parent.remote.url), resolve_url(base, url)
    if wanted and not url.startswith(("http:", "https:")) and wanted.hostname == own.hostname:
        wanted = wanted._replace(scheme=own.scheme, netloc=own.netloc)
    if parent.remote.is_local and not (wanted and wanted.hostname in _LOOPBACK):
        raise UrlRefused("it is not checked out: run `git submodule update --init --recursive`")
    if not wanted or (wanted.scheme == "http" and not _are_one_machine(own, wanted)):
        raise UrlRefused("its URL is not one for HTTPS or SSH")
    same_host = wanted.netloc == own.netloc.lower()
    name = wanted.path.strip("/").removesuffix(".git")
    if parent.forge and same_host and _owner(name) == _owner(own.path):
        with suppress(ForgeError):  # it may still be public
            async with parent.forge.open(name) as repository:
                return Source(await repository.remote(), parent.forge)
    return Source(Remote(wanted.geturl(), ""), is_foreign=parent.is_foreign or not same_host)


def resolve_url(base: str, url: str) -> SplitResult | None:
    """Absolute, without credentials, and with HTTPS for SSH. None for a path or other protocol."""
    if url.startswith(("./", "../")):
        if not (parts := resolve_url("", base) if base else None):
            return None
        return parts._replace(path=posixpath.normpath(f"{parts.path}/{url}"))
    if match := _SCP_STYLE.fullmatch(url):
        url = f"ssh://{match[1]}/{match[2]}"
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    host = parts.netloc.rpartition("@")[2].lower()
    if parts.scheme in ("ssh", "git", "git+ssh"):
        parts, host = parts._replace(scheme="https"), re.sub(r":\d*$", "", host)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        return None
    return SplitResult(parts.scheme, host, posixpath.normpath(parts.path or "/"), "", "")


def _are_one_machine(one: SplitResult, other: SplitResult) -> bool:
    hosts = {one.hostname or "localhost", other.hostname}
    return len(hosts) == 1 or hosts <= _LOOPBACK


def _owner(path: str) -> str:
    return path.strip("/").rpartition("/")[0].lower()
