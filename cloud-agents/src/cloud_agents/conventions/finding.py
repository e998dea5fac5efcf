"""Finds a repository's rule files, and follows their links."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from cloud_agents.conventions.links import DOCUMENTS, Link, links_to_follow
from cloud_agents.conventions.locations import folder_of, is_contributing, rule_files_for
from cloud_agents.conventions.rule_file import RuleFile

MAX_FILES = 200
MAX_LINKED_FILES = 40
MAX_LINK_DEPTH = 5

_MAX_PROBES = 100
_AGENT_NAMES = {"reviewer": {"code-review"}, "coder": {"coding-agent", "cloud-agent"}}

Agent = Literal["reviewer", "coder"]
Read = Callable[[str], Awaitable[bytes | None]]
"""A file's content, through a symbolic link too. None if there is no such file."""


@dataclass
class FoundFiles:
    files: dict[str, RuleFile] = field(default_factory=dict)
    past_limit: list[str] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)
    """The target of each broken link, with the file that has the link."""


async def find_rule_files(
    paths: Collection[str],
    read: Read,
    changed: Sequence[str] | None,
    *,
    agent: Agent = "reviewer",
    skipped: Collection[str] = (),
) -> FoundFiles:
    """The files for the `changed` paths, or for all. Links in `skipped` files are not followed."""
    finder = _Finder(paths, read, agent)
    for path in rule_files_for(paths, changed):
        if len(finder.found.files) < MAX_FILES:
            await finder.open(path)
        elif path in paths:
            finder.found.past_limit.append(path)
    queue = [(file, 0) for file in finder.found.files.values()]
    while queue:
        # Guides and distant files last, so that they are what the limits cut off.
        queue.sort(key=lambda entry: (entry[0].background, entry[1]))
        file, depth = queue.pop(0)
        applies = changed is None or not str(file.scope) or any(map(file.scope.matches, changed))
        if applies and not file.unused and file.path not in skipped:
            queue += [(linked, depth + 1) for linked in await finder.follow(file, depth)]
    found = finder.found
    found.past_limit = [p for p in dict.fromkeys(found.past_limit) if p not in found.files]
    return found


@dataclass
class _Finder:
    paths: Collection[str]
    read: Read
    agent: Agent
    found: FoundFiles = field(default_factory=FoundFiles)
    linked: set[str] = field(default_factory=set)
    probes: dict[str, bool] = field(default_factory=dict)

    async def open(self, path: str) -> RuleFile | None:
        if (content := await self.read(path)) is None:
            return None
        file = self.found.files[path] = RuleFile.decode(path, content)
        if self._is_excluded(file):
            file.unused = "excludeAgent"
        return file

    async def follow(self, source: RuleFile, depth: int) -> list[RuleFile]:
        """The linked files that are new, or that now apply more widely."""
        reached = []
        for link in await asyncio.to_thread(lambda: links_to_follow(source.markdown)):
            # A page of documentation links to many more, so its links need a stronger sign.
            if link.form == "import" or link.named_as_rules or self._trusts(source, link, depth):
                for path in await self._resolve(link, source):
                    if file := await self._reach(path, link, source, depth):
                        reached.append(file)
        return reached

    def _trusts(self, source: RuleFile, link: Link, depth: int) -> bool:
        if source.background:
            return link.to_rules and depth == 0
        return link.to_rules or depth <= 1

    async def _resolve(self, link: Link, source: RuleFile) -> list[str]:
        candidates = link.candidates(source.path)
        if link.target.endswith("/"):
            for folder in candidates:
                inside = (path for path in self.paths if path.startswith(f"{folder}/"))
                if documents := sorted(path for path in inside if path.endswith(DOCUMENTS)):
                    return documents
            return []
        for path in candidates:
            if path in self.found.files or path in self.paths:
                return [path]
            if path not in self.probes:
                if len(self.probes) >= _MAX_PROBES:
                    self.found.past_limit.append(path)
                    return []
                self.probes[path] = await self.read(path) is not None
            if self.probes[path]:
                return [path]
        # A copy's links are right only where the original is, as with a symbolic link.
        copies = sum(file.text == source.text for file in self.found.files.values())
        promises_rules = link.form != "mention" and link.to_rules and not source.background
        if candidates and promises_rules and copies == 1:
            self.found.missing.setdefault(link.target, source.path)
        return []

    async def _reach(self, path: str, link: Link, source: RuleFile, depth: int) -> RuleFile | None:
        folder = folder_of(path)
        is_below = (
            folder and folder != source.scope.folder and folder.startswith(source.scope.folder)
        )
        if is_below and link.form != "import":
            return None  # an index of the folders' own files does not widen them
        is_guide = is_contributing(path) or (path.endswith("README.md") and path.count("/") == 0)
        background = (
            is_guide or not link.to_rules or (source.background and not link.named_as_rules)
        )
        if file := self.found.files.get(path):
            before = (file.scope, file.background, file.unused)
            if file.unused and not self._is_excluded(file):
                file.unused, file.scope = None, source.scope
            elif not file.front_matter.globs:
                file.scope = file.scope.union(source.scope)
            if path in self.linked:
                file.background &= background
            return file if before != (file.scope, file.background, file.unused) else None
        if depth >= MAX_LINK_DEPTH or len(self.linked) >= MAX_LINKED_FILES:
            self.found.past_limit.append(path)
        elif file := await self.open(path):
            self.linked.add(path)
            if not self._is_excluded(file):
                file.unused = None
            if not file.front_matter.globs:
                file.scope, file.background = source.scope, background
        return file

    def _is_excluded(self, file: RuleFile) -> bool:
        return not _AGENT_NAMES[self.agent].isdisjoint(file.front_matter.excluded_agents)
