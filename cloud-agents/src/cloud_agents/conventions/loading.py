"""Loads a repository's rulebook, wherever its files are kept."""

import asyncio
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from cloud_agents.conventions.finding import (
    MAX_FILES,
    MAX_LINK_DEPTH,
    MAX_LINKED_FILES,
    FoundFiles,
    Read,
    find_rule_files,
)
from cloud_agents.conventions.links import DOCUMENTS
from cloud_agents.conventions.locations import folder_of
from cloud_agents.conventions.rulebook import Rulebook
from cloud_agents.errors import AgentError
from cloud_agents.text import named


async def load_rulebook(
    paths: Collection[str], read: Read, changed: Sequence[str] | None, disabled: Sequence[str] = ()
) -> Rulebook:
    """The rules for the `changed` files, or for all, less the `disabled` ids and sources.

    `paths` may be only some of a very large repository's.
    """
    found = await find_rule_files(paths, read, changed, skipped=disabled)
    book = await asyncio.to_thread(build_rulebook, found, disabled)
    passages = [*book.disabled, *(rule for rule, _ in book.left_out)]
    known = {*found.files, *(name for rule in passages for name in (rule.id, rule.source))}
    for name in dict.fromkeys(disabled):
        source = name.rpartition("#")[0] or name
        may_hold_rules = source.endswith(DOCUMENTS) or folder_of(source) is not None
        # A file for other paths than the changed ones was not read, so its ids are not known.
        unread = changed is not None and may_hold_rules and source not in found.files
        if not (name in known or name.startswith("search:") or (unread and source in paths)):
            book.warnings.append(
                f"disabled_rules has {name!r}, which names no rule: "
                "`cloud-agents conventions show` lists the ids."
            )
    return book


def build_rulebook(found: FoundFiles, disabled: Sequence[str] = ()) -> Rulebook:
    book = Rulebook.of(list(found.files.values()), disabled)
    if found.past_limit:
        book.incomplete = True
        book.warnings.append(
            f"Not read, being past the limit of {MAX_FILES} rule files, {MAX_LINKED_FILES} linked "
            f"files or {MAX_LINK_DEPTH} links in a row: {named(found.past_limit)}."
        )
    if broken := [f"{target} (in {source})" for target, source in found.missing.items()]:
        book.warnings.append(f"Linked as rules, but not in the repository: {named(broken)}.")
    return book


def load_from_disk(
    location: Path, changed: Sequence[str] | None = None, disabled: Sequence[str] = ()
) -> Rulebook:
    """The rules of a folder, or of one file without its links. Blocks."""

    async def read(path: str) -> bytes | None:
        try:
            exists = (location / path).is_file()
        except OSError:  # a link's target can be too long for a name
            return None
        return (location / path).read_bytes() if exists else None

    try:
        if not location.is_dir():
            return Rulebook.from_files({location.name: location.read_bytes()})
        return asyncio.run(load_rulebook(_files_in(location), read, changed, disabled))
    except OSError as error:
        raise AgentError(f"Cannot read {error.filename}: {error.strerror}") from error


def _files_in(root: Path) -> set[str]:
    paths: set[str] = set()
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if name not in (".git", ".venv", "node_modules")]
        within = Path(folder).relative_to(root)
        paths.update((within / name).as_posix() for name in names)
    return paths
