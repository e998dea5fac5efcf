"""Cost totals as database rows. They are never deleted, so they outlast the tasks."""

from collections import defaultdict
from collections.abc import Iterable

import sqlalchemy as sa

from cloud_agents.errors import AgentError
from cloud_agents.settings.groups import DatabaseSettings
from cloud_agents.tasks.costs import Account, CostQuery, CostTotal, Spend, first_of_month
from cloud_agents.tasks.database.schema import costs, digest, existing_tables
from cloud_agents.tasks.events import Event, ModelReply
from cloud_agents.tasks.task import Task


def add_costs(connection: sa.Connection, agent_id: str, task: Task, new: Iterable[Event]) -> None:
    """Only the run that holds a task's row writes its totals, so no two insert the same."""
    sums: defaultdict[Account, Spend] = defaultdict(Spend)
    for event in new:
        if isinstance(event, ModelReply):
            sums[Account.of(task, event)] += Spend.of(event)
    for account, spend in sums.items():
        key = digest(agent_id, *account)
        more = costs.update().values({name: costs.c[name] + value for name, value in spend})
        if not connection.execute(more.where(costs.c.key == key)).rowcount:
            row = {"key": key, "agent": agent_id, **account._asdict(), **dict(spend)}
            connection.execute(costs.insert(), row)


def cost_this_month(connection: sa.Connection, repository: str) -> float:
    """Of every agent and workspace that shares the database."""
    month = (costs.c.repository == repository) & (costs.c.day >= first_of_month().isoformat())
    return connection.scalar(sa.select(sa.func.sum(costs.c.priced_usd)).where(month)) or 0


def cost_totals(
    connection: sa.Connection, query: CostQuery, *, agent: str | None, owner: str | None
) -> list[CostTotal]:
    key = costs.c[query.by]
    sums = [sa.func.sum(costs.c[name]).label(name) for name in Spend.model_fields]
    totals = sa.select(key.label("total_of"), *sums).group_by(key).limit(query.limit)
    repository = query.repository and query.repository.lower()
    for name, value in {"agent": agent, "owner": owner, "repository": repository or None}.items():
        if value is not None:
            totals = totals.where(costs.c[name] == value)
    if query.since:
        totals = totals.where(costs.c.day >= query.since.isoformat())
    if query.until:
        totals = totals.where(costs.c.day <= query.until.isoformat())
    order = [key.desc()] if query.by == "day" else [sa.func.sum(costs.c.priced_usd).desc(), key]
    rows = connection.execute(totals.order_by(*order)).mappings()
    return [CostTotal.model_validate({"key": row["total_of"], **row}) for row in rows]


def read_costs(
    settings: DatabaseSettings, query: CostQuery, *, agent: str | None, owner: str | None
) -> list[CostTotal]:
    """For the operator, who may see every agent and workspace."""
    with existing_tables(settings) as connection:
        if connection is None:
            raise AgentError("no agent has served from this database yet: check DATABASE_URL")
        if not sa.inspect(connection).has_table(costs.name):
            return []
        return cost_totals(connection, query, agent=agent, owner=owner)
