"""A task's questions and answers, and its checkpoint."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # With defaults, so that an instance of the earlier release can go on adding tasks.
    for column in (
        sa.Column("can_answer", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("answers", sa.JSON, nullable=False, server_default="[]"),
        sa.Column("checkpoint", sa.JSON),
    ):
        op.add_column("cloud_agents_tasks", column)
