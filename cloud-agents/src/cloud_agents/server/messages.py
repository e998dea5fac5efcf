"""From an A2A message to a task, for every version of the protocol."""

from typing import Any

from a2a.utils.errors import (
    ContentTypeNotSupportedError,
    InvalidParamsError,
    UnsupportedOperationError,
)
from pydantic import BaseModel, Field

from cloud_agents.server.bodies import Body, OptionalId
from cloud_agents.server.call import Call
from cloud_agents.server.desk import Desk
from cloud_agents.server.views import Json, part, status_view
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.task import State, Task

KEPT_MESSAGES = 10
# A megabyte of empty parts would hold up every other call for over a second.
MAX_PARTS = 1000


class Part(BaseModel):
    """Told apart by its content, so `type`, `kind` or neither may key it."""

    text: str | None = None
    data: Any = None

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
    """Standard clients send one, and Revka does not."""
    task_id: OptionalId = None
    context_id: OptionalId = None
    parts: list[Part] = Field(max_length=MAX_PARTS)

    def view(self) -> Json:
        parts = [part.view() for part in self.parts]
        return {"kind": "message", "messageId": self.message_id, "role": "user", "parts": parts}


async def deliver(desk: Desk, call: Call, message: Message, new_id: str | None = None) -> Task:
    """Start a task, or continue the one that asked for input."""
    standard = message.message_id is not None
    order = parse_request(desk.agent, [part.content for part in message.parts], ask=standard)
    said = [desk.settings.redactor.json(message.view())] if standard else []
    if message.task_id is None:
        origin = {"history": said} if standard else {"dialect": "revka"}
        return await desk.submit(
            call, order, task_id=new_id, context_id=message.context_id, origin=origin
        )

    task = await desk.get(call, message.task_id)
    if message.context_id not in (None, task.context_id):
        raise InvalidParamsError(f"Task {task.id} is in the context {task.context_id}")
    if task.state is not State.INPUT_REQUIRED:
        raise UnsupportedOperationError(
            f"Task {task.id} is {task.state} and takes no message: leave taskId out for a new task"
        )
    history = [*task.origin["history"], status_view(task)["message"], *said]
    return await desk.resume(call, task, order, {"history": history[-KEPT_MESSAGES:]})
