"""One call to the server: who made it, how it went, and the errors that can end it."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar

from a2a.utils.errors import (
    A2AError,
    InternalError,
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
)
from starlette.types import Scope

from cloud_agents.errors import AgentError
from cloud_agents.redact import Redactor
from cloud_agents.tasks.engine import (
    EngineUnavailable,
    QueueFull,
    TaskConflict,
    TaskFinished,
    TaskNotFound,
)
from cloud_agents.tasks.task import Task, now

log = logging.getLogger(__name__)

DEFAULT_WORKSPACE = "default"


@dataclass(frozen=True)
class Caller:
    name: str
    workspace: str = DEFAULT_WORKSPACE
    authenticated: bool = True


ANONYMOUS = Caller("anonymous", authenticated=False)


@dataclass(slots=True)
class Call:
    protocol: str
    """Stored in the audit field `door`."""
    method: str
    caller: Caller | None = None
    json_rpc: bool = False
    """Whether a refusal is sent in a JSON-RPC envelope, with `request_id`."""
    request_id: str | int | None = None
    forbidden_status: int = 403
    """The HTTP status with which a `Forbidden` error is sent."""
    skill_id: str | None = None
    task_id: str | None = None
    task: Task | None = None
    """The task as the caller last saw it."""
    outcome: str | None = None
    denial: str | None = None
    refusal: "CallRefused | None" = None
    """Replaces the protocol's response, because the SDKs would send it with HTTP 200."""
    started_at: datetime = field(default_factory=now)
    started: float = field(default_factory=time.perf_counter)

    @property
    def workspace(self) -> str:
        assert self.caller, "the call reached the service before it was authenticated"
        return self.caller.workspace

    def record_task(self, task: Task) -> Task:
        self.task, self.task_id, self.skill_id = task, task.id, task.request.skill_id
        self.outcome = None
        return task


def call_of(scope: Scope) -> Call:
    """The call that `AuthMiddleware` started for this request."""
    call: Call = scope["cloud_agents.call"]
    return call


class CallRefused(A2AError):
    """A call that is refused with an HTTP status, in every protocol."""

    status: ClassVar[int]

    def __init__(self, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unauthenticated(CallRefused):
    status = 401


class Forbidden(CallRefused):
    status = 403


class TooLarge(CallRefused):
    status = 413


class RateLimited(CallRefused):
    status = 429


class Unavailable(CallRefused):
    status = 503

    def __init__(self, message: str) -> None:
        super().__init__(message, retry_after=5)


class NoResult(A2AError):
    """The task that a synchronous call waited for failed, was canceled, or outlasted the wait."""


@contextmanager
def translate_errors(call: Call, redact: Redactor) -> Iterator[None]:
    """Records any exception on the call, and raises it again as a redacted `A2AError`.

    A2A's errors are the common form, which each protocol translates into its own.
    """
    try:
        yield
    except Exception as cause:  # noqa: BLE001 - the SDKs would send its raw text to the caller
        error = _as_a2a_error(cause)
        error.message = redact(error.message)
        error.args = (error.message,)
        if isinstance(error, CallRefused):
            call.refusal, call.outcome, call.denial = error, "denied", error.message
        else:
            call.outcome = f"error: {error.message}"
        raise error from (None if error is cause else cause)


def _as_a2a_error(error: Exception) -> A2AError:
    match error:
        case A2AError():
            return error
        case TaskNotFound():
            return TaskNotFoundError(str(error))
        case TaskFinished():
            return TaskNotCancelableError(str(error))
        case TaskConflict():
            return InvalidParamsError(str(error))
        case QueueFull():
            return RateLimited(str(error), error.retry_after)
        case EngineUnavailable():
            return Unavailable(str(error))
        case AgentError():
            return InternalError(str(error))
    log.error("A call failed unexpectedly", exc_info=error)
    return InternalError("Internal error: the server's log has the cause")
