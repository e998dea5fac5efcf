"""Finds and reads a repository's rule files, wherever its files are kept."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence

from cloud_agents.conventions.rulebook import Rulebook
from cloud_agents.conventions.rules import rule_files_for

Read = Callable[[str], Awaitable[bytes | None]]
"""A file's content, through a symbolic link too. None if there is no such file."""


async def load_rulebook(
    paths: Collection[str], read: Read, changed: Sequence[str], disabled: Sequence[str] = ()
) -> Rulebook:
    """The rules for the `changed` files. `paths` may be only some of a very large repository's."""
    contents = {path: await read(path) for path in rule_files_for(changed)}
    found = {path: content for path, content in contents.items() if content is not None}
    return await asyncio.to_thread(Rulebook.from_files, found)
