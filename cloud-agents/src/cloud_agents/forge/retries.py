"""Retries requests to a hosted forge, without doing any write twice."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from cloud_agents.forge.protocol import ForgeError

_MAX_ATTEMPTS = 4

T = TypeVar("T")


class NoResponse(ForgeError):
    """No answer, or a 5xx: a write may or may not have happened."""


@dataclass(frozen=True)
class Retries:
    seconds: float
    """The first pause."""
    url_setting: str

    async def pause(self, failures: int) -> None:
        await asyncio.sleep(self.seconds * 2**failures)

    async def repeat(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Retry a few times while the forge does not respond."""
        for failures in range(_MAX_ATTEMPTS - 1):
            try:
                return await attempt()
            except NoResponse:
                await self.pause(failures)
        try:
            return await attempt()
        except NoResponse as error:
            raise ForgeError(
                f"{error}, {_MAX_ATTEMPTS} times: check {self.url_setting}, or try again later"
            ) from error

    async def once(
        self, write: Callable[[], Awaitable[Any]], find: Callable[[], Awaitable[Any]]
    ) -> Any:
        """A write that is retried only if `find` shows that it did not take effect."""

        async def attempt() -> Any:
            try:
                return await write()
            except NoResponse as error:
                # The forge may still complete a request after its gateway has timed out.
                await self.pause(1)
                try:
                    if effect := await find():
                        return effect
                except ForgeError as lookup_error:
                    raise ForgeError(
                        f"{error}, and whether it took effect could not be seen ({lookup_error}). "
                        "Run the task again: it will not be done twice"
                    ) from lookup_error
                raise

        return await self.repeat(attempt)
