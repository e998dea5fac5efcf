"""The task's branch: what it holds already, and the one commit that is added to it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from cloud_agents.agents.coder.schemas import FLAT_BRANCH_PREFIX, FixRequest
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.checkout.clone import Clone
from cloud_agents.checkout.mirror import HEADS, Refs, fetch_branches, list_refs
from cloud_agents.errors import AgentError
from cloud_agents.forge.git import GitError
from cloud_agents.forge.markers import TASK_TRAILER, is_signed_for_app
from cloud_agents.forge.protocol import Repository
from cloud_agents.forge.records import SUBMODULE_MODE, Remote, TreeEntry

_UNFINISHED = " unfinished"
_DROPPED_TESTS = " dropped-tests"
_LOSSY_MERGE = " lossy-merge"
_RECENT_COMMITS = 1000
_PUSH_SECONDS = 120
_DENIALS = ("error: 401", "error: 403", "could not read Username", "Authentication failed")


@dataclass(frozen=True)
class TaskTrailer:
    """The commit trailer by which a task recognizes its own commit after a crash.

    It also keeps the reasons for a draft that cannot be measured again.
    """

    digest: str
    unfinished: bool
    dropped_tests: bool
    lossy_merge: bool


@dataclass(frozen=True)
class BranchCommit:
    tree: str
    title: str
    description: str
    trailer: TaskTrailer | None
    """None for a commit that a person made or amended."""

    @property
    def is_unfinished(self) -> bool:
        return bool(self.trailer and self.trailer.unfinished)


@dataclass(frozen=True, kw_only=True)
class Branch:
    name: str
    target: str
    """The head of the branch that the pull request is against."""
    tip: str | None = None
    """None where the branch is not there yet."""
    merge_base: str
    commits: tuple[BranchCommit, ...] = ()
    """The commits that the target lacks, newest first."""


def commit_message(title: str, description: str, trailer: TaskTrailer) -> str:
    flags = _UNFINISHED * trailer.unfinished + _DROPPED_TESTS * trailer.dropped_tests
    flags += _LOSSY_MERGE * trailer.lossy_merge
    line = f"{TASK_TRAILER}: {trailer.digest}{flags}\n"
    return "\n\n".join(filter(None, (title, description, line)))


async def choose_branch(remote: Remote, request: FixRequest) -> str:
    """`fix/issue-1`, or `fix-issue-1` where a branch such as `fix` is in the way of that."""
    refs, flat = await list_refs(remote), f"{FLAT_BRANCH_PREFIX}{request.issue_number}"
    return flat if _in_the_way(refs, request.branch) else request.branch


def require_usable(refs: Refs, name: str, target_name: str) -> None:
    if _ref(target_name) not in refs:
        raise AgentError(f"the repository has no branch {target_name}: push a first commit to it")
    if other := _in_the_way(refs, name):
        raise AgentError(
            f"git cannot create the branch {name} while there is a branch named {other}: "
            f"rename or delete {other}, and try again"
        )


def _in_the_way(refs: Refs, name: str) -> str | None:
    """Git keeps branches as files and folders, so `fix` and `fix/issue-1` cannot both exist."""
    own = _ref(name)
    clashing = (ref for ref in refs if own.startswith(f"{ref}/") or ref.startswith(f"{own}/"))
    return next((ref.removeprefix(HEADS) for ref in clashing), None)


async def fetch_branch(
    clone: Clone, remote: Remote, refs: Refs, name: str, target_name: str
) -> Branch:
    if _ref(name) not in refs:
        (target,) = await fetch_branches(clone, remote, refs, target_name)
        return Branch(name=name, target=target, merge_base=target)
    target, tip = await fetch_branches(clone, remote, refs, target_name, name)
    try:
        merge_base = await clone.git.text("merge-base", target, tip)
    except GitError:
        message = f"{name} shares no history with {target_name}: delete or rename that branch"
        raise AgentError(message) from None
    commits = await _commits(clone, f"{target}..{tip}")
    return Branch(name=name, target=target, tip=tip, merge_base=merge_base, commits=commits)


async def was_merged(clone: Clone, branch: Branch, digest: str) -> bool:
    """Whether the target's recent commits contain a task's trailer, which a squash may copy."""
    log = await clone.git.text("log", f"-{_RECENT_COMMITS}", "--format=%B", branch.target)
    return digest in log


async def must_be_signed(repository: Repository, *branches: str) -> bool:
    """Whether a rule asks for signed commits, and the forge would sign ours."""
    if not await repository.signs_commits():
        return False
    return any([(await repository.branch_rules(branch)).signatures for branch in branches])


async def signed_commit(
    repository: Repository, clone: Clone, tree: str, parents: Sequence[str], message: str
) -> str:
    """The same tree, committed through the forge's API."""
    old, new = await clone.files(parents[-1]), await clone.files(tree)
    entries = []
    # Removals first, since a file may take the place of a folder.
    for path in sorted(changed_paths(old, new), key=lambda path: path in new):
        if not (entry := new.get(path)):
            entries.append(TreeEntry(path, old[path].mode, None, None))
        elif entry.mode == SUBMODULE_MODE:
            entries.append(TreeEntry(path, entry.mode, entry.blob, None))
        else:
            content = await clone.git.run("cat-file", "blob", entry.blob)
            entries.append(TreeEntry(path, entry.mode, entry.blob, content))
    return await repository.create_commit(
        message=message, parents=parents, entries=entries, tree=tree
    )


