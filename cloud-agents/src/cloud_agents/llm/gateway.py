"""Gets one response from the provider: retries, the time limit, and the fallback model."""

import asyncio
import itertools
import logging
import random
from collections.abc import Callable

from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse

from cloud_agents.llm.endpoints import Endpoint, Refusal
from cloud_agents.llm.model import ModelError
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.skill import TaskContext

log = logging.getLogger(__name__)

_LONGEST_WAIT = 60


class ContextOverflow(ModelError):
    """The request does not fit the model's context window."""


class Gateway:
    """Shared by every chat, so that the clients are, and so that a fallback is remembered."""

    def __init__(self, first: Endpoint, fallback: Endpoint | None, settings: ModelSettings) -> None:
        self._first = first
        self._fallback = fallback
        self._settings = settings
        self._fallen_back: str | None = None

    @property
    def model(self) -> str:
        return (self._fallback if self._fallback and self._fallen_back else self._first).model

    async def generate(
        self, request_for: Callable[[str], LlmRequest], context: TaskContext
    ) -> LlmResponse:
        """`request_for` gives the request for a model, by its name."""
        notice = self._fallen_back
        if notice is None:
            try:
                return await self._retrying(self._first, request_for, context)
            except Refusal as refusal:
                if not (self._fallback and refusal.model_unavailable):
                    raise self._explained(refusal, self._first) from refusal
            notice = (
                f"{self._first.model} is not available to this project, so {self._fallback.model}"
                f" on {self._fallback.place} is used. Set MODEL_NAME to choose a model."
            )
        assert self._fallback
        context.detail["model_fallback"] = notice
        try:
            response = await self._retrying(self._fallback, request_for, context)
        except Refusal as refusal:
            lead = f"{self._first.model} is not available, and its fallback failed. "
            raise self._explained(refusal, self._fallback, lead) from refusal
        # Remembered only once it has worked: a wrong address gives 404 for every model.
        if self._fallen_back is None:
            self._fallen_back = notice
            log.warning(notice)
        return response

    async def _retrying(
        self, endpoint: Endpoint, request_for: Callable[[str], LlmRequest], context: TaskContext
    ) -> LlmResponse:
        settings = self._settings
        context.usage.model = endpoint.model
        backoff, timed_out = settings.model_retry_seconds, False
        for retry in itertools.count():
            last = retry >= settings.model_retries
            try:
                async with asyncio.timeout(settings.model_timeout_seconds):
                    return await endpoint.generate(request_for(endpoint.model))
            except TimeoutError:
                # Once may be a lost request. Twice is a slow model, which no retry will mend.
                if timed_out or last:
                    raise ModelError(
                        f"{endpoint.model} on {endpoint.place} gave no reply in"
                        f" {settings.model_timeout_seconds:g} s. If it is that slow, raise"
                        " MODEL_TIMEOUT_SECONDS"
                    ) from None
                timed_out, cause, asked = True, "timed out", 0.0
            except Refusal as refusal:
                if last or not refusal.transient:
                    raise
                cause = f"answered {refusal.status}" if refusal.status else "could not be reached"
                asked = refusal.retry_after
            wait = min(max(asked, backoff * random.uniform(1, 1.5)), _LONGEST_WAIT)
            backoff *= 2
            step = f"The model {cause}; trying again in {wait:.0f} s"
            log.info(step)
            context.progress(step)
            await asyncio.sleep(wait)
        raise AssertionError

    def _explained(self, refusal: Refusal, endpoint: Endpoint, lead: str = "") -> ModelError:
        who = f"{endpoint.model} on {endpoint.place}"
        # Redacted before it is cut, so that no half of a secret is left.
        said = " ".join(self._settings.redactor(refusal.message).split())[:600].rstrip(".")
        if refusal.overflow:
            return ContextOverflow(
                f"The prompt does not fit the context window of {who}: {said}. Use a model or"
                " server with a larger window, or give it a smaller task"
            )
        what = f"answered {refusal.status}" if refusal.status else "could not be reached"
        if refusal.transient and self._settings.model_retries:
            what += f" after {self._settings.model_retries + 1} tries"
        sentences = [f"{lead}{who} {what}: {said}", _remedy(refusal, endpoint)]
        return ModelError(". ".join(filter(None, sentences)))


def _remedy(refusal: Refusal, endpoint: Endpoint) -> str | None:
    if refusal.model_unavailable:
        return endpoint.address_remedy
    if refusal.status in (401, 403) or "API key" in refusal.message:
        return endpoint.access_remedy
    if "support tools" in refusal.message or "--jinja" in refusal.message:
        return "Set MODEL_TOOLS=false for a model that cannot call tools"
    if refusal.status is None:
        return "Check that it is running, its address and the network"
    if refusal.status == 429:
        return "Raise the quota, lower MAX_CONCURRENT_TASKS, or try again later"
    return "Try again later" if refusal.transient else None
