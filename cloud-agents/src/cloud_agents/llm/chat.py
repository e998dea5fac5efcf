"""One conversation: its ADK agent, runner and session, its plugin, and its tools."""

import asyncio
import inspect
import json
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.llm_agent import LlmAgent
from google.adk.agents.run_config import RunConfig
from google.adk.apps.app import App
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.runners import Runner
from google.adk.sessions.in_memory_session_service import InMemorySessionService
from google.adk.telemetry.context import ContentCapturingMode, TelemetryConfig
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.genai import types
from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from cloud_agents.forge.records import Image
from cloud_agents.llm.budget import Budget
from cloud_agents.llm.chat_model import ChatModel, reply_text
from cloud_agents.llm.gateway import Gateway
from cloud_agents.llm.messages import (
    UnreadableAnswer,
    describe_errors,
    note,
    read_answer,
    schema_of,
)
from cloud_agents.llm.model import Answer, Conversation, Done, ModelError, Tool, ToolError
from cloud_agents.redact import Redactor
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.events import Event, Prompt, ToolCall, ToolResult
from cloud_agents.tasks.skill import TaskContext

_ANSWER_TRIES = 3
_UNKNOWN_TOOL_TRIES = 3
_SAME_FAILURES = 4
_SAME_RESULTS_IN_A_ROW = 8


class AdkChat:
    def __init__(
        self,
        name: str,
        instruction: str,
        context: TaskContext,
        tools: Sequence[Tool],
        conversation: Conversation | None,
        gateway: Gateway,
        settings: ModelSettings,
    ) -> None:
        settings = settings.model_copy(
            update={
                "max_model_calls": settings.max_model_calls * context.budgets,
                "max_model_tokens": settings.max_model_tokens * context.budgets,
            }
        )
        self._session = context.task_id.strip() or name  # traces show it; ADK strips it
        offered = tools if settings.model_tools else ()
        chat, names = context.new_chat(name), [tool.__name__ for tool in offered]
        self._plugin = plugin = ChatPlugin(chat, context.record, settings.redactor, names)
        instruction = settings.redactor(instruction)
        agent = LlmAgent(
            name=re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII),
            model=ChatModel(
                model=gateway.model,
                gateway=gateway,
                budget=Budget(chat, context, gateway, settings),
                context=context,
                settings=settings,
                conversation=conversation,
                on_error=lambda error: plugin.turn.end(error),
            ),
            # A function, since ADK treats braces in a string as template variables.
            instruction=lambda _: _instruction(instruction, plugin.turn.schema),
            tools=[SkillTool(tool, plugin) for tool in offered],
        )
        self._runner = Runner(
            app=App(name="cloud_agents", root_agent=agent, plugins=[plugin]),
            session_service=InMemorySessionService(),
            auto_create_session=True,
        )
        self._config = RunConfig(
            # ADK's cap is per turn. Ours is per task and must be the one that is reached.
            max_llm_calls=settings.max_model_calls + 1,
            telemetry=TelemetryConfig(capture_message_content=ContentCapturingMode.NO_CONTENT),
        )

    async def say(self, message: str, images: Sequence[Image] = ()) -> str | Done:
        return await self._run(message, images=images)

    async def ask(self, message: str, answer: type[Answer]) -> Answer:
        for _ in range(_ANSWER_TRIES):
            reply = await self._run(message, schema_of(answer))
            try:
                return read_answer(reply if isinstance(reply, str) else "", answer)
            except UnreadableAnswer as error:
                problem = str(error)
                message = note("answer_again", problem=problem)
        raise ModelError(
            f"The model gave no usable JSON answer in {_ANSWER_TRIES} tries; in the last, {problem}"
        )

    async def _run(
        self, message: str, schema: dict[str, Any] | None = None, images: Sequence[Image] = ()
    ) -> str | Done:
        self._plugin.turn = turn = Turn(schema)
        self._plugin.record(Prompt(chat=self._plugin.chat, text=message))
        parts = [types.Part(text=message)]
        parts += [types.Part.from_bytes(data=i.data, mime_type=i.media_type) for i in images]
        events = self._runner.run_async(
            user_id="task",
            session_id=self._session,
            new_message=types.Content(role="user", parts=parts),
            run_config=self._config,
        )
        async with aclosing(events):
            async for _ in events:
                pass
        if isinstance(turn.outcome, Exception):
            raise turn.outcome
        if turn.outcome is None:
            raise ModelError("The model's turn ended without a reply")
        return turn.outcome


