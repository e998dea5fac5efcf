"""Takes an issue's steps one after another, for `run`."""

import time
from dataclasses import dataclass, field
from typing import Any, Protocol

from cloud_agents.errors import AgentError
from cloud_agents.pipeline.progress import PipelineOptions, PipelineStatus, Progress, Step
from cloud_agents.pipeline.runner import (
    SkillName,
    SkillRequest,
    TaskOutcome,
    TaskRunner,
    skill_name,
)


class PipelineListener(Protocol):
    def begin(self, skill: SkillName, /) -> None: ...

    async def step(self, step: str) -> None: ...

    def end(self, skill: SkillName, outcome: TaskOutcome) -> None: ...


@dataclass
class PipelineResult:
    status: PipelineStatus = "failed"
    reason: str = ""
    pull: TaskOutcome | None = None
    """The fix, or the last revision that completed."""
    review: TaskOutcome | None = None
    merge: TaskOutcome | None = None
    revisions: int = 0
    model_calls: int = 0
    tokens: int = 0
    cached_tokens: int = 0
    models: list[str] = field(default_factory=list)
    """Those that answered."""
    seconds: float = 0

    def keep(self, step: Step, outcome: TaskOutcome) -> None:
        if step == "review":
            self.review = outcome
        elif step == "merge":
            self.merge = outcome
        elif step != "check":
            self.pull = outcome

    def as_json(self) -> dict[str, Any]:
        return {
            "ending": self.status,
            "reason": self.reason,
            "pull": self.pull and self.pull.result,
            "review": self.review and self.review.result,
            "merge": self.merge and self.merge.result,
            "revisions": self.revisions,
            "model_calls": self.model_calls,
            "tokens": self.tokens,
            "cached_tokens": self.cached_tokens,
            "models": self.models,
            "seconds": self.seconds,
        }


@dataclass
class Pipeline:
    options: PipelineOptions
    coder: TaskRunner
    reviewer: TaskRunner
    listener: PipelineListener
    result: PipelineResult = field(default_factory=PipelineResult)

    async def run(self) -> PipelineResult:
        started, progress = time.monotonic(), Progress(options=self.options)
        while step := progress.step:
            outcome = await self._run_task(progress.request())
            if not outcome.error:
                self.result.keep(step, outcome)
            progress.record(outcome)
        self.result.status, self.result.reason, _ = progress.ending
        self.result.revisions = progress.revisions
        self.result.seconds = round(time.monotonic() - started, 1)
        return self.result

    async def _run_task(self, request: SkillRequest) -> TaskOutcome:
        skill = skill_name(request)
        runner = self.reviewer if skill == "review" else self.coder
        self.listener.begin(skill)
        try:
            outcome = await runner(request, self.listener.step)
        except AgentError as error:
            if skill != "check":  # which an older Coder lacks, or may not let this caller use
                raise
            return TaskOutcome(error=str(error))
        self.result.model_calls += outcome.usage.calls
        self.result.tokens += outcome.usage.tokens
        self.result.cached_tokens += outcome.usage.cached_tokens
        self.result.models = list(dict.fromkeys([*self.result.models, *outcome.usage.answered_by]))
        self.listener.end(skill, outcome)
        return outcome
