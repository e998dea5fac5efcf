"""Connections to `DATABASE_URL`, and transactions that run off the event loop, with timeouts."""

import asyncio
import json
import logging
import re
import threading
import time
import zlib
from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import psycopg
import sqlalchemy as sa

from cloud_agents.errors import AgentError
from cloud_agents.settings.groups import DatabaseSettings
from cloud_agents.tasks.engine import EngineUnavailable

log = logging.getLogger(__name__)

Args = ParamSpec("Args")
Result = TypeVar("Result")

_TIMEOUT_SECONDS = 5
_RETRY_SECONDS = 0.5
_NO_REPLY_SECONDS = 10
# The process cannot exit while one of its threads waits.
_NO_REPLY_AFTER_STOP_SECONDS = 0.5
_UNREACHABLE = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError)
_UNAVAILABLE = "the task database is unavailable: try again soon"
_URL_HINT = "use sqlite:///PATH or postgresql://USER:PASSWORD@HOST/DATABASE"
# Without these, a call to an unreachable host waits for many minutes. The URL overrides them.
_POSTGRES_OPTIONS = {
    "connect_timeout": "4",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "application_name": "cloud-agents",
    "client_encoding": "utf8",  # or a SQL_ASCII database gives bytes for text
}


def database_url(settings: DatabaseSettings) -> sa.URL:
    if settings.database_url is None:
        raise AgentError(f"DATABASE_URL is not set: {_URL_HINT}")
    text = settings.database_url.get_secret_value().strip()
    # Checked first: the rest of the password would be parsed as a host or a name, and be shown.
    if re.match(r"postgres[^:]*://[^:/]*:[^@]*@.*@", text, re.DOTALL):
        raise AgentError("DATABASE_URL has an @ in its password or options: write it as %40")
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise AgentError(f"DATABASE_URL is not a URL: {_URL_HINT}") from None
    if "%00" in text:  # libpq would drop all that follows, and use its default port.
        raise AgentError("DATABASE_URL holds %00: write a % in the password as %25")
    if url.get_backend_name() in ("postgres", "postgresql"):
        if not url.database:
            raise AgentError(f"DATABASE_URL names no database: {_URL_HINT}")
        return url.set(drivername="postgresql+psycopg", query={**_POSTGRES_OPTIONS, **url.query})
    if url.get_backend_name() != "sqlite":
        raise AgentError(f"DATABASE_URL is a {url.get_backend_name()} URL: {_URL_HINT}")
    if url.host:
        raise AgentError(
            "DATABASE_URL lacks a slash: use sqlite:///RELATIVE or sqlite:////ABSOLUTE"
        )
    if not url.database or url.database == ":memory:":
        raise AgentError(
            f"DATABASE_URL names no file: {_URL_HINT}, or unset it for tasks in memory"
        )
    return sa.URL.create("sqlite", database=str(Path(url.database).expanduser().absolute()))


def connect(url: sa.URL) -> sa.Engine:
    """A pool of connections. None is opened yet."""
    is_sqlite = url.get_backend_name() == "sqlite"
    return sa.create_engine(
        url,
        json_serializer=_strict_json,
        hide_parameters=True,
        pool_size=7,  # one for each thread of an instance
        pool_pre_ping=not is_sqlite,
        connect_args={"timeout": 30} if is_sqlite else {},
    )


@contextmanager
def write_transaction(pool: sa.Engine) -> Iterator[sa.Connection]:
    """A transaction in which rows that were read `FOR UPDATE` stay as they were read."""
    with pool.begin() as connection:
        if pool.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            # An instance that freezes in mid-transaction must not keep its locks.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")
        yield connection


def advisory_lock(connection: sa.Connection, name: str) -> None:
    """Lock this name until the transaction ends. SQLite has one writer at a time anyway."""
    if connection.dialect.name != "sqlite":
        number = zlib.crc32(f"cloud-agents {name!a}".encode())
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.cast(number, sa.BigInteger))))


def describe(url: sa.URL) -> str:
    if url.get_backend_name() == "sqlite":
        return f"SQLite at {url.database}"
    return f"PostgreSQL database {url.database} on {url.host or url.query.get('host', 'this host')}"


