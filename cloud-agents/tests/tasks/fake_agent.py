"""An agent whose one skill does what its input says, and is controlled through files.

Files, so that a test can control it in its own process and in others alike. As a script, it serves
the agent from the folder that it is given.
"""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path

from pydantic import BaseModel, Field

from cloud_agents.errors import AgentError
from cloud_agents.logs import configure_logging
from cloud_agents.settings import Settings
from cloud_agents.tasks.events import ModelReply, ToolResult
from cloud_agents.tasks.intake import parse_request
from cloud_agents.tasks.skill import Agent, InputRequired, Skill
from cloud_agents.tasks.task import ParsedRequest, Task

OWNER = "acme"
NEEDS_INPUT = ParsedRequest(fingerprint="prose", problem="which job?", needs_input=True)


class Job(BaseModel):
    name: str
    acts: list[str] = []
    """In order: say TEXT, wait GATE, note EVENT, write, ask TEXT, fail TEXT, crash, garble,
    kill, title TEXT, output TEXT, flood COUNT, spend MODEL [USD], month."""
    # Left out when unset, so that the jobs in a released database keep their digests.
    repo_name: str | None = Field(None, exclude_if=lambda name: name is None)
    issue_number: int | None = Field(None, exclude_if=lambda number: number is None)
    lock: str | None = None
    lock_acts: list[str] = []


class Done(BaseModel):
    name: str
    pid: int


class FakeAgent:
    def __init__(self, folder, agent_id="coder"):
        self.folder = folder
        self._journal = folder / "journal"
        self._journal.touch()
        skill = Skill(
            id="job",
            name="Job",
            description="Does as it is told.",
            tags=["test"],
            examples=['{"name": "a"}'],
            action="job",
            input=Job,
            output=Done,
            run=self._run,
            uses_model=False,
            resource=lambda job: job.repo_name or "acme/api",
            number=lambda job: job.issue_number,
            lock=self._lock,
        )
        self.agent = Agent(
            id=agent_id, name="FakeAgent", description="For tests.", skills=[skill], concurrency=2
        )

    def task(self, name, *acts, owner=OWNER, context_id="ctx", **job):
        request = parse_request(self.agent, [{"name": name, "acts": list(acts), **job}])
        return Task(owner=owner, id=name, context_id=context_id, request=request)

    def open(self, gate):
        (self.folder / f"gate-{gate}").touch()

    def events(self):
        """`(event, name, pid)`, for `start`, `write` and `end`, in order."""
        lines = self._journal.read_text().split("\n")[:-1]
        return [tuple(json.loads(line)) for line in lines]

    def pids(self, event, name):
        return [pid for *what, pid in self.events() if what == [event, name]]

    async def until(self, event, name, times=1):
        await eventually(lambda: len(self.pids(event, name)) >= times)

    async def _lock(self, job):
        for act in job.lock_acts:
            await self._do(act, job, None)
        return job.lock or job.name

    async def _run(self, job, context):
        self._note("start", job)
        context.detail["job"] = job.name
        try:
            for act in job.acts:
                await self._do(act, job, context)
        finally:
            self._note("end", job)
        return Done(name=job.name, pid=os.getpid())

    async def _do(self, act, job, context):
        match act.split(" ", 1):
            case ["say", text]:
                context.progress(text)
            case ["wait", gate]:
                while not (self.folder / f"gate-{gate}").exists():
                    await asyncio.sleep(0.02)
            case ["note", event]:
                self._note(event, job)
            case ["write"]:
                await context.point_of_no_return()
                self._note("write", job)
            case ["fail", text]:
                raise AgentError(text)
            case ["ask", text]:
                await self._ask(text, context)
            case ["garble"]:
                context.detail["not JSON"] = object()
            case ["kill"]:
                os.kill(os.getpid(), signal.SIGKILL)
            case _:
                await self._report(act, context)

    async def _report(self, act, context):
        match act.split(" ", 1):
            case ["title", text]:
                context.set_title(text)
            case ["output", text]:
                context.record(ToolResult(chat="job", call_id="1", name="run", output=text))
            case ["flood", count]:
                for _ in range(int(count)):
                    await self._report(f"output {'x' * 1000}", context)
            case ["spend", text]:
                model, _, usd = text.partition(" ")
                cost = float(usd) if usd else None
                reply = ModelReply(chat="job", model=model, input_tokens=100, cost_usd=cost)
                context.usage.add(reply)
                context.record(reply)
            case ["month"]:
                context.detail["month"] = await context.cost_this_month()
            case _:
                raise RuntimeError(act)

    async def _ask(self, question, context):
        if not context.answers:
            context.usage.calls += 1
            await context.save_checkpoint({"asked": question})
            await context.point_of_no_return()
            raise InputRequired(question)
        context.detail["resumed"] = [context.checkpoint, *context.answers]

    def _note(self, event, job):
        with self._journal.open("a") as journal:
            journal.write(json.dumps([event, job.name, os.getpid()]) + "\n")


async def eventually(condition, seconds=60):
    """The condition's first true value. It may be asynchronous."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, "the condition was not met in time"
        await asyncio.sleep(0.03)


if __name__ == "__main__":
    from cloud_agents.factory import open_engine
    from cloud_agents.server.app import serve

    settings = Settings()
    configure_logging(settings.redactor, level="INFO", as_json=False)
    serve(
        FakeAgent(Path(sys.argv[1]), *sys.argv[2:]).agent,
        settings,
        "127.0.0.1",
        0,
        lambda agent: open_engine(agent, settings),
    )
