"""Any A2A agent, by its URL."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass

import httpx
from a2a.client.card_resolver import parse_agent_card
from google.protobuf.json_format import ParseError

from cloud_agents.client.card import Card, discover
from cloud_agents.client.connection import RemoteError, Unreachable, agent_url, connect, origin
from cloud_agents.client.credentials import ClientAuth
from cloud_agents.client.dialects import Dialect, Legacy, Standard
from cloud_agents.client.task import RemoteTask
from cloud_agents.tasks.engine import OnStep

_POLL_SECONDS = 0.5
# Long enough for an agent with a database to be redeployed.
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class RemoteAgent:
    card: Card
    tasks: Dialect

    async def watch(self, task: RemoteTask, on_step: OnStep) -> RemoteTask:
        """Pass on a task's progress until it is settled, over dropped connections too."""
        last_step, last_heard = "", time.monotonic()

        async def heard(step: str) -> None:
            nonlocal last_step, last_heard
            last_heard = time.monotonic()
            if step and step != last_step:
                await on_step(last_step := step)

        while not task.settled:
            if isinstance(self.tasks, Standard):
                # Whatever ends a stream, the task itself says how things stand.
                with suppress(RemoteError):
                    await self.tasks.follow(task.id, heard)
            try:
                task = await self.tasks.get(task.id)
            except Unreachable:
                if time.monotonic() - last_heard > _PATIENCE_SECONDS:
                    raise
            else:
                if task.settled:
                    break
                await heard(task.message)
            await asyncio.sleep(_POLL_SECONDS)
        return task


@asynccontextmanager
async def open_agent(address: str, access: ClientAuth) -> AsyncIterator[RemoteAgent]:
    url = agent_url(address)
    async with connect(url, access) as http:
        card = await discover(http, url, access.jwks_url)

        def endpoint(named: str) -> httpx.URL:
            # Credentials are for the origin that the user named, whatever a card says.
            there = agent_url(named) if "://" in named else url.join(named)
            return url.copy_with(raw_path=there.raw_path) if access.has_credentials else there

        yield RemoteAgent(card, _dialect(http, card, endpoint, origin(url)))


def _dialect(
    http: httpx.AsyncClient, card: Card, endpoint: Callable[[str], httpx.URL], where: str
) -> Dialect:
    fields = card.fields
    if "supportedInterfaces" not in fields and fields.get("preferredTransport") != "HTTP+JSON":
        return Legacy(http, endpoint(str(fields.get("url") or "")))
    try:
        parsed = parse_agent_card(deepcopy(fields))
    except ParseError as error:
        raise RemoteError(f"{where}'s card is malformed: {error}") from error
    for interface in parsed.supported_interfaces:
        if interface.protocol_binding != "GRPC":
            interface.url = str(endpoint(interface.url))
    return Standard(http, parsed)
