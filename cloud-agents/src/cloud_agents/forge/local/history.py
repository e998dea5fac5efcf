"""Reads commits for the local forge, without touching the work tree or the index."""

import re
from typing import Literal

from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.protocol import ForgeError, NotFound
from cloud_agents.forge.records import ChangedFile, Changes, Commit, Comparison, Listing, Snapshot
from cloud_agents.forge.trees import merge_base

_STATUS: dict[str, Literal["added", "removed", "renamed"]] = {
    "A": "added",
    "D": "removed",
    "R": "renamed",
}
_REGULAR_FILE = "100"


async def resolve(git: Git, revision: str) -> str | None:
    """The commit that a branch, tag or other revision names."""
    try:
        return await git.text(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
        )
    except GitError as error:
        if error.exit_code != 1:
            raise
        return None


async def contains(git: Git, tip: str, commit: str) -> bool:
    """False too for a commit that git has pruned."""
    return bool(await resolve(git, commit)) and await merge_base(git, tip, commit) == commit


async def compare(git: Git, base: str, head: str) -> Comparison:
    log = await git.text(
        "log", "-z", "--topo-order", "--reverse", "--format=%H%n%ae%n%ce%n%B", f"{base}..{head}"
    )
    commits = []
    for entry in log.split("\0")[:-1]:
        sha, author, committer, message = entry.split("\n", 3)
        commits.append(Commit(sha, message, rewritten=author != committer))
    return Comparison(base, await merge_base(git, base, head) or base, commits)


async def changes(git: Git, base: str, head: str) -> Changes:
    if not (start := await merge_base(git, base, head)):
        raise ForgeError(
            f"{base[:7]} and {head[:7]} share no history: name another base or, "
            "in a shallow clone, run `git fetch --unshallow`"
        )
    diff = ("diff-tree", "-r", "--find-renames", "--ignore-submodules=none")
    fields = iter(_fields(await git.run(*diff, "-z", "--name-status", start, head)))
    patches = await git.text(*diff, "--patch", "--submodule=short", start, head)
    sections = iter(f"\n{patches}".split("\ndiff --git ")[1:])
    files = []
    for code in fields:
        previous_path = next(fields) if code[0] == "R" else None
        # git shows a change of type, such as file to symlink, as a removal and an addition.
        hunks = [_hunks(next(sections)) for _ in range(2 if code == "T" else 1)]
        patch = "\n".join(filter(None, hunks))
        files.append(
            ChangedFile(
                path=next(fields),
                status=_STATUS.get(code[0], "modified"),
                previous_path=previous_path,
                patch=patch if all(hunks) else None,
                changed_lines=len(re.findall(r"\n[+-]", patch)),
            )
        )
    return Changes(head, start, files)


def _fields(output: bytes) -> list[str]:
    """Two paths that differ only in bytes which are not UTF-8 must stay two."""
    return output.decode(errors="backslashreplace").split("\0")[:-1]


def _hunks(section: str) -> str:
    _, start, rest = section.partition("\n@@")
    return f"@@{rest}" if start else ""


async def listing(git: Git, sha: str) -> Listing:
    return Listing({path: blob for _, blob, _, path in await _entries(git, sha)})


async def snapshot(git: Git, sha: str, max_bytes: int) -> Snapshot:
    wanted, bytes_left, complete = [], max_bytes, True
    for mode, blob, size, path in await _entries(git, sha):
        if not mode.startswith(_REGULAR_FILE):
            continue
        if int(size) > bytes_left:
            complete = False
        else:
            bytes_left -= int(size)
            wanted.append((blob, int(size), path))
    blobs = "".join(f"{blob}\n" for blob, _, _ in wanted)
    batch = await git.run("cat-file", "--batch", stdin=blobs.encode())
    files, position = {}, 0
    for _, length, path in wanted:
        start = batch.index(b"\n", position) + 1
        files[path] = batch[start : start + length]
        position = start + length + 1
    return Snapshot(files, complete)


async def read_file(git: Git, sha: str, path: str) -> bytes | None:
    """As on GitHub, a symlink to a file of the same commit gives that file."""
    if {"", ".", ".."} & set(path.split("/")) or "\0" in path:
        return None
    answer = await git.run(
        "cat-file", "--batch", "--follow-symlinks", "-z", stdin=f"{sha}:{path}\0".encode()
    )
    header, _, content = answer.partition(b"\n")
    return content[:-1] if re.fullmatch(rb"[0-9a-f]+ blob \d+", header) else None


async def _entries(git: Git, sha: str) -> list[tuple[str, str, str, str]]:
    try:
        rows = await git.run("ls-tree", "--full-tree", "--long", "-z", "-r", sha)
    except GitError as error:
        raise NotFound(f"{git.folder} has no commit {sha}") from error
    entries = []
    for row in _fields(rows):
        about, _, path = row.partition("\t")
        mode, _, blob, size = about.split()
        entries.append((mode, blob, size, path))
    return entries
