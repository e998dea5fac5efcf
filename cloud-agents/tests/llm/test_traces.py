import os
import subprocess
import sys
from pathlib import Path

import pytest

from standins.loopback import Response, StandIn
from standins.model import API_KEY, call, fail, say

PROGRAM = """
import asyncio, contextlib, sys
from cloud_agents.llm.model import ModelError
from llm.chats import FakeTools, open_chat

async def main():
    fake = FakeTools(**{"PRIVATE-argument": "PRIVATE-result"})
    chat, _ = open_chat(fake.tools, "PRIVATE-instruction")
    assert await chat.say("PRIVATE-prompt") == "PRIVATE-reply"
    with contextlib.suppress(ModelError):
        await chat.say("PRIVATE-again")

asyncio.run(main())
"""


class Collector(StandIn):
    def __init__(self):
        self.requests = []

    def handle(self, request):
        self.requests.append(request)
        return Response()


@pytest.mark.slow
def test_traces_are_flushed_at_exit_and_hold_no_content(model):
    otlp = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
    model.script(
        call("read", path="PRIVATE-argument"),
        call("read", path="PRIVATE-missing"),
        say("PRIVATE-reply"),
        fail(400, "PRIVATE-error"),
    )
    with Collector() as collector:
        env = {
            "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{Path(__file__).parents[1]}",
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_EXPORTER_OTLP_HEADERS": "x-team=shop",
            "OTEL_BSP_SCHEDULE_DELAY": "600000",
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_AND_EVENT",
        }
        subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | env, check=True)

    [export] = collector.requests
    assert (export.path, export.headers["x-team"]) == ("/v1/traces", "shop")
    traces = str(otlp.ExportTraceServiceRequest.FromString(export.body))
    for wanted in ("execute_tool read", "gemini-2.5-pro", "gen_ai.usage.input_tokens", "task-1"):
        assert wanted in traces
    for unwanted in ("PRIVATE", API_KEY, "warmup"):
        assert unwanted not in traces
