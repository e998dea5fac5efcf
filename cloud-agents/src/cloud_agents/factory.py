"""The one place that chooses implementations: of the agents, the forge and the engine."""

import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr

from cloud_agents.agents import AgentId
from cloud_agents.agents.coder.agent import build_coder
from cloud_agents.agents.coder.schemas import FIX_BRANCH_PREFIX, FLAT_BRANCH_PREFIX
from cloud_agents.agents.reviewer.agent import build_reviewer
from cloud_agents.client.connection import ClientAuth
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
from cloud_agents.llm.providers import DEFAULT_MODEL
from cloud_agents.sandbox.factory import open_sandbox
from cloud_agents.sandbox.sandbox import Sandbox
from cloud_agents.settings import Settings
from cloud_agents.tasks.engine import Engine
from cloud_agents.tasks.memory import MemoryEngine
from cloud_agents.tasks.skill import Agent

if TYPE_CHECKING:
    from cloud_agents.pipeline.autopilot.service import Autopilot


def build_agent(agent_id: AgentId, settings: Settings, model: Model | None = None) -> Agent:
    """The agent imports its heavy libraries only when its first task runs."""
    agent = _build_agent(agent_id, settings, model)
    # The console then says that no model gave the replies.
    facts = {"model": "scripted"} if settings.model_script else {}
    return replace(agent, facts={**agent.facts, **facts})


def _build_agent(agent_id: AgentId, settings: Settings, model: Model | None) -> Agent:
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
    name = settings.model_name or DEFAULT_MODEL
    return build_reviewer(settings, forge, model, store, sandbox, name)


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
    if settings.local_repos:
        raise AgentError("the autopilot works on GitHub or Gitea: unset LOCAL_REPOS")
    if settings.gitea_url:
        return GiteaTrackers(settings)
    # PyGithub is slow to import, and an agent's server starts without it.
    from cloud_agents.forge.github.tracker import GitHubTrackers

    return GitHubTrackers(settings)


def build_autopilot(
    settings: Settings, urls: Mapping[AgentId, str | None], auth: ClientAuth
) -> "Autopilot":
    """An agent with no URL runs in this process."""
    trackers = open_trackers(settings)
    if not settings.allowed_repos:
        raise AgentError("set ALLOWED_REPOS to the repositories to work on, such as acme/*")
    require("cloud_agents.tasks.database", extra="durable")
    from cloud_agents.pipeline.autopilot.remote_agents import RemoteTasks
    from cloud_agents.pipeline.autopilot.service import Autopilot, as_one_agent
    from cloud_agents.tasks.database import DurableEngine

    defaults = {
        "database_url": SecretStr(f"sqlite:///{autopilot_database()}"),
        # Nobody waits on the line for these tasks, and a hundred issues may be labelled at once.
        "queue_timeout_seconds": 30 * 86_400,
    }
    unset = defaults.keys() - settings.model_fields_set
    settings = settings.model_copy(update={name: defaults[name] for name in unset})
    agent = as_one_agent([build_agent(name, settings) for name, url in urls.items() if not url])
    return Autopilot(
        agent=agent,
        remotes={name: RemoteTasks(name, url, auth) for name, url in urls.items() if url},
        open_engine=partial(DurableEngine, agent, settings, settings),
        forge=open_forge(settings),
        trackers=trackers,
        settings=settings,
        allowed_repos=settings.allowed_repos,
        public_url=settings.public_base_url or "",
        poll_seconds=settings.database_poll_seconds,
    )


def autopilot_database() -> Path:
    """Its SQLite file, where `DATABASE_URL` is unset."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return folder / "cloud-agents" / "autopilot.db"


def open_engine(agent: Agent, settings: Settings) -> AbstractAsyncContextManager[Engine]:
    """Leaving the context stops the engine within 8 seconds."""
    if settings.database_url is None:
        return MemoryEngine(agent, settings)

    require("cloud_agents.tasks.database", extra="durable")
    from cloud_agents.tasks.database import DurableEngine

    return DurableEngine(agent, limits=settings, settings=settings)
