"""Exports ADK's spans by OTLP over HTTP. `AdkChat` sees to it that they hold no content."""

import logging
import os

from opentelemetry import trace

from cloud_agents.errors import AgentError
from cloud_agents.lazy import require
from cloud_agents.settings.groups import ModelSettings

log = logging.getLogger(__name__)


def export_traces(settings: ModelSettings) -> None:
    """Start exporting, if the settings name a collector. What is left is flushed at exit."""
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
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.util.re import parse_env_headers

    given = settings.otel_exporter_otlp_headers
    headers = parse_env_headers(given.get_secret_value(), liberal=True) if given else None
    provider = TracerProvider(
        resource=Resource.create({SERVICE_NAME: settings.otel_service_name or "cloud-agents"})
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, headers=headers)))
    trace.set_tracer_provider(provider)
