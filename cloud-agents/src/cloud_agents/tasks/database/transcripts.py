"""Tasks' events as database rows."""

from collections.abc import Sequence

import sqlalchemy as sa

from cloud_agents.tasks.database.schema import events
from cloud_agents.tasks.engine import EventQuery
from cloud_agents.tasks.events import Event, Step, read_event
from cloud_agents.tasks.task import Task


def add_events(connection: sa.Connection, key: str, new: Sequence[Event]) -> None:
    rows = [
        {"key": key, "seq": event.seq, "kind": event.kind, "body": event.model_dump(mode="json")}
        for event in new
    ]
    if rows:
        connection.execute(events.insert(), rows)


def read_events(connection: sa.Connection, key: str, query: EventQuery) -> list[Event]:
    found = sa.select(events.c.body).where(events.c.key == key, events.c.seq > query.after)
    if query.kinds:
        found = found.where(events.c.kind.in_(query.kinds))
    bodies = connection.scalars(found.order_by(events.c.seq).limit(query.limit))
    return [read_event(body) for body in bodies]


def delete_events(connection: sa.Connection, keys: Sequence[str]) -> None:
    connection.execute(events.delete().where(events.c.key.in_(keys)))


def steps_as_events(task: Task) -> list[Event]:
    """The transcript of a task that was run by a release which kept only its steps."""
    first = task.step_count - len(task.steps) + 1
    return [
        Step(seq=seq, at=task.updated_at, text=text) for seq, text in enumerate(task.steps, first)
    ]
