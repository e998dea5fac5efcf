"""Any server that speaks OpenAI's chat completions."""

import json
import uuid
from urllib.parse import urlsplit

import openai
from google.adk.integrations.openai import OpenAILlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types
from pydantic import ValidationError

from cloud_agents.llm.endpoints import Refusal, seconds
from cloud_agents.settings.groups import ModelSettings


class CompatibleEndpoint:
    access_remedy = "Check OPENAI_API_KEY"
    address_remedy = "Check MODEL_NAME, and OPENAI_BASE_URL, which usually ends in /v1"

    def __init__(self, model: str, settings: ModelSettings) -> None:
        self.model = model
        self.place = urlsplit(settings.openai_base_url or "").netloc.rpartition("@")[2]
        key = settings.openai_api_key
        client = openai.AsyncOpenAI(
            base_url=settings.openai_base_url,
            api_key=key.get_secret_value() if key else "none",  # the client insists on one
            max_retries=0,
            timeout=None,
            # The client's own would, when collected, close itself on whatever loop is running.
            http_client=openai.DefaultAsyncHttpxClient(),
        )
        _ = client.chat.completions  # imports much, and so is done here, off the event loop
        self._llm = OpenAILlm(
            model=model, client=client, max_tokens=settings.model_max_output_tokens or 8192
        )

    async def generate(self, request: LlmRequest) -> LlmResponse:
        # `OpenAILlm` reads only this one of the two fields that can hold a schema.
        request.config.response_schema = request.config.response_json_schema
        try:
            [response] = [each async for each in self._llm.generate_content_async(request)]
        except openai.APIStatusError as error:
            said = error.body.get("message") if isinstance(error.body, dict) else None
            wait = seconds(error.response.headers.get("Retry-After"))
            raise Refusal(error.status_code, str(said or error.message), wait) from error
        except openai.APIConnectionError as error:
            raise Refusal(None, str(error.__cause__ or "") or error.message) from error
        except (AttributeError, json.JSONDecodeError) as error:
            # The client hands on whatever came with status 200, a web page too.
            raise Refusal(None, "its reply is not a chat completion") from error
        except ValidationError:
            # The arguments of a call were JSON, but no object.
            return LlmResponse(finish_reason=types.FinishReason.MALFORMED_FUNCTION_CALL)
        for call in response.get_function_calls():
            call.id = call.id or f"call_{uuid.uuid4().hex[:12]}"
        return response
