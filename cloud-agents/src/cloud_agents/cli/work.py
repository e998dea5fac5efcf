"""`fix`, `review`, `revise`, `merge` and `run`: giving the agents work."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cloud_agents.cli import NO_RESULT, UNFAVOURABLE, is_unfavourable
from cloud_agents.cli.options import AsJson, calls_an_agent

if TYPE_CHECKING:
    from cloud_agents.client.connection import ClientAuth
    from cloud_agents.forge.references import Reference
    from cloud_agents.pipeline.loop import Stage, Summary
    from cloud_agents.settings import Settings

app = typer.Typer()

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
Head = Annotated[str | None, typer.Option(help="With a folder: the branch. Default: the current.")]
Base = Annotated[
    str | None, typer.Option(help="With a folder: what it branched from. Default: main or master.")
]


@app.command()
def fix(
    target: IssueTarget, issue: IssueText = None, strategy: Strategy = None, as_json: AsJson = False
) -> None:
    """Turn an issue into a tested pull request, or a branch of a local repository."""
    from cloud_agents.cli.targets import find_issue

    settings, found = find_issue(target, issue)
    _one_task("fix", settings, found, as_json, issue_number=found.number, strategy=strategy)


@app.command()
def review(
    target: PullTarget,
    base: Base = None,
    head: Head = None,
    post: Annotated[bool, typer.Option("--post", help="Post the review too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Judge a pull request, or a branch of a local repository."""
    from cloud_agents.cli.targets import find_pull

    settings, found = find_pull(target, head, base)
    _one_task("review", settings, found, as_json, pr_number=found.number, post=post)


@app.command()
def revise(
    target: PullTarget,
    base: Base = None,
    head: Annotated[
        str | None, typer.Option(help="With a folder: the branch, which must not be checked out.")
    ] = None,
    finding: Annotated[list[str] | None, typer.Option(help="What to mend. Repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add a tested commit that answers a pull request's review and failed checks."""
    from cloud_agents.cli.targets import find_pull

    settings, found = find_pull(target, head, base, to_revise=True)
    _one_task("revise", settings, found, as_json, pr_number=found.number, findings=finding)


@app.command()
def merge(
    target: PullTarget,
    base: Base = None,
    head: Head = None,
    head_sha: Annotated[str | None, typer.Option(help="Merge only this commit.")] = None,
    close: Annotated[int | None, typer.Option(help="An issue to comment on and close.")] = None,
    as_json: AsJson = False,
) -> None:
    """Squash-merge a pull request, unless something stands against it."""
    from cloud_agents.cli.targets import find_pull

    settings, found = find_pull(target, head, base)
    params = {"pr_number": found.number, "head_sha": head_sha, "issue_number": close}
    _one_task("merge", settings, found, as_json, **params)


@app.command()
@calls_an_agent
def run(
    target: IssueTarget,
    access: "ClientAuth",
    issue: IssueText = None,
    strategy: Strategy = None,
    rounds: Annotated[int, typer.Option(min=0, help="Revisions at most.")] = 3,
    merge: Annotated[bool, typer.Option("--merge", help="Merge the approved commit.")] = False,
    post: Annotated[bool, typer.Option(help="Post each review on the pull request.")] = True,
    coder: Annotated[str | None, typer.Option(help="A Coder's URL. Default: in process.")] = None,
    reviewer: Annotated[str | None, typer.Option(help="A Reviewer's URL. The same.")] = None,
    as_json: AsJson = False,
) -> None:
    """Take an issue through fix, review and revision. Run again, it goes on where it was."""
    from cloud_agents.cli.running import run_loop, until_interrupted
    from cloud_agents.cli.targets import find_issue
    from cloud_agents.errors import AgentError
    from cloud_agents.pipeline.loop import Plan

    if (coder or reviewer) and Path(target).expanduser().is_dir():
        raise AgentError("an agent behind a URL cannot see a folder: name owner/repo#NUMBER")
    settings, found = find_issue(target, issue)
    plan = Plan(issue=found, strategy=strategy, rounds=rounds, post=post, merge=merge)
    summary = until_interrupted(run_loop(plan, settings, coder, reviewer, access, as_json=as_json))
    raise typer.Exit(exit_code(summary))


def exit_code(summary: "Summary") -> int:
    return {"merged": 0, "approved": 0, "failed": NO_RESULT}.get(summary.ending, UNFAVOURABLE)


def _one_task(
    stage: "Stage", settings: "Settings", target: "Reference", as_json: bool, **params: Any
) -> None:
    from cloud_agents.cli.running import run_task, until_interrupted

    order = {"repo_name": target.repo_name, **params}
    report = until_interrupted(run_task(stage, settings, order, as_json=as_json))
    if report.error:
        raise typer.Exit(NO_RESULT)
    if is_unfavourable(report.result):
        raise typer.Exit(UNFAVOURABLE)
