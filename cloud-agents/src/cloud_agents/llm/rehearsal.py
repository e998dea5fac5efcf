"""Importing this module runs one scripted chat, and so finishes importing ADK.

ADK imports half of itself, and builds its schemas, only when an agent first runs. That would hold
up the event loop for a good part of a second.
"""

import asyncio

from opentelemetry import trace

from cloud_agents.llm.chat import AdkChat
from cloud_agents.llm.endpoints.replay import Replay
from cloud_agents.llm.gateway import Gateway
from cloud_agents.llm.script import ScriptedChat, ScriptedReply
from cloud_agents.settings.groups import ModelSettings
from cloud_agents.tasks.skill import TaskContext


async def _cue() -> str:
    return ""


async def _rehearse() -> None:
    settings = ModelSettings.model_construct()  # the defaults, whatever the environment says
    script = [ScriptedChat(replies=[ScriptedReply(tool="_cue"), ScriptedReply(text="Ready.")])]
    gateway = Gateway(Replay(script), None, settings)
    unsampled = trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=False))
    with trace.use_span(unsampled):
        await AdkChat("rehearsal", "", TaskContext("", ""), [_cue], gateway, settings).say("Go.")


asyncio.run(_rehearse())
