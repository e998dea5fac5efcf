"""The tools that an MCP client sees, with no word of the SDK."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from a2a.utils.errors import MethodNotFoundError

from cloud_agents.server import plain
from cloud_agents.server.bodies import Body, read
from cloud_agents.server.call import Call
from cloud_agents.server.card import Card
from cloud_agents.server.desk import Desk
from cloud_agents.server.jsonrpc import own_methods
from cloud_agents.server.revka import Listing
from cloud_agents.server.views import Json
from cloud_agents.tasks.skill import Skill


@dataclass(frozen=True)
class Invocation:
    call: Call
    arguments: Json
    progress: Callable[[str], Awaitable[None]]
    base_url: str
    """Where this agent's HTTP service is."""


@dataclass(frozen=True, kw_only=True)
class Tool:
    name: str
    description: str
    input_schema: Json
    output_schema: Json | None = None
    read_only: bool = False
    run: Callable[[Invocation], Awaitable[Json]]
    """An `AgentError` or `A2AError` becomes the tool's error."""


class RpcRequest(Body):
    method: str
    params: dict[str, Any] = {}  # noqa: RUF012


def agent_tools(desk: Desk, card: Card) -> list[Tool]:
    methods = own_methods(desk)

    async def get_card(use: Invocation) -> Json:
        return card.as_json(use.base_url)

    async def handle_request(use: Invocation) -> Json:
        request = read(RpcRequest, use.arguments)
        if request.method not in methods:
            raise MethodNotFoundError(f"method must be one of: {', '.join(methods)}")
        return await methods[request.method](desk, use.call, request.params)

    async def list_tasks(use: Invocation) -> Json:
        page = await desk.list(use.call, read(Listing, use.arguments).query())
        brief = ("task_id", "skill_id", "state", "created_at", "updated_at")
        reports = map(plain.report, page.tasks)
        return {"tasks": [{name: report[name] for name in brief} for report in reports]}

    task_id = plain.TaskReference.model_json_schema(by_alias=False)
    report = plain.TaskReport.model_json_schema()
    return [
        *(_skill_tool(desk, skill) for skill in desk.agent.skills),
        Tool(
            name="a2a_get_card",
            description="This agent's A2A card: its skills and their schemas.",
            input_schema={"type": "object"},
            read_only=True,
            run=get_card,
        ),
        Tool(
            name="a2a_handle_request",
            description="Answer a JSON-RPC request. `task.create` starts a task without waiting. "
            f"Methods: {', '.join(methods)}.",
            input_schema=RpcRequest.model_json_schema(),
            run=handle_request,
        ),
        Tool(
            name="a2a_list_tasks",
            description="Your tasks and their states, newest first.",
            input_schema=Listing.model_json_schema(by_alias=False),
            read_only=True,
            run=list_tasks,
        ),
        Tool(
            name="a2a_get_task",
            description="A task's state and progress, and at its end the result.",
            input_schema=task_id,
            output_schema=report,
            read_only=True,
            run=lambda use: plain.status(desk, use.call, use.arguments),
        ),
        Tool(
            name="a2a_cancel_task",
            description="Stop a task, and return it as it ended.",
            input_schema=task_id,
            output_schema=report,
            run=lambda use: plain.cancel(desk, use.call, use.arguments),
        ),
    ]


def _skill_tool(desk: Desk, skill: Skill[Any, Any]) -> Tool:
    async def run(use: Invocation) -> Json:
        task = await plain.start(desk, use.call, skill.id, use.arguments)
        # The task outlives a client that gives up, and this id is how to find it again.
        await use.progress(f"Started {task.id}")
        return plain.result_of(await desk.settle(use.call, task, use.progress))

    return Tool(
        name=skill.id,
        description=skill.description,
        input_schema=skill.input.model_json_schema(),
        output_schema=skill.output.model_json_schema(mode="serialization"),
        run=run,
    )
