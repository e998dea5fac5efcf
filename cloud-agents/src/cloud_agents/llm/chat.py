"""One conversation: an ADK agent, runner and session of its own, which end with it."""

import json
import re
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from google.adk.agents.llm_agent import LlmAgent
from google.adk.agents.run_config import RunConfig
from google.adk.apps.app import App
from google.adk.runners import Runner
from google.adk.sessions.in_memory_session_service import InMemorySessionService
from google.adk.telemetry.context import ContentCapturingMode, TelemetryConfig
from google.genai import types

from cloud_agents.llm.answers import Unreadable, read_answer, schema_of
from cloud_agents.llm.chat_model import ChatModel, Replies
from cloud_agents.llm.gateway import Gateway
from cloud_agents.llm.history import History
from cloud_agents.llm.model import Answer, Done, ModelError, Tool
from cloud_agents.llm.notes import note
from cloud_agents.llm.plugin import Guard
from cloud_agents.llm.tools import SkillTool
from cloud_agents.llm.turn import Turn, Turns
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.skill import TaskContext

_ANSWER_TRIES = 3


class AdkChat:
    def __init__(
        self,
        name: str,
        instruction: str,
        context: TaskContext,
        tools: Sequence[Tool],
        gateway: Gateway,
        settings: ModelSettings,
    ) -> None:
        self._session = context.task_id.strip() or name  # traces show it; ADK strips it
        self._turns = turns = Turns()
        offered = [SkillTool(tool, turns) for tool in tools] if settings.model_tools else []
        replies = Replies(gateway, History(settings.model_history_tokens), context, settings)
        instruction = settings.redactor(instruction)
        agent = LlmAgent(
            name=re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII),
            model=ChatModel(model=gateway.model, replies=replies, turns=turns),
            # A function, since ADK takes the braces in a string for template variables.
            instruction=lambda _: _instruction(instruction, turns.current.schema),
            tools=[*offered],
        )
        guard = Guard(settings.redactor, turns, [tool.name for tool in offered])
        self._runner = Runner(
            app=App(name="cloud_agents", root_agent=agent, plugins=[guard]),
            session_service=InMemorySessionService(),
            auto_create_session=True,
        )
        self._config = RunConfig(
            max_llm_calls=settings.max_model_calls + 1,  # our cap, which is the task's, comes first
            telemetry=TelemetryConfig(capture_message_content=ContentCapturingMode.NO_CONTENT),
        )

    async def say(self, message: str) -> str | Done:
        return await self._run(message, Turn())

    async def ask(self, message: str, answer: type[Answer]) -> Answer:
        for _ in range(_ANSWER_TRIES):
            reply = await self._run(message, Turn(schema_of(answer)))
            try:
                return read_answer(reply if isinstance(reply, str) else "", answer)
            except Unreadable as unreadable:
                problem = str(unreadable)
                message = note("answer_again", problem=problem)
        raise ModelError(
            f"The model gave no usable JSON answer in {_ANSWER_TRIES} tries; in the last, {problem}"
        )

    async def _run(self, message: str, turn: Turn) -> str | Done:
        self._turns.current = turn
        events = self._runner.run_async(
            user_id="task",
            session_id=self._session,
            new_message=types.Content(role="user", parts=[types.Part(text=message)]),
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
    # Said even where the reply is constrained: a local server does not show its model the schema.
    if schema is None:
        return text
    return f"{text}\n\n{note('answer_form', schema=json.dumps(schema, separators=(',', ':')))}"