async def upload_lfs(clone: Clone, remote: Remote, tree: str) -> None:
    """Before the push, so that no commit points to content that the repository lacks."""
    files = await clone.files(tree) if clone.lfs.pointers else {}
    await clone.lfs.upload(remote, (entry.blob for entry in files.values() if entry.in_lfs))


async def push(clone: Clone, remote: Remote, branch: Branch, commit: str) -> None:
    """Never forced, so nobody's commit can be lost."""
    ref = _ref(branch.name)
    try:
        async with asyncio.timeout(_PUSH_SECONDS):
            try:
                await clone.git.run("push", "--", remote.url, f"{commit}:{ref}", remote=remote)
            except GitError as error:
                # The push may have arrived even though its response was lost.
                now = await clone.git.text("ls-remote", "--", remote.url, ref, remote=remote)
                if commit not in now:
                    moved = now.partition("\t")[0] != (branch.tip or "")
                    raise _why_not_pushed(error, branch.name, remote, moved) from error
    except TimeoutError:
        raise AgentError(f"pushing {branch.name} took over {_PUSH_SECONDS} s: try again") from None


def _why_not_pushed(error: GitError, name: str, remote: Remote, moved: bool) -> AgentError:
    if moved:
        return AgentError(
            f"someone pushed to {name} while this task worked, so it pushed nothing: send a new "
            "task, which will build on their commit"
        )
    if "branch is currently checked out" in str(error):
        return AgentError(f"{name} is checked out: switch to another branch, and try again")
    if remote.push_denied and any(denial in str(error) for denial in _DENIALS):
        return AgentError(remote.push_denied)
    return AgentError(str(error))


def _ref(name: str) -> str:
    return HEADS + name


async def _commits(clone: Clone, span: str) -> tuple[BranchCommit, ...]:
    ours = await clone.git.text("config", "user.email")
    log = await clone.git.text("log", "-z", "--topo-order", "--format=%T%n%ae%n%ce%n%B", span)
    commits = []
    for entry in log.split("\0")[:-1]:
        tree, author, committer, message = entry.split("\n", 3)
        text, has_trailer, task = message.rpartition(f"\n{TASK_TRAILER}: ")
        title, _, description = text.partition("\n")
        digest, trailer = task.strip().partition(" ")[0], None
        if has_trailer and (committer == ours or is_signed_for_app(author, committer)):
            trailer = TaskTrailer(
                digest, _UNFINISHED in task, _DROPPED_TESTS in task, _LOSSY_MERGE in task
            )
        commits.append(BranchCommit(tree, title, description.strip(), trailer))
    return tuple(commits)
