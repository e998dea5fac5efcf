"""The one place that chooses implementations: of the agents, the forge and the engine."""

from contextlib import AbstractAsyncContextManager
from functools import cache, partial

from cloud_agents.agents import AgentId
from cloud_agents.agents.coder.agent import build_coder
from cloud_agents.agents.coder.schemas import FIX_BRANCH_PREFIX, FLAT_BRANCH_PREFIX
from cloud_agents.agents.reviewer.agent import build_reviewer
from cloud_agents.conventions.datastore import open_datastore
from cloud_agents.errors import AgentError
from cloud_agents.forge.gitea.forge import GiteaForge
from cloud_agents.forge.gitea.tracker import GiteaTrackers
from cloud_agents.forge.github.forge import GitHubForge, github_site
from cloud_agents.forge.local.forge import LocalForge
from cloud_agents.forge.protocol import Forge
from cloud_agents.forge.tracker import Trackers
from cloud_agents.lazy import require
from cloud_agents.llm.factory import open_model
from cloud_agents.llm.model import Model
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings import Settings
from cloud_agents.tasks.engine import Engine
from cloud_agents.tasks.memory import MemoryEngine
from cloud_agents.tasks.skill import Agent


def build_agent(agent_id: AgentId, settings: Settings, model: Model | None = None) -> Agent:
    """The agent imports its heavy libraries only when its first task runs."""
    forge, model = open_forge(settings), model or open_model(settings)
    store = open_datastore(settings, google=settings)
    if agent_id == "coder":
        return build_coder(
            forge,
            model,
            open_sandbox(settings),
            # Not the default store: the Coder's account has no role on it unless one is given.
            store if settings.reviewer_datastore_id else None,
            settings=settings,
            merge_settings=settings,
        )
    sandbox = cache(partial(_review_sandbox, settings))
    return build_reviewer(settings, forge, model, store, sandbox)


def _review_sandbox(settings: Settings) -> Sandbox:
    """Anyone can open a pull request, so its code gets no network or token, and is confined."""
    if settings.sandbox == "none":
        raise AgentError("SANDBOX is none, and a review runs tests only in a sandbox")
    kind = "required" if settings.sandbox == "auto" else settings.sandbox
    strict = {"sandbox": kind, "sandbox_network": False, "shell_github_token": False}
    return open_sandbox(settings.model_copy(update=strict))


def open_forge(settings: Settings) -> Forge:
    """The operator chooses the forge, so a caller's `repo_name` is never taken for a path."""
    if settings.local_repos:
        # A user who has checked out a fix to look at it does not want new fixes based on it.
        return LocalForge(
            settings,
            site=github_site(settings),
            non_default_prefixes=(FIX_BRANCH_PREFIX, FLAT_BRANCH_PREFIX),
        )
    return GiteaForge(settings) if settings.gitea_url else GitHubForge(settings)


def open_trackers(settings: Settings) -> Trackers:
    if settings.gitea_url:
        return GiteaTrackers(settings)
    raise AgentError("the autopilot needs a hosted forge: set GITEA_URL and GITEA_TOKEN")


def open_engine(agent: Agent, settings: Settings) -> AbstractAsyncContextManager[Engine]:
    """Leaving the context stops the engine within 8 seconds."""
    if settings.database_url is None:
        return MemoryEngine(agent, settings)

    require("cloud_agents.tasks.database", extra="durable")
    from cloud_agents.tasks.database import DurableEngine

    return DurableEngine(agent, limits=settings, settings=settings)
