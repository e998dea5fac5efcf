"""`cloud-agents audit`: who called what, from the database's call log."""

import json
from datetime import datetime
from typing import Annotated

import typer

from cloud_agents.cli.console import err, load_settings, print_columns
from cloud_agents.cli.options import Since
from cloud_agents.lazy import require

app = typer.Typer()

_HEADINGS = ("time (UTC)", "agent", "caller", "workspace", "call", "task", "ms", "outcome")


@app.command()
def audit(
    since: Since = None,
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
        print_columns(
            _HEADINGS,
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
            ],
        )