def _instruction(text: str, schema: dict[str, Any] | None) -> str:
    # Added even if the reply is constrained: a local server does not show the model the schema.
    if schema is None:
        return text
    return f"{text}\n\n{note('answer_form', schema=json.dumps(schema, separators=(',', ':')))}"


@dataclass
class Turn:
    """The state of a chat from a message until the model replies or a tool ends the turn."""

    schema: dict[str, Any] | None = None
    """The JSON schema of the answer, where one is asked for."""
    outcome: str | Done | Exception | None = None
    """An exception is stored, not raised, because ADK would wrap it and log a traceback."""
    replies: int = 0
    tool_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # These sets hold reply numbers, so that several calls in one reply count as one try.
    _unknown: set[int] = field(default_factory=set)
    _failures: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    _streak: tuple[int | None, set[int]] = field(default_factory=lambda: (None, set()))

    def end(self, outcome: str | Done | Exception) -> None:
        if self.outcome is None:
            self.outcome = outcome

    def record_unknown_tool(self, name: str) -> None:
        self._unknown.add(self.replies)
        if len(self._unknown) >= _UNKNOWN_TOOL_TRIES:
            self.end(ModelError(f"The model kept calling an unknown tool: {name[:100]}"))

    def record_result(self, name: str, args: dict[str, Any], result: dict[str, Any]) -> None:
        """End a turn that keeps repeating a call.

        ADK's `ReflectAndRetryToolPlugin` counts failures by tool, whatever the arguments, and
        ignores repeated successes.
        """
        self._unknown.clear()
        call = hash(json.dumps([name, args, result], sort_keys=True))
        if call != self._streak[0]:
            self._streak = (call, set())
        self._streak[1].add(self.replies)
        if "error" in result:
            self._failures[call].add(self.replies)
            if len(self._failures[call]) >= _SAME_FAILURES:
                self.end(
                    ModelError(
                        f"The model repeated the same failing call of {name} {_SAME_FAILURES}"
                        f" times, and was stopped: {result['error'][:300]}"
                    )
                )
        elif len(self._streak[1]) >= _SAME_RESULTS_IN_A_ROW:
            self.end(
                ModelError(
                    f"The model repeated the same call of {name} {_SAME_RESULTS_IN_A_ROW} times"
                    " with the same result, and was stopped"
                )
            )


class ChatPlugin(BasePlugin):
    """ADK callbacks that redact what enters the history, and record how the turn ends."""

    def __init__(
        self, chat: str, record: Callable[[Event], None], redactor: Redactor, tools: list[str]
    ) -> None:
        super().__init__(name="chat")
        self.chat = chat
        self.record = record
        self.turn = Turn()
        self._redactor = redactor
        self._tools = tools

    async def on_user_message_callback(
        self, *, invocation_context: InvocationContext, user_message: types.Content
    ) -> types.Content:
        parts = [
            part if part.inline_data else types.Part(text=self._redact(part.text or ""))
            for part in user_message.parts or []
        ]
        return types.Content(role="user", parts=parts)

    async def before_model_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> None:
        # Gemini 2.5 and most local servers cannot constrain a reply and offer tools at once.
        # ADK's `output_schema` is fixed for the agent, while ours changes with each turn.
        if self.turn.schema and not llm_request.config.tools:
            llm_request.config.response_mime_type = "application/json"
            llm_request.config.response_json_schema = self.turn.schema

    async def after_model_callback(
        self, *, callback_context: CallbackContext, llm_response: LlmResponse
    ) -> None:
        self.turn.replies += 1
        if not llm_response.get_function_calls():
            self.turn.end(reply_text(llm_response))

    async def after_tool_callback(
        self,
        *,
        tool: BaseTool,
        tool_args: dict[str, Any],
        tool_context: ToolContext,
        result: dict[str, Any],
    ) -> dict[str, Any]:
        result = {key: self._redact(text) for key, text in result.items()}
        self.turn.record_result(tool.name, tool_args, result)
        self._stop_if_ended(tool_context)
        return result

    async def on_tool_error_callback(
        self,
        *,
        tool: BaseTool,
        tool_args: dict[str, Any],
        tool_context: ToolContext,
        error: Exception,
    ) -> dict[str, Any] | None:
        """Our tools return their errors, so this is a call of a tool that does not exist."""
        if tool.name in self._tools:
            return None
        self.turn.record_unknown_tool(self._redact(tool.name))
        self._stop_if_ended(tool_context)
        refusal = note("no_tools")
        if self._tools:
            refusal = self._redact(
                note("unknown_tool", name=tool.name, tools=", ".join(self._tools))
            )
        return self.record_call(tool.name, tool_args, tool_context)({"error": refusal})

    def record_call(
        self, name: str, args: dict[str, Any], tool_context: ToolContext
    ) -> Callable[[dict[str, str]], dict[str, str]]:
        """Returns a function that records the call's result, and returns that."""
        call_id, started = tool_context.function_call_id or "", time.monotonic()
        self.record(ToolCall(chat=self.chat, call_id=call_id, name=name, arguments=args))

        def record_result(result: dict[str, str]) -> dict[str, str]:
            self.record(
                ToolResult(
                    chat=self.chat,
                    call_id=call_id,
                    name=name,
                    output="".join(result.values()),
                    failed="error" in result,
                    seconds=round(time.monotonic() - started, 3),
                )
            )
            return result

        return record_result

    def _redact(self, text: str) -> str:
        # A file's name may hold a lone surrogate, which no request can carry.
        return self._redactor(text).encode(errors="replace").decode()

    def _stop_if_ended(self, tool_context: ToolContext) -> None:
        if self.turn.outcome is not None:
            tool_context.actions.skip_summarization = True


