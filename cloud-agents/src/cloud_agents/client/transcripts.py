"""Reads a task's transcript from one of our agents."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from cloud_agents.client.connection import RemoteError, UnknownMethod
from cloud_agents.client.dialects import LegacyDialect

_POLL_SECONDS = 0.5


async def read_transcript(
    rpc: LegacyDialect, task_id: str, *, after: int = 0, follow: bool = False
) -> AsyncIterator[dict[str, Any]]:
    """Each event as JSON: those so far or, with `follow`, until the task is settled."""
    while True:
        try:
            page = await rpc.call("task.events", {"task_id": task_id, "after": after})
        except UnknownMethod as error:
            raise RemoteError("this agent keeps no transcripts: use `task watch`") from error
        for event in page["events"]:
            after = event["seq"]
            yield event
        if not page["more"]:
            if page["done"] or not follow:
                return
            await asyncio.sleep(_POLL_SECONDS)
