"""A case's code, in a git repository that the agent is never shown."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Container, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from cloud_agents.errors import AgentError
from cloud_agents.evaluation.cases import Case
from cloud_agents.factory import open_forge
from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.local.history import resolve
from cloud_agents.forge.records import Remote
from cloud_agents.sandbox.folders import temporary_folder
from cloud_agents.settings import Settings

# Equal files then make equal commits, so a resumed run recognises its cases.
_FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2020-01-01T00:00:00Z")


class PatchRejected(AgentError):
    """A patch does not apply."""


@dataclass(frozen=True)
class CaseRepository:
    git: Git

    @classmethod
    async def create(cls, folder: Path) -> "CaseRepository":
        await Git(Path.cwd()).run("init", "--quiet", "--bare", "--initial-branch=main", str(folder))
        return cls(Git(folder))

    async def tree_of(self, files: Path) -> str:
        index = self._index() | {"GIT_WORK_TREE": str(files), "GIT_DIR": str(self.git.folder)}
        await Git(files).run("add", "--all", "--force", env=index)
        return await self.git.text("write-tree", env=index)

    async def commit(self, tree: str, message: str, parent: str | None = None) -> str:
        parents = ("-p", parent) if parent else ()
        return await self.git.text(
            "commit-tree", f"{tree}^{{tree}}", *parents, stdin=message.encode(), env=_FIXED_DATES
        )

    async def patched(self, tree: str, patch: str, name: str) -> str:
        index = self._index()
        await self.git.run("read-tree", tree, env=index)
        if patch.strip():
            whole = patch if patch.endswith("\n") else f"{patch}\n"
            try:
                await self.git.run("apply", "--cached", "-", stdin=whole.encode(), env=index)
            except GitError as error:
                raise PatchRejected(f"{name} does not apply: {error}") from error
        return await self.git.text("write-tree", env=index)

    async def overlaid(self, tree: str, other: str, paths: Container[str]) -> str:
        """`tree`, with these paths as they are in `other`: changed, added or gone."""
        fields = (await self.git.run("diff-tree", "-r", "-z", tree, other)).split(b"\0")
        entries = b""
        for about, path in zip(fields[:-1:2], fields[1::2], strict=True):
            if path.decode(errors="replace") in paths:
                _, mode, _, blob, _ = about.split()
                entries += b"%s %s\t%s\0" % (mode, blob, path)
        index = self._index()
        await self.git.run("read-tree", tree, env=index)
        await self.git.run("update-index", "-z", "--index-info", stdin=entries, env=index)
        return await self.git.text("write-tree", env=index)

    async def diff(self, old: str, new: str) -> str:
        arguments = ("diff-tree", "--binary", old, new)
        try:
            return (await self.git.run(*arguments)).decode()
        except UnicodeDecodeError:
            # JSON cannot hold such bytes, but git writes a binary file's change in ASCII.
            attributes = self.git.folder / "all-binary"
            attributes.write_text("* -diff\n")
            return await self.git.text("-c", f"core.attributesFile={attributes}", *arguments) + "\n"

    async def read(self, tree: str, path: str) -> bytes | None:
        try:
            return await self.git.run("cat-file", "blob", f"{tree}:{path}")
        except GitError:
            return None

    async def changed_paths(self, old: str, new: str) -> list[str]:
        return (await self.git.text("diff-tree", "-r", "-z", "--name-only", old, new)).split("\0")[
            :-1
        ]

    async def publish(self, branches: Mapping[str, str], folder: Path) -> "CaseRepository":
        """A new repository that holds these commits, and no other object."""
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        published = await CaseRepository.create(folder)
        refs = (f"{commit}:refs/heads/{branch}" for branch, commit in branches.items())
        await self.git.run("push", "--quiet", str(folder), *refs)
        return published

    def _index(self) -> dict[str, str]:
        return {"GIT_INDEX_FILE": str(self.git.folder / f"index-{uuid4()}")}


@asynccontextmanager
async def open_source(case: Case, settings: Settings) -> AsyncIterator[tuple[CaseRepository, str]]:
    """Also yields a commit that has the base commit's files and none of its history."""
    async with temporary_folder(settings.workspace_root) as folder:
        source = await CaseRepository.create(folder)
        remote, commit = await _locate(case, settings)
        await source.git.run(
            "fetch", "--quiet", "--depth=1", "--", remote.url, commit, remote=remote
        )
        base = await source.commit("FETCH_HEAD", "Start")
        # The fetched commit may be identical to this one, and git would not push a shallow commit.
        (source.git.folder / "shallow").unlink(missing_ok=True)
        yield source, base


async def _locate(case: Case, settings: Settings) -> tuple[Remote, str]:
    folder = Path(case.repo)
    if not folder.is_absolute():
        if len(folder.parts) != 2 or case.repo.startswith((".", "~")):
            raise AgentError(f"repo {case.repo} is neither a git repository nor owner/name")
        async with open_forge(settings).open(case.repo) as repository:
            return await repository.remote(), case.base_commit
    if not await asyncio.to_thread(folder.is_dir):
        raise AgentError(f"repo {folder} is not a folder")
    if not (commit := await resolve(Git(folder), case.base_commit)):
        raise AgentError(f"{folder} has no commit {case.base_commit}")
    return Remote(case.repo, ""), commit
