"""Transcripts, cost totals, and what lists of tasks show and search."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_TASKS = "cloud_agents_tasks"
_BATCH = 1000


def upgrade() -> None:
    # With defaults, so that an instance of an earlier release can go on adding tasks.
    for column in (
        sa.Column("repository", sa.Text),
        sa.Column("number", sa.Integer),
        sa.Column("title", sa.Text, nullable=False, server_default=""),
        sa.Column("search", sa.Text, nullable=False, server_default=""),
        sa.Column("cost_usd", sa.Float),
        sa.Column("event_count", sa.Integer, nullable=False, server_default="0"),
    ):
        op.add_column(_TASKS, column)
    _describe_stored_tasks(op.get_bind())

    op.drop_index(f"{_TASKS}_by_owner", _TASKS)
    for name, columns in {
        "owner": ["created_at", "search"],
        "owner_state": ["state", "created_at"],
        "skill": ["skill_id", "created_at"],
        "repository": ["repository", "created_at"],
        "number": ["repository", "number", "created_at"],
    }.items():
        op.create_index(f"{_TASKS}_by_{name}", _TASKS, ["agent", "owner", *columns])

    op.create_table(
        "cloud_agents_events",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
    )
    texts = ("agent", "owner", "task", "repository", "model", "day")
    counts = ("calls", "input_tokens", "cached_tokens", "output_tokens", "thinking_tokens")
    op.create_table(
        "cloud_agents_costs",
        sa.Column("key", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in counts),
        sa.Column("priced_usd", sa.Float, nullable=False),
        sa.Column("unpriced_calls", sa.BigInteger, nullable=False),
        sa.Index("cloud_agents_costs_by_owner", "agent", "owner", "day"),
        sa.Index("cloud_agents_costs_by_repository", "repository", "day", "priced_usd"),
    )


def _describe_stored_tasks(connection: sa.Connection) -> None:
    """Not in SQL: PostgreSQL cannot read a field of JSON that has a NUL in any of its strings."""
    tasks = sa.table(
        _TASKS,
        *map(sa.column, ("key", "id", "repository", "number", "search", "cost_usd")),
        sa.column("params", sa.JSON),
        sa.column("detail", sa.JSON),
    )
    batch = sa.select(tasks.c.key, tasks.c.id, tasks.c.params, tasks.c.detail)
    batch = batch.order_by(tasks.c.key).limit(_BATCH)
    change = tasks.update().where(tasks.c.key == sa.bindparam("row"))
    last = ""
    while rows := connection.execute(batch.where(tasks.c.key > last)).all():
        connection.execute(change, [_described(*row) for row in rows])
        last = rows[-1].key


def _described(
    key: str, task_id: str, params: dict[str, Any], detail: dict[str, Any]
) -> dict[str, Any]:
    repository = params.get("repo_name", "").lower() or None
    number = params.get("pr_number") or params.get("issue_number")
    # An escape in the stored id must not be cut in two.
    searched = task_id.replace("\\", "").replace('"', "")[:100].lower()
    return {
        "row": key,
        "repository": repository,
        "number": number,
        "search": f"{repository or ''}#{number or ''} {searched}",
        "cost_usd": None if detail.get("usage", {}).get("calls") else 0.0,
    }
