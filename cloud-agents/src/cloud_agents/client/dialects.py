"""Task calls in two dialects: through the SDK, and in the JSON-RPC of A2A 0.3 and Revka."""

import json
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, Self
from uuid import uuid4

import httpx
from a2a.client import ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
)
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict, ParseError
from pydantic import BaseModel

from cloud_agents.client.connection import RemoteError, UnknownMethod, transport_errors, unreachable
from cloud_agents.json_hooks import whole_if_possible
from cloud_agents.tasks.engine import OnStep

_IN_PROGRESS = ("submitted", "working")
_MAX_PAGE_SIZE = 100


class RemoteTask(BaseModel):
    id: str
    """Empty where the agent answered with a message and made no task."""
    context_id: str
    state: str
    message: str
    """The step that the task is at, or what it asks for."""
    text: str
    """The artifacts' text."""
    data: dict[str, Any] | None
    """The artifacts' data part, else their text if that is a JSON object."""
    metadata: dict[str, Any] = {}
    """From our agents: `skill_id`, `repository`, `number`, `title`, `created_at`, `cost_usd`."""

    @property
    def settled(self) -> bool:
        return self.state not in _IN_PROGRESS

    @classmethod
    def read(cls, reply: Any) -> Self:
        """From a task or a message, as JSON of A2A 1.0, 0.3 or Revka's dialect."""
        try:
            if "parts" in reply:
                reply = {**reply, "id": "", "status": {"state": "completed"}, "artifacts": [reply]}
            status = reply["status"]
            # Protocol buffers leave an empty list out.
            parts = [p for each in reply.get("artifacts") or () for p in each.get("parts", ())]
            text = status.get("message") or ""
            return cls(
                id=reply["id"],
                context_id=reply.get("contextId") or "",
                state=status["state"].removeprefix("TASK_STATE_").lower().replace("_", "-"),
                message=text if isinstance(text, str) else _text(text.get("parts", ())),
                text=_text(parts),
                data=_data(parts),
                metadata=_with_whole_numbers(reply.get("metadata") or {}),
            )
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise RemoteError(f"the agent's reply is not a task: {str(reply)[:200]}") from error


def _text(parts: list[dict[str, Any]]) -> str:
    return "\n".join(part["text"] for part in parts if "text" in part)


def _with_whole_numbers(value: object) -> Any:
    return json.loads(json.dumps(value), parse_float=whole_if_possible)


def _data(parts: list[dict[str, Any]]) -> dict[str, Any] | None:
    data = next((part["data"] for part in parts if isinstance(part.get("data"), dict)), None)
    text = _text(parts) if data is None else json.dumps(data)
    try:
        value = json.loads(text, parse_float=whole_if_possible)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


@dataclass(frozen=True, kw_only=True)
class OutgoingMessage:
    text: str
    skill_id: str | None = None
    task_id: str | None = None
    """Answers a task that is `input-required`."""
    context_id: str | None = None
    new_task_id: str | None = None
    """Sends it as Revka does: the task gets this id, and asks no question. Only in 0.3."""


class Dialect(Protocol):
    async def send(self, message: OutgoingMessage) -> RemoteTask: ...

    async def get(self, task_id: str) -> RemoteTask: ...

    async def cancel(self, task_id: str) -> RemoteTask: ...

    async def recent(self, limit: int, context_id: str | None) -> list[RemoteTask]: ...


