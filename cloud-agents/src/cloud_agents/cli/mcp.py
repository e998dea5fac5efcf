"""`cloud-agents mcp`: the skills, and the client's commands, as MCP tools on stdio."""

import asyncio
from functools import partial
from typing import Annotated, Any, Literal

import typer
from pydantic import ConfigDict

from cloud_agents.agents import AgentId
from cloud_agents.cli.console import load_server_settings
from cloud_agents.client.connection import ClientAuth
from cloud_agents.client.dialects import OutgoingMessage, RemoteTask
from cloud_agents.client.remote import open_agent
from cloud_agents.factory import build_agent, open_engine
from cloud_agents.server.bodies import Body, read
from cloud_agents.server.protocols.mcp import serve_stdio
from cloud_agents.server.protocols.mcp.tools import Invocation, McpTool

app = typer.Typer()


@app.command()
def mcp(
    agent: Annotated[
        Literal["coder", "reviewer"] | None, typer.Argument(help="Default: both.")
    ] = None,
) -> None:
    settings = load_server_settings()
    chosen: list[AgentId] = [agent] if agent else ["coder", "reviewer"]
    agents = [build_agent(name, settings) for name in chosen]
    asyncio.run(
        serve_stdio(agents, settings, partial(open_engine, settings=settings), _client_tools())
    )


class AgentArguments(Body):
    model_config = ConfigDict(use_attribute_docstrings=True)

    url: str
    """The A2A agent."""
    auth_token: str | None = None
    """Sent in Authorization."""
    cloud_run_auth: bool = False
    """Send an identity token, from the metadata server or gcloud."""
    cloud_run_token: str | None = None
    cloud_run_audience: str | None = None
    gcloud_configuration: str | None = None
    cloud_run_timeout: float = 20

    def auth(self) -> ClientAuth:
        return ClientAuth(
            **{name: getattr(self, name) for name in AgentArguments.model_fields.keys() - {"url"}}
        )


class SendArguments(AgentArguments):
    message: str
    """JSON or plain text."""
    wait: bool = False
    """Return the task as it ended."""
    skill_id: str | None = None
    task_id: str | None = None
    """Answers a task that needs input."""


class GetTaskArguments(AgentArguments):
    task_id: str


def _client_tools() -> list[McpTool]:
    """Offered only on stdio: a server must not call whatever URL a client gives it."""
    task = RemoteTask.model_json_schema()
    return [
        McpTool(
            name="a2a_discover",
            description="Another A2A agent's card, with its signature checked if it has one.",
            input_schema=AgentArguments.model_json_schema(by_alias=False),
            read_only=True,
            run=_discover,
        ),
        McpTool(
            name="a2a_send_task",
            description="Send a message to another A2A agent, and return its task.",
            input_schema=SendArguments.model_json_schema(by_alias=False),
            output_schema=task,
            run=_send,
        ),
        McpTool(
            name="a2a_get_remote_task",
            description="A task of another A2A agent, as it is now.",
            input_schema=GetTaskArguments.model_json_schema(by_alias=False),
            output_schema=task,
            read_only=True,
            run=_get,
        ),
    ]


async def _discover(invocation: Invocation) -> dict[str, Any]:
    target = read(AgentArguments, invocation.arguments)
    async with open_agent(target.url, target.auth()) as agent:
        return {"card": agent.card.fields, "verified_by": agent.card.verified_by}


async def _send(invocation: Invocation) -> dict[str, Any]:
    arguments = read(SendArguments, invocation.arguments)
    async with open_agent(arguments.url, arguments.auth()) as agent:
        message = OutgoingMessage(
            text=arguments.message, skill_id=arguments.skill_id, task_id=arguments.task_id
        )
        task = await agent.tasks.send(message)
        if arguments.wait:
            await invocation.progress(f"Started {task.id}")
            task = await agent.watch(task, invocation.progress)
        return task.model_dump()


async def _get(invocation: Invocation) -> dict[str, Any]:
    arguments = read(GetTaskArguments, invocation.arguments)
    async with open_agent(arguments.url, arguments.auth()) as agent:
        return (await agent.tasks.get(arguments.task_id)).model_dump()
