"""What an agent is: its skills, the base of their inputs, and what a running skill is given."""

import math
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue, field_validator, model_validator

from cloud_agents.errors import AgentError
from cloud_agents.tasks.events import Event, ModelReply
from cloud_agents.tasks.task import add_cost


class Usage(BaseModel):
    """What a task has spent on the model."""

    model: str | None = None
    """The model that was asked for."""
    answered_by: list[str] = []
    """The models that the replies named, which a provider may have put in its place."""
    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    """Of the input tokens, those that the provider read from its cache."""
    output_tokens: int = 0
    thinking_tokens: int = 0
    """Of the output tokens, those that the model spent on thinking."""
    cost_usd: float | None = None
    """None if a price is unknown, or the task is from a release that knew none."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def add(self, reply: ModelReply) -> None:
        """Count a reply's tokens and cost. Its call was counted as it was made."""
        self.input_tokens += reply.input_tokens
        self.cached_tokens += reply.cached_tokens
        self.output_tokens += reply.output_tokens
        self.thinking_tokens += reply.thinking_tokens
        self.cost_usd = add_cost(self.cost_usd, reply.cost_usd)


class InputRequired(AgentError):
    """The skill has a question. If the caller can answer, the task waits and then runs again."""


async def _keep_nothing(checkpoint: JsonValue) -> None:
    return


async def _nothing_spent() -> float:
    return 0


@dataclass
class TaskContext:
    task_id: str
    owner: str
    progress: Callable[[str], None] = lambda step: None
    """Reports the current step to watchers, in one short line. Call it on the event loop."""
    usage: Usage = field(default_factory=lambda: Usage(cost_usd=0))
    detail: dict[str, Any] = field(default_factory=dict)
    """JSON that is returned with the result, and is kept when the task fails too."""
    interruptible: bool = True
    before_writing: Callable[[], Awaitable[None]] | None = None
    """The engine's hook, awaited by `point_of_no_return`."""
    budgets: int = 1
    """How many times a task's model calls and tokens it may use."""
    deadline: float = math.inf
    """The `time.monotonic()` at which the task times out."""
    answers: Sequence[str] = ()
    """The caller's, to the questions that earlier runs of this task asked."""
    checkpoint: JsonValue = None
    """What an earlier run of this task last saved."""
    save_checkpoint: Callable[[JsonValue], Awaitable[None]] = _keep_nothing
    is_durable: bool = False
    """A checkpoint outlasts this process."""
    record: Callable[[Event], None] = lambda event: None
    """Adds an event to the transcript. Call it on the event loop."""
    set_title: Callable[[str], None] = lambda title: None
    """Names the task in lists."""
    repository: str | None = None
    cost_this_month: Callable[[], Awaitable[float]] = _nothing_spent
    """What all tasks on the repository have cost, this one included."""
    reserved_usd: float = 0
    """What the model calls that are in flight will cost at least."""
    _chats: Counter[str] = field(default_factory=Counter)

    def new_chat(self, name: str) -> str:
        """A name that tells a conversation from the others in the transcript."""
        self._chats[name] += 1
        return name if self._chats[name] == 1 else f"{name} {self._chats[name]}"

    async def point_of_no_return(self) -> None:
        """From here on, neither a cancel nor the timeout stops the skill.

        A skill calls this just before its first write to another system, so that the write finishes
        and is reported. Whatever it does afterwards must end soon without being stopped.
        """
        if self.before_writing:
            await self.before_writing()
        self.interruptible = False


_PLACEHOLDER = re.compile(r"\s*\$\{[^{}]*\}\s*|\s*\$?\{\{[^{}]*\}\}\s*")


class Params(BaseModel):
    """Reads fields as workflow templates fill them in. Unknown fields are ignored."""

    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        # A blank `head_sha` stays, and is refused: to drop it would merge an unchecked commit.
        return {
            name: value
            for name, value in data.items()
            if value is not None and (value != "" or name.endswith("_sha"))
        }

    @field_validator("*", mode="before")
    @classmethod
    def _filled_in(cls, value: object) -> object:
        if isinstance(value, str) and _PLACEHOLDER.fullmatch(value):
            raise ValueError(f"is the unfilled template {value.strip()[:80]}")
        return value


In = TypeVar("In", bound=BaseModel)
Out = TypeVar("Out", bound=BaseModel)


@dataclass(frozen=True, kw_only=True)
class Skill(Generic[In, Out]):
    id: str
    name: str
    description: str
    tags: Sequence[str]
    examples: Sequence[str]
    """Valid inputs, as JSON text."""
    action: str
    """The input's `action` that picks this skill. Without one, an agent's first skill runs."""
    input: type[In]
    output: type[Out]
    run: Callable[[In, TaskContext], Awaitable[Out]]
    """Safe to run again from the start. Raises `AgentError` when there can be no result."""
    uses_model: bool
    resource: Callable[[In], str]
    """What the input asks to work on, as access policies name it."""
    lock: Callable[[In], Awaitable[str]]
    """Tasks whose locks have the same name run one after another."""
    number: Callable[[In], int | None] = lambda params: None
    """The issue or pull request that the input names, for lists of tasks."""
    queue: str = ""
    """On a database, one of the agent's `queues`. A lock holds within one queue."""
    irreversible: bool = False
    """Never started from an object that was found inside prose."""
    from_prose: Callable[[str], dict[str, Any] | None] = lambda text: None
    """Reads the input from text that has no JSON, for example from a link in it."""


@dataclass(frozen=True, kw_only=True)
class Agent:
    id: str
    """`coder` or `reviewer`. The result's artifact is named `<id>-result`."""
    name: str
    description: str
    skills: Sequence[Skill[Any, Any]]
    concurrency: int
    """Tasks at once, unless `MAX_CONCURRENT_TASKS` says otherwise."""
    queues: Mapping[str, int] = field(default_factory=dict)
    """More queues, each with its own number of tasks at once."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """Measured at start and shown in health, such as which sandbox is in use."""
    validation_context: object = None
    """Passed to the validators of the skills' inputs, as the pydantic validation context."""

    def skill(self, skill_id: str) -> Skill[Any, Any] | None:
        return next((skill for skill in self.skills if skill.id == skill_id), None)
