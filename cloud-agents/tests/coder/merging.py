"""A pull request on the GitHub stand-in, and a MERGE to send for it."""

from cloud_agents.agents.coder.merge import merge
from cloud_agents.agents.coder.schemas import MergeRequest
from cloud_agents.factory import open_forge
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext
from forge.hosts import NAME


async def run(context=None, settings=None, **fields):
    request = MergeRequest(**{"repo_name": NAME, "pr_number": 2, "issue_number": 1} | fields)
    settings, context = settings or Settings(), context or TaskContext("task", "owner")
    return await merge(request, context, forge=open_forge(settings), settings=settings)


def writes(github):
    return [request for request in github.requests if request.method != "GET"]
