"""`cloud-agents eval`: score the agents on cases whose answers are known."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cloud_agents.cli import NO_RESULT
from cloud_agents.cli.options import AsJson, calls_an_agent

if TYPE_CHECKING:
    from cloud_agents.client.connection import ClientAuth
    from cloud_agents.evaluation.evaluate import Evaluation
    from cloud_agents.evaluation.ledger import Record

app = typer.Typer()
evaluate = typer.Typer(no_args_is_help=True, help="Score the agents on cases with known answers.")
app.add_typer(evaluate, name="eval")

_NOTE_CHARS = 200

Cases = Annotated[
    Path | None, typer.Argument(help="A JSON Lines file of cases. Unset: the shipped ones.")
]
Out = Annotated[
    Path | None,
    typer.Option(help="The folder of results; a run there is resumed. Unset: under eval-results/."),
]
Only = Annotated[
    list[str] | None, typer.Option(help="Only cases whose id matches this glob. May be repeated.")
]
Jobs = Annotated[int, typer.Option(min=1, help="Cases at once.")]
MaxTokens = Annotated[
    int | None, typer.Option(min=1, help="Start no case once the results hold this many tokens.")
]
RetryFailed = Annotated[
    bool, typer.Option("--retry-failed", help="Run the cases again whose task failed.")
]
Url = Annotated[str | None, typer.Option(help="Send the tasks to this server, on this machine.")]
PrintRepos = Annotated[
    bool, typer.Option("--print-repos", help="Only print the LOCAL_REPOS that such a server needs.")
]


@evaluate.command()
@calls_an_agent
def fix(
    access: "ClientAuth",
    cases: Cases = None,
    out: Out = None,
    only: Only = None,
    jobs: Jobs = 2,
    max_tokens: MaxTokens = None,
    retry_failed: RetryFailed = False,
    control: Annotated[
        Literal["gold", "no-change"] | None,
        typer.Option(help="Check the grader, with no model: grade the true fix, or no change."),
    ] = None,
    url: Url = None,
    print_repos: PrintRepos = False,
    as_json: AsJson = False,
) -> None:
    """Have the Coder fix bugs, and grade each fix by tests that it never saw."""
    if control and url:
        raise typer.BadParameter("--control runs no agent, so it takes no --url")
    plan = {"jobs": jobs, "max_tokens": max_tokens, "retry_failed": retry_failed}
    evaluation = _evaluation(
        out, plan, kind="fix", file=cases, only=only or (), control=control, url=url, access=access
    )
    _carry_out(evaluation, print_repos, as_json)


@evaluate.command()
@calls_an_agent
def review(
    access: "ClientAuth",
    cases: Cases = None,
    out: Out = None,
    only: Only = None,
    jobs: Jobs = 8,
    max_tokens: MaxTokens = None,
    retry_failed: RetryFailed = False,
    url: Url = None,
    print_repos: PrintRepos = False,
    as_json: AsJson = False,
) -> None:
    """Have the Reviewer judge changes with known defects, and clean ones."""
    plan = {"jobs": jobs, "max_tokens": max_tokens, "retry_failed": retry_failed}
    evaluation = _evaluation(
        out, plan, kind="review", file=cases, only=only or (), control=None, url=url, access=access
    )
    _carry_out(evaluation, print_repos, as_json)


def _evaluation(out: Path | None, plan: dict[str, Any], **choices: Any) -> "Evaluation":
    from cloud_agents.cli.session import load_settings
    from cloud_agents.evaluation.evaluate import Evaluation
    from cloud_agents.evaluation.run import Plan

    name = "-".join(filter(None, [choices["kind"], choices["control"]]))
    folder = (out or Path("eval-results", name)).expanduser().resolve()
    return Evaluation(plan=Plan(folder=folder, **plan), settings=load_settings(), **choices)


def _carry_out(evaluation: "Evaluation", print_repos: bool, as_json: bool) -> None:
    from pydantic_core import to_jsonable_python

    from cloud_agents.cli.running import until_interrupted
    from cloud_agents.cli.session import err, out, print_json, printable
    from cloud_agents.evaluation.ledger import UNGRADED

    if print_repos:
        return print(",".join(until_interrupted(evaluation.local_repos())))
    try:
        report, capped = _run_with_bar(evaluation)
    except (KeyboardInterrupt, SystemExit):
        err.print("Stopped: run the same command again to resume.", style="yellow")
        raise
    if as_json:
        print_json(to_jsonable_python(report))
    else:
        for name, value in report.items():
            if isinstance(value, dict):
                value = [f"{count} {outcome}" for outcome, count in value.items()]
            shown = (", ".join(value) or "none") if isinstance(value, list) else value
            out.print(printable(f"{name:<16} {shown}"))
    err.print(f"Results are in {evaluation.plan.folder}", style="dim")
    if capped:
        err.print("--max-tokens was reached: run again with a higher cap to go on.", style="yellow")
    if capped or UNGRADED in report["outcomes"]:
        raise typer.Exit(NO_RESULT)
    return None


def _run_with_bar(evaluation: "Evaluation") -> tuple[dict[str, Any], bool]:
    """The report, and whether the cap left a case waiting."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    from cloud_agents.cli.running import until_interrupted
    from cloud_agents.cli.session import err, printable

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as progress:
        bar = progress.add_task("Preparing cases", total=None)

        def watch(done: int, total: int) -> Callable[["Record"], None]:
            progress.reset(bar, description="Cases", completed=done, total=total)
            return show

        def show(record: "Record") -> None:
            note = " ".join(record.note.split())[:_NOTE_CHARS]
            err.print(printable(f"{record.outcome:<14} {record.instance_id}  {note}".rstrip()))
            progress.advance(bar)

        report = until_interrupted(evaluation.run(watch))
        return report, progress.tasks[0].remaining != 0