class SkillTool(BaseTool):
    """A skill's function. Unlike ADK's `FunctionTool`, it runs a reply's calls one at a time."""

    def __init__(self, function: Tool, plugin: ChatPlugin) -> None:
        super().__init__(name=function.__name__, description=inspect.getdoc(function) or "")
        self._function = function
        self._plugin = plugin
        # Only a method's function is cached: a closure would keep its whole task alive.
        self._arguments = (
            _method_arguments(function.__func__)
            if inspect.ismethod(function)
            else _arguments(function)
        )

    def _get_declaration(self) -> types.FunctionDeclaration:
        return types.FunctionDeclaration(
            name=self.name,
            description=self.description,
            parameters_json_schema=schema_of(self._arguments),
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> dict[str, str]:
        turn = self._plugin.turn
        # ADK starts a reply's calls all at once, in order, and the lock is fair.
        async with turn.tool_lock:
            record_result = self._plugin.record_call(self.name, args, tool_context)
            return record_result(await self._run(args, turn))

    async def _run(self, args: dict[str, Any], turn: Turn) -> dict[str, str]:
        if turn.outcome is not None:
            return {"error": note("not_run")}
        try:
            result = await self._function(**self._validate(args))
        except ToolError as error:
            return {"error": str(error)}
        except Exception as error:  # noqa: BLE001 - raised again when the turn has ended
            turn.end(error)
            return {"error": str(error)}
        if isinstance(result, Done):
            turn.end(result)
            return {"result": result.message}
        return {"result": result}

    def _validate(self, args: dict[str, Any]) -> dict[str, Any]:
        fields = self._arguments.model_fields
        # Models write null for an argument that they mean to omit.
        given = {
            name: value
            for name, value in args.items()
            if value is not None or (name in fields and fields[name].is_required())
        }
        try:
            return dict(self._arguments.model_validate(given, extra="forbid"))
        except ValidationError as error:
            takes = ", ".join(fields) or "no arguments"
            raise ToolError(
                note(
                    "bad_arguments",
                    problem=describe_errors(error),
                    name=self.name,
                    parameters=takes,
                )
            ) from error


def _arguments(function: Callable[..., object], skip: int = 0) -> type[BaseModel]:
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())[skip:]
    fields: dict[str, Any] = {
        each.name: (
            Any if each.annotation is each.empty else each.annotation,
            ... if each.default is each.empty else each.default,
        )
        for each in parameters
    }
    return create_model("Arguments", __config__=ConfigDict(coerce_numbers_to_str=True), **fields)


@lru_cache(maxsize=64)
def _method_arguments(function: Callable[..., object]) -> type[BaseModel]:
    return _arguments(function, skip=1)
