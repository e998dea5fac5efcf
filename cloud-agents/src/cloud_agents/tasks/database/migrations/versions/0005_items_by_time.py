"""Indexes for the console's lists of the autopilot's items."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    table = "cloud_agents_items"
    op.create_index(f"{table}_by_time", table, ["updated_at"])
    op.create_index(f"{table}_by_phase_time", table, ["phase", "updated_at"])
