"""Gets one response from the provider: retries, the time limit, and the fallback model."""

import asyncio
import itertools
import logging
import random
from collections.abc import Callable

from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse

from cloud_agents.llm.endpoints import Endpoint, ProviderError
from cloud_agents.llm.model import ModelError
from cloud_agents.llm.prices import Prices
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.skill import TaskContext

log = logging.getLogger(__name__)

_MAX_WAIT_SECONDS = 60


class ContextOverflow(ModelError):
    """The request does not fit the model's context window."""


class Gateway:
    """Shared by all chats, so that they reuse the clients and a fallback is remembered."""

    def __init__(
        self, primary: Endpoint, fallback: Endpoint | None, prices: Prices, settings: ModelSettings
    ) -> None:
        self.prices = prices
        self._primary = primary
        self._fallback = fallback
        self._settings = settings
        self._fallback_notice: str | None = None

    @property
    def model(self) -> str:
        return (self._fallback if self._fallback and self._fallback_notice else self._primary).model

    async def generate(
        self, request_for: Callable[[str], LlmRequest], context: TaskContext
    ) -> LlmResponse:
        """`request_for` builds the request for a model, given its name.

        ADK's `FallbackModel` is not used. It decides by status alone, while a withdrawn model can
        answer 429 just as a rate limit does. It tries the withdrawn model again on every call,
        sends the fallback the first model's thought signatures, which Gemini 3 rejects, and
        deep-copies the history on each call even when nothing fails.
        """
        notice = self._fallback_notice
        if notice is None:
            try:
                return await self._with_retries(self._primary, request_for, context)
            except ProviderError as error:
                if not (self._fallback and error.model_unavailable):
                    raise self._explain(error, self._primary) from error
            notice = (
                f"{self._primary.model} is not available to this project, so {self._fallback.model}"
                f" on {self._fallback.location} is used. Set MODEL_NAME to choose a model."
            )
        assert self._fallback
        context.detail["model_fallback"] = notice
        try:
            response = await self._with_retries(self._fallback, request_for, context)
        except ProviderError as error:
            prefix = f"{self._primary.model} is not available, and its fallback failed. "
            raise self._explain(error, self._fallback, prefix) from error
        # Remembered only once it has worked: a wrong address gives 404 for every model.
        if self._fallback_notice is None:
            self._fallback_notice = notice
            log.warning(notice)
        return response

    async def _with_retries(
        self, endpoint: Endpoint, request_for: Callable[[str], LlmRequest], context: TaskContext
    ) -> LlmResponse:
        """The clients' own retries are off, because neither can follow our settings.

        Gemini's `HttpRetryOptions` ignores Retry-After and RetryInfo, and retries a quota of 0.
        OpenAI's `max_retries` has fixed waits of at most 8 s, not MODEL_RETRY_SECONDS. Both retry
        a timeout as often as any other error, and neither tells the task about the wait.
        """
        settings = self._settings
        context.usage.model = endpoint.model
        backoff, timed_out = settings.model_retry_seconds, False
        for retry in itertools.count():
            last = retry >= settings.model_retries
            try:
                async with asyncio.timeout(settings.model_timeout_seconds):
                    return await endpoint.generate(request_for(endpoint.model))
            except TimeoutError:
                # One timeout may be a lost request. Two mean a slow model, so stop retrying.
                if timed_out or last:
                    raise ModelError(
                        f"{endpoint.model} on {endpoint.location} gave no reply in"
                        f" {settings.model_timeout_seconds:g} s. If it is that slow, raise"
                        " MODEL_TIMEOUT_SECONDS"
                    ) from None
                timed_out, cause, requested = True, "timed out", 0.0
            except ProviderError as error:
                if last or not error.transient:
                    raise
                cause = f"answered {error.status}" if error.status else "could not be reached"
                requested = error.retry_after
            wait = min(max(requested, backoff * random.uniform(1, 1.5)), _MAX_WAIT_SECONDS)
            backoff *= 2
            step = f"The model {cause}; trying again in {wait:.0f} s"
            log.info(step)
            context.progress(step)
            await asyncio.sleep(wait)
        raise AssertionError

    def _explain(self, error: ProviderError, endpoint: Endpoint, prefix: str = "") -> ModelError:
        who = f"{endpoint.model} on {endpoint.location}"
        # Redact before truncating, so that no partial secret is left.
        message = " ".join(self._settings.redactor(error.message).split())[:600].rstrip(".")
        if error.overflow:
            return ContextOverflow(
                f"The prompt does not fit the context window of {who}: {message}. Use a model or"
                " server with a larger window, or give it a smaller task"
            )
        what = f"answered {error.status}" if error.status else "could not be reached"
        if error.transient and self._settings.model_retries:
            what += f" after {self._settings.model_retries + 1} tries"
        sentences = [f"{prefix}{who} {what}: {message}", _remedy(error, endpoint)]
        return ModelError(". ".join(filter(None, sentences)))


def _remedy(error: ProviderError, endpoint: Endpoint) -> str | None:
    if error.model_unavailable:
        return endpoint.address_remedy
    if error.status in (401, 403) or "API key" in error.message:
        return endpoint.access_remedy
    if "support tools" in error.message or "--jinja" in error.message:
        return "Set MODEL_TOOLS=false for a model that cannot call tools"
    if error.status is None:
        return "Check that it is running, its address and the network"
    if error.quota_spent:
        return "The quota is used up, so no retry was made: raise it, or try again when it resets"
    if error.status == 429:
        return "Raise the quota, lower MAX_CONCURRENT_TASKS, or try again later"
    return "Try again later" if error.transient else None
