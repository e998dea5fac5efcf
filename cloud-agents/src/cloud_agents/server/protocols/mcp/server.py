"""Serves tools with the official MCP SDK. This is the only module that imports it."""

import itertools
import json
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from a2a.utils.errors import A2AError
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from cloud_agents.server.bodies import Json, read_json
from cloud_agents.server.call import ANONYMOUS, call_of
from cloud_agents.server.card import base_url
from cloud_agents.server.protocols.mcp.tools import Invocation, McpTool
from cloud_agents.server.service import TaskService

ToolContext = ServerRequestContext[Any, Any]


class ToolServer:
    def __init__(self, service: TaskService, tools: Sequence[McpTool], version: str) -> None:
        self._service = service
        self._tools = {tool.name: tool for tool in tools}
        self._server: Server[Any] = Server(
            service.agent.name,
            version=version,
            instructions=service.agent.description,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def over_http(self, scope: Scope, receive: Receive, send: Send) -> None:
        # With no sessions, each request is authenticated by itself and any replica can answer.
        manager = StreamableHTTPSessionManager(self._server, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    async def over_stdio(self) -> None:
        async with stdio_server() as (reader, writer):
            await self._server.run(reader, writer, self._server.create_initialization_options())

    async def _list_tools(self, context: ToolContext, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=tool.name,
                    description=tool.description,
                    input_schema=tool.input_schema,
                    output_schema=tool.output_schema,
                    annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
                )
                for tool in self._tools.values()
            ]
        )

    async def _call_tool(
        self, context: ToolContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if not (tool := self._tools.get(params.name)):
            raise MCPError(types.INVALID_PARAMS, f"The tools are: {', '.join(self._tools)}")
        try:
            result = await self._run(tool, params.arguments or {}, context)
        except A2AError as error:
            text = types.TextContent(text=error.message)
            return types.CallToolResult(content=[text], is_error=True)
        text = types.TextContent(text=json.dumps(result, ensure_ascii=False))
        return types.CallToolResult(content=[text], structured_content=result)

    async def _run(self, tool: McpTool, arguments: Json, context: ToolContext) -> Json:
        service, steps = self._service, itertools.count(1)

        async def progress(step: str) -> None:
            await context.session.report_progress(next(steps), message=step)

        with ExitStack() as stack:
            if context.request:
                call, url = (
                    call_of(context.request.scope),
                    base_url(context.request, service.settings),
                )
                call.method, call.request_id = tool.name, context.request_id
            else:
                call = stack.enter_context(service.audit.call("stdio", tool.name))
                url = f"http://127.0.0.1:{service.settings.port}"
            with service.handling(call):
                call.caller = call.caller or ANONYMOUS
                service.policy.check_workspace(call.workspace)
                checked = read_json(json.dumps(arguments))
                return await tool.run(Invocation(call, checked, progress, url))
