"""The interface through which skills use a model. Importing this does not import ADK."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from pydantic import BaseModel, JsonValue

from cloud_agents.errors import AgentError
from cloud_agents.forge.records import Image
from cloud_agents.tasks.skill import TaskContext

Answer = TypeVar("Answer", bound=BaseModel)


class ModelError(AgentError):
    """The model gave no usable reply, even after retries."""


class BudgetSpent(ModelError):
    """The task has reached its limit on calls, tokens or money."""


class ToolError(Exception):
    """A tool refuses a call. The model reads the message and may try something else."""


@dataclass(frozen=True)
class Done:
    """A tool returns this to end the turn with no further model call."""

    message: str


Tool = Callable[..., Awaitable[str | Done]]
"""An async function or method. Its name, docstring and annotations are what the model sees.

Calls run one at a time, in the model's order. Any exception but `ToolError` ends the turn and
reaches the skill unchanged.
"""


@dataclass
class Conversation:
    """A chat's messages as JSON, without images. A chat that is given one goes on from it."""

    messages: list[JsonValue]
    before_call: Callable[[], Awaitable[None]]
    """Awaited before each model call, when `messages` has all that came before it."""


class Chat(Protocol):
    """One conversation. Its input is redacted, and counted against the task's budget."""

    async def say(self, message: str, images: Sequence[Image] = ()) -> str | Done:
        """Send a message and run tools until the model replies in text or one returns `Done`."""

    async def ask(self, message: str, answer: type[Answer]) -> Answer:
        """Like `say`, but the reply must be JSON that validates as `answer`."""


class Model(Protocol):
    @property
    def supports_tools(self) -> bool:
        """False if the model cannot call tools (MODEL_TOOLS). A chat then offers it none."""

    @property
    def supports_images(self) -> bool: ...

    async def check(self) -> None:
        """Raise `ModelError`, naming the variables to set, if none is configured. Makes no call."""

    def chat(
        self,
        name: str,
        instruction: str,
        context: TaskContext,
        tools: Sequence[Tool] = (),
        conversation: Conversation | None = None,
    ) -> Chat:
        """Begin a conversation. The instruction is fixed text; data goes in messages."""
