"""Counts each model call and its cost, and refuses one that the task cannot afford."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from google.adk.models.llm_response import LlmResponse

from cloud_agents.llm.endpoints import token_counts
from cloud_agents.llm.gateway import Gateway
from cloud_agents.llm.history import estimate_tokens
from cloud_agents.llm.model import BudgetSpent
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.events import ModelReply
from cloud_agents.tasks.skill import TaskContext, Usage
from cloud_agents.text import counted, dollars

_SMALL_HISTORY_TOKENS = 22_000
_SMALL_CALL_TOKENS = 28_000
"""A small history, with the instruction, the tools and a reply."""


@dataclass(frozen=True)
class Budget:
    """One chat's view of its task's limits on calls, tokens and money."""

    chat: str
    context: TaskContext
    gateway: Gateway
    settings: ModelSettings

    def affordable_history(self) -> int:
        """The longest history that leaves enough tokens for all the calls that are left."""
        usage, settings = self.context.usage, self.settings
        if settings.max_model_tokens < settings.max_model_calls * _SMALL_CALL_TOKENS:
            return settings.model_history_tokens  # the operator means the tokens to run out first
        reserved = (settings.max_model_calls - usage.calls) * _SMALL_CALL_TOKENS
        return _SMALL_HISTORY_TOKENS + max(settings.max_model_tokens - _spent(usage) - reserved, 0)

    async def spend(self, call: Callable[[], Awaitable[LlmResponse]], estimate: int) -> LlmResponse:
        """Make a call of about `estimate` input tokens, if the task can afford it, and count it."""
        context, usage = self.context, self.context.usage
        monthly = self.settings.monthly_budget(context.repository)
        month = 0.0 if monthly is None else await context.cost_this_month()
        self._require_tokens(estimate)
        reserved = self._require_money(estimate, monthly, month)
        # Counted before the call, so that the task's other chats see it while it is in flight.
        usage.calls += 1
        usage.input_tokens += estimate
        context.reserved_usd += reserved
        started = time.monotonic()
        try:
            response = await call()
        finally:
            usage.input_tokens -= estimate
            context.reserved_usd -= reserved
        reply = self._as_event(response, estimate, time.monotonic() - started)
        usage.add(reply)
        if response.model_version and response.model_version not in usage.answered_by:
            usage.answered_by.append(response.model_version)
        context.record(reply)
        return response

    def _require_tokens(self, estimate: int) -> None:
        usage, settings = self.context.usage, self.settings
        if usage.calls >= settings.max_model_calls:
            raise BudgetSpent(
                f"The task has made its {counted(settings.max_model_calls, 'model call')}: raise"
                " MAX_MODEL_CALLS, or give it a smaller job"
            )
        if _spent(usage) + estimate > settings.max_model_tokens:
            raise BudgetSpent(
                f"The task has used {_spent(usage):,} of its {settings.max_model_tokens:,} tokens,"
                f" and the next call needs about {estimate:,}: raise MAX_MODEL_TOKENS, or give it"
                " a smaller job"
            )

    def _require_money(self, estimate: int, monthly: float | None, month: float) -> float:
        """Returns what the call's input will cost. Its output is not known until it has come."""
        context, limit = self.context, self.settings.task_budget_usd
        if limit is None and monthly is None:
            return 0
        spent, model = context.usage.cost_usd, self.gateway.model
        cost = self.gateway.prices.cost(model, read=estimate)
        if spent is None or cost is None:
            unpriced = model if cost is None else (context.usage.answered_by or [model])[-1]
            name = "MONTHLY_BUDGET_USD" if limit is None else "TASK_BUDGET_USD"
            raise BudgetSpent(
                f"{unpriced} has no known price, so {name} cannot be kept: set MODEL_PRICE"
            )
        needed = context.reserved_usd + cost
        if limit is not None and spent + needed >= limit:
            raise BudgetSpent(
                f"The task has spent {dollars(spent)} of its budget of {dollars(limit)}, and cannot"
                " afford another model call: raise TASK_BUDGET_USD, or give it a smaller job"
            )
        # The month's total is not named: other workspaces' tasks are part of it.
        if monthly is not None and month + needed >= monthly:
            raise BudgetSpent(
                f"{context.repository} has reached its budget of {dollars(monthly)} for this month:"
                " raise MONTHLY_BUDGET_USD, or wait for the next month"
            )
        return cost

    def _as_event(self, response: LlmResponse, estimate: int, seconds: float) -> ModelReply:
        counts, cached, thinking = response.usage_metadata, 0, 0
        if counts and not (counts.prompt_token_count is None or counts.total_token_count is None):
            # From the total, since providers differ on whether a reply's count has its thoughts.
            read = counts.prompt_token_count
            written = max(0, counts.total_token_count - read)
            cached = min(counts.cached_content_token_count or 0, read)
            thinking = min(counts.thoughts_token_count or 0, written)
        else:
            read, written = estimate, estimate_tokens(response.content) if response.content else 0
            response.usage_metadata = token_counts(read, written)
        asked = self.context.usage.model or self.gateway.model
        model, price = response.model_version or asked, self.gateway.prices.cost
        cost = price(model, read=read, cached=cached, written=written)
        if cost is None and model.startswith(asked):  # a version of it that the library lacks
            cost = price(asked, read=read, cached=cached, written=written)
        parts = (response.content.parts if response.content else None) or []
        return ModelReply(
            chat=self.chat,
            model=model,
            text="".join(part.text or "" for part in parts if not part.thought),
            thinking="".join(part.text or "" for part in parts if part.thought),
            input_tokens=read,
            cached_tokens=cached,
            output_tokens=written,
            thinking_tokens=thinking,
            cost_usd=cost,
            seconds=round(seconds, 3),
        )


def _spent(usage: Usage) -> int:
    return usage.tokens - usage.cached_tokens
