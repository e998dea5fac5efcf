"""Connects to any A2A agent by its URL, and follows its tasks."""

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
from cloud_agents.client.connection import (
    ClientAuth,
    RemoteError,
    UnreachableError,
    agent_url,
    connect,
    origin,
)
from cloud_agents.client.dialects import Dialect, LegacyDialect, RemoteTask, SdkDialect
from cloud_agents.tasks.engine import OnStep

_POLL_SECONDS = 0.5
# Long enough for an agent with a database to be redeployed.
_RECONNECT_SECONDS = 60


@dataclass(frozen=True)
class RemoteAgent:
    card: Card
    tasks: Dialect
    legacy: LegacyDialect
    """The same agent in A2A 0.3, which not every agent speaks."""

    async def watch(self, task: RemoteTask, on_step: OnStep) -> RemoteTask:
        """Pass on a task's progress until it is settled, reconnecting if necessary."""
        last_step, last_reply = "", time.monotonic()

        async def on_update(step: str) -> None:
            nonlocal last_step, last_reply
            last_reply = time.monotonic()
            if step and step != last_step:
                await on_step(last_step := step)

        while not task.settled:
            if isinstance(self.tasks, SdkDialect):
                # However the stream ends, the poll below gets the task's state.
                with suppress(RemoteError):
                    await self.tasks.follow(task.id, on_update)
            try:
                task = await self.tasks.get(task.id)
            except UnreachableError:
                if time.monotonic() - last_reply > _RECONNECT_SECONDS:
                    raise
            else:
                if task.settled:
                    break
                await on_update(task.message)
            await asyncio.sleep(_POLL_SECONDS)
        return task


@asynccontextmanager
async def open_agent(address: str, auth: ClientAuth) -> AsyncIterator[RemoteAgent]:
    url = agent_url(address)
    async with connect(url, auth) as http:
        card = await discover(http, url, auth.jwks_url)

        def endpoint(named: str) -> httpx.URL:
            # Credentials are for the origin that the user named, whatever a card says.
            there = agent_url(named) if "://" in named else url.join(named)
            return url.copy_with(raw_path=there.raw_path) if auth.has_credentials else there

        legacy = LegacyDialect(http, endpoint(str(card.fields.get("url") or "")))
        yield RemoteAgent(card, _dialect(legacy, card, endpoint, origin(url)), legacy)


def _dialect(
    legacy: LegacyDialect, card: Card, endpoint: Callable[[str], httpx.URL], where: str
) -> Dialect:
    fields = card.fields
    if "supportedInterfaces" not in fields and fields.get("preferredTransport") != "HTTP+JSON":
        return legacy
    try:
        parsed = parse_agent_card(deepcopy(fields))
    except ParseError as error:
        raise RemoteError(f"{where}'s card is malformed: {error}") from error
    for interface in parsed.supported_interfaces:
        if interface.protocol_binding != "GRPC":
            interface.url = str(endpoint(interface.url))
    return SdkDialect(legacy.http, parsed)
