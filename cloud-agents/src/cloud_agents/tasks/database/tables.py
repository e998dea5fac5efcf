"""The tables as the newest migration leaves them."""

import json
from datetime import UTC, datetime

import sqlalchemy as sa


class AnyText(sa.TypeDecorator[str]):
    """Text, escaped as inside a JSON string: a caller's NUL or lone surrogate fits no column."""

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


class Moment(sa.TypeDecorator[datetime]):
    """A time in UTC, also in SQLite, which keeps no zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


metadata = sa.MetaData()

tasks = sa.Table(
    "cloud_agents_tasks",
    metadata,
    # A digest of (agent, owner, id), since an index cannot hold an id of any length.
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("agent", sa.Text, nullable=False),
    sa.Column("owner", AnyText, nullable=False),
    sa.Column("id", AnyText, nullable=False),
    sa.Column("context_id", AnyText, nullable=False),
    sa.Column("fingerprint", AnyText, nullable=False),
    sa.Column("skill_id", AnyText),
    sa.Column("params", sa.JSON, nullable=False),
    sa.Column("problem", AnyText),
    sa.Column("needs_input", sa.Boolean, nullable=False),
    sa.Column("origin", sa.JSON, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("updated_at", Moment, nullable=False),
    sa.Column("steps", sa.JSON, nullable=False),
    sa.Column("step_count", sa.Integer, nullable=False),
    sa.Column("result", sa.JSON(none_as_null=True)),
    sa.Column("error", AnyText),
    sa.Column("detail", sa.JSON, nullable=False),
    # When a task that waits fails, or a finished one is deleted. Null once work has begun.
    sa.Column("expires_at", Moment),
    # Grows with every write, so that watchers poll this column alone.
    sa.Column("revision", sa.Integer, nullable=False, default=0),
    sa.Column("lock", sa.Text),
    sa.Column("workflow_id", sa.Text),
    # The one run that may write the task, and the instance that it is on.
    sa.Column("run_id", sa.Text),
    sa.Column("instance_id", sa.Text),
    sa.Column("tries", sa.Integer, nullable=False, default=0),
    sa.Column("cancel_requested", sa.Boolean, nullable=False, default=False),
    sa.Column("past_return", sa.Boolean, nullable=False, default=False),
    sa.Index("cloud_agents_tasks_by_owner", "agent", "owner", "created_at"),
    sa.Index("cloud_agents_tasks_by_state", "agent", "state", "expires_at"),
)

calls = sa.Table(
    "cloud_agents_calls",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("agent", AnyText, nullable=False),
    sa.Column("door", AnyText, nullable=False),
    sa.Column("method", AnyText, nullable=False),
    sa.Column("caller", AnyText),
    sa.Column("workspace", AnyText),
    sa.Column("skill", AnyText),
    sa.Column("task_id", AnyText),
    sa.Column("started_at", Moment, nullable=False),
    sa.Column("latency_ms", sa.Float, nullable=False),
    sa.Column("outcome", AnyText, nullable=False),
    sa.Column("denial", AnyText),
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
