"""A task's cap on calls and tokens."""

from collections.abc import Awaitable, Callable

from google.adk.models.llm_response import LlmResponse
from google.genai import types

from cloud_agents.llm.history import tokens_in
from cloud_agents.llm.model import BudgetSpent
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.skill import Usage


async def metered(
    call: Callable[[], Awaitable[LlmResponse]], estimate: int, usage: Usage, settings: ModelSettings
) -> LlmResponse:
    """Make a call of about `estimate` input tokens, if the task can afford it, and count it."""
    if usage.calls >= settings.max_model_calls:
        raise BudgetSpent(
            f"The task has made its {settings.max_model_calls} model calls: raise"
            " MAX_MODEL_CALLS, or give it a smaller job"
        )
    if usage.tokens + estimate > settings.max_model_tokens:
        raise BudgetSpent(
            f"The task has used {usage.tokens:,} of its {settings.max_model_tokens:,} tokens, and"
            f" the next call needs about {estimate:,}: raise MAX_MODEL_TOKENS, or give it a"
            " smaller job"
        )
    # Booked before the call, so that the task's other chats see it while it is in flight.
    usage.calls += 1
    usage.input_tokens += estimate
    try:
        response = await call()
    finally:
        usage.input_tokens -= estimate
    counts = response.usage_metadata
    if counts and counts.prompt_token_count is not None and counts.total_token_count is not None:
        # From the total, since providers differ on whether a reply's count includes its thoughts.
        read = counts.prompt_token_count
        written = max(0, counts.total_token_count - read)
    else:
        read, written = estimate, tokens_in(response.content) if response.content else 0
        response.usage_metadata = counted(read, written)
    usage.input_tokens += read
    usage.output_tokens += written
    return response


def counted(read: int, written: int) -> types.GenerateContentResponseUsageMetadata:
    """ADK logs a warning for every response that has no counts."""
    return types.GenerateContentResponseUsageMetadata(
        prompt_token_count=read, candidates_token_count=written, total_token_count=read + written
    )
