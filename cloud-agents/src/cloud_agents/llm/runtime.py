"""What all chats share. Importing and building it are slow, so both happen off the event loop."""

import logging
import os
from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.util.re import parse_env_headers

from cloud_agents.errors import AgentError
from cloud_agents.lazy import require
from cloud_agents.llm.chat import AdkChat
from cloud_agents.llm.endpoints import Endpoint, GeminiEndpoint, GoogleClients, ScriptEndpoint
from cloud_agents.llm.gateway import Gateway
from cloud_agents.llm.model import Chat, Conversation, Tool
from cloud_agents.llm.prices import Prices
from cloud_agents.llm.providers import DEFAULT_MODEL, Provider, load_script
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.skill import TaskContext

log = logging.getLogger(__name__)


class Runtime:
    def __init__(self, provider: Provider, settings: ModelSettings) -> None:
        require("cloud_agents.llm.warmup")
        _export_traces(settings)
        self._settings = settings
        self._gateway = Gateway(
            *_endpoints(provider, settings), Prices(provider, settings), settings
        )

    def chat(
        self,
        name: str,
        instruction: str,
        context: TaskContext,
        tools: Sequence[Tool],
        conversation: Conversation | None,
    ) -> Chat:
        return AdkChat(
            name, instruction, context, tools, conversation, self._gateway, self._settings
        )


def _endpoints(provider: Provider, settings: ModelSettings) -> tuple[Endpoint, Endpoint | None]:
    """The model, and its fallback."""
    name = settings.model_name or DEFAULT_MODEL
    if provider is Provider.SCRIPT:
        return ScriptEndpoint(load_script(settings)), None
    if provider is Provider.OPENAI:
        require("openai", extra="openai")
        require("cloud_agents.llm.openai_endpoint")
        from cloud_agents.llm.openai_endpoint import OpenAIEndpoint

        return OpenAIEndpoint(name, settings), None
    google = GoogleClients(provider, settings)
    primary = GeminiEndpoint(name, google, settings)
    if settings.model_name or settings.fallback_model_name == name:
        return primary, None
    return primary, GeminiEndpoint(settings.fallback_model_name, google, settings)


def _export_traces(settings: ModelSettings) -> None:
    """Export ADK's spans, if the settings name a collector. `AdkChat` keeps content out of them.

    ADK's `maybe_set_otel_providers` is not used. It reads only the environment, not a settings
    file. Given an exporter, it adds a second from OTEL_EXPORTER_OTLP_ENDPOINT, and it exports
    metrics and logs there too, whatever OTEL_METRICS_EXPORTER and OTEL_LOGS_EXPORTER say.
    """
    endpoint = settings.otel_exporter_otlp_traces_endpoint
    if not endpoint and (collector := settings.otel_exporter_otlp_endpoint):
        endpoint = f"{collector.rstrip('/')}/v1/traces"
    if not endpoint or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return
    # A host such as Agent Engine or `adk web` may have set up its own export.
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return
    try:
        require("opentelemetry.exporter.otlp.proto.http.trace_exporter", extra="otel")
    except AgentError as error:
        log.warning("No traces are exported, since %s", error)
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    secret = settings.otel_exporter_otlp_headers
    headers = parse_env_headers(secret.get_secret_value(), liberal=True) if secret else None
    provider = TracerProvider(
        resource=Resource.create({SERVICE_NAME: settings.otel_service_name or "cloud-agents"})
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, headers=headers)))
    trace.set_tracer_provider(provider)
