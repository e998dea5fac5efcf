"""Importing this module runs one scripted chat, and so finishes importing ADK.

ADK imports many of its modules, and builds its schemas, only when an agent first runs. That would
block the event loop for most of a second.
"""

import asyncio

from opentelemetry import trace

from cloud_agents.llm.chat import AdkChat
from cloud_agents.llm.endpoints import ScriptEndpoint
from cloud_agents.llm.gateway import Gateway
from cloud_agents.llm.prices import Prices
from cloud_agents.llm.providers import Provider, ScriptedChat, ScriptedReply
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.skill import TaskContext


async def _noop() -> str:
    return ""


async def _warm_up() -> None:
    settings = ModelSettings.model_construct()  # the defaults, whatever the environment says
    script = [ScriptedChat(replies=[ScriptedReply(tool="_noop"), ScriptedReply(text="Ready.")])]
    gateway = Gateway(ScriptEndpoint(script), None, Prices(Provider.SCRIPT, settings), settings)
    unsampled = trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=False))
    with trace.use_span(unsampled):
        chat = AdkChat("warmup", "", TaskContext("", ""), [_noop], None, gateway, settings)
        await chat.say("Go.")


asyncio.run(_warm_up())
