"""Tasks in SQLite or PostgreSQL, run through DBOS, so that no instance's death loses one."""

from cloud_agents.tasks.database.calls import read_calls
from cloud_agents.tasks.database.engine import DurableEngine
from cloud_agents.tasks.database.schema import check_database

__all__ = ["DurableEngine", "check_database", "read_calls"]
