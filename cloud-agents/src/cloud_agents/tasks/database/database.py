"""Connections to `DATABASE_URL`, and transactions that keep off the event loop."""

import asyncio
import json
import logging
import re
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from cloud_agents.errors import AgentError
from cloud_agents.settings import Settings
from cloud_agents.tasks.engine import EngineUnavailable

log = logging.getLogger(__name__)

Args = ParamSpec("Args")
Result = TypeVar("Result")

_ANSWER_SECONDS = 5
_RETRY_SECONDS = 0.5
_UNREACHABLE = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError)
_FORMS = "use sqlite:///PATH or postgresql://USER:PASSWORD@HOST/DATABASE"
# Without these, a call to a host that has vanished waits for many minutes. The URL's own win.
_POSTGRES_OPTIONS = {
    "connect_timeout": "4",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "application_name": "cloud-agents",
    "client_encoding": "utf8",  # or a SQL_ASCII database gives bytes for text
}


def database_url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        raise AgentError(f"DATABASE_URL is not set: {_FORMS}")
    text = settings.database_url.get_secret_value().strip()
    # Checked first: the rest of the password would be taken for a host or a name, and be shown.
    if re.match(r"postgres[^:]*://[^:/]*:[^@]*@.*@", text, re.DOTALL):
        raise AgentError("DATABASE_URL has an @ in its password or options: write it as %40")
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise AgentError(f"DATABASE_URL is not a URL: {_FORMS}") from None
    if "%00" in text:  # libpq would drop all that follows, and use its default port.
        raise AgentError("DATABASE_URL holds %00: write a % in the password as %25")
    if url.get_backend_name() in ("postgres", "postgresql"):
        if not url.database:
            raise AgentError(f"DATABASE_URL names no database: {_FORMS}")
        return url.set(drivername="postgresql+psycopg", query={**_POSTGRES_OPTIONS, **url.query})
    if url.get_backend_name() != "sqlite":
        raise AgentError(f"DATABASE_URL is a {url.get_backend_name()} URL: {_FORMS}")
    if url.host:
        raise AgentError(
            "DATABASE_URL lacks a slash: use sqlite:///RELATIVE or sqlite:////ABSOLUTE"
        )
    if not url.database or url.database == ":memory:":
        raise AgentError(f"DATABASE_URL names no file: {_FORMS}, or unset it for tasks in memory")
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
def writing(pool: sa.Engine) -> Iterator[sa.Connection]:
    """A transaction in which rows that were read `FOR UPDATE` stay as they were read."""
    with pool.begin() as connection:
        if pool.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            # An instance that freezes in mid-transaction must not keep its locks.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")
        yield connection


def take_turns(connection: sa.Connection, name: str) -> None:
    """Wait for other writers that gave this name. SQLite has one writer at a time anyway."""
    if connection.dialect.name != "sqlite":
        number = zlib.crc32(f"cloud-agents {name!a}".encode())
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.cast(number, sa.BigInteger))))


def describe(url: sa.URL) -> str:
    if url.get_backend_name() == "sqlite":
        return f"SQLite at {url.database}"
    return f"PostgreSQL database {url.database} on {url.host or url.query.get('host', 'this host')}"


@contextmanager
def explained(url: sa.URL) -> Iterator[None]:
    """For the operator, at start and on the command line: the driver's own reason."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        raise AgentError(
            f"cannot use {describe(url)}: {_reason(error)}. Check DATABASE_URL"
        ) from error


class Transactions:
    """Runs functions of a connection in threads of its own, and gives up on them in time.

    A write that was given up on in mid-commit may have been made, so each must be safe to repeat.
    """

    def __init__(self, pool: sa.Engine, *, threads: int) -> None:
        self._pool = pool
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="database")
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
        deadline = time.monotonic() + _ANSWER_SECONDS

        def run() -> Result:
            with writing(self._pool) as connection:
                result = change(connection, *args, **kwargs)
                if time.monotonic() > deadline:
                    raise TimeoutError  # Rolls back what the caller was told had failed.
                return result

        return await self.call(run)

    async def call(self, blocking: Callable[[], Result]) -> Result:
        if self._closed:
            raise EngineUnavailable("this instance is stopping: try again")
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                result = await asyncio.wrap_future(self._threads.submit(blocking))
        except (TimeoutError, sa.exc.TimeoutError, *_UNREACHABLE) as error:
            if not self._failing:
                log.warning("The database is unavailable: %s", _reason(error))
            self._failing = True
            # The reason names hosts and users, which are not the caller's to see.
            raise EngineUnavailable("the task database is unavailable: try again soon") from error
        self._failing = False
        return result

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False)


async def patiently(attempt: Callable[[], Awaitable[Result]]) -> Result:
    """For running tasks, which wait out an outage where a caller is refused."""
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
