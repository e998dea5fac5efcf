"""The model that the settings choose. ADK is imported when the first message is sent."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from cloud_agents.forge.records import Image
from cloud_agents.lazy import require
from cloud_agents.llm.model import Answer, Chat, Conversation, Done, Model, Tool
from cloud_agents.llm.providers import Provider, load_script, provider_of
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.skill import TaskContext

if TYPE_CHECKING:
    from cloud_agents.llm.runtime import Runtime


def open_model(settings: ModelSettings) -> Model:
    return _LazyModel(settings)


class _LazyModel:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        # An HTTP client serves one event loop, and Agent Engine may run each query in its own.
        self._runtimes: dict[asyncio.AbstractEventLoop, asyncio.Future[Runtime]] = {}

    @property
    def supports_tools(self) -> bool:
        return self._settings.model_tools

    @property
    def supports_images(self) -> bool:
        chosen = self._settings.model_images
        return provider_of(self._settings) is not Provider.OPENAI if chosen is None else chosen

    async def check(self) -> None:
        if provider_of(self._settings) is Provider.SCRIPT:
            await asyncio.to_thread(load_script, self._settings)

    def chat(
        self,
        name: str,
        instruction: str,
        context: TaskContext,
        tools: Sequence[Tool] = (),
        conversation: Conversation | None = None,
    ) -> Chat:
        return _LazyChat(partial(self._open_chat, name, instruction, context, tools, conversation))

    async def _open_chat(
        self,
        name: str,
        instruction: str,
        context: TaskContext,
        tools: Sequence[Tool],
        conversation: Conversation | None,
    ) -> Chat:
        loop = asyncio.get_running_loop()
        starting = self._runtimes.get(loop)
        if starting is None or (starting.done() and starting.exception()):
            starting = loop.run_in_executor(None, self._load_runtime)
            live = {each: it for each, it in self._runtimes.copy().items() if not each.is_closed()}
            self._runtimes = live | {loop: starting}
        # Shielded, since other tasks wait for the same start when this one is cancelled.
        runtime = await asyncio.shield(starting)
        return runtime.chat(name, instruction, context, tools, conversation)

    def _load_runtime(self) -> "Runtime":
        provider = provider_of(self._settings)
        require("cloud_agents.llm.runtime")
        from cloud_agents.llm.runtime import Runtime

        return Runtime(provider, self._settings)


class _LazyChat:
    def __init__(self, open_chat: Callable[[], Awaitable[Chat]]) -> None:
        self._open_chat = open_chat
        self._chat: Chat | None = None

    async def say(self, message: str, images: Sequence[Image] = ()) -> str | Done:
        return await (await self._opened()).say(message, images)

    async def ask(self, message: str, answer: type[Answer]) -> Answer:
        return await (await self._opened()).ask(message, answer)

    async def _opened(self) -> Chat:
        self._chat = self._chat or await self._open_chat()
        return self._chat
