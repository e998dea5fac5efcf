"""Standard A2A: the handler behind the SDK's routes, incoming messages, and tasks as JSON.

The handler serves all of 1.0, and the streams of 0.3.
"""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn

from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as v03
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.server.routes import DefaultServerCallContextBuilder
from a2a.types import a2a_pb2 as pb
from a2a.utils import task as paging
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import (
    ContentTypeNotSupportedError,
    InvalidParamsError,
    JSONParseError,
    PushNotificationNotSupportedError,
    UnsupportedOperationError,
)
from google.protobuf.json_format import MessageToJson, SerializeToJsonError
from pydantic import AliasChoices, BaseModel, Field, field_validator
from starlette.requests import Request

from cloud_agents.server.bodies import Body, Id, Json, OptionalId, read, read_json
from cloud_agents.server.call import Call, call_of
from cloud_agents.server.service import TaskService
from cloud_agents.server.summary import summary
from cloud_agents.server.truncate import truncate
from cloud_agents.tasks.engine import TaskQuery
from cloud_agents.tasks.events import Event as TaskEvent
from cloud_agents.tasks.events import Step
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.task import State, Task

KEPT_MESSAGES = 10
# A megabyte of empty parts would block every other call for over a second.
MAX_PARTS = 1000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class CallContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["call"] = call_of(request.scope)
        return context


