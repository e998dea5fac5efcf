"""The autopilot's items, repositories and webhook deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "cloud_agents_items",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("state", sa.JSON, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("phase", sa.Text, nullable=False),
        sa.Column("pr_number", sa.Integer),
        sa.Column("head_sha", sa.Text),
        sa.Column("task_id", sa.Text),
        sa.Column("wake_id", sa.Text),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.Column("running_id", sa.Text),
        sa.Index("cloud_agents_items_by_phase", "repo", "phase"),
        sa.Index("cloud_agents_items_by_pull", "repo", "pr_number"),
        sa.Index("cloud_agents_items_by_head", "repo", "head_sha"),
        sa.Index("cloud_agents_items_by_task", "task_id"),
    )
    op.create_table(
        "cloud_agents_repositories",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("first_seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("swept_at", sa.DateTime(timezone=True)),
        sa.Column("sweep", sa.JSON, nullable=False),
        sa.Column("merging", sa.Text),
    )
    op.create_table(
        "cloud_agents_deliveries",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("numbers", sa.JSON, nullable=False),
        sa.Column("commit", sa.Text, nullable=False),
    )
