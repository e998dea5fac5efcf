"""A2A 0.3's four non-streaming methods, in a form that Revka's older dialect reads too.

Revka shares these method names with standard 0.3 clients, and a `tasks/get` does not say which of
them sent it, so one reply has to suit both. The SDK's own 0.3 route would refuse Revka's messages,
drop the `type` of parts and turn 57 into 57.0.
"""

from typing import Any

from a2a.utils.errors import PushNotificationNotSupportedError
from pydantic import NonNegativeInt

from cloud_agents.server.bodies import Body, Json, OptionalId, read
from cloud_agents.server.call import Call
from cloud_agents.server.protocols.a2a import Message, submit_message, task_view
from cloud_agents.server.protocols.rest import ListParams
from cloud_agents.server.service import TaskService
from cloud_agents.server.truncate import short_scalars
from cloud_agents.tasks.task import State, Task

_DIALECT = "revka"


class Configuration(Body):
    blocking: bool | None = None
    history_length: NonNegativeInt | None = None
    push_notification_config: Any = None


class SendParams(Body):
    id: OptionalId = None
    context_id: OptionalId = None
    message: Message
    configuration: Configuration | None = None


class TaskParams(Body):
    id: str
    history_length: NonNegativeInt | None = None


async def send(service: TaskService, call: Call, params: object) -> Json:
    request = read(SendParams, params)
    message, configuration = request.message, request.configuration or Configuration()
    if configuration.push_notification_config:
        raise PushNotificationNotSupportedError
    message.context_id = message.context_id or request.context_id
    from_revka = message.message_id is None  # standard clients always send one
    if from_revka and call.protocol == "jsonrpc":
        call.protocol = "revka"
        # Revka would treat a 403 as a network failure, and show no reason.
        call.forbidden_status = 200
    task = await submit_message(
        service, call, message, request.id, {"dialect": _DIALECT} if from_revka else None
    )
    if configuration.blocking:
        task = await service.settle(call, task)
    return _view(service, task, configuration.history_length)


async def get(service: TaskService, call: Call, params: object) -> Json:
    request = read(TaskParams, params)
    return _view(service, await service.get(call, request.id), request.history_length)


async def cancel(service: TaskService, call: Call, params: object) -> Json:
    return _view(service, await service.cancel(call, read(TaskParams, params).id))


async def list_tasks(service: TaskService, call: Call, params: object) -> Json:
    page = await service.list(call, read(ListParams, params).query())
    return {"tasks": [_view(service, task) for task in page.tasks]}


def _view(service: TaskService, task: Task, history_length: int | None = None) -> Json:
    view = task_view(service.agent.id, task)
    if history_length is not None:
        view["history"] = view["history"][-history_length:] if history_length else []
    if task.state in (State.FAILED, State.CANCELED):
        # Revka stores this in a string field, and fails on an object.
        view["status"].pop("message", None)
    if task.result and task.origin.get("dialect") == _DIALECT:
        # Its workflows read only top-level keys.
        for name, value in short_scalars(task.result).items():
            if name != "error":
                view.setdefault(name, value)
    return view
