"""The Reviewer's tools. Code calls the first three for the first prompt; the model may call any."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property
from itertools import islice

from cloud_agents.agents.reviewer.credentials import credentials_in
from cloud_agents.agents.reviewer.diff import DiffLine, DiffPage, describe
from cloud_agents.agents.reviewer.locator import MaskedHead
from cloud_agents.conventions.datastore import DataStore
from cloud_agents.conventions.rules import Rule
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.forge.snapshots import is_binary
from cloud_agents.llm.model import Tool, ToolError
from cloud_agents.text import truncate

_MATCHES, _ROW_CHARS, _QUERY_CHARS = 50, 400, 500


@dataclass
class ReviewTools:
    """Bound to one pull request at one commit. Results are limited to a share of a page."""

    head: MaskedHead
    pages: Sequence[DiffPage]
    page_chars: int
    store: DataStore | None
    shown: dict[str, Rule] = field(default_factory=dict)
    """The rules that the model has been given."""
    searches: dict[str, str | None] = field(default_factory=dict)
    """Each query of the data store, and why it failed if it did."""

    def for_model(self) -> list[Tool]:
        return [
            self.github_get_pr,
            self.github_get_pr_diff,
            self.retrieve_conventions,
            self.read_file,
            self.search_code,
        ]

    async def github_get_pr(self, first_file: int = 1) -> str:
        """The pull request's title, description and changed files."""
        change = self.head.change
        pull, rows = change.pull, self._file_rows[max(first_file, 1) - 1 :]
        listed = _rows_that_fit(rows, self.page_chars // 3)
        if more := len(rows) - len(listed) + change.unlisted:
            listed.append(f"… and {more} more")
        return "\n".join(
            [f"# Pull request {pull.number}: {self._description}", "\n## Files", *listed]
        )

    @cached_property
    def _description(self) -> str:
        pull = self.head.change.pull
        text = f"{pull.title}\n{pull.body}"[: self.page_chars]
        self.head.mask.learn(credentials_in("", text))
        # Quoted, so that the description cannot be mistaken for the rules or the diff.
        return "\n> ".join(truncate(self.head.mask(text), self.page_chars // 10).splitlines())

    @cached_property
    def _file_rows(self) -> list[str]:
        files = self.head.change.files.values()
        return [describe(f) + (" not shown" if f.skipped or f.unread else "") for f in files]

    async def github_get_pr_diff(self, page: int = 1) -> str:
        """One page of the diff, of at most 60,000 characters."""
        if not 1 <= page <= len(self.pages):
            raise ToolError(f"The diff has pages 1 to {len(self.pages)}.")
        return self.pages[page - 1].text

    async def retrieve_conventions(self, query: str) -> str:
        """Search the rules, the organisation's too."""
        await self.search_store(query)
        return self.rules_for(self.head.change.files, query)

    async def search_store(self, query: str) -> None:
        query = self.head.mask(query)[:_QUERY_CHARS]
        if self.store is None or query in self.searches:
            return
        self.searches[query] = None
        try:
            self.head.change.rulebook.add_found(await self.store.search(query))
        except AgentError as error:
            self.searches[query] = str(error)

    def rules_for(self, paths: Iterable[str], text: str) -> str:
        """The rules for these paths. Where not all fit, those that share words with the text."""
        rules = self.head.change.rulebook.applying_to(paths)
        chosen = _most_relevant(rules, text, self.page_chars // 2)
        self.shown |= {rule.id: rule for rule in chosen}
        rows = [_rule_row(rule, self.page_chars // 2) for rule in chosen]
        if left_out := len(rules) - len(chosen):
            rows.append(f"… and {left_out} more")
        return self.head.mask("\n".join(rows))

    async def read_file(self, path: str, start_line: int = 1) -> str:
        """Read a file, from a line on."""
        try:
            source = await self.head.source(path.removeprefix("./"))
        except ForgeError as error:
            raise ToolError(str(error)) from error
        if source is None:
            raise ToolError(f"There is no file {path} at this commit.")
        rest = source.lines[max(start_line, 1) - 1 :]
        rows = _rows_that_fit(map(numbered, rest), self.page_chars // 3)
        if len(rows) < len(rest):
            rows.append(f"… goes on at line {rest[len(rows)].number}")
        return "\n".join(rows) or f"{path} has {len(source.lines)} lines."

    async def search_code(self, text: str, glob: str = "*") -> str:
        """Find the lines that hold this exact text, in the files whose path fits the glob."""
        if not text.strip():
            raise ToolError("Give the text to look for.")
        snapshot = await self.head.change.head.snapshot()
        paths = await asyncio.to_thread(_files_containing, snapshot.files, text, glob)
        rows: list[str] = []
        for path in paths:
            source = await self.head.source(path)
            hits = (line for line in source.lines if text in line.text) if source else ()
            rows += (f"{path}:{numbered(line)}" for line in islice(hits, _MATCHES + 1))
            if len(rows) > _MATCHES:
                rows[_MATCHES:] = ["… and more: narrow the search"]
                break
        if not snapshot.complete:
            rows.append("(The repository is too large to search whole.)")
        return "\n".join(rows) or "No match, outside any files marked export-ignore."


def numbered(line: DiffLine) -> str:
    return f"{line.number}  {truncate(line.text, _ROW_CHARS)}"


def _files_containing(files: Mapping[str, bytes], text: str, glob: str) -> list[str]:
    needle = text.encode(errors="replace")
    return [
        path
        for path, content in files.items()
        if needle in content and not is_binary(content) and fnmatch(path, glob.replace("**/", "*"))
    ]


def _rows_that_fit(rows: Iterable[str], max_chars: int) -> list[str]:
    kept = []
    for row in rows:
        if (max_chars := max_chars - len(row) - 1) < 0:
            break
        kept.append(row)
    return kept


def _rule_row(rule: Rule, max_chars: int) -> str:
    topic = f"({rule.topic}) " if rule.topic and rule.source != "bundled" else ""
    scope = f"(only in {rule.scope}) " if rule.scope else ""
    return truncate(f"[{rule.id}] {scope}{topic}{rule.text}", max_chars // 4)


def _most_relevant(rules: list[Rule], text: str, max_chars: int) -> list[Rule]:
    sizes = {rule: len(_rule_row(rule, max_chars)) + 1 for rule in rules}
    if sum(sizes.values()) <= max_chars:
        return rules
    wanted = _words(text)

    def relevance(rule: Rule) -> float:
        words = _words(rule.text)
        return float(len(words & wanted) / (len(words) + 1) ** 0.5)

    # The bundled rules keep up to half of the space, so that there is always one to cite.
    chosen, left = set(), max_chars
    for group, floor in (([r for r in rules if r.source == "bundled"], max_chars // 2), (rules, 0)):
        for rule in sorted(group, key=relevance, reverse=True):
            if rule not in chosen and left - sizes[rule] >= floor:
                chosen.add(rule)
                left -= sizes[rule]
    return [rule for rule in rules if rule in chosen]


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]{4,}", text.lower()))
