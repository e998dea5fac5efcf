"""One request to one model: Gemini or a script. A provider's failure is a `ProviderError`."""

import json
import re
from dataclasses import dataclass
from typing import Any, Protocol

import httpx
from google import genai
from google.adk.models.google_llm import Gemini
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.auth.exceptions import GoogleAuthError, TransportError
from google.genai import errors, types

from cloud_agents.google_auth import SIGN_IN, GoogleCredentialsError, google_credentials
from cloud_agents.llm.model import ModelError
from cloud_agents.llm.providers import Provider, ScriptedChat, ScriptedReply, vertex_location
from cloud_agents.settings.groups import ModelSettings

# No provider has a status of its own for these, so they are recognised by the message.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|input token count|(prompt|input) is too long", re.IGNORECASE
)
_THINKING_MODEL = re.compile(r"gemini-(2\.5|[3-9]|\d\d)[\d.]*-(pro|flash)(?!.*(lite|image))")
_DAILY_QUOTA = re.compile(r'"quota(Id|_limit)": "[\w-]*PerDay')
_WITHDRAWN = re.compile(r"no longer available|limit: 0\b")


@dataclass(eq=False)
class ProviderError(Exception):
    status: int | None
    """None if the provider could not be reached."""
    message: str
    retry_after: float = 0
    quota_spent: bool = False
    """A day's quota, or an account's credit, which no retry outlasts."""

    @property
    def overflow(self) -> bool:
        return self.status == 413 or (self.status != 429 and bool(_OVERFLOW.search(self.message)))

    @property
    def model_unavailable(self) -> bool:
        return self.status == 404 or bool(_WITHDRAWN.search(self.message))

    @property
    def transient(self) -> bool:
        if self.overflow or self.model_unavailable or self.quota_spent:
            return False
        return self.status in (None, 408, 429, 499, 500, 502, 503, 504, 529)


class Endpoint(Protocol):
    model: str
    location: str
    """Where the model runs, for messages."""
    address_remedy: str
    access_remedy: str

    async def generate(self, request: LlmRequest) -> LlmResponse: ...


def parse_wait(text: str | None) -> float:
    """The wait in a Retry-After header (`7`) or in Google's RetryInfo (`7.5s`), else 0."""
    wait = re.fullmatch(r"(\d+(?:\.\d+)?)s?", text or "")
    return float(wait[1]) if wait else 0


def token_counts(read: int, written: int) -> types.GenerateContentResponseUsageMetadata:
    """ADK logs a warning for every response that has no counts."""
    return types.GenerateContentResponseUsageMetadata(
        prompt_token_count=read, candidates_token_count=written, total_token_count=read + written
    )


class GoogleClients:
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
        # By default each client would load the certificates three times.
        tls = httpx.create_ssl_context()
        self._arguments["http_options"] = types.HttpOptions(
            base_url=settings.google_vertex_base_url if vertex else settings.google_gemini_base_url,
            client_args={"verify": tls},
            async_client_args={"ssl": tls},
            # Without this the library uses aiohttp, if installed, which raises other errors.
            httpx_async_client=httpx.AsyncClient(verify=tls, timeout=None),
        )

    def client(self, location: str | None) -> genai.Client:
        return genai.Client(location=location, **self._arguments)


class GeminiEndpoint:
    """Gemini, through the Gemini API or Vertex AI."""

    def __init__(self, model: str, google: GoogleClients, settings: ModelSettings) -> None:
        self.model = model
        self._max_output_tokens = settings.model_max_output_tokens
        if google.project:
            location = vertex_location(model, settings)
            self.location = f"{google.provider} in {location}"
            self.access_remedy = (
                f"Enable aiplatform.googleapis.com in {google.project}, and give the account"
                " roles/aiplatform.user"
            )
            self.address_remedy = (
                "Check MODEL_NAME, or set MODEL_LOCATION to where it is served (global, us or eu)"
            )
        else:
            location = None
            self.location = str(google.provider)
            self.access_remedy = "Check GOOGLE_API_KEY"
            self.address_remedy = "Check MODEL_NAME"
        self._llm = Gemini(model=model, client=google.client(location))

    async def generate(self, request: LlmRequest) -> LlmResponse:
        request.model = self.model
        request.config.max_output_tokens = self._max_output_tokens
        # Summaries of thoughts cost nothing more. A model that cannot think refuses the option.
        thinks = _THINKING_MODEL.search(self.model)
        request.config.thinking_config = (
            types.ThinkingConfig(include_thoughts=True) if thinks else None
        )
        request.config.automatic_function_calling = types.AutomaticFunctionCallingConfig(
            disable=True
        )
        try:
            [response] = [each async for each in self._llm.generate_content_async(request)]
        except errors.APIError as error:
            daily = error.code == 429 and bool(_DAILY_QUOTA.search(json.dumps(error.details)))
            raise ProviderError(
                error.code, error.message or str(error), _retry_after(error), daily
            ) from error
        except (httpx.RequestError, TransportError) as error:
            raise ProviderError(None, str(error) or type(error).__name__) from error
        except (json.JSONDecodeError, errors.UnknownApiResponseError) as error:
            raise ProviderError(
                None, "its reply is not JSON, so the address may not be Gemini's"
            ) from error
        except GoogleAuthError as error:
            raise ModelError(f"Google refused the credentials: {error}. {SIGN_IN}") from error
        return response


def _retry_after(error: errors.APIError) -> float:
    match error.details:
        case {"error": {"details": [*details]}}:
            for detail in details:
                if "retryDelay" in detail:
                    return parse_wait(detail["retryDelay"])
    return parse_wait(error.response.headers.get("Retry-After"))


class ScriptEndpoint:
    """Replays MODEL_SCRIPT in place of a model."""

    model = "none (replies replayed from a script)"
    location = "MODEL_SCRIPT"
    access_remedy = address_remedy = "Check MODEL_SCRIPT"

    def __init__(self, script: list[ScriptedChat]) -> None:
        self._script = script

    async def generate(self, request: LlmRequest) -> LlmResponse:
        first = "".join(part.text or "" for part in request.contents[0].parts or [])
        opening = f"{request.config.system_instruction}\n{first}"
        chat = next((chat for chat in self._script if chat.when in opening), None)
        if chat is None:
            raise ModelError("MODEL_SCRIPT has no entry whose `when` is in this task's prompt")
        turn = sum(content.role == "model" for content in request.contents)
        if turn >= len(chat.replies):
            raise ModelError(f"MODEL_SCRIPT has no reply {turn + 1} in its entry for {chat.when!r}")
        return LlmResponse(
            content=types.Content(role="model", parts=[_part(chat.replies[turn])]),
            finish_reason=types.FinishReason.STOP,
            usage_metadata=token_counts(0, 0),
        )


def _part(reply: ScriptedReply) -> types.Part:
    if reply.tool:
        return types.Part.from_function_call(name=reply.tool, args=reply.args)
    return types.Part(text=json.dumps(reply.value) if reply.text is None else reply.text)
