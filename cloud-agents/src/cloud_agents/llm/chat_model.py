"""The model as one chat's ADK agent sees it: it gives a usable reply, or ends the turn."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from functools import partial

from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic import InstanceOf

from cloud_agents.llm.budget import counted, metered
from cloud_agents.llm.gateway import ContextOverflow, Gateway
from cloud_agents.llm.history import CHARACTERS_PER_TOKEN, History, tokens_in, unsigned, with_note
from cloud_agents.llm.model import ModelError
from cloud_agents.llm.notes import note
from cloud_agents.llm.turn import Turns
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.skill import TaskContext

_TRIES = 3
_ORDINARY_ENDS = (None, types.FinishReason.STOP, types.FinishReason.FINISH_REASON_UNSPECIFIED)


@dataclass
class Replies:
    """Asks until a reply is usable. One that is not never enters the history."""

    gateway: Gateway
    history: History
    context: TaskContext
    settings: ModelSettings
    _author: str | None = field(default=None, init=False)
    _by_another_model: int = field(default=0, init=False)

    async def next(self, request: LlmRequest) -> LlmResponse:
        nudge = None
        for _ in range(_TRIES):
            response = await self._fitted(request, nudge)
            if (fault := _fault(response)) is None:
                return response
            nudge = note("cut_off") if fault == "MAX_TOKENS" else note("unusable", problem=fault)
        remedy = ": raise MODEL_MAX_OUTPUT_TOKENS" if fault == "MAX_TOKENS" else ""
        raise ModelError(
            f"The model gave no usable reply in {_TRIES} tries; the last was {fault}{remedy}"
        )

    async def _fitted(self, request: LlmRequest, nudge: str | None) -> LlmResponse:
        instruction = len(str(request.config.system_instruction)) // CHARACTERS_PER_TOKEN
        call = partial(self.gateway.generate, partial(self._for, request, nudge), self.context)
        while True:
            estimate = instruction + sum(map(tokens_in, self.history.view(request.contents)))
            try:
                return await metered(call, estimate, self.context.usage, self.settings)
            except ContextOverflow:
                if not self.history.tighten(request.contents):
                    raise

    def _for(self, request: LlmRequest, nudge: str | None, model: str) -> LlmRequest:
        if self._author not in (None, model):
            self._by_another_model = len(request.contents)
        self._author = model
        split = self._by_another_model
        contents = self.history.view(
            [*map(unsigned, request.contents[:split]), *request.contents[split:]]
        )
        return request.model_copy(
            update={"contents": with_note(contents, nudge) if nudge else contents}
        )


class ChatModel(BaseLlm):
    replies: InstanceOf[Replies]
    turns: InstanceOf[Turns]

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        turn = self.turns.current
        # Gemini 2.5 and most local servers cannot constrain a reply and offer tools at once.
        if turn.schema and not llm_request.config.tools:
            llm_request.config.response_mime_type = "application/json"
            llm_request.config.response_json_schema = turn.schema
        try:
            response = await self.replies.next(llm_request)
        except ModelError as error:
            turn.end(error)
            yield LlmResponse(error_code=type(error).__name__, usage_metadata=counted(0, 0))
            return
        turn.replies += 1
        if not response.get_function_calls():
            turn.end(_words(response))
        yield response


def _words(response: LlmResponse) -> str:
    parts = response.content.parts if response.content else None
    return "".join(part.text or "" for part in parts or [] if not part.thought)


def _fault(response: LlmResponse) -> str | None:
    # A reply that was cut off or blocked may hold half an answer, or half a file.
    if response.finish_reason not in _ORDINARY_ENDS:
        return response.finish_reason.name
    if response.error_code and response.finish_reason is None:
        return f"blocked for its prompt ({response.error_code})"
    if not (response.get_function_calls() or _words(response).strip()):
        return "empty"
    return None
