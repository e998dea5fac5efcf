"""An agent's skills as an ADK agent, for `adk run`, `adk web`, agents-cli and Agent Engine.

It has no model of its own. A message becomes a task, as on the server, so the same checks apply.
"""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import cached_property
from typing import Any

from google.adk.agents import BaseAgent, InvocationContext
from google.adk.events import Event
from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from cloud_agents.agents import AgentId
from cloud_agents.errors import AgentError
from cloud_agents.factory import build_agent
from cloud_agents.redact import Redactor
from cloud_agents.settings.loading import read_settings
from cloud_agents.tasks.engine import TaskFinished, follow
from cloud_agents.tasks.events import Event as TaskEvent
from cloud_agents.tasks.events import Step, ToolCall, ToolResult
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.memory import MemoryEngine
from cloud_agents.tasks.task import Task


class RootAgent(BaseAgent):
    name: AgentId

    @cached_property
    def _runtime(self) -> "_AgentRuntime":
        """Built on the first message, so that the pickle for Agent Engine holds no settings."""
        return _AgentRuntime(self.name)

    async def _run_async_impl(self, ctx: InvocationContext) -> AsyncGenerator[Event, None]:
        parts = (ctx.user_content.parts if ctx.user_content else None) or []
        texts = [part.text for part in parts if part.text]
        try:
            runtime = await asyncio.to_thread(lambda: self._runtime)
            engine = runtime.engine()
            request = parse_request(runtime.agent, texts)
            task = await engine.submit(Task(owner=ctx.user_id, request=request))
        except AgentError as error:
            yield self._failure(ctx, str(error))
            return

        try:
            async with aclosing(follow(engine, task)) as stream:
                async for item in stream:
                    if isinstance(item, Task):
                        task = item
                    elif event := self._as_adk_event(ctx, item):
                        yield event
        finally:
            # The caller disconnected, and has no way to ask for the result later.
            if not task.state.finished:
                with suppress(TaskFinished):
                    await engine.cancel(task.owner, task.id)

        detail = {"detail": task.detail}
        if task.error:
            yield self._failure(ctx, task.error, custom_metadata=detail)
        else:
            yield self._event(ctx, _as_json(task.result), custom_metadata=detail)

    def _as_adk_event(self, ctx: InvocationContext, event: TaskEvent) -> Event | None:
        """The model's text is left out: `adk run` would print its unchecked JSON like a result."""
        match event:
            case ToolCall():
                call = FunctionCall(id=event.call_id, name=event.name, args=event.arguments)
                return self._event(ctx, Part(function_call=call))
            case ToolResult():
                output = {"error" if event.failed else "result": event.output}
                response = FunctionResponse(id=event.call_id, name=event.name, response=output)
                return self._event(ctx, Part(function_response=response), role="user")
            case Step(text=text):
                return self._event(ctx, Part(text=f"{text}\n", thought=True), partial=True)
        return None

    def _failure(self, ctx: InvocationContext, reason: str, **fields: Any) -> Event:
        part = _as_json({"error": reason})
        return self._event(ctx, part, error_code="TASK_FAILED", error_message=reason, **fields)

    def _event(
        self, ctx: InvocationContext, part: Part, role: str = "model", **fields: Any
    ) -> Event:
        return Event(
            invocation_id=ctx.invocation_id,
            author=self.name,
            branch=ctx.branch,
            content=Content(role=role, parts=[part]),
            **fields,
        )


class _AgentRuntime:
    def __init__(self, agent_id: AgentId) -> None:
        self._settings = read_settings()
        _redact_our_logs(self._settings.redactor)
        self.agent = build_agent(agent_id, self._settings)
        self._engines: dict[asyncio.AbstractEventLoop, MemoryEngine] = {}

    def engine(self) -> MemoryEngine:
        """An engine serves one event loop, and ADK's blocking calls start a loop for each query."""
        loop = asyncio.get_running_loop()
        for closed in [each for each in self._engines.copy() if each.is_closed()]:
            self._engines.pop(closed, None)
        if loop not in self._engines:
            self._engines[loop] = MemoryEngine(self.agent, self._settings)
        return self._engines[loop]


def _redact_our_logs(redact: Redactor) -> None:
    """The host has set up logging, so our records are redacted on their way to its handlers."""

    def redacted(record: logging.LogRecord) -> bool:
        if record.name.startswith("cloud_agents"):
            record.msg = redact(logging.Formatter().format(record))
            record.args = record.exc_info = record.exc_text = None
        return True

    for handler in filter(None, [*logging.root.handlers, logging.lastResort]):
        handler.addFilter(redacted)


def _as_json(value: object) -> Part:
    return Part(text=json.dumps(value, ensure_ascii=False))
