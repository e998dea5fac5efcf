"""`cloud-agents eval`: score the agents on cases whose answers are known."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic_core import to_jsonable_python
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from cloud_agents.cli import NO_RESULT, UNFAVOURABLE, print_json, printable
from cloud_agents.cli.console import err, load_settings, out, until_interrupted
from cloud_agents.cli.options import AsJson, with_auth_options
from cloud_agents.client.connection import ClientAuth
from cloud_agents.evaluation.evaluate import Evaluation
from cloud_agents.evaluation.fixes import Control
from cloud_agents.evaluation.gate.cases import Language
from cloud_agents.evaluation.gate.report import GateResult
from cloud_agents.evaluation.gate.run import evaluate_gate, select_cases
from cloud_agents.evaluation.history import measure_history
from cloud_agents.evaluation.results_file import UNGRADED, CaseResult

app = typer.Typer()
evaluate = typer.Typer(
    no_args_is_help=True,
)
app.add_typer(evaluate, name="eval")

_NOTHING_KEPT = "Stopped the evaluation. It keeps no results: run it again from the start."
_NOTE_CHARS = 200

Cases = Annotated[
    Path | None, typer.Argument(help="A JSON Lines file of cases. Unset: the shipped ones.")
]
ResultsFolder = Annotated[
    Path | None,
    typer.Option(
        "--out", help="The folder of results; a run there is resumed. Unset: under eval-results/."
    ),
]
Only = Annotated[
    list[str] | None, typer.Option(help="Only cases whose id matches this glob. May be repeated.")
]
Jobs = Annotated[int, typer.Option(min=1, help="How many cases run at once.")]
MaxTokens = Annotated[
    int | None, typer.Option(min=1, help="Start no case once the results hold this many tokens.")
]
RetryFailed = Annotated[
    bool, typer.Option("--retry-failed", help="Rerun the cases whose task failed.")
]
ServerUrl = Annotated[
    str | None, typer.Option(help="Send the tasks to this server, on this machine.")
]
PrintRepos = Annotated[
    bool, typer.Option("--print-repos", help="Only print the LOCAL_REPOS that such a server needs.")
]


@evaluate.command()
@with_auth_options
def fix(
    auth: ClientAuth,
    cases: Cases = None,
    folder: ResultsFolder = None,
    only: Only = None,
    jobs: Jobs = 2,
    max_tokens: MaxTokens = None,
    retry_failed: RetryFailed = False,
    control: Annotated[
        Control | None,
        typer.Option(help="Check the grader, with no model: grade the true fix, or no change."),
    ] = None,
    url: ServerUrl = None,
    print_repos: PrintRepos = False,
    as_json: AsJson = False,
) -> None:
    """Have the Coder fix bugs, and grade each fix by tests that it never saw."""
    if control and url:
        raise typer.BadParameter("--control runs no agent, so it takes no --url")
    evaluation = Evaluation(
        kind="fix",
        file=cases,
        only=only or (),
        control=control,
        url=url,
        auth=auth,
        folder=_results_folder(folder, "fix", control),
        jobs=jobs,
        max_tokens=max_tokens,
        retry_failed=retry_failed,
        settings=load_settings(),
    )
    _run_and_report(evaluation, print_repos, as_json)


@evaluate.command()
@with_auth_options
def review(
    auth: ClientAuth,
    cases: Cases = None,
    folder: ResultsFolder = None,
    only: Only = None,
    jobs: Jobs = 8,
    max_tokens: MaxTokens = None,
    retry_failed: RetryFailed = False,
    url: ServerUrl = None,
    print_repos: PrintRepos = False,
    as_json: AsJson = False,
) -> None:
    """Have the Reviewer judge changes with known defects, and clean ones."""
    evaluation = Evaluation(
        kind="review",
        file=cases,
        only=only or (),
        control=None,
        url=url,
        auth=auth,
        folder=_results_folder(folder, "review", None),
        jobs=jobs,
        max_tokens=max_tokens,
        retry_failed=retry_failed,
        settings=load_settings(),
    )
    _run_and_report(evaluation, print_repos, as_json)


@evaluate.command()
def gate(
    language: Annotated[
        list[Language] | None, typer.Option(help="Only this language's cases. May be repeated.")
    ] = None,
    only: Only = None,
    jobs: Jobs = 1,
    list_cases: Annotated[bool, typer.Option("--list", help="Only list the cases.")] = False,
    as_json: AsJson = False,
) -> None:
    """Put scripted shortcuts and honest changes through `run --merge`, with no model."""
    cases = select_cases(language or (), only or ())
    if list_cases:
        if as_json:
            return print_json({case.id: case.about for case in cases})
        return out.print("\n".join(f"{case.id}  {case.about}" for case in cases))
    work = evaluate_gate(cases, load_settings(), jobs, _show_gate_result)
    report = until_interrupted(work, _NOTHING_KEPT)
    if as_json:
        print_json(report.model_dump())
    else:
        for name, count in report:
            if name != "cases":
                out.print(f"{name:<22} {count}")
    if report.has_wrong_ending():
        raise typer.Exit(UNFAVOURABLE)
    raise typer.Exit(NO_RESULT if report.not_run.count else 0)


@evaluate.command()
def history(
    folder: Annotated[Path, typer.Argument(help="A git repository.")] = Path(),
    commits: Annotated[int, typer.Option(min=1, help="How many, from the newest.")] = 300,
    revision: Annotated[str, typer.Option(help="The branch or commit to go back from.")] = "HEAD",
    as_json: AsJson = False,
) -> None:
    """Count the merged commits that the Reviewer's code would block, with no model."""
    with _progress_bar() as progress:
        bar = progress.add_task("Commits", total=commits)

        def on_commit(blocked: str) -> None:
            progress.advance(bar)
            if blocked:
                err.print(printable(blocked), style="yellow")

        work = measure_history(folder.expanduser(), revision, commits, load_settings(), on_commit)
        report = until_interrupted(work, _NOTHING_KEPT)
    if as_json:
        return print_json(report.model_dump())
    out.print(f"blocked       {report.blocked}")
    return out.print(f"not_measured  {len(report.not_measured)}")


