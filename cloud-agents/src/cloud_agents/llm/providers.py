"""The provider that the settings choose, its Vertex AI location, and the MODEL_SCRIPT file.

Importing this does not import ADK.
"""

import re
from enum import StrEnum
from typing import Self

from pydantic import BaseModel, Field, JsonValue, TypeAdapter, ValidationError, model_validator

from cloud_agents.llm.messages import describe_errors
from cloud_agents.llm.model import ModelError
from cloud_agents.settings.groups import ModelSettings

DEFAULT_MODEL = "gemini-2.5-pro"

_MULTI_REGION_ONLY = re.compile(r"gemini-([3-9]|\d\d)\b")
# London and Zurich, which the `eu` multi-region does not cover.
_OUTSIDE_THE_EU = ("europe-west2", "europe-west6")


class Provider(StrEnum):
    SCRIPT = "a script"
    OPENAI = "an OpenAI-compatible server"
    VERTEX = "Vertex AI"
    GEMINI_API = "the Gemini API"


def provider_of(settings: ModelSettings) -> Provider:
    """Raises `ModelError`, naming the variables to set, if no provider is configured."""
    if settings.model_script:
        return Provider.SCRIPT
    if settings.openai_base_url:
        if not settings.model_name:
            raise ModelError(
                "OPENAI_BASE_URL is set: set MODEL_NAME too, to a model that it serves"
            )
        return Provider.OPENAI
    enterprise = settings.google_genai_use_enterprise
    if settings.google_genai_use_vertexai if enterprise is None else enterprise:
        return Provider.VERTEX
    if settings.google_api_key or settings.gemini_api_key:
        return Provider.GEMINI_API
    raise ModelError(
        "No model is configured. Set GOOGLE_API_KEY for the Gemini API; or"
        " GOOGLE_GENAI_USE_VERTEXAI=true, GOOGLE_CLOUD_PROJECT and GOOGLE_CLOUD_LOCATION for"
        " Vertex AI; or OPENAI_BASE_URL and MODEL_NAME for an OpenAI-compatible server"
    )


def vertex_location(model: str, settings: ModelSettings) -> str:
    """Gemini 3 and later are served from multi-regions. Use the one that contains the region."""
    if settings.model_location:
        return settings.model_location
    region = settings.google_cloud_location or "global"
    if _MULTI_REGION_ONLY.search(model):
        if region.startswith("us-"):
            return "us"
        if region.startswith("europe-") and region not in _OUTSIDE_THE_EU:
            return "eu"
    return region


class ScriptedReply(BaseModel, extra="forbid"):
    tool: str | None = None
    args: dict[str, JsonValue] = {}
    text: str | None = None
    value: JsonValue = Field(None, alias="json")

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if sum(part is not None for part in (self.tool, self.text, self.value)) != 1:
            raise ValueError("a reply has exactly one of `tool`, `text` and `json`")
        return self


class ScriptedChat(BaseModel, extra="forbid"):
    when: str = ""
    replies: list[ScriptedReply]


def load_script(settings: ModelSettings) -> list[ScriptedChat]:
    path = settings.model_script
    assert path
    try:
        return TypeAdapter(list[ScriptedChat]).validate_json(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ModelError(f"MODEL_SCRIPT {path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"MODEL_SCRIPT {path} is not UTF-8: save it as UTF-8") from error
    except ValidationError as error:
        raise ModelError(
            f"MODEL_SCRIPT {path} is not a script: {describe_errors(error)}"
        ) from error
