"""The only module that uses DBOS: it queues tasks by key, and gives each to one instance."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, error

from cloud_agents.errors import AgentError
from cloud_agents.tasks.database.connection import connect_with_retry

Work = Callable[[str, str], Coroutine[Any, Any, None]]
"""Takes a task's key and its workflow's id. If cancelled, the workflow stays recoverable."""

Step = Callable[[str, str], Coroutine[Any, Any, bool]]
"""Takes a key and its workflow's id, and says whether another step is to follow at once."""

QUEUE_SEPARATOR = "/"
"""Follows the name of a skill's queue at the start of a lock."""
Result = TypeVar("Result")

_STEP_SLOTS = 8
# These are stored with each queued workflow: if a release changes one, those never run.
_WORKFLOW = "work"
_FOLLOW = "follow"
_VERSION = "1"

# A process has one DBOS. One that is still stopping, as after an outage, would destroy the next.
_stopping = threading.Lock()


class Queue:
    def __init__(
        self, agent_id: str, pool: sa.Engine, *, slots: Mapping[str, int], poll_seconds: float
    ) -> None:
        """`slots` is by the queue's name in `Skill.queue`."""
        self.instance_id = uuid4().hex
        self._name = f"cloud-agents-{agent_id}"
        self._version = f"{self._name}-{_VERSION}"
        self._slots = {self._queue_name(name): count for name, count in slots.items()}
        self._steps = self._queue_name(_FOLLOW)
        self._poll_seconds = poll_seconds
        self._url = pool.url.render_as_string(hide_password=False)
        self._stopped = threading.Event()
        self._engine_options = (
            None
            if pool.name == "sqlite"
            else {"creator": partial(connect_with_retry, pool, self._stopped)}
        )
        # With a handler, DBOS adds none of its own, and its records go through our redacting one.
        if not (logger := logging.getLogger("dbos")).handlers:
            logger.addHandler(logging.NullHandler())
        self._client = DBOSClient(
            system_database_engine=pool,
            serializer=DBOSPortableJSONSerializer(),
            application_name=self._name,
            lazy=True,
            retry_connection_errors=False,
        )
        self.workflows = sa.table(
            "workflow_status",
            *map(sa.column, ("workflow_uuid", "status", "executor_id", "queue_name")),
            schema=None if pool.name == "sqlite" else "dbos",
        )
        """DBOS's documented table, only ever read: its API cannot join one of our transactions."""

    def start(self, work: Work, step: Step | None, loop: asyncio.AbstractEventLoop) -> None:
        """Blocks. Called in a thread, DBOS uses its own event loop and not ours."""
        with _stopping:
            DBOS(
                config={
                    "name": self._name,
                    "system_database_url": self._url,
                    "application_version": self._version,
                    "executor_id": self.instance_id,
                    "serializer": DBOSPortableJSONSerializer(),
                    "db_engine_kwargs": self._engine_options,
                    "sys_db_pool_size": 5,
                    "sys_db_idle_transaction_timeout_sec": 10,
                    "notification_listener_polling_interval_sec": self._poll_seconds,
                    "enable_otlp": False,
                    "log_level": "ERROR",  # It warns at every poll of an outage.
                }
            )
        if DBOS.executor_id != self.instance_id:
            raise AgentError("a process can run one durable agent: start each in its own")

        # One coarse run, no checkpoints: local files are lost with an instance, and skills can
        # start again. Tries are counted in the task's row, so that a clean stop is not one.
        @DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=None)
        async def workflow(key: str) -> None:
            await _run_on(loop, work(key, str(DBOS.workflow_id)))

        if step:
            self._slots[self._steps] = _STEP_SLOTS

            # Every step is the same call, so a new release can go on with an old one's workflows.
            @DBOS.step(name="step")
            async def take_step(key: str, workflow_id: str) -> bool:
                return await _run_on(loop, step(key, workflow_id))

            @DBOS.workflow(name=_FOLLOW, max_recovery_attempts=None)
            async def follow(key: str) -> None:
                while await take_step(key, str(DBOS.workflow_id)):
                    pass

        try:
            DBOS.migrate(self._url)
            # Before launch, which otherwise notices the queue a second late.
            for name, slots in self._slots.items():
                self._client.register_queue(
                    name,
                    worker_concurrency=slots,
                    partition_concurrency=1,
                    polling_interval_sec=self._poll_seconds,
                )
            DBOS.listen_queues(list(self._slots))
            DBOS.launch()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Blocks. Takes no more work, and cancels the calls of `work` that are under way."""
        self._stopped.set()
        with _stopping:
            DBOS.destroy(destroy_registry=True)

    def enqueue(self, connection: sa.Connection, key: str, lock: str) -> str:
        """Commits with the caller's transaction. A task that waits for its lock holds no slot."""
        queue = self._queue_name(lock.rpartition(QUEUE_SEPARATOR)[0])
        return self._enqueue(connection, _WORKFLOW, queue, key, lock, 0)

    def enqueue_steps(self, connection: sa.Connection, key: str, delay_seconds: float) -> str:
        """A wait is a delayed workflow, which is only a row until it is due.

        `DBOS.recv` would keep it in memory and, on SQLite, query for it at every poll.
        """
        return self._enqueue(connection, _FOLLOW, self._steps, key, key, delay_seconds)

    def _enqueue(
        self, connection: sa.Connection, name: str, queue: str, key: str, lock: str, delay: float
    ) -> str:
        options: EnqueueOptions = {
            # SQLite gives DBOS whole seconds, within which the id decides the order.
            "workflow_id": f"{time.time_ns()}-{uuid4().hex}",
            "workflow_name": name,
            "queue_name": queue,
            "app_version": self._version,
            "queue_partition_key": lock,
        }
        if delay > 0:
            options["delay_seconds"] = delay
        return self._client.enqueue_in_transaction(connection, options, key).get_workflow_id()

    def _queue_name(self, name: str) -> str:
        return f"{self._name}-{name}" if name else self._name

    def wake(self) -> None:
        """Look for work now, not at the next poll."""
        with suppress(error.DBOSException):  # It is starting or stopping.
            for name in list(self._slots):
                DBOS.wake_queue(name)

    def recover(self, instance_id: str) -> None:
        """Blocks. Puts an instance's workflows back at their places in the queue."""
        DBOS.recover_workflows([instance_id])

    def holder(self, connection: sa.Connection, workflow_id: str) -> str | None:
        return connection.scalar(self._holders().filter_by(workflow_uuid=workflow_id))

    def holders(self, connection: sa.Connection) -> set[str]:
        return set(connection.scalars(self._holders()))

    def is_live(self, workflow_id: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
        return sa.exists().where(
            self.workflows.c.workflow_uuid == workflow_id,
            self.workflows.c.status.in_(("ENQUEUED", "PENDING")),
        )

    def delete_unused(self, in_use: sa.Select[Any], pool: sa.Engine) -> None:
        """Blocks. A task's row holds its result, so its workflow is of no use once it has ended."""
        unused = sa.select(self.workflows.c.workflow_uuid).where(
            self.workflows.c.queue_name.in_(list(self._slots)),
            self.workflows.c.status != "PENDING",
            (self.workflows.c.queue_name != self._steps) | (self.workflows.c.status == "SUCCESS"),
            self.workflows.c.workflow_uuid.not_in(in_use),
        )
        with pool.connect() as connection:
            workflow_ids = list(connection.scalars(unused.limit(5000)))
        if workflow_ids:
            self._client.delete_workflows(workflow_ids)

    def _holders(self) -> sa.Select[str]:
        return sa.select(self.workflows.c.executor_id).where(
            self.workflows.c.queue_name.in_(list(self._slots)), self.workflows.c.status == "PENDING"
        )


async def _run_on(loop: asyncio.AbstractEventLoop, job: Coroutine[Any, Any, Result]) -> Result:
    """In a blank context, or DBOS would treat what the job enqueues as a child workflow."""
    return await asyncio.wrap_future(Context().run(asyncio.run_coroutine_threadsafe, job, loop))
