"""Brings a database up to this release's tables, and refuses one from a newer release."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from cloud_agents.errors import AgentError
from cloud_agents.settings import Settings
from cloud_agents.tasks.database.database import (
    connect,
    database_url,
    describe,
    explained,
    take_turns,
    writing,
)

_MIGRATIONS = Path(__file__).parent / "migrations"
# Not Alembic's default name, which another application in the same database may be using.
_VERSION_TABLE = "cloud_agents_version"


def migrate(pool: sa.Engine) -> None:
    """One transaction, under a lock: instances that start together find all of it or none."""
    if file := _file(pool.url):
        _create_private(file)
    with writing(pool) as connection:
        take_turns(connection, "migrations")
        _require_unicode(connection)
        _version(connection)
        config = Config(attributes={"connection": connection, "version_table": _VERSION_TABLE})
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
    if file:
        # Lets readers pass the writer. The switch fails at once if another instance is starting
        # too; that one then makes it.
        with suppress(sa.exc.OperationalError), pool.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")


@contextmanager
def existing_tables(settings: Settings) -> Iterator[sa.Connection | None]:
    """A connection for looking only, or None where no agent has started yet."""
    url = database_url(settings)
    if (file := _file(url)) and not file.exists():
        yield None
        return
    pool = connect(url)
    try:
        with explained(url), pool.connect() as connection:
            _require_unicode(connection)
            yield connection if _version(connection) else None
    finally:
        pool.dispose()


def check_database(settings: Settings) -> str:
    """One line on the database, or an `AgentError` that says what is wrong. Changes nothing."""
    with existing_tables(settings) as connection:
        state = f"schema {_version(connection)}" if connection else "set up at first start"
    return f"{describe(database_url(settings))}, {state}"


def _require_unicode(connection: sa.Connection) -> None:
    if connection.dialect.name == "sqlite":
        return
    encoding = connection.scalar(sa.text("SHOW server_encoding"))
    if encoding not in ("UTF8", "SQL_ASCII"):  # the second keeps whatever bytes it is given
        raise AgentError(
            f"{describe(connection.engine.url)} is in {encoding}, which cannot hold every task's "
            "text: create one with ENCODING 'UTF8'"
        )


def _version(connection: sa.Connection) -> str | None:
    context = MigrationContext.configure(connection, opts={"version_table": _VERSION_TABLE})
    version = context.get_current_revision()
    known = [script.revision for script in ScriptDirectory(_MIGRATIONS).walk_revisions()]
    if version is not None and version not in known:
        raise AgentError(
            f"{describe(connection.engine.url)} is from a newer release (schema {version}; this "
            f"release knows up to {known[0]}): upgrade cloud-agents, or change DATABASE_URL"
        )
    return version


def _file(url: sa.URL) -> Path | None:
    return Path(str(url.database)) if url.get_backend_name() == "sqlite" else None


def _create_private(file: Path) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.touch(mode=0o600)
    except OSError as error:
        raise AgentError(f"cannot create {file}: {error.strerror}. Check DATABASE_URL") from error
