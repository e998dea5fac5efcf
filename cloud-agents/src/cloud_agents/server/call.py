"""One call at a door, from its arrival to its audit record."""

import time
from dataclasses import dataclass, field
from datetime import datetime

from starlette.types import Scope

from cloud_agents.server.errors import Refusal
from cloud_agents.tasks.task import Task, now

DEFAULT_WORKSPACE = "default"


@dataclass(frozen=True)
class Caller:
    name: str
    workspace: str = DEFAULT_WORKSPACE
    authenticated: bool = True


ANONYMOUS = Caller("anonymous", authenticated=False)


@dataclass(slots=True)
class Call:
    door: str
    method: str
    caller: Caller | None = None
    request_id: str | int | None = None
    """Of a JSON-RPC request, for the body of a refusal."""
    skill_id: str | None = None
    task_id: str | None = None
    task: Task | None = None
    """The task as the caller last saw it."""
    outcome: str | None = None
    denial: str | None = None
    refusal: Refusal | None = None
    """Replaces the door's response: the SDKs would turn it into HTTP 200."""
    started_at: datetime = field(default_factory=now)
    started: float = field(default_factory=time.perf_counter)

    @property
    def workspace(self) -> str:
        assert self.caller, "a door reached the desk before its caller was known"
        return self.caller.workspace

    def saw(self, task: Task) -> Task:
        self.task, self.task_id, self.skill_id = task, task.id, task.request.skill_id
        self.outcome = None
        return task


def call_of(scope: Scope) -> Call:
    """The call that the gate opened for this request."""
    call: Call = scope["cloud_agents.call"]
    return call
