"""One run of one task's skill: its timeout, cancellation, and the redaction of what it reports."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python

from cloud_agents.errors import AgentError
from cloud_agents.logs import current_task_id
from cloud_agents.settings.groups import TaskSettings
from cloud_agents.tasks.events import Event, Question, Step
from cloud_agents.tasks.metrics import metrics
from cloud_agents.tasks.skill import InputRequired, Skill, TaskContext, Usage
from cloud_agents.tasks.task import State, Task
from cloud_agents.tasks.transcript import Recorder, opening_events
from cloud_agents.text import truncate

log = logging.getLogger(__name__)

_MAX_TITLE_CHARS = 200

CANCELED = "canceled by the caller"
TOO_MANY_AWAITING_INPUT = "too many newer tasks are waiting for input"


def queue_timeout(settings: TaskSettings) -> str:
    return (
        f"the task waited {settings.queue_timeout_seconds:g} s (QUEUE_TIMEOUT_SECONDS) and was "
        "not started: send it again, or raise MAX_CONCURRENT_TASKS"
    )


def input_timeout(settings: TaskSettings) -> str:
    return f"no input came within {settings.input_timeout_seconds:g} s (INPUT_TIMEOUT_SECONDS)"


def failure_reason(error: Exception, settings: TaskSettings) -> str:
    """The error message for the caller. An unexpected exception is also logged."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, AgentError):
        return settings.redactor(str(error))
    log.error("The task failed on an unexpected error", exc_info=error)
    return settings.redactor(f"internal error: {type(error).__name__}: {error}")


class Checkpoint(BaseModel):
    """What one run of a task leaves for the next, after a crash or a question."""

    usage: Usage
    state: JsonValue
    """The skill's own."""


@dataclass(frozen=True)
class CheckpointStore:
    """An engine's place for one task's checkpoint."""

    latest: Checkpoint | None
    save: Callable[[Checkpoint], Awaitable[None]]
    is_durable: bool


class Execution:
    def __init__(
        self,
        skill: Skill[Any, Any],
        task: Task,
        settings: TaskSettings,
        publish: Callable[[Task, Event | None], None],
        checkpoints: CheckpointStore,
        cost_this_month: Callable[[], Awaitable[float]],
        before_writing: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`publish` gets the task at each change, with its event if any, but not the ended one."""
        self._skill = skill
        self._task = task
        self._settings = settings
        self._redact = settings.redactor
        self._publish = publish
        self._checkpoints = checkpoints
        self._recorder = Recorder(settings)
        earlier = checkpoints.latest or Checkpoint(usage=Usage(), state=None)
        self._context = TaskContext(
            task.id,
            task.owner,
            lambda step: self._record(Step(text=step)),
            # The task's own figure also has what was spent after the last checkpoint.
            usage=earlier.usage.model_copy(update={"cost_usd": task.cost_usd}),
            before_writing=before_writing,
            answers=task.request.answers,
            checkpoint=earlier.state,
            save_checkpoint=self._save_checkpoint,
            is_durable=checkpoints.is_durable,
            record=self._record,
            set_title=self._set_title,
            repository=task.request.repository,
            cost_this_month=cost_this_month,
        )
        self._work: asyncio.Task[dict[str, Any]] | None = None
        self._stopped: tuple[State, str] | None = None
        self._has_ended = False

    async def run(self) -> Task:
        """The settled task. Cancelling this call ends the skill even in mid-write: use `stop`."""
        if self._stopped:
            return self._task.changed(state=self._stopped[0], error=self._stopped[1])
        started = time.monotonic()
        if (waiting := self._task).state is not State.WORKING:
            self._change(waiting.changed(state=State.WORKING))
            for event in opening_events(waiting):
                self._record(event)
        limit = self._settings.task_timeout_seconds
        self._context.deadline = started + limit
        too_long = f"the task timed out after {limit:g} s (TASK_TIMEOUT_SECONDS)"
        timer = asyncio.get_running_loop().call_later(limit, self.stop, State.FAILED, too_long)
        self._work = asyncio.create_task(self._run_skill())
        try:
            with metrics().working(self._skill.id):
                outcome = await self._work
        except asyncio.CancelledError:
            if self._stopped is None or _being_cancelled():
                raise
            outcome = {"state": self._stopped[0], "error": self._stopped[1]}
        finally:
            timer.cancel()
        if outcome["state"] is State.INPUT_REQUIRED:
            self._record(Question(text=outcome["error"]))
        self._has_ended = True
        seconds = round(time.monotonic() - started, 3)
        detail = self._context.detail | {"usage": self._context.usage, "seconds": seconds}
        ended = self._task.changed(**outcome, detail=self._redact.json(to_jsonable_python(detail)))
        metrics().count_run(ended, seconds)
        return ended

    def stop(self, state: State, reason: str) -> bool:
        """End the task in this state, unless past its point of no return. True if it stops."""
        if self._stopped is None and self._context.interruptible:
            self._stopped = (state, reason)
            if self._work:
                self._work.cancel()
        return self._stopped is not None

    async def _run_skill(self) -> dict[str, Any]:
        current_task_id.set(self._task.id)
        try:
            params = self._skill.input.model_validate(self._task.request.params)
            result = await self._skill.run(params, self._context)
        except Exception as error:  # noqa: BLE001 - whatever a skill raises, its task must end
            waits = isinstance(error, InputRequired) and self._task.request.can_answer
            state = State.INPUT_REQUIRED if waits else State.FAILED
            state, reason = self._stopped or (state, failure_reason(error, self._settings))
            return {"state": state, "error": reason}
        reported = self._redact.json(result.model_dump(mode="json"))
        return {"state": State.COMPLETED, "result": reported}

    async def _save_checkpoint(self, state: JsonValue) -> None:
        usage = self._context.usage.model_copy(deep=True)
        await self._checkpoints.save(Checkpoint(usage=usage, state=state))

    def _record(self, event: Event) -> None:
        if recorded := self._recorder.add(self._task, event):
            self._change(*recorded)
            metrics().count(recorded[1])

    def _set_title(self, title: str) -> None:
        line = " ".join(self._redact(title).encode(errors="replace").decode().split())
        self._change(self._task.changed(title=truncate(line, _MAX_TITLE_CHARS)))

    def _change(self, task: Task, event: Event | None = None) -> None:
        if not self._has_ended:  # work that the skill left behind must not reopen its task
            self._task = task
            self._publish(task, event)


def _being_cancelled() -> bool:
    current = asyncio.current_task()
    return current is not None and current.cancelling() > 0
