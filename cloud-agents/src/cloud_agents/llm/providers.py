"""Which provider the settings name, and where Vertex AI runs a model."""

import re
from enum import StrEnum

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
    """Raises `ModelError`, naming the variables to set, where the settings name none."""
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
    """Gemini 3 and later are served by geography, not by region. Data never leaves it unasked."""
    if settings.model_location:
        return settings.model_location
    region = settings.google_cloud_location or "global"
    if _MULTI_REGION_ONLY.search(model):
        if region.startswith("us-"):
            return "us"
        if region.startswith("europe-") and region not in _OUTSIDE_THE_EU:
            return "eu"
    return region
