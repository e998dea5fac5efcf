"""The audit log: one record for each call."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cloud_agents.redact import Redactor
from cloud_agents.server.call import Call
from cloud_agents.server.truncate import short_scalars
from cloud_agents.tasks.engine import CallRecord
from cloud_agents.tasks.task import Task

log = logging.getLogger("cloud_agents.audit")

_MAX_FIELD_CHARS = 500


class AuditLog:
    """Writes each record to the log, and passes it to `store`."""

    def __init__(
        self, agent_id: str, redact: Redactor, store: Callable[[CallRecord], None]
    ) -> None:
        self._agent_id = agent_id
        self._redact = redact
        self._store = store

    @contextmanager
    def call(self, protocol: str, method: str) -> Iterator[Call]:
        """Starts a call, and writes one record however it ends."""
        call = Call(protocol, method)
        try:
            yield call
        finally:
            record = self._record(call)
            level = logging.WARNING if record.denial else logging.INFO
            fields = record.model_dump(mode="json", exclude_none=True)
            log.log(level, "%s %s", record.door, record.method, extra={"fields": fields})
            self._store(record)

    def _record(self, call: Call) -> CallRecord:
        outcome = call.outcome or (call.task.viewed(_summary) if call.task else "ok")
        return CallRecord(
            agent=self._agent_id,
            door=call.protocol,
            method=self._clean(call.method),
            caller=call.caller.name if call.caller else None,
            workspace=call.caller.workspace if call.caller else None,
            skill=call.skill_id,
            task_id=call.task_id and self._clean(call.task_id),
            started_at=call.started_at,
            latency_ms=round((time.perf_counter() - call.started) * 1000, 2),
            outcome=self._clean(outcome),
            denial=call.denial and self._clean(call.denial),
        )

    def _clean(self, text: str) -> str:
        # Callers control some fields, and the database accepts neither NUL nor unlimited length.
        return self._redact(text)[:_MAX_FIELD_CHARS].replace("\0", "")


def _summary(task: Task) -> str:
    if task.error:
        return f"{task.state}: {task.error}"
    facts = short_scalars(task.result or {})
    return " ".join([task.state, *(f"{name}={value}" for name, value in facts.items())])
