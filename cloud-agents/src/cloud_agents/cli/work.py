"""`fix`, `review`, `revise` and `merge`: one task, on the forge or in a local repository."""

import asyncio
import re
from pathlib import Path
from typing import Annotated

import typer

from cloud_agents.agents import AgentId
from cloud_agents.agents.coder.schemas import (
    MAX_ATTEMPTS,
    FixRequest,
    MergeRequest,
    ReviseRequest,
    require_attempts,
)
from cloud_agents.agents.reviewer.schemas import ReviewRequest
from cloud_agents.cli import NO_RESULT, UNFAVOURABLE, is_unfavourable, print_json
from cloud_agents.cli.console import err, load_settings, text_or_stdin, until_interrupted
from cloud_agents.cli.interrupts import explaining_local
from cloud_agents.cli.options import AsJson
from cloud_agents.cli.reports import TaskDisplay
from cloud_agents.errors import AgentError
from cloud_agents.factory import build_agent, open_forge
from cloud_agents.forge.git import Git, GitError
from cloud_agents.forge.local.forge import LocalRepository
from cloud_agents.forge.references import LinkKind, Reference, parse_reference
from cloud_agents.llm.factory import open_model
from cloud_agents.pipeline.runner import SkillRequest, TaskOutcome, local_runner, skill_name
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import Agent

app = typer.Typer()

_FRONT_MATTER = re.compile(r"--- *\n(.*?)^--- *$", re.DOTALL | re.MULTILINE)

IssueTarget = Annotated[
    str, typer.Argument(help="owner/repo#42, the issue's URL, or a local repository's folder.")
]
PullTarget = Annotated[
    str, typer.Argument(help="owner/repo#57, the pull request's URL, or a repository's folder.")
]
IssueText = Annotated[
    str | None, typer.Option("--issue", help="With a folder: what is wrong. - reads stdin.")
]
Strategy = Annotated[str | None, typer.Option(help="Advice on how to go about the fix.")]
Attempts = Annotated[
    int, typer.Option(min=1, max=MAX_ATTEMPTS, help="Independent attempts. Code picks the best.")
]
AsNeeded = Annotated[
    bool, typer.Option("--as-needed", help="Make further attempts only if the first has no proof.")
]
Head = Annotated[str | None, typer.Option(help="With a folder: the branch. Default: the current.")]
Base = Annotated[
    str | None, typer.Option(help="With a folder: what it branched from. Default: main or master.")
]


@app.command()
def fix(
    target: IssueTarget,
    issue: IssueText = None,
    strategy: Strategy = None,
    as_json: AsJson = False,
    attempts: Attempts = 1,
    as_needed: AsNeeded = False,
) -> None:
    settings, found, coder = find_issue(target, issue, attempts)
    request = FixRequest.model_construct(
        repo_name=found.repo_name,
        issue_number=found.number,
        strategy=strategy,
        attempts=attempts,
        attempts_as_needed=as_needed,
    )
    _run_and_exit(request, settings, as_json, coder)


@app.command()
def review(
    target: PullTarget,
    base: Base = None,
    head: Head = None,
    post: Annotated[bool, typer.Option("--post", help="Post the review too.")] = False,
    as_json: AsJson = False,
    full: Annotated[
        bool, typer.Option("--full", help="Read every file, not only what changed since a review.")
    ] = False,
    ask: Annotated[str, typer.Option(help="A question about the change or its review.")] = "",
) -> None:
    settings, found = find_pull(target, head, base)
    request = ReviewRequest.model_construct(
        repo_name=found.repo_name, pr_number=found.number, post=post, full=full, question=ask
    )
    _run_and_exit(request, settings, as_json)


