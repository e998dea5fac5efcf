"""The JSON-RPC endpoint: answers the methods implemented here, and passes others to the SDK."""

import json
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from a2a.utils.errors import (
    JSON_RPC_ERROR_CODE_MAP,
    A2AError,
    InvalidRequestError,
    MethodNotFoundError,
)
from fastapi import Request, Response

from cloud_agents.server.bodies import Json, read_json
from cloud_agents.server.call import Call, call_of
from cloud_agents.server.protocols import history, rest, revka
from cloud_agents.server.service import TaskService

DOCUMENTED_PATH = "/a2a/jsonrpc"
RPC_PATHS = ("/", "/a2a", DOCUMENTED_PATH)
SERVER_ERROR = -32000

Method = Callable[[TaskService, Call, object], Awaitable[Json]]
RouteHandler = Callable[[Request], Awaitable[Response]]


READING_METHODS: Mapping[str, Method] = {
    "tasks/get": revka.get,
    "tasks/list": revka.list_tasks,
    "task.status": rest.status,
    "task.list": history.list_tasks,
    "task.events": history.events,
    "task.costs": history.costs,
}


def native_methods(service: TaskService) -> dict[str, Method]:
    return {
        "message/send": revka.send,
        "tasks/cancel": revka.cancel,
        "task.create": rest.create,
        "task.cancel": rest.cancel,
        **READING_METHODS,
        **{skill.id: partial(rest.run, skill_id=skill.id) for skill in service.agent.skills},
    }


def jsonrpc_endpoint(
    service: TaskService, methods: Mapping[str, Method], sdk_endpoint: RouteHandler | None = None
) -> RouteHandler:
    async def json_rpc(request: Request) -> Response:
        """JSON-RPC 2.0: A2A 1.0 and 0.3, `task.*`, and a skill's id as a synchronous call."""
        call = call_of(request.scope)
        try:
            with service.handling(call):
                params = _read_envelope(call, read_json(await request.body()))
                method = methods.get(call.method)
                if method and _version_matches(call.method, request):
                    return _reply(call, result=await method(service, call, params))
                if sdk_endpoint is None:
                    raise MethodNotFoundError(f"This server has only {', '.join(methods)}")
        except A2AError as error:
            code = JSON_RPC_ERROR_CODE_MAP.get(type(error), SERVER_ERROR)
            data = {"data": error.data} if error.data else {}
            return _reply(call, error={"code": code, "message": error.message, **data})
        call.outcome = "error: refused by the protocol"  # until the SDK reaches the service
        return await sdk_endpoint(request)

    return json_rpc


def _read_envelope(call: Call, body: Any) -> object:
    if not isinstance(body, dict):
        raise InvalidRequestError("Send one JSON-RPC request object: batches are not supported")
    if type(body.get("id")) not in (str, int, type(None)):
        raise InvalidRequestError("`id` must be a string or an integer")
    call.request_id = body.get("id")
    if body.get("jsonrpc") != "2.0" or not isinstance(body.get("method"), str):
        raise InvalidRequestError('A request needs `"jsonrpc": "2.0"` and a `method`')
    call.method = body["method"]
    return {} if body.get("params") is None else body["params"]


def _version_matches(method: str, request: Request) -> bool:
    """The SDK reports the error for a 0.3 method that is called under another version."""
    return "/" not in method or (request.headers.get("a2a-version") or "0.3").startswith("0.")


def _reply(call: Call, **outcome: Json) -> Response:
    body = json.dumps({"jsonrpc": "2.0", "id": call.request_id, **outcome}, separators=(",", ":"))
    return Response(body, media_type="application/json")


def request_schema(service: TaskService) -> Json:
    return {
        "type": "object",
        "required": ["jsonrpc", "method"],
        "properties": {
            "jsonrpc": {"const": "2.0"},
            "id": {"type": ["string", "integer"]},
            "method": {"type": "string", "examples": list(native_methods(service))},
            "params": {"type": "object"},
        },
        "examples": [{"jsonrpc": "2.0", "id": 1, "method": "tasks/list", "params": {}}],
    }
