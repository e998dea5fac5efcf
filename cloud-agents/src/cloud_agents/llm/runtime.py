"""What all chats share. Importing and building it are slow, so both happen off the event loop."""

from collections.abc import Sequence

from cloud_agents.lazy import require
from cloud_agents.llm.chat import AdkChat
from cloud_agents.llm.endpoints import Endpoint
from cloud_agents.llm.endpoints.gemini import GeminiEndpoint, Google
from cloud_agents.llm.endpoints.replay import Replay
from cloud_agents.llm.gateway import Gateway
from cloud_agents.llm.model import Chat, Tool
from cloud_agents.llm.providers import DEFAULT_MODEL, Provider
from cloud_agents.llm.script import load_script
from cloud_agents.llm.traces import export_traces
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.skill import TaskContext


class Runtime:
    def __init__(self, provider: Provider, settings: ModelSettings) -> None:
        require("cloud_agents.llm.rehearsal")
        export_traces(settings)
        self._settings = settings
        self._gateway = Gateway(*_endpoints(provider, settings), settings)

    def chat(
        self, name: str, instruction: str, context: TaskContext, tools: Sequence[Tool]
    ) -> Chat:
        return AdkChat(name, instruction, context, tools, self._gateway, self._settings)


def _endpoints(provider: Provider, settings: ModelSettings) -> tuple[Endpoint, Endpoint | None]:
    """The model, and its fallback."""
    name = settings.model_name or DEFAULT_MODEL
    if provider is Provider.SCRIPT:
        return Replay(load_script(settings)), None
    if provider is Provider.OPENAI:
        require("openai", extra="openai")
        require("cloud_agents.llm.endpoints.compatible")
        from cloud_agents.llm.endpoints.compatible import CompatibleEndpoint

        return CompatibleEndpoint(name, settings), None
    google = Google(provider, settings)
    first = GeminiEndpoint(name, google, settings)
    if settings.model_name or settings.fallback_model_name == name:
        return first, None
    return first, GeminiEndpoint(settings.fallback_model_name, google, settings)