@app.command()
def revise(
    target: PullTarget,
    base: Base = None,
    head: Annotated[
        str | None, typer.Option(help="With a folder: the branch, which must not be checked out.")
    ] = None,
    finding: Annotated[list[str] | None, typer.Option(help="What to fix. Repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    settings, found = find_pull(target, head, base, to_revise=True)
    request = ReviseRequest.model_construct(
        repo_name=found.repo_name, pr_number=found.number, findings=finding or []
    )
    _run_and_exit(request, settings, as_json)


@app.command()
def merge(
    target: PullTarget,
    base: Base = None,
    head: Head = None,
    head_sha: Annotated[str | None, typer.Option(help="Merge only this commit.")] = None,
    base_sha: Annotated[
        str | None, typer.Option(help="Merge only if the base branch is at this commit.")
    ] = None,
    close: Annotated[int | None, typer.Option(help="An issue to comment on and close.")] = None,
    as_json: AsJson = False,
) -> None:
    settings, found = find_pull(target, head, base)
    request = MergeRequest.model_construct(
        repo_name=found.repo_name,
        pr_number=found.number,
        head_sha=head_sha,
        base_sha=base_sha,
        issue_number=close,
    )
    _run_and_exit(request, settings, as_json)


def _run_and_exit(
    request: SkillRequest, settings: Settings, as_json: bool, agent: Agent | None = None
) -> None:
    outcome = until_interrupted(_run_task(request, settings, agent, quiet=as_json))
    if as_json:
        print_json(outcome.as_json())
    if outcome.error:
        raise typer.Exit(NO_RESULT)
    if is_unfavourable(outcome.result or {}):
        raise typer.Exit(UNFAVOURABLE)


async def _run_task(
    request: SkillRequest, settings: Settings, agent: Agent | None, *, quiet: bool
) -> TaskOutcome:
    skill = skill_name(request)
    if skill == "merge":
        agent = build_agent("coder", settings)
    agent = agent or await ready_agent("reviewer" if skill == "review" else "coder", settings)
    with TaskDisplay(quiet=quiet) as display:
        async with explaining_local(local_runner(agent, settings), display) as run:
            display.begin(skill)
            outcome = await run(request, display.step)
            display.end(skill, outcome)
    return outcome


async def ready_agent(agent_id: AgentId, settings: Settings) -> Agent:
    await open_model(settings).check()
    return build_agent(agent_id, settings)


def find_issue(
    target: str, text: str | None, attempts: int
) -> tuple[Settings, Reference, Agent | None]:
    """In a folder this opens the issue, but first builds the Coder, which may refuse to start."""
    if not Path(target).expanduser().is_dir():
        return *_hosted(target, "issues", issue=text), None
    settings, repository = local_repository(target)
    title, body = _title_and_body(text_or_stdin(text or ""))
    if not title:
        raise AgentError("say what is wrong: --issue TEXT, or --issue - to read standard input")
    if not asyncio.run(Git(Path(target).expanduser()).text("rev-list", "-1", "--branches")):
        raise AgentError(f"{target} has no commit yet: commit the code to be fixed")
    require_attempts(attempts, settings.max_attempts)
    coder = asyncio.run(ready_agent("coder", settings))
    issue = asyncio.run(repository.open_issue(title, body.strip()))
    return settings, Reference(repository.name, issue.number), coder


def _title_and_body(text: str) -> tuple[str, str]:
    """A file that was made from an issue template begins with front matter, or a comment."""
    text = text.replace("\r\n", "\n").strip("\ufeff \n")
    if matter := _FRONT_MATTER.match(text):
        text = text[matter.end() :].strip()
        named = re.search(r"(?m)^title: *(.*?) *$", matter[1])
        # A template's own title is often only a tag, such as "[BUG] ", that is to be added to.
        title = named[1].strip("'\" ") if named else ""
        if re.search(r"\w", re.sub(r"\[[^\]]*\]|^\w+:$", "", title)):
            return title, text
    while text.startswith("<!--") and "-->" in text:
        text = text.partition("-->")[2].lstrip()
    title, _, body = text.partition("\n")
    return re.sub(r"^#{1,6} +", "", title), body


def find_pull(
    target: str, head: str | None, base: str | None, *, to_revise: bool = False
) -> tuple[Settings, Reference]:
    if not Path(target).expanduser().is_dir():
        return _hosted(target, "pull", head=head, base=base)
    settings, repository = local_repository(target)
    git = Git(Path(target).expanduser())
    base = base or asyncio.run(_default_base(git))
    pull = asyncio.run(repository.pull_request_for(head or "HEAD", base))
    if not asyncio.run(git.text("rev-list", "-1", f"{pull.base_sha}..{pull.head_sha}")):
        # Approving an empty diff would look like a verdict on the work that the user meant.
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


def _hosted(target: str, kind: LinkKind, **local_options: str | None) -> tuple[Settings, Reference]:
    settings = load_settings()
    site = open_forge(settings).site
    if not (reference := parse_reference(target, kind, site)):
        expected = "an issue" if kind == "issues" else "a pull request"
        where = f" on {site.host} ({site.setting})" if site.host else ""
        raise AgentError(
            f"{target} is not a folder, owner/repo#NUMBER, or the URL of {expected}{where}"
        )
    for name, value in local_options.items():
        if value is not None:
            raise AgentError(f"--{name} is for a local repository, and {reference} is not one")
    return settings, reference


def local_repository(target: str) -> tuple[Settings, LocalRepository]:
    git = Git(Path(target).expanduser())
    try:
        top = Path(asyncio.run(git.text("rev-parse", "--show-toplevel")))
    except GitError as error:
        raise AgentError(f"{target} is not in a git work tree: {error}") from None
    if asyncio.run(git.text("--no-optional-locks", "status", "--porcelain", "-uno")):
        err.print("note: only what is committed is seen, and there are uncommitted changes")
    slug = re.sub(r"[^A-Za-z0-9_-]+", "-", top.name).strip("-")[:100] or "repository"
    name = f"local/{slug}"
    # The user named this repository, so a server's allow list and forge do not apply.
    settings = load_settings(local_repos=(f"{name}={top}",), allowed_repos=(), gitea_url=None)
    return settings, LocalRepository(name, top)


async def _default_base(git: Git) -> str:
    branches = (await git.text("branch", "--format=%(refname:short)")).splitlines()
    for branch in ("main", "master", "develop", "trunk"):
        if branch in branches:
            return branch
    raise AgentError("name the branch to compare with: --base BRANCH")
