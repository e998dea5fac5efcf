"""What the Coder's skills work with, made once for an agent."""

from dataclasses import dataclass

from cloud_agents.forge.protocol import Forge
from cloud_agents.llm.model import Model
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings import Settings


@dataclass(frozen=True)
class Services:
    settings: Settings
    forge: Forge
    model: Model
    sandbox: Sandbox
