"""Tasks in SQLite or PostgreSQL, run through DBOS, so that they survive a crash of any instance."""

from cloud_agents.tasks.database.call_log import read_calls
from cloud_agents.tasks.database.costs import read_costs
from cloud_agents.tasks.database.engine import DurableEngine
from cloud_agents.tasks.database.schema import check_database

__all__ = ["DurableEngine", "check_database", "read_calls", "read_costs"]
