"""`cloud-agents audit`: who called what, from the database's call log."""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from cloud_agents.cli.console import err, load_settings
from cloud_agents.lazy import require

app = typer.Typer()

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_HEADINGS = ("time (UTC)", "agent", "caller", "workspace", "call", "task", "ms", "outcome")


def _parse_time(text: str) -> datetime:
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "give an age (30m, 12h, 7d) or a time (2026-12-25T09:00)"
        ) from None


@app.command()
def audit(
    since: Annotated[
        datetime | None,
        typer.Option(
            parser=_parse_time, metavar="WHEN", help="An age such as 12h, or a time in UTC."
        ),
    ] = None,
    agent: Annotated[str | None, typer.Option(help="Only calls to this agent.")] = None,
    caller: Annotated[str | None, typer.Option(help="Only this caller's calls.")] = None,
    workspace: Annotated[str | None, typer.Option(help="Only this workspace's calls.")] = None,
    task: Annotated[str | None, typer.Option(help="Only calls about this task id.")] = None,
    denied: Annotated[bool, typer.Option("--denied", help="Only calls that were refused.")] = False,
    limit: Annotated[
        int, typer.Option(min=1, max=1_000_000, help="Show this many of the latest calls.")
    ] = 50,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
) -> None:
    require("cloud_agents.tasks.database", extra="durable")
    from cloud_agents.tasks.database import read_calls

    calls = read_calls(
        load_settings(),
        limit=limit,
        since=since,
        denied=denied,
        agent=agent,
        caller=caller,
        workspace=workspace,
        task_id=task,
    )
    if not calls:
        err.print("No calls match.")
    elif as_json:
        for call in calls:
            typer.echo(json.dumps(dict(call), default=datetime.isoformat))
    else:
        _print_columns(
            [
                (
                    f"{call.started_at:%Y-%m-%d %H:%M:%S}",
                    call.agent,
                    call.caller or "-",
                    call.workspace or "-",
                    f"{call.door} {call.method}",
                    call.task_id or "-",
                    f"{call.latency_ms:.0f}",
                    f"{call.outcome}: {call.denial}" if call.denial else call.outcome,
                )
                for call in calls
            ]
        )


def _print_columns(rows: list[tuple[str, ...]]) -> None:
    # Callers choose some of this text: `repr` escapes control characters.
    lines = [[c if c.isprintable() else repr(c) for c in row] for row in (_HEADINGS, *rows)]
    widths = [min(max(map(len, column)), 48) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(map(str.ljust, line, widths)).rstrip())
