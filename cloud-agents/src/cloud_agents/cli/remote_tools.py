"""The client's commands as MCP tools. Only on stdio: a server must not call out on demand."""

from typing import Any

from pydantic import ConfigDict

from cloud_agents.client.connection import ClientAuth
from cloud_agents.client.dialects import OutgoingMessage, RemoteTask
from cloud_agents.client.remote import open_agent
from cloud_agents.server.bodies import Body, read
from cloud_agents.server.protocols.mcp.tools import Invocation, McpTool


class Target(Body):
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

    def access(self) -> ClientAuth:
        return ClientAuth(
            **{name: getattr(self, name) for name in Target.model_fields.keys() - {"url"}}
        )


class Sending(Target):
    message: str
    """JSON or prose."""
    wait: bool = False
    """Return the task as it ended."""
    skill_id: str | None = None
    task_id: str | None = None
    """Answers a task that needs input."""


class Asking(Target):
    task_id: str


def remote_tools() -> list[McpTool]:
    task = RemoteTask.model_json_schema()
    return [
        McpTool(
            name="a2a_discover",
            description="Another A2A agent's card, with its signature checked if it has one.",
            input_schema=Target.model_json_schema(by_alias=False),
            read_only=True,
            run=_discover,
        ),
        McpTool(
            name="a2a_send_task",
            description="Send a message to another A2A agent, and return its task.",
            input_schema=Sending.model_json_schema(by_alias=False),
            output_schema=task,
            run=_send,
        ),
        McpTool(
            name="a2a_get_remote_task",
            description="A task of another A2A agent, as it is now.",
            input_schema=Asking.model_json_schema(by_alias=False),
            output_schema=task,
            read_only=True,
            run=_get,
        ),
    ]


async def _discover(use: Invocation) -> dict[str, Any]:
    target = read(Target, use.arguments)
    async with open_agent(target.url, target.access()) as agent:
        return {"card": agent.card.fields, "verified_by": agent.card.verified_by}


async def _send(use: Invocation) -> dict[str, Any]:
    asked = read(Sending, use.arguments)
    async with open_agent(asked.url, asked.access()) as agent:
        message = OutgoingMessage(
            text=asked.message, skill_id=asked.skill_id, task_id=asked.task_id
        )
        task = await agent.tasks.send(message)
        if asked.wait:
            await use.progress(f"Started {task.id}")
            task = await agent.watch(task, use.progress)
        return task.model_dump()


async def _get(use: Invocation) -> dict[str, Any]:
    asked = read(Asking, use.arguments)
    async with open_agent(asked.url, asked.access()) as agent:
        return (await agent.tasks.get(asked.task_id)).model_dump()
