"""Waiting for concurrent work, so that none is left half done or still running."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import ParamSpec, TypeVar

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


async def run_to_completion(work: Awaitable[Result]) -> Result:
    """A cancel takes effect once the work has ended, so that clean-up never races with it."""
    task = asyncio.ensure_future(work)
    cancel = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancel = error
    if cancel:
        if not task.cancelled():
            task.exception()  # marks it as seen: the cancel is what the caller must get
        raise cancel
    return task.result()


async def in_thread(
    function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    return await run_to_completion(asyncio.to_thread(function, *args, **kwargs))


async def gather(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """The first failure cancels the rest, and is raised directly, not in an ExceptionGroup."""
    tasks = [asyncio.ensure_future(job) for job in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
