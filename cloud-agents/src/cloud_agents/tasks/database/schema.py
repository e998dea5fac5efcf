"""The tables, and the migration of a database to them. One from a newer release is refused."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from cloud_agents.errors import AgentError
from cloud_agents.settings.groups import DatabaseSettings
from cloud_agents.tasks.database.connection import (
    advisory_lock,
    connect,
    database_url,
    describe,
    explain_errors,
    write_transaction,
)

_MIGRATIONS = Path(__file__).parent / "migrations"
# Not Alembic's default name, which another application in the same database may be using.
_VERSION_TABLE = "cloud_agents_version"


class EscapedText(sa.TypeDecorator[str]):
    """Text, escaped as inside a JSON string: a text column rejects NUL and lone surrogates."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value is None:
            return None
        return (
            json.dumps(value, ensure_ascii=False)[1:-1].encode(errors="backslashreplace").decode()
        )

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else json.loads(f'"{value}"')


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A time in UTC, also in SQLite, which keeps no zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


def digest(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


# The tables as the newest migration leaves them.
metadata = sa.MetaData()

tasks = sa.Table(
    "cloud_agents_tasks",
    metadata,
    # A digest of (agent, owner, id), since an index cannot hold an id of any length.
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("agent", sa.Text, nullable=False),
    sa.Column("owner", EscapedText, nullable=False),
    sa.Column("id", EscapedText, nullable=False),
    sa.Column("context_id", EscapedText, nullable=False),
    sa.Column("fingerprint", EscapedText, nullable=False),
    sa.Column("skill_id", EscapedText),
    sa.Column("params", sa.JSON, nullable=False),
    sa.Column("problem", EscapedText),
    sa.Column("needs_input", sa.Boolean, nullable=False),
    sa.Column("origin", sa.JSON, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("updated_at", UtcDateTime, nullable=False),
    sa.Column("steps", sa.JSON, nullable=False),
    sa.Column("step_count", sa.Integer, nullable=False),
    sa.Column("result", sa.JSON(none_as_null=True)),
    sa.Column("error", EscapedText),
    sa.Column("detail", sa.JSON, nullable=False),
    # When a task that waits fails, or a finished one is deleted. Null once work has begun.
    sa.Column("expires_at", UtcDateTime),
    # Grows with every write, so that watchers poll this column alone.
    sa.Column("revision", sa.Integer, nullable=False, default=0),
    sa.Column("lock", sa.Text),
    sa.Column("workflow_id", sa.Text),
    # The one run that may write the task, and the instance that it is on.
    sa.Column("run_id", sa.Text),
    sa.Column("instance_id", sa.Text),
    sa.Column("tries", sa.Integer, nullable=False, default=0),
    sa.Column("cancel_requested", sa.Boolean, nullable=False, default=False),
    # The skill has passed its point of no return.
    sa.Column("past_return", sa.Boolean, nullable=False, default=False),
    sa.Column("can_answer", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("answers", sa.JSON, nullable=False, server_default="[]"),
    # What a run leaves for the next. It can be large, so only a run that starts reads it.
    sa.Column("checkpoint", sa.JSON(none_as_null=True)),
    sa.Column("repository", EscapedText),
    sa.Column("number", sa.Integer),
    sa.Column("title", EscapedText, nullable=False, server_default=""),
    sa.Column("search", EscapedText, nullable=False, server_default=""),
    sa.Column("cost_usd", sa.Float),
    sa.Column("event_count", sa.Integer, nullable=False, server_default="0"),
    # With `search`, so that a search reads the index and not each row.
    sa.Index("cloud_agents_tasks_by_owner", "agent", "owner", "created_at", "search"),
    sa.Index("cloud_agents_tasks_by_owner_state", "agent", "owner", "state", "created_at"),
    sa.Index("cloud_agents_tasks_by_skill", "agent", "owner", "skill_id", "created_at"),
    sa.Index("cloud_agents_tasks_by_repository", "agent", "owner", "repository", "created_at"),
    sa.Index(
        "cloud_agents_tasks_by_number", "agent", "owner", "repository", "number", "created_at"
    ),
    sa.Index("cloud_agents_tasks_by_state", "agent", "state", "expires_at"),
)

events = sa.Table(
    "cloud_agents_events",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),  # the task's
    sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("body", sa.JSON, nullable=False),
)

# What one task spent on one model in one day.
costs = sa.Table(
    "cloud_agents_costs",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("agent", sa.Text, nullable=False),
    sa.Column("owner", EscapedText, nullable=False),
    sa.Column("task", EscapedText, nullable=False),
    sa.Column("repository", EscapedText, nullable=False),
    sa.Column("model", EscapedText, nullable=False),
    sa.Column("day", sa.Text, nullable=False),  # in UTC, as 2026-12-31
    sa.Column("calls", sa.BigInteger, nullable=False),
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("cached_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("thinking_tokens", sa.BigInteger, nullable=False),
    sa.Column("priced_usd", sa.Float, nullable=False),
    sa.Column("unpriced_calls", sa.BigInteger, nullable=False),
    sa.Index("cloud_agents_costs_by_owner", "agent", "owner", "day"),
    sa.Index("cloud_agents_costs_by_repository", "repository", "day", "priced_usd"),
)

calls = sa.Table(
    "cloud_agents_calls",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("agent", EscapedText, nullable=False),
    sa.Column("door", EscapedText, nullable=False),
    sa.Column("method", EscapedText, nullable=False),
    sa.Column("caller", EscapedText),
    sa.Column("workspace", EscapedText),
    sa.Column("skill", EscapedText),
    sa.Column("task_id", EscapedText),
    sa.Column("started_at", UtcDateTime, nullable=False),
    sa.Column("latency_ms", sa.Float, nullable=False),
    sa.Column("outcome", EscapedText, nullable=False),
    sa.Column("denial", EscapedText),
    sa.Index("cloud_agents_calls_by_time", "started_at"),
)

instances = sa.Table(
    "cloud_agents_instances",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("agent", sa.Text, nullable=False),
    sa.Column("beats", sa.BigInteger, nullable=False),
    sa.Column("takeover_seconds", sa.Float, nullable=False),
)

# The autopilot's: each issue or pull request that it follows.
items = sa.Table(
    "cloud_agents_items",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("repo", sa.Text, nullable=False),
    sa.Column("number", sa.Integer, nullable=False),
    sa.Column("state", sa.JSON, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("updated_at", UtcDateTime, nullable=False),
    # Copied from the state, to be searched.
    sa.Column("phase", sa.Text, nullable=False),
    sa.Column("pr_number", sa.Integer),
    sa.Column("head_sha", sa.Text),
    sa.Column("task_id", sa.Text),
    # The workflow that is to take the next step and when, and the one that is taking steps.
    sa.Column("wake_id", sa.Text),
    sa.Column("due_at", UtcDateTime),
    sa.Column("running_id", sa.Text),
    sa.Index("cloud_agents_items_by_phase", "repo", "phase"),
    sa.Index("cloud_agents_items_by_pull", "repo", "pr_number"),
    sa.Index("cloud_agents_items_by_head", "repo", "head_sha"),
    sa.Index("cloud_agents_items_by_task", "task_id"),
    sa.Index("cloud_agents_items_by_time", "updated_at"),
    sa.Index("cloud_agents_items_by_phase_time", "phase", "updated_at"),
)

repositories = sa.Table(
    "cloud_agents_repositories",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("first_seen_at", UtcDateTime, nullable=False),
    sa.Column("swept_at", UtcDateTime),
    sa.Column("sweep", sa.JSON, nullable=False),
    # The one item that may test against the default branch and merge into it.
    sa.Column("merging", sa.Text),
)

# Webhook deliveries that have been answered, and have yet to wake their items.
deliveries = sa.Table(
    "cloud_agents_deliveries",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("repo", sa.Text, nullable=False),
    sa.Column("numbers", sa.JSON, nullable=False),
    sa.Column("commit", sa.Text, nullable=False),
)


def migrate(pool: sa.Engine) -> None:
    """One transaction, under a lock: instances that start together find all of it or none."""
    if file := _file(pool.url):
        _create_private(file)
    with write_transaction(pool) as connection:
        advisory_lock(connection, "migrations")
        _require_unicode(connection)
        _version(connection)
        config = Config(attributes={"connection": connection, "version_table": _VERSION_TABLE})
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
    if file:
        # WAL lets readers run during a write. The switch fails at once if another instance is
        # starting too; that instance then makes it.
        with suppress(sa.exc.OperationalError), pool.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")


@contextmanager
def existing_tables(settings: DatabaseSettings) -> Iterator[sa.Connection | None]:
    """A connection for reading, or None where no agent has started yet."""
    url = database_url(settings)
    if (file := _file(url)) and not file.exists():
        yield None
        return
    pool = connect(url)
    try:
        with explain_errors(url), pool.connect() as connection:
            _require_unicode(connection)
            yield connection if _version(connection) else None
    finally:
        pool.dispose()


def check_database(settings: DatabaseSettings) -> str:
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
