"""Rate limits, counted in moving windows, in memory or in Redis."""

import logging
import math
import time
from typing import TYPE_CHECKING

from cloud_agents.errors import AgentError
from cloud_agents.lazy import preload, require
from cloud_agents.server.call import Caller, RateLimited, Unavailable
from cloud_agents.settings.groups import ServerSettings

if TYPE_CHECKING:
    from limits.aio.strategies import MovingWindowRateLimiter

log = logging.getLogger(__name__)


class RateLimiter:
    def __init__(self, agent_id: str, settings: ServerSettings) -> None:
        self._agent_id = agent_id
        self._settings = settings
        self._url = "memory://"
        self._limiter: MovingWindowRateLimiter | None = None
        if settings.rate_limit_url:
            self._url = settings.rate_limit_url.get_secret_value()
            if not self._url.startswith(("redis://", "rediss://")):
                raise AgentError("RATE_LIMIT_URL must start with redis:// or rediss://")
            require("redis.asyncio", extra="redis")
            from redis.asyncio.connection import parse_url

            try:
                parse_url(self._url)
            except ValueError:
                raise AgentError(
                    "RATE_LIMIT_URL is malformed: check its port, and percent-encode its password"
                ) from None

    async def count_discovery(self, address: str) -> None:
        amount = self._settings.discovery_per_minute
        try:
            await self._count(amount, "minute", "discovery requests", address)
        except Unavailable:
            log.warning("Serving a public document without a rate limit")

    async def count_task(self, caller: Caller, *, uses_model: bool) -> None:
        settings, who = self._settings, f"{caller.workspace}/{caller.name}"
        await self._count(settings.skill_calls_per_minute, "minute", "skill calls", who)
        if uses_model:
            await self._count(settings.model_tasks_per_day, "day", "model-using tasks", who)

    async def _count(self, amount: int, period: str, what: str, who: str) -> None:
        if amount == 0:
            return
        # Imported at the first counted call, to keep start-up short.
        if self._limiter is None:
            await preload("limits")
        from limits import aio, errors, parse, storage

        if self._limiter is None:
            store = storage.storage_from_string(
                f"async+{self._url}",
                wrap_exceptions=True,
                implementation="redispy",
                socket_timeout=2,
                socket_connect_timeout=2,
            )
            self._limiter = aio.strategies.MovingWindowRateLimiter(store)
        limit, key = parse(f"{amount}/{period}"), (self._agent_id, what, who)
        try:
            if await self._limiter.hit(limit, *key):
                return
            window = await self._limiter.get_window_stats(limit, *key)
        except errors.StorageError as error:
            log.warning("RATE_LIMIT_URL does not answer: %s", error.storage_error)
            raise Unavailable("The rate limit store is down: try again later") from error
        wait = max(1, math.ceil(window.reset_time - time.time()))
        raise RateLimited(f"Over the limit of {amount} {what} a {period}: wait {wait} s", wait)
