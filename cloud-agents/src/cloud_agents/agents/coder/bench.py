"""All that a way of proposing a change is given."""

from dataclasses import dataclass

from cloud_agents.agents.coder.assignment import Assignment
from cloud_agents.agents.coder.gate import Gate
from cloud_agents.agents.coder.stopwatch import Stopwatch
from cloud_agents.agents.coder.tools import Tools
from cloud_agents.agents.coder.tries import Tries
from cloud_agents.checkout.testbed import Testbed
from cloud_agents.checkout.worktree import Checkout
from cloud_agents.llm.model import Model
from cloud_agents.settings import Settings
from cloud_agents.tasks.skill import TaskContext


@dataclass(frozen=True, kw_only=True)
class Bench:
    assignment: Assignment
    base: str
    checkout: Checkout
    testbed: Testbed
    tools: Tools
    gate: Gate
    tries: Tries
    model: Model
    settings: Settings
    context: TaskContext
    watch: Stopwatch
