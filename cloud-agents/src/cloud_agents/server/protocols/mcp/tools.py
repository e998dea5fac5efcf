"""The tools that an MCP client sees, defined without the SDK."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from a2a.utils.errors import MethodNotFoundError

from cloud_agents.server.bodies import Body, Json, read
from cloud_agents.server.call import Call
from cloud_agents.server.card import CardBuilder
from cloud_agents.server.protocols import rest
from cloud_agents.server.protocols.jsonrpc import native_methods
from cloud_agents.server.service import TaskService
from cloud_agents.tasks.skill import Skill


@dataclass(frozen=True)
class Invocation:
    call: Call
    arguments: Json
    progress: Callable[[str], Awaitable[None]]
    base_url: str
    """Where this agent's HTTP service is."""


@dataclass(frozen=True, kw_only=True)
class McpTool:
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


def agent_tools(service: TaskService, card: CardBuilder) -> list[McpTool]:
    methods = native_methods(service)

    async def get_card(invocation: Invocation) -> Json:
        return card.as_json(invocation.base_url)

    async def handle_request(invocation: Invocation) -> Json:
        request = read(RpcRequest, invocation.arguments)
        if request.method not in methods:
            raise MethodNotFoundError(f"method must be one of: {', '.join(methods)}")
        return await methods[request.method](service, invocation.call, request.params)

    async def list_tasks(invocation: Invocation) -> Json:
        page = await service.list(
            invocation.call, read(rest.ListParams, invocation.arguments).query()
        )
        brief = ("task_id", "skill_id", "state", "created_at", "updated_at")
        reports = map(rest.report, page.tasks)
        return {"tasks": [{name: report[name] for name in brief} for report in reports]}

    task_id = rest.TaskReference.model_json_schema(by_alias=False)
    report = rest.TaskReport.model_json_schema()
    return [
        *(_skill_tool(service, skill) for skill in service.agent.skills),
        McpTool(
            name="a2a_get_card",
            description="This agent's A2A card: its skills and their schemas.",
            input_schema={"type": "object"},
            read_only=True,
            run=get_card,
        ),
        McpTool(
            name="a2a_handle_request",
            description="Answer a JSON-RPC request. `task.create` starts a task without waiting. "
            f"Methods: {', '.join(methods)}.",
            input_schema=RpcRequest.model_json_schema(),
            run=handle_request,
        ),
        McpTool(
            name="a2a_list_tasks",
            description="Your tasks and their states, newest first.",
            input_schema=rest.ListParams.model_json_schema(by_alias=False),
            read_only=True,
            run=list_tasks,
        ),
        McpTool(
            name="a2a_get_task",
            description="A task's state and progress, and at its end the result.",
            input_schema=task_id,
            output_schema=report,
            read_only=True,
            run=lambda invocation: rest.status(service, invocation.call, invocation.arguments),
        ),
        McpTool(
            name="a2a_cancel_task",
            description="Stop a task, and return it as it ended.",
            input_schema=task_id,
            output_schema=report,
            run=lambda invocation: rest.cancel(service, invocation.call, invocation.arguments),
        ),
    ]


def _skill_tool(service: TaskService, skill: Skill[Any, Any]) -> McpTool:
    async def run(invocation: Invocation) -> Json:
        task = await rest.start(service, invocation.call, skill.id, invocation.arguments)
        # The task outlives a client that gives up, and this id is how to find it again.
        await invocation.progress(f"Started {task.id}")
        return rest.result_of(await service.settle(invocation.call, task, invocation.progress))

    return McpTool(
        name=skill.id,
        description=skill.description,
        input_schema=skill.input.model_json_schema(),
        output_schema=skill.output.model_json_schema(mode="serialization"),
        run=run,
    )
