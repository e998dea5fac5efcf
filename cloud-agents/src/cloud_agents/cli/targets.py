"""What a command works on: something on GitHub, or a local repository."""

import asyncio
import re
from pathlib import Path
from typing import Literal

from cloud_agents.cli.session import err, load_settings, text_or_stdin
from cloud_agents.errors import AgentError
from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.forge.references import Reference, parse_reference
from cloud_agents.settings import Settings


def find_issue(target: str, text: str | None) -> tuple[Settings, Reference]:
    if not Path(target).expanduser().is_dir():
        return _hosted(target, "issues", issue=text)
    settings, repository = _local(target)
    text = text_or_stdin(text or "")
    title, _, body = text.replace("\r\n", "\n").strip("\ufeff \n").partition("\n")
    if not title:
        raise AgentError("say what is wrong: --issue TEXT, or --issue - to read standard input")
    issue = asyncio.run(repository.open_issue(title, body.strip()))
    return settings, Reference(repository.name, issue.number)


def find_pull(
    target: str, head: str | None, base: str | None, *, to_revise: bool = False
) -> tuple[Settings, Reference]:
    if not Path(target).expanduser().is_dir():
        return _hosted(target, "pull", head=head, base=base)
    settings, repository = _local(target)
    git = Git(Path(target).expanduser())
    base = base or asyncio.run(_usual_base(git))
    pull = asyncio.run(repository.pull_request_for(head or "HEAD", base))
    if not asyncio.run(git.text("rev-list", "-1", f"{pull.base_sha}..{pull.head_sha}")):
        # To approve nothing would read as a verdict on the work that the user meant.
        raise AgentError(
            f"{pull.head_branch} has no commit that {base} lacks: commit the change on a branch, "
            "or name that branch with --head"
        )
    if to_revise and pull.head_branch == asyncio.run(git.text("branch", "--show-current")):
        raise AgentError(
            f"{pull.head_branch} is checked out, and a revision never touches a work tree: "
            f"switch to {base}, and add --head {pull.head_branch}"
        )
    return settings, Reference(repository.name, pull.number)


def _hosted(
    target: str, kind: Literal["issues", "pull"], **local_options: str | None
) -> tuple[Settings, Reference]:
    settings = load_settings()
    host = settings.github_host
    if not (reference := parse_reference(target, kind, host)):
        thing = "an issue" if kind == "issues" else "a pull request"
        place = f" on {host} (GITHUB_API_URL)" if host else ""
        raise AgentError(
            f"{target} is not a folder, owner/repo#NUMBER, or the URL of {thing}{place}"
        )
    for name, value in local_options.items():
        if value is not None:
            raise AgentError(f"--{name} is for a local repository, and {reference} is not one")
    return settings, reference


def _local(target: str) -> tuple[Settings, LocalRepository]:
    git = Git(Path(target).expanduser())
    try:
        top = Path(asyncio.run(git.text("rev-parse", "--show-toplevel")))
    except GitError as error:
        raise AgentError(f"{target} is not in a git work tree: {error}") from None
    if asyncio.run(git.text("--no-optional-locks", "status", "--porcelain", "-uno")):
        err.print("note: only what is committed is seen, and there are uncommitted changes")
    slug = re.sub(r"[^A-Za-z0-9_-]+", "-", top.name).strip("-")[:100] or "repository"
    name = f"local/{slug}"
    # The user named this repository, so the list that guards a server does not apply.
    settings = load_settings(local_repos=(f"{name}={top}",), allowed_repos=())
    return settings, LocalRepository(name, top)


async def _usual_base(git: Git) -> str:
    branches = (await git.text("branch", "--format=%(refname:short)")).splitlines()
    for branch in ("main", "master", "develop", "trunk"):
        if branch in branches:
            return branch
    raise AgentError("name the branch to compare with: --base BRANCH")
