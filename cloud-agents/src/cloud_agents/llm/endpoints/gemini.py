"""Gemini, through the Gemini API or Vertex AI."""

import json
from typing import Any

import httpx
from google import genai
from google.adk.models.google_llm import Gemini
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.auth.exceptions import GoogleAuthError, TransportError
from google.genai import errors, types

from cloud_agents.google_auth import SIGN_IN, GoogleCredentialsError, google_credentials
from cloud_agents.llm.endpoints import Refusal, seconds
from cloud_agents.llm.model import ModelError
from cloud_agents.llm.providers import Provider, vertex_location
from cloud_agents.settings.groups import ModelSettings


class Google:
    """The credentials and connections that a model and its fallback share. Building it blocks."""

    def __init__(self, provider: Provider, settings: ModelSettings) -> None:
        self.provider = provider
        vertex = provider is Provider.VERTEX
        key = settings.google_api_key or settings.gemini_api_key
        self.project: str | None = None
        self._arguments: dict[str, Any] = {"enterprise": vertex}
        if key and not (vertex and settings.google_cloud_project):
            self._arguments["api_key"] = key.get_secret_value()
        else:
            try:
                credentials, self.project = google_credentials(settings)
            except GoogleCredentialsError as error:
                raise ModelError(str(error)) from error
            if not self.project:
                raise ModelError("The Google credentials name no project: set GOOGLE_CLOUD_PROJECT")
            self._arguments |= {"credentials": credentials, "project": self.project}
        # Left alone, each client would load the certificates three times.
        tls = httpx.create_ssl_context()
        self._arguments["http_options"] = types.HttpOptions(
            base_url=settings.google_vertex_base_url if vertex else settings.google_gemini_base_url,
            client_args={"verify": tls},
            async_client_args={"ssl": tls},
            # Given, or the library would use aiohttp, with other errors, where that is installed.
            httpx_async_client=httpx.AsyncClient(verify=tls, timeout=None),
        )

    def client(self, location: str | None) -> genai.Client:
        return genai.Client(location=location, **self._arguments)


class GeminiEndpoint:
    def __init__(self, model: str, google: Google, settings: ModelSettings) -> None:
        self.model = model
        self._max_output_tokens = settings.model_max_output_tokens
        if google.project:
            location = vertex_location(model, settings)
            self.place = f"{google.provider} in {location}"
            self.access_remedy = (
                f"Enable aiplatform.googleapis.com in {google.project}, and give the account"
                " roles/aiplatform.user"
            )
            self.address_remedy = (
                "Check MODEL_NAME, or set MODEL_LOCATION to where it is served (global, us or eu)"
            )
        else:
            location = None
            self.place = str(google.provider)
            self.access_remedy = "Check GOOGLE_API_KEY"
            self.address_remedy = "Check MODEL_NAME"
        self._llm = Gemini(model=model, client=google.client(location))

    async def generate(self, request: LlmRequest) -> LlmResponse:
        request.model = self.model
        request.config.max_output_tokens = self._max_output_tokens
        request.config.automatic_function_calling = types.AutomaticFunctionCallingConfig(
            disable=True
        )
        try:
            [response] = [each async for each in self._llm.generate_content_async(request)]
        except errors.APIError as error:
            raise Refusal(error.code, error.message or str(error), _wait(error)) from error
        except (httpx.RequestError, TransportError) as error:
            raise Refusal(None, str(error) or type(error).__name__) from error
        except (json.JSONDecodeError, errors.UnknownApiResponseError) as error:
            raise Refusal(None, "what answered is not Gemini: its reply is not JSON") from error
        except GoogleAuthError as error:
            raise ModelError(f"Google refused the credentials: {error}. {SIGN_IN}") from error
        return response


def _wait(error: errors.APIError) -> float:
    match error.details:
        case {"error": {"details": [*details]}}:
            for detail in details:
                if "retryDelay" in detail:
                    return seconds(detail["retryDelay"])
    return seconds(error.response.headers.get("Retry-After"))
