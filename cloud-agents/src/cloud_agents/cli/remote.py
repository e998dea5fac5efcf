"""`discover`, `send` and `task`: calling any A2A agent."""

import asyncio
import json
import shlex
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Annotated, TypeVar

import typer

from cloud_agents.cli import NO_RESULT, UNFAVOURABLE, is_unfavourable, print_json, printable
from cloud_agents.cli.console import StepProgress, err, out, print_columns, say, text_or_stdin
from cloud_agents.cli.options import AsJson, with_auth_options
from cloud_agents.cli.transcript import TranscriptPrinter
from cloud_agents.client.connection import ClientAuth
from cloud_agents.client.dialects import OutgoingMessage, RemoteTask
from cloud_agents.client.remote import RemoteAgent, open_agent
from cloud_agents.client.transcripts import read_transcript
from cloud_agents.tasks.events import read_event
from cloud_agents.text import dollars, truncate

app = typer.Typer()
task = typer.Typer(no_args_is_help=True)
app.add_typer(task, name="task")

AgentUrl = Annotated[
    str, typer.Argument(metavar="URL", help="The agent, such as http://127.0.0.1:8080")
]
TaskId = Annotated[str, typer.Argument(metavar="ID")]
ContextId = Annotated[str | None, typer.Option(help="The context that groups tasks.")]
_Reply = TypeVar("_Reply")


@app.command()
@with_auth_options
def discover(url: AgentUrl, auth: ClientAuth, as_json: AsJson = False) -> None:
    async def card(agent: RemoteAgent) -> RemoteAgent:
        return agent

    found = _call(url, auth, card).card
    fields = found.fields
    if as_json:
        return print_json(fields)
    out.print(printable(f"{fields['name']} {fields.get('version', '')}"), style="bold")
    out.print(printable(fields.get("description", "")))
    signature = f"valid, by a key at {found.verified_by}" if found.verified_by else "none"
    out.print(printable(f"Signature: {signature}"))
    for skill_id, description in found.skills.items():
        out.print(printable(f"  {skill_id}: {description}"))
    return None


@app.command()
@with_auth_options
def send(
    url: AgentUrl,
    message: Annotated[str, typer.Argument(help="JSON or plain text; - reads standard input.")],
    auth: ClientAuth,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the task to its end.")] = False,
    skill_id: Annotated[str | None, typer.Option(help="A hint for the agent.")] = None,
    task_id: Annotated[str | None, typer.Option(help="Answer a task that needs input.")] = None,
    context_id: ContextId = None,
    as_json: AsJson = False,
) -> None:
    text = text_or_stdin(message)
    outgoing = OutgoingMessage(text=text, skill_id=skill_id, task_id=task_id, context_id=context_id)

    async def deliver(agent: RemoteAgent) -> RemoteTask:
        sent = await agent.tasks.send(outgoing)
        return await _follow(agent, url, sent) if wait else sent

    _show_and_exit(_call(url, auth, deliver), as_json)


@task.command()
@with_auth_options
def get(url: AgentUrl, task_id: TaskId, auth: "ClientAuth", as_json: AsJson = False) -> None:
    """Show a task as it is now."""
    _show_and_exit(_call(url, auth, lambda agent: agent.tasks.get(task_id)), as_json)


@task.command()
@with_auth_options
def watch(url: AgentUrl, task_id: TaskId, auth: "ClientAuth", as_json: AsJson = False) -> None:
    """Follow a task to its end."""

    async def follow(agent: "RemoteAgent") -> "RemoteTask":
        return await _follow(agent, url, await agent.tasks.get(task_id))

    _show_and_exit(_call(url, auth, follow), as_json)


