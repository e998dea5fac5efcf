"""What the autopilot stores of an issue or a pull request. Later releases must still read it."""

import time
from typing import Any, Literal, NamedTuple
from uuid import uuid4

from pydantic import BaseModel, Field

from cloud_agents.agents import AgentId
from cloud_agents.agents.reviewer.schemas import ReviewResult
from cloud_agents.pipeline.progress import Progress
from cloud_agents.pipeline.runner import SkillName, SkillRequest, TaskOutcome, payload, skill_name
from cloud_agents.tasks.skill import Usage
from cloud_agents.text import truncate

Phase = Literal[
    "idle",
    "working",
    "waiting",
    "in_line",
    "needs_answer",
    "needs_approval",
    "needs_person",
    "reviewed",
    "stopped",
    "closed",
    "merged",
]
"""`waiting` is for checks or for pushes to end, and `in_line` for a turn to merge."""

Verb = Literal[
    "start", "fix", "review", "revise", "merge", "stop", "instruct", "answer", "dismiss", "retry"
]

_SUMMARY_CHARS = 500


class Command(BaseModel):
    """What someone with write access has asked for."""

    id: str = Field(default_factory=lambda: uuid4().hex)
    verb: Verb
    actor: str
    at: float = Field(default_factory=time.time)
    text: str = ""
    is_on_pull: bool = False
    """The text is on the pull request, where the agents read it themselves."""
    commit: str = ""
    """The head that we knew of before it was given. `merge` merges no other."""


class TaskRecord(BaseModel):
    id: str = Field(default_factory=lambda: f"task-{uuid4()}")
    skill: SkillName
    request: dict[str, Any]
    command_id: str = ""
    """Of the command whose question it answers."""
    started_at: float = Field(default_factory=time.time)
    ended_at: float | None = None
    usage: Usage = Usage()
    summary: str = ""
    failed: bool = False
    only_tests: bool = False
    """A FIX of an open pull request, which calls no model unless its work is unfinished."""

    def again(self) -> "TaskRecord":
        return TaskRecord(
            **self.model_dump(include={"skill", "request", "command_id", "only_tests"})
        )

    @property
    def agent(self) -> AgentId:
        return "reviewer" if self.skill == "review" else "coder"


class Wait(NamedTuple):
    phase: Phase
    note: str = ""
    seconds: float | None = None
    """When to look again, if no event may come."""


class ItemState(BaseModel):
    """An issue's state covers the pull request that the Coder opens for it."""

    repo_name: str
    number: int
    is_pull: bool = False
    title: str = ""
    url: str = ""
    phase: Phase = "idle"
    note: str = ""
    phase_since: float = Field(default_factory=time.time)
    is_stopped: bool = False
    may_merge: bool = True
    """False where the repository leaves each merge to a person."""

    seen: list[str] = []
    """The ids of the events that have been read."""
    commands: list[Command] = []
    """Those that are yet to be carried out."""
    requested_at: float = 0
    """When someone with write access last asked for work on the issue's text as it then was."""
    requested_text: str = ""
    """A digest of that text."""

    head: str = ""
    head_since: float = 0
    base_branch: str = ""
    progress: Progress | None = None
    """An issue's."""
    review: ReviewResult | None = None
    """Of someone else's pull request."""
    is_review_due: bool = False
    unasked_reviews: int = 0
    merge_commit: str = ""
    """The one that a command has asked to merge."""
    merge_command_id: str = ""
    updated_from: str = ""
    """The commit that a person accepted, if we have asked the forge to merge the base into it."""
    last_reply: str = ""
    """Why the last command was not carried out, for whoever gave it in the console."""
    question: str = ""
    obstacle: str = ""
    """Why the work cannot go on until someone gives a command."""
    concluded_on: str = ""
    """A digest of the facts at the last ending. When they change, it is decided again."""

    task: TaskRecord | None = None
    history: list[TaskRecord] = []
    retries: int = 0
    retry_at: float = 0
    errors: int = 0
    """Steps in a row that could not reach the forge or an agent."""
    error: str = ""
    reported: dict[str, str] = {}
    """A digest of the status comment and of each commit status, as last written."""

    @property
    def pr_number(self) -> int | None:
        if self.is_pull:
            return self.number
        return self.progress.pull.pr_number if self.progress and self.progress.pull else None

    @property
    def last_review(self) -> ReviewResult | None:
        return self.progress.review if self.progress else self.review

    @property
    def has_stop(self) -> bool:
        return any(command.verb == "stop" for command in self.commands)

    def start(self, request: SkillRequest, command_id: str = "") -> Wait:
        """The id is stored before the task is sent, so a repeated step starts no second one."""
        skill = skill_name(request)
        progress = self.progress
        only_tests = skill == "fix" and bool(
            progress and progress.pull and not progress.starts_over
        )
        self.task = TaskRecord(
            skill=skill, request=payload(request), command_id=command_id, only_tests=only_tests
        )
        return Wait("working")

    def end_task(self, task: TaskRecord, outcome: TaskOutcome) -> None:
        result = outcome.result or {}
        summary = outcome.error or result.get("summary") or result.get("audit_summary") or ""
        ended = {
            "request": {},
            "ended_at": time.time(),
            "usage": outcome.usage,
            "summary": truncate(summary, _SUMMARY_CHARS),
            "failed": bool(outcome.error),
        }
        self.task, self.history = None, [*self.history, task.model_copy(update=ended)]

    def enter(self, wait: Wait) -> None:
        if wait.phase != self.phase:
            self.phase_since = time.time()
        self.phase, self.note = wait.phase, wait.note
