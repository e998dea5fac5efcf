"""The two agents. Neither imports the other."""

from typing import Literal

AgentId = Literal["coder", "reviewer"]