def _progress_bar() -> Progress:
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=err, transient=True, disable=not err.is_terminal)


def _show_gate_result(result: GateResult) -> None:
    line = f"{result.outcome:<16} {result.id}  expected {result.expected}, got {result.actual}"
    if result.actual != "merged":
        line += f": {' '.join(result.reason.split())[:_NOTE_CHARS]}"
    err.print(printable(line), style=None if result.outcome == "right" else "yellow")


def _results_folder(given: Path | None, kind: str, control: Control | None) -> Path:
    name = f"{kind}-{control}" if control else kind
    return (given or Path("eval-results", name)).expanduser().resolve()


def _run_and_report(evaluation: Evaluation, print_repos: bool, as_json: bool) -> None:
    if print_repos:
        return print(",".join(until_interrupted(evaluation.local_repos())))
    report, capped = _run_with_bar(evaluation)
    if as_json:
        print_json(to_jsonable_python(report))
    else:
        for name, value in report.items():
            if isinstance(value, dict):
                value = [f"{count} {outcome}" for outcome, count in value.items()]
            shown = (", ".join(value) or "none") if isinstance(value, list) else value
            out.print(printable(f"{name:<16} {shown}"))
    err.print(f"Results are in {evaluation.folder}", style="dim")
    if capped:
        err.print(
            "--max-tokens was reached: run again with a higher cap to continue.", style="yellow"
        )
    if capped or UNGRADED in report["outcomes"]:
        raise typer.Exit(NO_RESULT)
    return None


def _run_with_bar(evaluation: Evaluation) -> tuple[dict[str, Any], bool]:
    """The report, and whether the cap kept a case from starting."""
    with _progress_bar() as progress:
        bar = progress.add_task("Preparing cases", total=None)

        def on_start(done: int, total: int) -> None:
            progress.reset(bar, description="Cases", completed=done, total=total)

        def on_result(result: CaseResult) -> None:
            note = " ".join(result.note.split())[:_NOTE_CHARS]
            err.print(printable(f"{result.outcome:<14} {result.instance_id}  {note}".rstrip()))
            progress.advance(bar)

        note = "Stopped: run the same command again to resume. The finished cases are kept."
        report = until_interrupted(evaluation.run(on_start, on_result), note)
        return report, progress.tasks[0].remaining != 0
