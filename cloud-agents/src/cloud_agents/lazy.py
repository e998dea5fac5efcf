"""Heavy libraries are imported when first needed, off the event loop."""

import asyncio
import importlib
import threading

from cloud_agents.errors import AgentError

# Two threads that import packages with circular imports can see partly loaded modules.
_ONE_IMPORT_AT_A_TIME = threading.Lock()


async def preload(module: str, *, extra: str | None = None) -> None:
    """Import a module in a thread, so that an `import` statement that follows is instant."""
    await asyncio.to_thread(require, module, extra=extra)


def require(module: str, *, extra: str | None = None) -> None:
    """Import a module, or say which extra to install."""
    try:
        with _ONE_IMPORT_AT_A_TIME:
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        remedy = (
            f"install cloud-agents with its `{extra}` extra" if extra else "reinstall cloud-agents"
        )
        raise AgentError(f"{error.name} is not installed: {remedy}") from error
