"""Runs the tasks that DBOS gives this instance: claims each, runs it, and saves its progress."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from cloud_agents.errors import AgentError
from cloud_agents.tasks.database.changes import ChangeNotifier
from cloud_agents.tasks.database.connection import Transactions, until_available
from cloud_agents.tasks.database.costs import add_costs, cost_this_month
from cloud_agents.tasks.database.heartbeat import Heartbeat
from cloud_agents.tasks.database.queue import QUEUE_SEPARATOR
from cloud_agents.tasks.database.schema import digest, tasks
from cloud_agents.tasks.database.store import StoredTask, TaskStore, run_columns
from cloud_agents.tasks.database.transcripts import add_events, steps_as_events
from cloud_agents.tasks.events import Event
from cloud_agents.tasks.execution import (
    CANCELED,
    Checkpoint,
    CheckpointStore,
    Execution,
    failure_reason,
    queue_timeout,
)
from cloud_agents.tasks.skill import Agent, Skill
from cloud_agents.tasks.task import ParsedRequest, State, Task
from cloud_agents.tasks.transcript import Recorder, opening_events

log = logging.getLogger(__name__)

# Events come in bursts, which one write can save together.
_SAVE_PAUSE_SECONDS = 0.1
_ISOLATE_AFTER_TRIES = 2
# DBOS frees a slot just after the work in it has returned.
_SLOT_FREE_SECONDS = 0.02


@dataclass(kw_only=True)
class QueueWorker:
    agent: Agent
    store: TaskStore
    database: Transactions
    changes: ChangeNotifier
    heartbeat: Heartbeat
    stopping: bool = False
    _jobs: set[asyncio.Task[None]] = field(default_factory=set)
    _runs: set[TaskRun] = field(default_factory=set)
    _isolation: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def work(self, key: str, workflow_id: str) -> None:
        if not self.stopping:
            claim = Claim(self.store, key, workflow_id)
            job = asyncio.create_task(self._job(claim))
            self._jobs.add(job)
            job.add_done_callback(self._jobs.discard)
            # DBOS cancels its calls as it stops, but `stop` decides when the jobs end.
            await asyncio.shield(job)
        if self.stopping:
            raise asyncio.CancelledError  # The workflow keeps its place, for another instance.
        self.changes.announce(key)
        asyncio.get_running_loop().call_later(_SLOT_FREE_SECONDS, self.store.queue.wake)

    async def stop(self, seconds: float) -> bool:
        """Stop every run, giving external writes this long. True if one was cut short."""
        self.stopping = True
        for run in self._runs:
            run.release()
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=seconds)
        for job in self._jobs:
            job.cancel()
        return any(run.writing for run in self._runs)

    async def _job(self, claim: Claim) -> None:
        try:
            if stored := await until_available(lambda: self.database.read(claim.read)):
                await self._advance(claim, stored)
        except Exception as error:  # noqa: BLE001 - a task that is accepted must end
            reason = failure_reason(error, self.store.limits)
            await until_available(lambda: self.database.write(claim.end, State.FAILED, reason))

    async def _advance(self, claim: Claim, stored: StoredTask) -> None:
        skill = _skill_for(self.agent, stored.task.request)
        if stored.lock is None:
            try:
                async with asyncio.timeout(self.store.limits.queue_timeout_seconds):
                    lock = await lock_for(self.agent, stored.task.request)
            except TimeoutError:
                raise AgentError(queue_timeout(self.store.limits)) from None
            await until_available(lambda: self.database.write(claim.requeue_with_lock, lock))
            return
        # A task that crashes its instance would use up the tries of those running beside it.
        async with self._isolation if stored.tries >= _ISOLATE_AFTER_TRIES else nullcontext():
            await self._run(skill, claim)

    async def _run(self, skill: Skill[Any, Any], claim: Claim) -> None:
        await self.heartbeat.until_trusted()
        if self.stopping:
            return
        stored = await until_available(lambda: self.database.write(claim.take))
        if stored is None:
            return
        checkpoint = None
        if stored.tries > 1 or stored.task.step_count or stored.task.request.answers:
            checkpoint = await until_available(lambda: self.database.read(claim.checkpoint))
        if self.stopping:
            return
        self.changes.announce(claim.key)
        run = TaskRun(
            skill,
            claim,
            stored,
            checkpoint,
            database=self.database,
            changes=self.changes,
            heartbeat=self.heartbeat,
        )
        self._runs.add(run)
        try:
            await run.finish()
        finally:
            self._runs.remove(run)


class TaskRun:
    """One try at a claimed task: runs its skill, and keeps its row up to date."""

    def __init__(
        self,
        skill: Skill[Any, Any],
        claim: Claim,
        stored: StoredTask,
        checkpoint: Checkpoint | None,
        *,
        database: Transactions,
        changes: ChangeNotifier,
        heartbeat: Heartbeat,
    ) -> None:
        self._claim = claim
        self._database = database
        self._changes = changes
        self._heartbeat = heartbeat
        self._latest = stored.task
        self._revision = stored.revision
        self._past_return = stored.past_return
        self._unsaved = asyncio.Event()
        self._new_events: list[Event] = []
        self._saving = asyncio.Lock()
        checkpoints = CheckpointStore(checkpoint, self._save_checkpoint, is_durable=True)
        self._execution = Execution(
            skill,
            stored.task,
            claim.store.limits,
            self._publish,
            checkpoints,
            self._cost_this_month,
            self._before_writing,
        )
        self._executing = asyncio.create_task(self._execution.run())

    async def finish(self) -> None:
        """Wait for the skill, and save how it ended, unless another run is to finish the task."""
        async with asyncio.TaskGroup() as group:
            background = [
                group.create_task(self._save_progress()),
                group.create_task(self._watch_row()),
            ]
            try:
                await asyncio.wait([self._executing])
            finally:
                for task in (*background, self._executing):
                    task.cancel()
        if not self._executing.cancelled() and (ended := self._executing.result()).state.settled:
            await self._save(ended)
        elif self._new_events:  # so that the next run knows what this one spent
            await self._save()

    @property
    def writing(self) -> bool:
        return self._past_return and not self._executing.done()

    def release(self) -> None:
        """Stop with the task unfinished, unless the skill is past its point of no return."""
        self._execution.stop(State.WORKING, "released to another instance")

    async def _before_writing(self) -> None:
        """Saved first, so that no crash lets a later cancel hide the write."""
        self._past_return = True
        await self._save()
        # Cut off from the database, an instance cannot know that no other has taken the task over.
        while True:
            await self._heartbeat.until_trusted()
            if await self._own_row() is None:
                raise asyncio.CancelledError
            if self._heartbeat.trusted:  # That read may itself have spanned an outage or a freeze.
                return

    async def _own_row(self) -> StoredTask | None:
        """None, and the run is ended, once the task belongs to another."""
        stored = await until_available(lambda: self._database.read(self._claim.read))
        if stored and stored.run_id == self._claim.run_id:
            return stored
        log.warning("Leaving task %s to another run: we were declared dead", self._latest.id)
        self._executing.cancel()
        return None

    def _publish(self, task: Task, event: Event | None) -> None:
        self._latest = task
        if event:
            self._new_events.append(event)
        self._unsaved.set()

    async def _save_progress(self) -> None:
        while await self._unsaved.wait():
            self._unsaved.clear()
            await self._save()
            await asyncio.sleep(_SAVE_PAUSE_SECONDS)

    async def _save(self, ended: Task | None = None) -> None:
        async with self._saving:
            task, events = ended or self._latest, list(self._new_events)
            await until_available(
                lambda: self._database.write(self._claim.save, task, events, self._past_return)
            )
            del self._new_events[: len(events)]
        self._changes.announce(self._claim.key)

    async def _cost_this_month(self) -> float:
        if self._new_events:
            await self._save()
        repository = self._latest.request.repository or ""
        return await until_available(lambda: self._database.read(cost_this_month, repository))

    async def _save_checkpoint(self, checkpoint: Checkpoint) -> None:
        await until_available(lambda: self._database.write(self._claim.save_checkpoint, checkpoint))

    async def _watch_row(self) -> None:
        """Watch the row, through which other instances cancel the task or take it over."""
        while True:
            await self._changes.after(self._claim.key, self._revision)
            if (stored := await self._own_row()) is None:
                return
            if stored.cancel_requested and not self._past_return:
                self._execution.stop(State.CANCELED, CANCELED)
            self._revision = stored.revision


@dataclass(frozen=True)
class Claim:
    """The transactions of one run. Only the run that last claimed a task can write it."""

    store: TaskStore
    key: str
    workflow_id: str
    run_id: str = field(default_factory=lambda: uuid4().hex)

    def read(self, connection: sa.Connection, *, for_update: bool = False) -> StoredTask | None:
        """None once the task is finished, or has moved on to another workflow."""
        stored = self.store.find(connection, self.key, for_update=for_update)
        return stored if stored and stored.workflow_id == self.workflow_id else None

    def requeue_with_lock(self, connection: sa.Connection, lock: str) -> None:
        if self.read(connection, for_update=True):
            queued = self.store.enqueue(connection, self.key, lock)
            self.store.update(connection, self._queued, **queued)

    def end(self, connection: sa.Connection, state: State, error: str) -> None:
        self.store.end(connection, self._queued, state=state, error=error)

    def take(self, connection: sa.Connection) -> StoredTask | None:
        """The task, now this run's, or None if it is not to run here."""
        stored = self.read(connection, for_update=True)
        if stored is None or stored.run_id == self.run_id:
            return stored
        # This instance may have been frozen, and declared dead, since DBOS gave it the task.
        if self.store.queue.holder(connection, self.workflow_id) != self.store.queue.instance_id:
            return None
        if reason := self._reason_not_to_run(stored):
            self.end(connection, *reason)
            return None
        task, events = self._started(stored.task)
        add_events(connection, self.key, events)
        self.store.update(
            connection,
            self._queued,
            run_id=self.run_id,
            instance_id=self.store.queue.instance_id,
            tries=stored.tries + 1,
            expires_at=None,
            **run_columns(task),
        )
        return self.read(connection)

    def save(
        self, connection: sa.Connection, task: Task, events: Sequence[Event], past_return: bool
    ) -> None:
        """Safe to repeat: the row says which of the events are saved, and so already counted."""
        saved = sa.select(tasks.c.event_count).where(self._running).with_for_update()
        count = connection.scalar(saved)
        if count is None or count > task.event_count:
            return
        new = [event for event in events if event.seq > count]
        add_events(connection, self.key, new)
        add_costs(connection, self.store.agent_id, task, new)
        values = run_columns(task) | (self.store.finished_columns() if task.state.finished else {})
        if past_return:
            values["past_return"] = True
        if task.state is State.INPUT_REQUIRED:
            values |= self.store.await_input(connection, task)
        self.store.update(connection, self._running, **values)

    def checkpoint(self, connection: sa.Connection) -> Checkpoint | None:
        saved = connection.scalar(sa.select(tasks.c.checkpoint).where(self._running))
        return Checkpoint.model_validate(saved) if saved else None

    def save_checkpoint(self, connection: sa.Connection, checkpoint: Checkpoint) -> None:
        self.store.update(connection, self._running, checkpoint=checkpoint.model_dump())

    @property
    def _running(self) -> sa.ColumnElement[bool]:
        return (tasks.c.key == self.key) & (tasks.c.run_id == self.run_id)

    @property
    def _queued(self) -> sa.ColumnElement[bool]:
        return (tasks.c.key == self.key) & (tasks.c.workflow_id == self.workflow_id)

    def _started(self, waiting: Task) -> tuple[Task, list[Event]]:
        task, events = waiting.changed(state=State.WORKING), []
        if not task.event_count:  # it is new, or an earlier release has run it
            events = steps_as_events(task)
            cost = task.cost_usd if task.step_count else 0.0
            task = task.changed(event_count=task.step_count, cost_usd=cost)
        for event in opening_events(waiting):
            if recorded := Recorder(self.store.limits).add(task, event):
                task = recorded[0]
                events.append(recorded[1])
        return task, events

    def _reason_not_to_run(self, stored: StoredTask) -> tuple[State, str] | None:
        if stored.cancel_requested and not stored.past_return:
            return State.CANCELED, CANCELED
        if stored.overdue:
            return State.FAILED, queue_timeout(self.store.limits)
        if stored.tries >= self.store.settings.max_task_tries:
            return State.FAILED, (
                f"the task was started {stored.tries} times (MAX_TASK_TRIES), and each time its "
                "instance died or lost the database: it may need more memory than an instance has"
            )
        return None


def _skill_for(agent: Agent, request: ParsedRequest) -> Skill[Any, Any]:
    if skill := agent.skill(request.skill_id or ""):
        return skill
    raise AgentError(f"this release of the agent has no skill {request.skill_id}")


async def lock_for(agent: Agent, request: ParsedRequest) -> str:
    skill = _skill_for(agent, request)
    lock = digest(await skill.lock(skill.input.model_validate(request.params)))
    return f"{skill.queue}{QUEUE_SEPARATOR}{lock}" if skill.queue else lock