@task.command()
@with_auth_options
def log(
    url: AgentUrl,
    task_id: TaskId,
    auth: "ClientAuth",
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the task ends or asks a question.")
    ] = False,
    full: Annotated[bool, typer.Option("--full", help="Show every line of long texts.")] = False,
    after: Annotated[int, typer.Option(min=0, help="Start after the event with this seq.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
) -> None:
    """Show a task's transcript: the model's messages, tool calls, test runs and decisions."""

    async def show(agent: RemoteAgent) -> RemoteTask:
        printer = TranscriptPrinter(full=full)
        with _only_watching(url, task_id):
            async for event in read_transcript(agent.legacy, task_id, after=after, follow=follow):
                if as_json:
                    typer.echo(json.dumps(event))
                else:
                    printer.show(read_event(event))
        return await agent.tasks.get(task_id)

    found = _call(url, auth, show)
    if not as_json:
        _show(found, as_json=False)


@task.command()
@with_auth_options
def cancel(url: AgentUrl, task_id: TaskId, auth: "ClientAuth", as_json: AsJson = False) -> None:
    """Stop a task."""
    _show(_call(url, auth, lambda agent: agent.tasks.cancel(task_id)), as_json)


@task.command("list")
@with_auth_options
def list_tasks(
    url: AgentUrl,
    auth: "ClientAuth",
    limit: Annotated[int, typer.Option(min=1, help="The maximum number of tasks.")] = 50,
    context_id: ContextId = None,
    as_json: AsJson = False,
) -> None:
    """List the latest tasks."""
    tasks = _call(url, auth, lambda agent: agent.tasks.recent(limit, context_id))
    if as_json:
        print_json([found.model_dump() for found in tasks])
        return
    if not tasks:
        err.print("There are no tasks.")
    elif any("repository" in found.metadata for found in tasks):
        headings = ("id", "state", "skill", "repository", "age", "cost", "title")
        print_columns(headings, [_row(found) for found in tasks])
    else:
        print_columns(("id", "state"), [(found.id, found.state) for found in tasks])


def _row(found: RemoteTask) -> tuple[str, ...]:
    """Another maker's agent may put anything in a task's metadata."""
    about = found.metadata
    number = f"#{about['number']}" if about.get("number") else ""
    cost = about.get("cost_usd")
    return (
        found.id,
        found.state,
        str(about.get("skill_id") or "-"),
        f"{about.get('repository') or '-'}{number}",
        _age(str(about.get("created_at"))),
        dollars(cost if isinstance(cost, int | float) else None),
        truncate(str(about.get("title") or "-"), 72),
    )


def _age(created_at: str) -> str:
    with suppress(ValueError, TypeError):
        seconds = max((datetime.now(UTC) - datetime.fromisoformat(created_at)).total_seconds(), 0)
        for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
            if seconds >= length:
                return f"{seconds // length:.0f}{unit}"
        return f"{int(seconds)}s"
    return "-"


def _call(url: str, auth: ClientAuth, action: Callable[[RemoteAgent], Awaitable[_Reply]]) -> _Reply:
    async def connected() -> _Reply:
        async with open_agent(url, auth) as agent:
            return await action(agent)

    return asyncio.run(connected())


async def _follow(agent: RemoteAgent, url: str, started: RemoteTask) -> RemoteTask:
    with _only_watching(url, started.id), StepProgress() as progress:
        progress.begin(f"task {started.id}")
        return await agent.watch(started, progress.step)


@contextmanager
def _only_watching(url: str, task_id: str) -> Iterator[None]:
    try:
        yield
    except CancelledError:
        cancel = shlex.join(["cloud-agents", "task", "cancel", url, task_id])
        say(f"Stopped watching. The task is still running: `{cancel}` stops it.")
        raise


def _show(found: RemoteTask, as_json: bool) -> None:
    if as_json:
        print_json(found.model_dump())
        return
    out.print(printable(f"{found.id}  {found.state}".strip()), style="bold")
    if text := found.text or found.message:
        out.print(printable(text), soft_wrap=True)


def _show_and_exit(found: RemoteTask, as_json: bool) -> None:
    _show(found, as_json)
    if found.settled and found.state != "completed":
        raise typer.Exit(NO_RESULT)
    if found.settled and is_unfavourable(found.data or {}):
        raise typer.Exit(UNFAVOURABLE)
