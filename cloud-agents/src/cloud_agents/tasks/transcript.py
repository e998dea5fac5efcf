"""Makes events fit to keep: redacted, cut to size and numbered."""

from collections.abc import Iterator
from typing import Any

from cloud_agents.settings.groups import TaskSettings
from cloud_agents.tasks.events import Answer, Decision, Diff, Event, ModelReply, Question, Step
from cloud_agents.tasks.task import State, Task
from cloud_agents.text import clip

MAX_EVENTS = 10_000
MAX_TEXT_CHARS = 8000
MAX_DIFF_CHARS = 200_000
STARTING_AGAIN = "Starting again: the last run was interrupted"

_SHORT_TEXT_CHARS = 300
_MAX_ITEMS = 100
_MAX_DEPTH = 8
# Costs are added up from the replies. The others are few, and say how the task came out.
_ALWAYS_KEPT = (ModelReply, Decision, Diff, Question, Answer)
_FULL = f"The transcript has {MAX_EVENTS:,} events: only replies and decisions follow"


class Recorder:
    """For one run of a task. Once TRANSCRIPT_MAX_CHARS are used, each text is cut short."""

    def __init__(self, settings: TaskSettings) -> None:
        self._redact = settings.redactor
        self._chars_left = settings.transcript_max_chars

    def add(self, task: Task, event: Event) -> tuple[Task, Event] | None:
        """The task after the event, and the event as it is to be kept. None if there is no room."""
        if task.event_count >= MAX_EVENTS and not isinstance(event, _ALWAYS_KEPT):
            return None
        fields: dict[str, Any]
        if isinstance(event, Step):
            fields = {"text": " ".join(self._safe(event.text).split())[:_SHORT_TEXT_CHARS]}
        else:
            limit = MAX_DIFF_CHARS if isinstance(event, Diff) else MAX_TEXT_CHARS
            fields = {name: self._fitted(value, limit) for name, value in event}
        if task.event_count == MAX_EVENTS - 1 and not isinstance(event, _ALWAYS_KEPT):
            event, fields = Step(text=_FULL), {}
        event = event.model_copy(update=fields | {"seq": task.event_count + 1})
        return task.with_event(event), event

    def _fitted(self, value: object, limit: int, depth: int = 0) -> object:
        if isinstance(value, str):
            # Redacted first, since a cut could leave part of a secret that no longer matches.
            text = clip(self._safe(value), max(min(limit, self._chars_left), _SHORT_TEXT_CHARS))
            self._chars_left -= len(text)
            return text
        if not isinstance(value, dict | list | tuple):
            return value
        if depth >= _MAX_DEPTH or (depth and self._chars_left <= 0):
            return "…"
        if isinstance(value, dict):
            return {
                self._fitted(key, _SHORT_TEXT_CHARS): self._fitted(item, limit, depth + 1)
                for key, item in list(value.items())[:_MAX_ITEMS]
            }
        return [self._fitted(item, limit, depth + 1) for item in value[:_MAX_ITEMS]]

    def _safe(self, text: str) -> str:
        # A file's name may hold a lone surrogate, which no reply can carry.
        return self._redact(text).encode(errors="replace").decode()


def opening_events(task: Task) -> Iterator[Event]:
    """What to record as a run takes up a task that is in this state."""
    if task.state is State.WORKING:
        yield Step(text=STARTING_AGAIN)
    elif task.request.answers:
        yield Answer(text=task.request.answers[-1])
