"""The model as one chat's ADK agent sees it: within budget, with a compacted history."""

import json
from collections.abc import AsyncGenerator, Callable
from functools import partial
from uuid import uuid4

from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic import InstanceOf, JsonValue

from cloud_agents.llm.budget import Budget
from cloud_agents.llm.endpoints import token_counts
from cloud_agents.llm.gateway import ContextOverflow, Gateway
from cloud_agents.llm.history import (
    CHARACTERS_PER_TOKEN,
    History,
    estimate_tokens,
    joined,
    with_note,
    without_signatures,
)
from cloud_agents.llm.messages import note, written_call
from cloud_agents.llm.model import Conversation, ModelError
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.skill import TaskContext

_TRIES = 3
_NORMAL_FINISHES = (None, types.FinishReason.STOP, types.FinishReason.FINISH_REASON_UNSPECIFIED)


class ChatModel(BaseLlm):
    """Asks until a reply is usable, or calls `on_error`. No other reply enters the history.

    ADK's `ReflectAndRetryModelPlugin` is not used: it misses empty replies and blocked prompts,
    and it retries by adding a tool call to the history, which a model without tools cannot read.
    """

    gateway: InstanceOf[Gateway]
    budget: InstanceOf[Budget]
    context: InstanceOf[TaskContext]
    settings: InstanceOf[ModelSettings]
    conversation: InstanceOf[Conversation] | None
    on_error: Callable[[ModelError], None]
    _earlier: list[types.Content]
    """The conversation that this chat goes on from."""
    _written_calls: int = 0
    _uncounted: int = 0
    """How many more tokens the last prompt had than its text shows, such as earlier thoughts."""
    _history: History
    _last_model: str | None = None
    _switched_at: int = 0
    """The contents before this index were written by another model."""

    def model_post_init(self, context: object, /) -> None:
        self._history = History(self.settings.model_history_tokens)
        saved = self.conversation.messages if self.conversation else []
        self._earlier = [types.Content.model_validate_json(json.dumps(each)) for each in saved]
        if saved:  # the usage was restored with the conversation
            self._last_model = self.context.usage.model

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        try:
            response = await self._usable_reply(await self._continued(llm_request))
        except ModelError as error:
            # Not left to `on_model_error_callback`: ADK would first record the error in a span,
            # and a provider's message can quote the prompt.
            self.on_error(error)
            response = LlmResponse(
                error_code=type(error).__name__, usage_metadata=token_counts(0, 0)
            )
        yield response

    async def _continued(self, request: LlmRequest) -> LlmRequest:
        """The request, after the earlier conversation, which it is added to."""
        if not self.conversation:
            return request
        saved, contents = self.conversation.messages, joined(self._earlier, request.contents)
        # The last may since have been joined with the message that followed it.
        start = max(len(saved) - 1, 0)
        saved[start:] = [_without_images(content) for content in contents[start:]]
        await self.conversation.before_call()
        return request.model_copy(update={"contents": contents})

    async def _usable_reply(self, request: LlmRequest) -> LlmResponse:
        correction = None
        for _ in range(_TRIES):
            response = _with_whole_calls(await self._generate(request, correction))
            if (problem := _problem(response)) is None:
                return self._with_written_call(response, request)
            cut_off = problem == "MAX_TOKENS"
            correction = note("cut_off") if cut_off else note("unusable", problem=problem)
        remedy = ": raise MODEL_MAX_OUTPUT_TOKENS" if cut_off else ""
        raise ModelError(
            f"The model gave no usable reply in {_TRIES} tries; the last was {problem}{remedy}"
        )

    def _with_written_call(self, response: LlmResponse, request: LlmRequest) -> LlmResponse:
        """Once a model has written a call as text in spite of a correction, such calls are made."""
        text = "" if response.get_function_calls() else reply_text(response)
        if not (call := written_call(text, request.tools_dict)):
            return response
        self._written_calls += 1
        if self._written_calls == 1:
            return response
        made = types.FunctionCall(id=f"call_{uuid4().hex[:12]}", name=call[0], args=call[1])
        content = types.Content(role="model", parts=[types.Part(function_call=made)])
        return response.model_copy(update={"content": without_signatures(content)})

    async def _generate(self, request: LlmRequest, correction: str | None) -> LlmResponse:
        """Make one call, and repeat it with a smaller history while it overflows the window."""
        instruction = len(str(request.config.system_instruction)) // CHARACTERS_PER_TOKEN
        request_for = partial(self._request_for, request, correction)
        call = partial(self.gateway.generate, request_for, self.context)
        room = min(self.settings.model_history_tokens, self.budget.affordable_history())
        self._history.room = max(room - self._uncounted, room // 2)
        while True:
            estimate = instruction + sum(map(estimate_tokens, self._history.view(request.contents)))
            try:
                response = await self.budget.spend(call, estimate)
            except ContextOverflow:
                if not self._history.shrink(request.contents):
                    raise
            else:
                read = response.usage_metadata and response.usage_metadata.prompt_token_count
                self._uncounted = max((read or 0) - estimate, 0)
                return _without_thoughts(response)

    def _request_for(self, request: LlmRequest, correction: str | None, model: str) -> LlmRequest:
        if self._last_model not in (None, model):
            self._switched_at = len(request.contents)
        self._last_model = model
        split = self._switched_at
        contents = self._history.view(
            [*map(without_signatures, request.contents[:split]), *request.contents[split:]]
        )
        return request.model_copy(
            update={"contents": with_note(contents, correction) if correction else contents}
        )


def reply_text(response: LlmResponse) -> str:
    parts = response.content.parts if response.content else None
    return "".join(part.text or "" for part in parts or [] if not part.thought)


def _without_thoughts(response: LlmResponse) -> LlmResponse:
    """They are in the transcript. Sent back, they would be paid for again in every later call."""
    if response.content and response.content.parts:
        parts = response.content.parts
        response.content.parts = [p for p in parts if p.thought_signature or not p.thought]
    return response


def _with_whole_calls(response: LlmResponse) -> LlmResponse:
    """Of a run of calls that hit the limit on length, all but the last are whole, and are kept."""
    calls = response.get_function_calls()
    if response.finish_reason is not types.FinishReason.MAX_TOKENS or len(calls) < 2:
        return response
    kept: dict[str, types.Part] = {}
    for part in (response.content.parts if response.content else None) or []:
        if (call := part.function_call) and call is not calls[-1]:
            kept.setdefault(json.dumps([call.name, call.args], sort_keys=True), part)
    return LlmResponse(
        content=types.Content(role="model", parts=list(kept.values())),
        finish_reason=types.FinishReason.STOP,
        usage_metadata=response.usage_metadata,
    )


def _problem(response: LlmResponse) -> str | None:
    # A reply that was cut off or blocked may hold half an answer, or half a file.
    if response.finish_reason not in _NORMAL_FINISHES:
        return response.finish_reason.name
    if response.error_code and response.finish_reason is None:
        return f"blocked for its prompt ({response.error_code})"
    if not (response.get_function_calls() or reply_text(response).strip()):
        return "empty"
    return None


def _without_images(content: types.Content) -> JsonValue:
    parts = [part for part in content.parts or [] if not part.inline_data]
    return types.Content(role=content.role, parts=parts).model_dump(mode="json", exclude_none=True)