class SdkDialect:
    def __init__(self, http: httpx.AsyncClient, card: AgentCard) -> None:
        def client(*, streaming: bool) -> Any:
            config = ClientConfig(
                httpx_client=http,
                streaming=streaming,
                polling=True,
                supported_protocol_bindings=["JSONRPC", "HTTP+JSON"],
            )
            return ClientFactory(config).create(card)

        try:
            self._calls, self._streams = client(streaming=False), client(streaming=True)
        except ValueError as error:
            raise RemoteError("the agent offers neither JSON-RPC nor HTTP+JSON") from error
        self._can_stream = card.capabilities.streaming

    async def send(self, message: OutgoingMessage) -> RemoteTask:
        request = SendMessageRequest(
            message=Message(
                message_id=str(uuid4()),
                role=Role.ROLE_USER,
                parts=[Part(text=message.text)],
                task_id=message.task_id,
                context_id=message.context_id,
            ),
            metadata={"skill_id": message.skill_id} if message.skill_id else None,
        )
        with _sdk_errors():
            [reply] = [event async for event in self._calls.send_message(request)]
        return _read(reply.task if reply.HasField("task") else reply.message)

    async def get(self, task_id: str) -> RemoteTask:
        with _sdk_errors():
            return _read(await self._calls.get_task(GetTaskRequest(id=task_id)))

    async def cancel(self, task_id: str) -> RemoteTask:
        with _sdk_errors():
            return _read(await self._calls.cancel_task(CancelTaskRequest(id=task_id)))

    async def recent(self, limit: int, context_id: str | None) -> list[RemoteTask]:
        tasks: list[RemoteTask] = []
        request = ListTasksRequest(context_id=context_id, page_size=min(limit, _MAX_PAGE_SIZE))
        while len(tasks) < limit:
            with _sdk_errors():
                page = await self._calls.list_tasks(request)
            tasks += map(_read, page.tasks)
            if not (page.tasks and page.next_page_token):
                break
            request.page_token = page.next_page_token
        return tasks[:limit]

    async def follow(self, task_id: str, on_step: OnStep) -> None:
        """Pass on live progress, for as long as the agent streams it."""
        if not self._can_stream:
            return
        request = SubscribeToTaskRequest(id=task_id)
        with _sdk_errors():
            async with aclosing(self._streams.subscribe(request)) as events:
                async for event in events:
                    update = event.task if event.HasField("task") else event.status_update
                    if not update.HasField("status"):
                        continue
                    task = RemoteTask.read({"id": task_id, "status": MessageToDict(update.status)})
                    if task.settled:
                        return
                    await on_step(task.message)


def _read(message: Any) -> RemoteTask:
    return RemoteTask.read(MessageToDict(message))


@contextmanager
def _sdk_errors() -> Iterator[None]:
    try:
        yield
    except A2AClientError as error:
        if isinstance(cause := error.__cause__, httpx.TransportError):
            raise unreachable(cause.request.url, cause) from error
        raise RemoteError(str(error)) from error
    except (A2AError, ParseError, NotImplementedError) as error:
        raise RemoteError(str(error)) from error


@dataclass(frozen=True)
class LegacyDialect:
    http: httpx.AsyncClient
    url: httpx.URL

    async def send(self, message: OutgoingMessage) -> RemoteTask:
        context = {"contextId": message.context_id} if message.context_id else {}
        params = {
            "message": {
                "kind": "message",
                **({} if message.new_task_id else {"messageId": str(uuid4())}),
                "role": "user",
                "parts": [{"kind": "text", "type": "text", "text": message.text}],
                **({"taskId": message.task_id} if message.task_id else {}),
                **context,
            },
            **({"id": message.new_task_id} if message.new_task_id else {}),
            "configuration": {"blocking": False},
            "metadata": {"skill_id": message.skill_id} if message.skill_id else {},
            **context,
        }
        return RemoteTask.read(await self.call("message/send", params))

    async def get(self, task_id: str) -> RemoteTask:
        return RemoteTask.read(await self.call("tasks/get", {"id": task_id}))

    async def cancel(self, task_id: str) -> RemoteTask:
        return RemoteTask.read(await self.call("tasks/cancel", {"id": task_id}))

    async def recent(self, limit: int, context_id: str | None) -> list[RemoteTask]:
        context = {"contextId": context_id} if context_id else {}
        listing = await self.call("tasks/list", {"limit": limit, **context})
        return [RemoteTask.read(task) for task in listing.get("tasks", ())]

    async def call(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        call = {"jsonrpc": "2.0", "id": str(uuid4()), "method": method, "params": params}
        with transport_errors(self.url):
            # The SDK gives the client that it shares with us a newer default.
            response = await self.http.post(self.url, json=call, headers={"A2A-Version": "0.3"})
        try:
            reply = response.json()
        except ValueError:
            reply = None
        match reply:
            case {"error": {"code": -32601, "message": message}}:
                raise UnknownMethod(f"{method}: {message}")
            case {"error": {"message": message}}:
                raise RemoteError(f"{method}: {message}")
            case {"result": dict(result)}:
                return result
        raise RemoteError(f"{self.url} answered {method} with {response.status_code}, no JSON-RPC")
