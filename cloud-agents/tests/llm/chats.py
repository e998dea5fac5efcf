"""What the tests of the model share."""

from pydantic import BaseModel

from cloud_agents.llm.factory import open_model
from cloud_agents.llm.model import Done, ToolError
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext


class Verdict(BaseModel):
    summary: str
    faults: list[int] = []


class FakeTools:
    """Tools that record their calls."""

    def __init__(self, **files):
        self.files = files or {"a.py": "print(1)"}
        self.calls = []
        self.tools = [self.read, self.submit]

    async def read(self, path: str, start: int = 1) -> str:
        """Read a file."""
        self.calls.append((path, start))
        if path not in self.files:
            raise ToolError(f"no file {path}")
        return self.files[path]

    async def submit(self) -> Done:
        """Finish."""
        self.calls.append("submit")
        return Done("submitted")


def new_context():
    return TaskContext("task-1", "owner")


def open_chat(tools=(), instruction="Be brief.", **settings):
    """A chat with the configured model, and its task's context."""
    context = new_context()
    return open_model(Settings(**settings)).chat("helper", instruction, context, tools), context
