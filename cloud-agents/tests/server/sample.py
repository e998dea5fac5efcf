"""A small agent for testing protocols. Run as a program, it serves itself over HTTP or stdio."""

import asyncio
import sys
import threading
from contextlib import contextmanager
from operator import attrgetter
from uuid import uuid4

from pydantic import BaseModel

from cloud_agents.errors import AgentError
from cloud_agents.forge.records import Site
from cloud_agents.forge.references import Number, RepoName, find_link
from cloud_agents.settings import Settings
from cloud_agents.tasks.memory import MemoryEngine
from cloud_agents.tasks.skill import Agent, Params, Skill

QUICK = {"repo_name": "acme/api", "pr_number": 57}
HELD = {"repo_name": "acme/held", "pr_number": 57}
BROKEN = {"repo_name": "acme/broken", "pr_number": 57}
RESULT = {"verdict": "fine", "pr_number": 57, "note": ""}


class Request(Params):
    """Looks at a pull request — 한글 and all."""

    repo_name: RepoName
    pr_number: Number
    note: str = ""


class Result(BaseModel):
    verdict: str
    pr_number: int
    note: str


def sample_agent(release=None):
    """Work on acme/held goes on until `release` is set, and work on acme/broken fails."""

    async def run(request, context):
        context.progress("Reading")
        while request.repo_name == "acme/held" and not (release and release.is_set()):
            await asyncio.sleep(0.01)
        if request.repo_name == "acme/broken":
            raise AgentError("the forge is down")
        context.progress("Judging")
        return Result(verdict="fine", pr_number=request.pr_number, note=request.note)

    async def lock(request):
        return str(uuid4())

    def from_link(text):
        link = find_link(text, "pull", Site(host="github.com"))
        return link and {"repo_name": link.repo_name, "pr_number": link.number}

    def skill(action, **traits):
        return Skill(
            id=f"sample-{action}",
            name=action,
            description=f"A fake {action}.",
            tags=["sample"],
            examples=['{"repo_name": "acme/api", "pr_number": 57}'],
            action=action,
            input=Request,
            output=Result,
            run=run,
            resource=attrgetter("repo_name"),
            lock=lock,
            **traits,
        )

    skills = [
        skill("review", uses_model=True, from_prose=from_link),
        skill("merge", uses_model=False, irreversible=True),
    ]
    return Agent(
        id="sample",
        name="Sample Agent",
        description="An agent for tests.",
        skills=skills,
        concurrency=64,
        facts={"sandbox": "none"},
    )


def in_memory(agent):
    return MemoryEngine(agent, Settings())


@contextmanager
def sample_server(release: threading.Event | None = None, engine=None, **settings):
    from servers import serving

    with serving(sample_agent(release), Settings(**settings), engine) as url:
        yield url


if __name__ == "__main__":
    from cloud_agents.logs import configure_logging
    from cloud_agents.server.app import serve
    from cloud_agents.server.protocols.mcp import serve_stdio

    configure_logging(Settings().redactor, level="INFO", as_json=True)
    if sys.argv[1:] == ["stdio"]:
        asyncio.run(serve_stdio([sample_agent()], Settings(), in_memory))
    else:
        serve(sample_agent(), Settings(), "127.0.0.1", Settings().port, in_memory)