@contextmanager
def explain_errors(url: sa.URL) -> Iterator[None]:
    """Report the driver's own error to the operator: for start-up and the command line."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        raise AgentError(
            f"cannot use {describe(url)}: {_reason(error)}. Check DATABASE_URL"
        ) from error


class Transactions:
    """Runs queries in a thread pool of its own, with a timeout.

    A write that timed out during its commit may have succeeded, so each must be safe to repeat.
    """

    def __init__(self, pool: sa.Engine, *, threads: int) -> None:
        self._pool = pool
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="database")
        self._turns = asyncio.Semaphore(threads)
        self._deadlines = threading.local()
        self._closed = False
        self._failing = False

    async def read(
        self,
        query: Callable[Concatenate[sa.Connection, Args], Result],
        *args: Args.args,
        **kwargs: Args.kwargs,
    ) -> Result:
        def run() -> Result:
            with self._pool.connect() as connection:
                return query(connection, *args, **kwargs)

        return await self.call(run)

    async def write(
        self,
        change: Callable[Concatenate[sa.Connection, Args], Result],
        *args: Args.args,
        **kwargs: Args.kwargs,
    ) -> Result:
        def run() -> Result:
            with write_transaction(self._pool) as connection:
                result = change(connection, *args, **kwargs)
                if time.monotonic() > self._deadlines.value:
                    raise TimeoutError  # Rolls back what the caller was told had failed.
                return result

        return await self.call(run)

    async def call(self, blocking: Callable[[], Result]) -> Result:
        """The timeout is for the database, not for the wait behind a burst of other calls."""
        waits = self._turns.locked()
        async with self._turns:
            if self._closed:
                raise EngineUnavailable("this instance is stopping: try again")
            if waits and self._failing:
                raise EngineUnavailable(_UNAVAILABLE)
            return await self._call_now(blocking)

    async def _call_now(self, blocking: Callable[[], Result]) -> Result:
        deadline = time.monotonic() + _TIMEOUT_SECONDS

        def run() -> Result:
            self._deadlines.value = deadline
            return blocking()

        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                result = await asyncio.wrap_future(self._threads.submit(run))
        except (TimeoutError, sa.exc.TimeoutError, *_UNREACHABLE) as error:
            if not self._failing:
                log.warning("The database is unavailable: %s", _reason(error))
            self._failing = True
            # The reason names hosts and users, which the caller must not see.
            raise EngineUnavailable(_UNAVAILABLE) from error
        self._failing = False
        return result

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False)


async def until_available(attempt: Callable[[], Awaitable[Result]]) -> Result:
    """For running tasks, which wait until an outage ends. Callers get an error instead."""
    while True:
        try:
            return await attempt()
        except EngineUnavailable:
            await asyncio.sleep(_RETRY_SECONDS)


def _reason(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0] or "it did not answer in time"


def _strict_json(value: Any) -> str:
    # Python reads NaN and Infinity in a caller's JSON. PostgreSQL does not.
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda name: None))


class _PostgresConnection(psycopg.Connection[Any]):
    """A PostgreSQL connection whose statements time out if the server sends nothing.

    TCP's timeouts do not help behind a proxy, which accepts what we send and may never answer.
    """

    stopped: threading.Event

    def wait(self, gen: Generator[Any, Any, Result], *args: Any, **kwargs: Any) -> Result:
        return super().wait(self._with_timeout(gen), *args, **kwargs)

    def _with_timeout(self, exchange: Generator[Any, Any, Result]) -> Generator[Any, Any, Result]:
        last_reply = time.monotonic()
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted
                # An idle connection is only listening for notifications.
                if ready or self.pgconn.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                    last_reply = time.monotonic()
                elif time.monotonic() - last_reply > self._timeout():
                    break
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: Result = end.value
            return result
        self.close()
        raise psycopg.OperationalError(f"the server did not answer for {self._timeout()} s")

    def _timeout(self) -> float:
        return _NO_REPLY_AFTER_STOP_SECONDS if self.stopped.is_set() else _NO_REPLY_SECONDS


def _connect_postgres(
    args: Sequence[Any], options: Mapping[str, Any], stopped: threading.Event
) -> _PostgresConnection:
    if stopped.is_set():
        raise psycopg.OperationalError("the instance has stopped")
    connection = _PostgresConnection.connect(*args, **options)
    connection.stopped = stopped
    return connection


def enable_reply_timeout(pool: sa.Engine, stopped: threading.Event) -> None:
    """From now on, a statement that gets no answer fails, and frees its thread."""
    sa.event.listen(
        pool, "do_connect", lambda _, __, args, options: _connect_postgres(args, options, stopped)
    )
    pool.dispose()


def connect_with_retry(pool: sa.Engine, stopped: threading.Event) -> _PostgresConnection:
    """Blocks until an outage ends. If DBOS saw each failure, it would back off for up to 90 s."""
    args, options = pool.dialect.create_connect_args(pool.url)
    while True:
        try:
            return _connect_postgres(args, options, stopped)
        except psycopg.OperationalError:
            if stopped.wait(_RETRY_SECONDS):
                raise
