"""What a list shows of a task, in every protocol."""

from cloud_agents.server.bodies import Json
from cloud_agents.tasks.task import Task


def summary(task: Task) -> Json:
    return {
        "skill_id": task.request.skill_id,
        "repository": task.request.repository,
        "number": task.request.number,
        "title": task.title,
        "created_at": task.created_at.isoformat().replace("+00:00", "Z"),
        "cost_usd": task.cost_usd,
    }
