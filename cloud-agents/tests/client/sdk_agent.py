"""An agent that is not ours: a2a-sdk's default request handler. It echoes, slowly."""

import asyncio
import threading
from contextlib import contextmanager

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part
from starlette.applications import Starlette

from cloud_agents.server.app import listen
from servers import until


class Echo(AgentExecutor):
    def __init__(self, release):
        self.release = release

    async def execute(self, context, events):
        text = context.get_user_input()
        if text == "Hello":
            return await events.enqueue_event(new_text_message("Hi"))
        if not context.current_task:
            await events.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(events, context.task_id, context.context_id)
        if text == "Ask me":
            return await task.requires_input(task.new_agent_message([Part(text="What?")]))
        await task.start_work(task.new_agent_message([Part(text="Thinking")]))
        while text == "Never" or not self.release.is_set():
            await asyncio.sleep(0.01)
        await task.add_artifact([Part(text=text)])
        return await task.complete()

    async def cancel(self, context, events):
        await TaskUpdater(events, context.task_id, context.context_id).cancel()


@contextmanager
def sdk_agent(binding, version, release, *, streaming):
    """Its URL. It offers the one interface, away from the root."""
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        interface = AgentInterface(
            url=f"{url}/echo", protocol_binding=binding, protocol_version=version
        )
        card = AgentCard(
            name="Echo",
            supported_interfaces=[interface],
            capabilities=AgentCapabilities(streaming=streaming),
        )
        handler = DefaultRequestHandler(Echo(release), InMemoryTaskStore(), card)
        old = {"enable_v0_3_compat": version == "0.3"}
        routes = (
            create_jsonrpc_routes(handler, "/echo", **old)
            if binding == "JSONRPC"
            else create_rest_routes(handler, path_prefix="/echo", **old)
        )
        app = Starlette(routes=[*create_agent_card_routes(card), *routes])
        config = uvicorn.Config(app, ws="none", log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(30)
