"""`discover`, `send` and `task`: calling any A2A agent."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from cloud_agents.cli import NO_RESULT, UNFAVOURABLE, is_unfavourable
from cloud_agents.cli.options import AsJson, calls_an_agent

if TYPE_CHECKING:
    from cloud_agents.client.connection import ClientAuth
    from cloud_agents.client.dialects import RemoteTask
    from cloud_agents.client.remote import RemoteAgent

app = typer.Typer()
task = typer.Typer(help="Look at an A2A agent's tasks, or stop one.", no_args_is_help=True)
app.add_typer(task, name="task")

Url = Annotated[str, typer.Argument(metavar="URL", help="The agent, such as http://127.0.0.1:8080")]
TaskId = Annotated[str, typer.Argument(metavar="ID")]
Context = Annotated[str | None, typer.Option(help="The context that groups tasks.")]
Reply = TypeVar("Reply")


@app.command()
@calls_an_agent
def discover(url: Url, access: "ClientAuth", as_json: AsJson = False) -> None:
    """Show an A2A agent's card, after checking its signature."""
    from cloud_agents.cli.session import out, print_json, printable

    async def card(agent: "RemoteAgent") -> "RemoteAgent":
        return agent

    found = _call(url, access, card).card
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
@calls_an_agent
def send(
    url: Url,
    message: Annotated[str, typer.Argument(help="JSON or prose; - reads standard input.")],
    access: "ClientAuth",
    wait: Annotated[bool, typer.Option("--wait", help="Follow the task to its end.")] = False,
    skill_id: Annotated[str | None, typer.Option(help="A hint for the agent.")] = None,
    task_id: Annotated[str | None, typer.Option(help="Answer a task that needs input.")] = None,
    context_id: Context = None,
    as_json: AsJson = False,
) -> None:
    """Send a message to an A2A agent."""
    from cloud_agents.cli.session import text_or_stdin
    from cloud_agents.client.dialects import OutgoingMessage

    text = text_or_stdin(message)
    outgoing = OutgoingMessage(text=text, skill_id=skill_id, task_id=task_id, context_id=context_id)

    async def deliver(agent: "RemoteAgent") -> "RemoteTask":
        sent = await agent.tasks.send(outgoing)
        return await _follow(agent, sent) if wait else sent

    _conclude(_call(url, access, deliver), as_json)


@task.command()
@calls_an_agent
def get(url: Url, task_id: TaskId, access: "ClientAuth", as_json: AsJson = False) -> None:
    """Show a task as it is now."""
    _conclude(_call(url, access, lambda agent: agent.tasks.get(task_id)), as_json)


@task.command()
@calls_an_agent
def watch(url: Url, task_id: TaskId, access: "ClientAuth", as_json: AsJson = False) -> None:
    """Follow a task to its end."""

    async def follow(agent: "RemoteAgent") -> "RemoteTask":
        return await _follow(agent, await agent.tasks.get(task_id))

    _conclude(_call(url, access, follow), as_json)


@task.command()
@calls_an_agent
def cancel(url: Url, task_id: TaskId, access: "ClientAuth", as_json: AsJson = False) -> None:
    """Stop a task."""
    _show(_call(url, access, lambda agent: agent.tasks.cancel(task_id)), as_json)


@task.command("list")
@calls_an_agent
def list_tasks(
    url: Url,
    access: "ClientAuth",
    limit: Annotated[int, typer.Option(min=1, help="Tasks at most.")] = 50,
    context_id: Context = None,
    as_json: AsJson = False,
) -> None:
    """List the latest tasks."""
    from cloud_agents.cli.session import out, print_json, printable

    tasks = _call(url, access, lambda agent: agent.tasks.recent(limit, context_id))
    if as_json:
        print_json([found.model_dump() for found in tasks])
        return
    for found in tasks:
        out.print(printable(f"{found.id}  {found.state}"))


def _call(
    url: str, access: "ClientAuth", action: Callable[["RemoteAgent"], Awaitable[Reply]]
) -> Reply:
    import asyncio

    from cloud_agents.client.remote import open_agent

    async def connected() -> Reply:
        async with open_agent(url, access) as agent:
            return await action(agent)

    return asyncio.run(connected())


async def _follow(agent: "RemoteAgent", started: "RemoteTask") -> "RemoteTask":
    from asyncio import CancelledError

    from cloud_agents.cli.progress import Progress
    from cloud_agents.cli.session import err

    with Progress() as progress:
        progress.begin(f"task {started.id}")
        try:
            return await agent.watch(started, progress.step)
        except CancelledError:
            err.print("The task goes on: `cloud-agents task cancel` stops it.", style="yellow")
            raise


def _show(found: "RemoteTask", as_json: bool) -> None:
    from cloud_agents.cli.session import out, print_json, printable

    if as_json:
        print_json(found.model_dump())
        return
    out.print(printable(f"{found.id}  {found.state}".strip()), style="bold")
    if said := found.text or found.message:
        out.print(printable(said), soft_wrap=True)


def _conclude(found: "RemoteTask", as_json: bool) -> None:
    _show(found, as_json)
    if found.settled and found.state != "completed":
        raise typer.Exit(NO_RESULT)
    if found.settled and is_unfavourable(found.data or {}):
        raise typer.Exit(UNFAVOURABLE)
