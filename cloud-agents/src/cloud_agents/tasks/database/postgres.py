"""Connections to PostgreSQL that notice when it has gone silent, and when it is back."""

import threading
import time
from collections.abc import Generator, Mapping, Sequence
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa

Result = TypeVar("Result")

_SILENCE_SECONDS = 10
# The process cannot exit while one of its threads waits.
_STOPPED_SILENCE_SECONDS = 0.5
_RETRY_SECONDS = 0.5


class _Connection(psycopg.Connection[Any]):
    """TCP's timeouts do not help behind a proxy, which takes what we send and may never answer."""

    stopped: threading.Event

    def wait(self, gen: Generator[Any, Any, Result], *args: Any, **kwargs: Any) -> Result:
        return super().wait(self._unless_silent(gen), *args, **kwargs)

    def _unless_silent(self, exchange: Generator[Any, Any, Result]) -> Generator[Any, Any, Result]:
        heard = time.monotonic()
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted
                # An idle connection is only listening for notifications.
                if ready or self.pgconn.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                    heard = time.monotonic()
                elif time.monotonic() - heard > self._patience():
                    break
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: Result = end.value
            return result
        self.close()
        raise psycopg.OperationalError(f"the server was silent for {self._patience()} s")

    def _patience(self) -> float:
        return _STOPPED_SILENCE_SECONDS if self.stopped.is_set() else _SILENCE_SECONDS


def _connect(
    args: Sequence[Any], options: Mapping[str, Any], stopped: threading.Event
) -> _Connection:
    if stopped.is_set():
        raise psycopg.OperationalError("the instance has stopped")
    connection = _Connection.connect(*args, **options)
    connection.stopped = stopped
    return connection


def give_up_on_silence(pool: sa.Engine, stopped: threading.Event) -> None:
    """From now on, a statement that gets no answer fails, and frees its thread."""
    sa.event.listen(
        pool, "do_connect", lambda _, __, args, options: _connect(args, options, stopped)
    )
    pool.dispose()


def connect_when_back(pool: sa.Engine, stopped: threading.Event) -> _Connection:
    """Blocks through an outage. Told of each failure, DBOS would sleep on for up to 90 s."""
    args, options = pool.dialect.create_connect_args(pool.url)
    while True:
        try:
            return _connect(args, options, stopped)
        except psycopg.OperationalError:
            if stopped.wait(_RETRY_SECONDS):
                raise
