"""What a pull request changes. Gitea gives patches only as one diff."""

import asyncio
import codecs
import re
import time
from dataclasses import replace
from typing import Literal

from cloud_agents.forge.gitea import history
from cloud_agents.forge.gitea.api import GiteaApi
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.records import ChangedFile, Changes, PullRequest

_MAX_DIFF_BYTES = 64 << 20
_WAIT_SECONDS = 120
_PAUSE_SECONDS = 0.5


async def read_changes(api: GiteaApi, pull: PullRequest) -> Changes:
    """The diff names no commits, and is of a head and a merge base that lag behind a push.

    So it holds only if both were up to date before it was read, and are the same afterwards.
    """
    deadline, path = time.monotonic() + _WAIT_SECONDS, f"pulls/{pull.number}"

    async def span() -> tuple[str, str]:
        head = await history.ref_commit(api, f"pull/{pull.number}/head")
        return head, (await api.get(path))["merge_base"]

    while time.monotonic() < deadline:
        head = await history.ref_commit(api, f"pull/{pull.number}/head")
        now = await api.get(path)
        start, is_current = now["merge_base"], True
        if now["state"] == "open":
            commits = await history.commits_between(api, now["base"]["sha"], head)
            starts = await history.merge_bases(api, commits, head)
            if not starts:
                raise ForgeError(f"{pull.url} shares no history with {pull.base_branch}")
            is_current = head == now["head"]["sha"] and start in starts
        if is_current:
            _, diff = await api.read(f"{path}.diff", _MAX_DIFF_BYTES + 1)
            if len(diff) > _MAX_DIFF_BYTES:
                raise ForgeError(f"the diff of {pull.url} is over {_MAX_DIFF_BYTES >> 20} MiB")
            if await span() == (head, start):
                return Changes(head, start, await asyncio.to_thread(_files, diff))
        await asyncio.sleep(_PAUSE_SECONDS)
    raise ForgeError(f"Gitea has not caught up with the last push to {pull.url}: try again later")


def _files(diff: bytes) -> list[ChangedFile]:
    files: list[ChangedFile] = []
    for section in (b"\n" + diff.removesuffix(b"\n")).split(b"\ndiff --git ")[1:]:
        file = _file(section)
        # git shows a change of type, such as file to symlink, as a removal and an addition.
        if files and files[-1].path == file.path:
            old = files.pop()
            patch = f"{old.patch}\n{file.patch}" if old.patch and file.patch else None
            lines = old.changed_lines + file.changed_lines
            file = replace(file, status="modified", patch=patch, changed_lines=lines)
        files.append(file)
    return files


def _file(section: bytes) -> ChangedFile:
    header, has_hunks, rest = section.partition(b"\n@@")
    both = header.partition(b"\n")[0]
    # Without a rename, the line has the same path twice, each perhaps with spaces in it.
    path, previous = _unquoted(both[len(both) // 2 + 1 :])[len("b/") :], None
    status: Literal["added", "modified", "removed", "renamed"] = "modified"
    if moved := re.search(rb"\n(rename|copy) from (.*)\n(?:rename|copy) to (.*)", header):
        path, status = _unquoted(moved[3]), "renamed" if moved[1] == b"rename" else "added"
        previous = _unquoted(moved[2]) if status == "renamed" else None
    elif b"\nnew file mode " in header:
        status = "added"
    elif b"\ndeleted file mode " in header:
        status = "removed"
    # A copy's patch is against its source, which would leave most of the new file unseen.
    is_copy = moved and status == "added"
    return ChangedFile(
        path=path,
        status=status,
        previous_path=previous,
        patch=f"@@{rest.decode(errors='replace')}" if has_hunks and not is_copy else None,
        changed_lines=len(re.findall(rb"\n[+-]", rest)),
    )


def _unquoted(path: bytes) -> str:
    """Git quotes an unusual path as C would."""
    if path.startswith(b'"'):
        path = codecs.decode(path[1:-1], "unicode_escape").encode("latin-1")
    return path.decode(errors="backslashreplace")
