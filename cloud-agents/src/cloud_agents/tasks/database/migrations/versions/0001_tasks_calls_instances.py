"""Tasks, the call log and the instances' heartbeats."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "cloud_agents_tasks",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("context_id", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("skill_id", sa.Text),
        sa.Column("params", sa.JSON, nullable=False),
        sa.Column("problem", sa.Text),
        sa.Column("needs_input", sa.Boolean, nullable=False),
        sa.Column("origin", sa.JSON, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("steps", sa.JSON, nullable=False),
        sa.Column("step_count", sa.Integer, nullable=False),
        sa.Column("result", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("detail", sa.JSON, nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("lock", sa.Text),
        sa.Column("workflow_id", sa.Text),
        sa.Column("run_id", sa.Text),
        sa.Column("instance_id", sa.Text),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("cancel_requested", sa.Boolean, nullable=False),
        sa.Column("past_return", sa.Boolean, nullable=False),
        sa.Index("cloud_agents_tasks_by_owner", "agent", "owner", "created_at"),
        sa.Index("cloud_agents_tasks_by_state", "agent", "state", "expires_at"),
    )
    op.create_table(
        "cloud_agents_calls",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("door", sa.Text, nullable=False),
        sa.Column("method", sa.Text, nullable=False),
        sa.Column("caller", sa.Text),
        sa.Column("workspace", sa.Text),
        sa.Column("skill", sa.Text),
        sa.Column("task_id", sa.Text),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("latency_ms", sa.Float, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("denial", sa.Text),
        sa.Index("cloud_agents_calls_by_time", "started_at"),
    )
    op.create_table(
        "cloud_agents_instances",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("beats", sa.BigInteger, nullable=False),
        sa.Column("takeover_seconds", sa.Float, nullable=False),
    )
