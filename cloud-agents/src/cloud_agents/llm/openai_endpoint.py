"""Any server with OpenAI's chat completions API. Needs the `openai` extra."""

import json
import uuid
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

import openai
from google.adk.integrations.openai import OpenAILlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic import ValidationError

from cloud_agents.llm.endpoints import ProviderError, parse_wait
from cloud_agents.settings.groups import ModelSettings

_answered_by: ContextVar[str | None] = ContextVar("answered_by", default=None)


async def _note_model(response: Any) -> None:
    """`OpenAILlm` does not pass on the reply's `model`."""
    _answered_by.set(None)
    with suppress(ValueError, KeyError, TypeError):
        _answered_by.set(str(json.loads(await response.aread())["model"]))


class OpenAIEndpoint:
    access_remedy = "Check OPENAI_API_KEY"
    address_remedy = "Check MODEL_NAME, and OPENAI_BASE_URL, which usually ends in /v1"

    def __init__(self, model: str, settings: ModelSettings) -> None:
        self.model = model
        self.location = urlsplit(settings.openai_base_url or "").netloc.rpartition("@")[2]
        key = settings.openai_api_key
        client = openai.AsyncOpenAI(
            base_url=settings.openai_base_url,
            api_key=key.get_secret_value() if key else "none",  # the client requires one
            max_retries=0,  # see `Gateway._with_retries`
            timeout=None,
            # The default client, when garbage-collected, closes itself on any running loop.
            http_client=openai.DefaultAsyncHttpxClient(event_hooks={"response": [_note_model]}),
        )
        _ = client.chat.completions  # a slow import, so it is done here, off the event loop
        self._llm = OpenAILlm(
            model=model, client=client, max_tokens=settings.model_max_output_tokens or 8192
        )

    async def generate(self, request: LlmRequest) -> LlmResponse:
        # `OpenAILlm` reads only this one of the two fields that can hold a schema.
        request.config.response_schema = request.config.response_json_schema
        try:
            [response] = [each async for each in self._llm.generate_content_async(request)]
        except openai.APIStatusError as error:
            message = error.body.get("message") if isinstance(error.body, dict) else None
            wait = parse_wait(error.response.headers.get("Retry-After"))
            spent = error.code == "insufficient_quota"
            raise ProviderError(
                error.status_code, str(message or error.message), wait, spent
            ) from error
        except openai.APIConnectionError as error:
            raise ProviderError(None, str(error.__cause__ or "") or error.message) from error
        except (AttributeError, json.JSONDecodeError) as error:
            # The client passes on any body with status 200, even a web page.
            raise ProviderError(None, "its reply is not a chat completion") from error
        except ValidationError:
            # The arguments of a call were JSON, but not an object.
            return LlmResponse(finish_reason=types.FinishReason.MALFORMED_FUNCTION_CALL)
        response.model_version = _answered_by.get()
        for call in response.get_function_calls():
            call.id = call.id or f"call_{uuid.uuid4().hex[:12]}"
        return response
