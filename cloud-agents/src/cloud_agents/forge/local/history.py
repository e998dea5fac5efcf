"""Reads commits for the local forge, without touching the work tree or the index."""

import re
from typing import Literal

from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.protocol import ForgeError, NotFound
from cloud_agents.forge.records import ChangedFile, Changes, Commit, Comparison, Listing, Snapshot
from cloud_agents.forge.snapshots import SnapshotBuilder
from cloud_agents.forge.trees import merge_base

_STATUS: dict[str, Literal["added", "removed", "renamed"]] = {
    "A": "added",
    "D": "removed",
    "R": "renamed",
}
_REGULAR_FILE = "100"
_BATCH_BYTES = 16 << 20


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
    rows = await _tree_rows(git, sha)
    return Listing.of([(path, mode, blob) for (mode, _, blob), path in rows])


async def snapshot(git: Git, sha: str, builder: SnapshotBuilder) -> Snapshot:
    batches: list[list[tuple[str, int, str]]] = [[]]
    room = _BATCH_BYTES
    for (mode, _, blob, size), path in await _tree_rows(git, sha, "--long"):
        # A blob that a partial clone lacks has no size.
        if mode.startswith(_REGULAR_FILE) and size.isdigit() and builder.wants(path, int(size)):
            if (room := room - int(size)) < 0:
                batches.append([])
                room = _BATCH_BYTES
            batches[-1].append((blob, int(size), path))
    for batch in filter(None, batches):
        blobs = "".join(f"{blob}\n" for blob, _, _ in batch)
        output, position = await git.run("cat-file", "--batch", stdin=blobs.encode()), 0
        for _, length, path in batch:
            start = output.index(b"\n", position) + 1
            builder.add(path, output[start : start + length])
            position = start + length + 1
    return builder.build()


async def read_file(git: Git, sha: str, path: str) -> bytes | None:
    """As on GitHub, a symlink to a file of the same commit gives that file."""
    if {"", ".", ".."} & set(path.split("/")) or "\0" in path:
        return None
    answer = await git.run(
        "cat-file", "--batch", "--follow-symlinks", "-z", stdin=f"{sha}:{path}\0".encode()
    )
    header, _, content = answer.partition(b"\n")
    return content[:-1] if re.fullmatch(rb"[0-9a-f]+ blob \d+", header) else None


async def _tree_rows(git: Git, sha: str, *options: str) -> list[tuple[list[str], str]]:
    try:
        rows = await git.run("ls-tree", "--full-tree", *options, "-z", "-r", sha)
    except GitError as error:
        raise NotFound(f"{git.folder} has no commit {sha}") from error
    parts = (row.partition("\t") for row in _fields(rows))
    return [(about.split(), path) for about, _, path in parts]