class A2AHandler(RequestHandler):
    def __init__(self, service: TaskService) -> None:
        self._service = service

    @validate_request_params
    async def on_message_send(
        self, params: pb.SendMessageRequest, context: ServerCallContext
    ) -> pb.Task:
        with self._service.handling(call := context.state["call"]):
            task = await self._submit(call, params)
            if not params.configuration.return_immediately:
                task = await self._service.settle(call, task)
            return self._task(task, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: pb.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with self._service.handling(call := context.state["call"]):
            task = await self._submit(call, params)
            yield self._task(task, params.configuration)
            async with aclosing(self._events_after(call, task)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: pb.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with self._service.handling(call := context.state["call"]):
            task = await self._service.get(call, params.id)
            if task.state.finished:
                raise UnsupportedOperationError(f"Task {task.id} is {task.state}: get it instead")
            yield self._task(task)
            async with aclosing(self._events_after(call, task)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_get_task(self, params: pb.GetTaskRequest, context: ServerCallContext) -> pb.Task:
        with self._service.handling(call := context.state["call"]):
            paging.validate_history_length(params)
            return self._task(await self._service.get(call, params.id), params)

    @validate_request_params
    async def on_cancel_task(
        self, params: pb.CancelTaskRequest, context: ServerCallContext
    ) -> pb.Task:
        with self._service.handling(call := context.state["call"]):
            return self._task(await self._service.cancel(call, params.id))

    async def on_list_tasks(
        self, params: pb.ListTasksRequest, context: ServerCallContext
    ) -> pb.ListTasksResponse:
        with self._service.handling(call := context.state["call"]):
            paging.validate_history_length(params)
            size = DEFAULT_LIST_TASKS_PAGE_SIZE
            if params.HasField("page_size"):
                paging.validate_page_size(size := params.page_size)
            states = {getattr(pb, f"TASK_STATE_{state.name}"): state for state in State}
            if params.status and params.status not in states:
                call.outcome = "listed 0 of 0"  # no task here is ever rejected or auth-required
                return pb.ListTasksResponse(page_size=size)
            page = await self._service.list(call, _query(params, size, states.get(params.status)))
            return pb.ListTasksResponse(
                tasks=[self._task(task, params) for task in page.tasks],
                next_page_token=_page_token(page.tasks[-1]) if page.more else "",
                page_size=size,
                total_size=page.total,
            )

    async def _push_not_supported(self, params: object, context: ServerCallContext) -> NoReturn:
        raise PushNotificationNotSupportedError

    on_create_task_push_notification_config = _push_not_supported
    on_get_task_push_notification_config = _push_not_supported
    on_list_task_push_notification_configs = _push_not_supported
    on_delete_task_push_notification_config = _push_not_supported

    async def on_get_extended_agent_card(
        self, params: object, context: ServerCallContext
    ) -> NoReturn:
        raise UnsupportedOperationError("There is no extended card: the public one is complete")

    async def _submit(self, call: Call, params: pb.SendMessageRequest) -> Task:
        paging.validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise PushNotificationNotSupportedError
        try:
            message = read_json(MessageToJson(params.message, indent=None))
        except (ValueError, SerializeToJsonError):
            raise InvalidParamsError("A number in the message is not finite") from None
        except JSONParseError as error:  # which the SDK's REST routes would answer with 500
            raise InvalidParamsError(error.message) from None
        return await submit_message(self._service, call, read(Message, message))

    async def _events_after(self, call: Call, seen: Task) -> AsyncGenerator[Event]:
        if seen.state.settled:
            return
        said_working = seen.state is State.WORKING
        after, steps = seen.event_count or seen.step_count, seen.step_count
        async with aclosing(self._service.follow(call, seen, after)) as stream:
            async for task in stream:
                if not isinstance(task, Task):
                    said_working, steps = True, steps + isinstance(task, Step)
                    yield _transcript_event(seen, task, steps)
                    continue
                if task.state.finished:
                    artifact = v03.Artifact.model_validate(
                        artifact_view(self._service.agent.id, task)
                    )
                    yield pb.TaskArtifactUpdateEvent(
                        task_id=task.id,
                        context_id=task.context_id,
                        artifact=conversions.to_core_artifact(artifact),
                        last_chunk=True,
                    )
                if task.state.settled or (task.state is State.WORKING and not said_working):
                    said_working = True
                    yield _status_event(task, status_view(task))

    def _task(self, task: Task, wanted: paging.HistoryLengthConfig | None = None) -> pb.Task:
        view = v03.Task.model_validate(task_view(self._service.agent.id, task))
        return paging.apply_history_length(conversions.to_core_task(view), wanted)


def _status_event(task: Task, status: Json) -> pb.TaskStatusUpdateEvent:
    converted = conversions.to_core_task_status(v03.TaskStatus.model_validate(status))
    return pb.TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=converted)


def _transcript_event(task: Task, event: TaskEvent, steps: int) -> pb.TaskStatusUpdateEvent:
    """Only a step has a message, so a client that prints each message shows only the progress."""
    status: Json = {"state": State.WORKING.value, "timestamp": event.at.isoformat()}
    if isinstance(event, Step):
        status["message"] = agent_message(task, event.text, steps)
    update = _status_event(task, status)
    update.metadata.update({"event": json.loads(event.model_dump_json())})
    return update


class _Ids(Body):
    """The fields of a list request that reach the database as text."""

    context_id: OptionalId
    page_token: Id | None


def _query(params: pb.ListTasksRequest, size: int, state: State | None) -> TaskQuery:
    before = since = None
    if params.page_token:
        cursor = paging.decode_list_tasks_cursor(params.page_token)
        if not cursor or not cursor.timestamp_ns or not 0 < cursor.timestamp_ns < 2**63:
            raise InvalidParamsError("pageToken is not a nextPageToken of this server")
        before = (_EPOCH + cursor.timestamp_ns // 1000 * _MICROSECOND, cursor.task_id)
    if params.HasField("status_timestamp_after"):
        since = params.status_timestamp_after.ToDatetime(UTC)
    ids = read(_Ids, {"contextId": params.context_id, "pageToken": before and before[1]})
    return TaskQuery(
        limit=size,
        context_id=ids.context_id,
        states=[state] if state else (),
        updated_since=since,
        before=before,
        count=True,
    )


def _page_token(last: Task) -> str:
    nanoseconds = (last.created_at - _EPOCH) // _MICROSECOND * 1000
    return paging.encode_list_tasks_cursor(paging.ListTasksCursor(nanoseconds, last.id))


class MessagePart(BaseModel):
    """Its kind is inferred from its content, so the key `type` or `kind` is optional."""

    kind: Any = Field(None, validation_alias=AliasChoices("kind", "type"))
    text: str | None = None
    data: Any = None
    file: Any = Field(None, validation_alias=AliasChoices("file", "raw", "url"))

    @property
    def is_known(self) -> bool:
        if self.kind is None:
            return any(content is not None for content in (self.text, self.data, self.file))
        return str(self.kind).lower() in ("text", "data", "file")

    @property
    def content(self) -> object:
        if self.text is None and self.data is None:
            raise ContentTypeNotSupportedError("Each part must have `text` or `data`")
        return self.data if self.text is None else self.text

    def view(self) -> Json:
        if isinstance(self.content, str):
            return part("text", self.content)
        return part("data", self.data if isinstance(self.data, dict) else {"value": self.data})


class Message(Body):
    message_id: OptionalId = None
    """Without one, the sender is not asked for input and no history is kept."""
    task_id: OptionalId = None
    context_id: OptionalId = None
    parts: list[MessagePart] = Field(max_length=MAX_PARTS)

    @field_validator("parts")
    @classmethod
    def _have_content(cls, parts: list[MessagePart]) -> list[MessagePart]:
        if not any(each.is_known for each in parts):
            raise ValueError("a message needs a part of the kind `text` or `data`")
        return parts

    def view(self) -> Json:
        parts = [part.view() for part in self.parts]
        return {"kind": "message", "messageId": self.message_id, "role": "user", "parts": parts}


async def submit_message(
    service: TaskService,
    call: Call,
    message: Message,
    new_id: str | None = None,
    origin: Json | None = None,
) -> Task:
    """Starts a task, or continues the one that asked for input.

    A new task stores `origin` if it is given, and otherwise the message as its history.
    """
    standard = message.message_id is not None
    request = parse_request(service.agent, [part.content for part in message.parts], ask=standard)
    received = [service.settings.redactor.json(message.view())] if standard else []
    if message.task_id is None:
        return await service.submit(
            call,
            request,
            task_id=new_id,
            context_id=message.context_id,
            origin=origin or {"history": received},
        )

    task = await service.get(call, message.task_id)
    if message.context_id not in (None, task.context_id):
        raise InvalidParamsError(f"Task {task.id} is in the context {task.context_id}")
    if task.state is not State.INPUT_REQUIRED:
        raise UnsupportedOperationError(
            f"Task {task.id} is {task.state} and takes no message: leave taskId out for a new task"
        )
    if task.request.problem is None:  # the question was the skill's, so this is no new request
        answer = service.settings.redactor("\n".join(map(_as_text, message.parts)))
        request = task.request.model_copy(update={"answers": (*task.request.answers, answer)})
    history = [*task.origin["history"], status_view(task)["message"], *received]
    return await service.resume(call, task, request, {"history": history[-KEPT_MESSAGES:]})


def _as_text(part: MessagePart) -> str:
    return part.text if part.text is not None else json.dumps(part.data, ensure_ascii=False)


def task_view(agent_id: str, task: Task) -> Json:
    """A task as A2A 0.3 JSON, which the SDK converts for 1.0."""
    ids = {"taskId": task.id, "contextId": task.context_id}
    return {
        "kind": "task",
        "id": task.id,
        "contextId": task.context_id,
        "status": status_view(task),
        "history": [message | ids for message in task.origin.get("history", ())],
        "artifacts": [artifact_view(agent_id, task)] if task.state.finished else [],
        "metadata": task.viewed(summary),
    }


def status_view(task: Task) -> Json:
    status: Json = {"state": task.state.value, "timestamp": task.updated_at.isoformat()}
    if task.error:
        status["message"] = agent_message(task, task.error, task.updated_at.isoformat())
    elif task.state is State.WORKING and task.steps:
        status["message"] = agent_message(task, task.steps[-1], task.step_count)
    return status


def artifact_view(agent_id: str, task: Task) -> Json:
    """Exactly one text part, short enough for any caller, and one data part with everything."""
    # Some clients treat any `error` key in a reply as a failed call, so only the text has it.
    name, data = "agent-error", {"reason": task.error}
    if task.result is not None:
        name, data = f"{agent_id}-result", task.result
    parts = [part("text", task.viewed(_text)), part("data", {**data, "detail": task.detail})]
    return {"artifactId": name, "name": name, "parts": parts}


def _text(task: Task) -> str:
    return truncate({"error": task.error} if task.result is None else task.result)


def agent_message(task: Task, text: str, serial: object) -> Json:
    return {
        "kind": "message",
        "messageId": f"{task.id}/{serial}",
        "taskId": task.id,
        "contextId": task.context_id,
        "role": "agent",
        "parts": [part("text", text)],
    }


def part(kind: str, content: object) -> Json:
    """0.3 clients read `kind`, and older ones read `type`."""
    return {"type": kind, "kind": kind, kind: content}
