"""A run's results, written as they come so that the run can be resumed, and their rates."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from math import sqrt
from pathlib import Path
from statistics import NormalDist
from typing import BinaryIO, Self
from uuid import uuid4

from pydantic import BaseModel, Field, ValidationError, computed_field

from cloud_agents.errors import AgentError
from cloud_agents.evaluation.cases import Case
from cloud_agents.pipeline.runner import SkillRequest, TaskOutcome, TaskRunner

UNGRADED = "ungraded"
FAILED = "failed"

_Z = NormalDist().inv_cdf(0.975)


class CaseAttempt(TaskOutcome):
    id: str = Field(default_factory=lambda: str(uuid4()))

    @classmethod
    async def run(cls, runner: TaskRunner, request: SkillRequest) -> Self:
        return cls(**dict(await runner(request, _ignore_step)))


async def _ignore_step(step: str) -> None:
    """An evaluation shows its progress by cases."""


class CaseResult(BaseModel):
    """One line of `results.jsonl`. A case's last line counts."""

    run: str
    """What is being measured. Lines of different runs must not add up to one score."""
    instance_id: str
    digest: str
    outcome: str = UNGRADED
    note: str = ""
    patch: str = ""
    attempt: CaseAttempt | None = None


class ResultsFile:
    def __init__(self, file: BinaryIO, run: str) -> None:
        self._file = file
        self._run = run
        self._latest: dict[tuple[str, str], CaseResult] = {}
        self._tokens: dict[str, int] = {}
        file.seek(0)
        complete, newline, _partial_line = file.read().rpartition(b"\n")
        try:
            records = [
                CaseResult.model_validate_json(line) for line in complete.splitlines() if line
            ]
        except ValidationError:
            raise AgentError(f"{file.name} is damaged: choose another --out") from None
        for record in records:
            if record.run != run:
                raise AgentError(
                    f"{file.name} holds a run of `{record.run}`, not `{run}`: choose another --out"
                )
            self._remember(record)
        file.truncate(len(complete + newline))

    @property
    def tokens(self) -> int:
        """The total of every attempt in the file, including those that were retried."""
        return sum(self._tokens.values())

    def blank(self, case: Case) -> CaseResult:
        return CaseResult(run=self._run, instance_id=case.instance_id, digest=case.digest)

    def find(self, case: Case) -> CaseResult | None:
        return self._latest.get((case.instance_id, case.digest))

    def add(self, record: CaseResult) -> None:
        self._file.write(record.model_dump_json().encode() + b"\n")
        self._file.flush()
        self._remember(record)

    def _remember(self, record: CaseResult) -> None:
        self._latest[record.instance_id, record.digest] = record
        if record.attempt:
            self._tokens[record.attempt.id] = record.attempt.usage.tokens


@contextmanager
def open_results_file(folder: Path, run: str) -> Iterator[ResultsFile]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / "results.jsonl").open("a+b")
    except OSError as error:
        raise AgentError(f"cannot write in {folder}: {error.strerror}") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AgentError(f"another evaluation is using {folder}") from None
        yield ResultsFile(file, run)


class Rate(BaseModel):
    """A proportion of cases, with its confidence interval."""

    count: int
    of: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which is valid for few cases and at 0% and 100%."""
        centre = self.count + _Z**2 / 2
        spread = _Z * sqrt(self.count * (self.of - self.count) / (self.of or 1) + _Z**2 / 4)
        scale = self.of + _Z**2
        return round(abs(centre - spread) / scale, 4), round((centre + spread) / scale, 4)

    def __str__(self) -> str:
        if not self.of:
            return "0 of 0"
        low, high = self.interval
        share = self.count / self.of
        return f"{self.count} of {self.of}, {share:.0%} (95% interval {low:.0%} to {high:.0%})"
