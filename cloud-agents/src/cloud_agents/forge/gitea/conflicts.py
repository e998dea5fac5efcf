"""Tells a conflict from a check that has not ended, which Gitea reports alike."""

import shutil
import tempfile
from pathlib import Path

from cloud_agents.errors import AgentError
from cloud_agents.forge.git import Git
from cloud_agents.forge.records import Remote
from cloud_agents.forge.trees import merge_base, merge_commits

_DEPTH = 50
_REMEMBERED = 1000

_answers: dict[tuple[str, str], bool] = {}


async def merges_cleanly(remote: Remote, base: str, head: str) -> bool | None:
    """None where git cannot tell. The answer for two commits never changes, so it is kept."""
    if (answer := _answers.get((base, head))) is None and shutil.which("git"):
        try:
            answer = await _try_merge(remote, base, head)
        except AgentError:
            return None
        if len(_answers) >= _REMEMBERED:
            _answers.clear()
        _answers[base, head] = answer
    return answer


async def _try_merge(remote: Remote, base: str, head: str) -> bool:
    """Fetches recent commits and trees, and only the files that both sides changed."""
    with tempfile.TemporaryDirectory(prefix="cloud-agents-merge-") as folder:
        git = Git(Path(folder))
        hashes = "sha256" if len(head) == 64 else "sha1"
        await git.run("init", "--bare", "--template=", f"--object-format={hashes}")
        await git.run("remote", "add", "origin", remote.url)
        for depth in (_DEPTH, 2**31 - 1):
            options = ("--filter=blob:none", "--no-tags", f"--depth={depth}")
            await git.run("fetch", *options, "origin", base, head, remote=remote)
            if await merge_base(git, base, head):
                return (await merge_commits(git, base, head, remote)).is_clean
        return False
