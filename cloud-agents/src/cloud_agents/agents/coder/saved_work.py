"""Keeps the model's work: in the task's checkpoint, and in a patch if nothing could be pushed."""

import hashlib
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError

from cloud_agents.agents.coder.prepare import PreparedTask
from cloud_agents.agents.coder.replies import NoChange, Question
from cloud_agents.agents.coder.schemas import FixDetail
from cloud_agents.agents.coder.verify import forbidden_workflows, policy_violation
from cloud_agents.checkout.changes import changed_paths
from cloud_agents.errors import AgentError
from cloud_agents.forge.git import GitError
from cloud_agents.threads import in_thread, run_to_completion

log = logging.getLogger(__name__)

_KEPT_SECONDS = 14 * 24 * 3600


class Submission(BaseModel):
    title: str
    description: str


class AttemptState(BaseModel):
    """All that an attempt needs to go on elsewhere. Patches are against the starting commit."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    patch: bytes = b""
    failing: list[tuple[bytes, bool]] = []
    """Each tree on which the model saw tests fail, and whether it had submitted that."""
    messages: list[JsonValue] = []
    tries: list[str] = []
    """What was handed back."""
    submission: Submission | None = None
    """Set while the edits are as the model submitted them, and have not been handed back."""
    thread_answers: dict[int, str] = {}
    answers_seen: int = 0
    question: str = ""


class _Checkpoint(BaseModel):
    attempts: dict[int, AttemptState] = {}
    chosen: int = 0


class _PatchHeader(BaseModel):
    """The first line of a saved patch, which `git apply` passes over."""

    base: str
    job: str
    state: AttemptState


class SavedWork:
    def __init__(self, task: PreparedTask) -> None:
        self._task = task
        self._saved = _Checkpoint()
        with suppress(ValidationError):  # none, or another release's
            self._saved = _Checkpoint.model_validate_json(json.dumps(task.context.checkpoint))
        self._updates: dict[int, Callable[[], Awaitable[None]]] = {}
        request, root = task.request, task.services.sandbox.settings.cache_root
        self._job = _digest([request.said, task.context.answers])
        owner = [task.context.owner, task.repository.name.lower(), request.branch, request.closes]
        self._file = root / "patches" / f"{_digest([*owner, task.remote_url])}.patch"

    @property
    def chosen_answers(self) -> dict[int, str]:
        return self._saved.attempts.get(self._saved.chosen, AttemptState()).thread_answers

    async def earlier(self, number: int) -> AttemptState:
        """From this task's last run or, for the first attempt, from a task that could not push."""
        return (
            self._saved.attempts.get(number)
            or (None if number else await self._load_patch())
            or AttemptState()
        )

    def track(
        self, number: int, state: AttemptState, update: Callable[[], Awaitable[None]]
    ) -> None:
        """`update` brings the state's patches up to date with the attempt's checkout."""
        self._saved.attempts[number], self._updates[number] = state, update

    async def checkpoint(self, number: int) -> None:
        """Only where it can outlast a crash, since each costs a look at the whole checkout."""
        if self._task.context.is_durable:
            await self._updates[number]()
            await self._save_checkpoint()

    def note_question(self, question: str) -> None:
        """Every attempt will be given the answer, so each must know what was asked."""
        for state in self._saved.attempts.values():
            state.question = question

    async def choose(self, number: int) -> None:
        self._saved.chosen = number
        if len(self._saved.attempts) > 1:
            await self.checkpoint(number)

    async def save(self, *, will_resume: bool) -> Path | None:
        """Write the chosen attempt's edits as a patch, or else those of another."""
        for update in self._updates.values():
            await update()
        if will_resume:
            await self._save_checkpoint()
        attempts = sorted(self._updates, key=lambda number: number != self._saved.chosen)
        states = (self._saved.attempts[number] for number in attempts)
        if not (state := next((each for each in states if each.patch), None)):
            return None
        kept = AttemptState(
            failing=state.failing, submission=state.submission, thread_answers=state.thread_answers
        )
        header = _PatchHeader(base=self._task.base, job=self._job, state=kept).model_dump_json()
        await in_thread(_write, self._file, f"{header}\n".encode() + state.patch)
        return self._file

    async def discard(self) -> None:
        if self._updates:
            await in_thread(self._file.unlink, missing_ok=True)

    async def _save_checkpoint(self) -> None:
        await self._task.context.save_checkpoint(self._saved.model_dump(mode="json"))

    async def _load_patch(self) -> AttemptState | None:
        try:
            line, _, patch = (await in_thread(_read, self._file)).partition(b"\n")
            header = _PatchHeader.model_validate_json(line)
            await self._task.clone.git.run("cat-file", "-e", header.base)  # of this very history
        except (OSError, ValidationError, GitError):
            return None
        if header.job != self._job:  # more has been said since, which the model must read
            return AttemptState(patch=patch, failing=header.state.failing)
        return header.state.model_copy(update={"patch": patch})


@asynccontextmanager
async def keeping_work(task: PreparedTask) -> AsyncIterator[SavedWork]:
    """Saves the edits if the block ends without publishing them, even by a cancel or a timeout."""
    work = SavedWork(task)
    try:
        yield work
    except NoChange:
        await work.discard()
        raise
    except BaseException as error:
        file = await run_to_completion(_save(task, work, will_resume=isinstance(error, Question)))
        if file and isinstance(error, AgentError) and not isinstance(error, Question):
            reason = str(error).rstrip(". ")
            raise AgentError(
                f"{reason}. The edits are saved, and the next run goes on from them"
            ) from error
        raise
    await work.discard()


async def as_patch(task: PreparedTask, tree: str) -> bytes | None:
    """Without what may not be pushed: any workflow, or else all of the change."""
    clone = task.clone
    old = await clone.files(task.start)
    folders, settings = task.repository.workflow_folders, task.services.settings
    if paths := forbidden_workflows(changed_paths(old, await clone.files(tree)), folders, settings):
        tree = await clone.graft(tree, task.start, paths)
    new = await clone.files(tree)
    if await policy_violation(clone, old, new, folders, settings):
        return None
    return await task.clone.patch(task.start, tree)


async def _save(task: PreparedTask, work: SavedWork, *, will_resume: bool) -> Path | None:
    try:
        if file := await work.save(will_resume=will_resume):
            FixDetail(saved_patch=str(file)).add_to(task.context.detail)
    except (OSError, AgentError) as error:  # it must not hide why the task ended
        log.warning("The edits could not be saved: %s", error)
        return None
    return file


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _is_expired(file: Path) -> bool:
    return file.stat().st_mtime < time.time() - _KEPT_SECONDS


def _read(file: Path) -> bytes:
    return b"" if _is_expired(file) else file.read_bytes()


def _write(file: Path, data: bytes) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for other in file.parent.iterdir():
        with suppress(FileNotFoundError):
            if _is_expired(other):
                other.unlink()
    file.with_suffix(".part").write_bytes(data)
    file.with_suffix(".part").replace(file)
