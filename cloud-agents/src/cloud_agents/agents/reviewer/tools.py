"""The Reviewer's tools. Code calls the first three for the first prompt; the model may call any."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property

from cloud_agents.agents.reviewer.background import Background
from cloud_agents.agents.reviewer.credentials import credentials_in
from cloud_agents.agents.reviewer.diff import DiffLine, DiffPage, describe
from cloud_agents.agents.reviewer.locator import MaskedHead
from cloud_agents.conventions.datastore import DataStore
from cloud_agents.conventions.rules import Rule
from cloud_agents.conventions.selection import rule_row, select_rules
from cloud_agents.errors import AgentError
from cloud_agents.forge.protocol import ForgeError
from cloud_agents.llm.model import Tool, ToolError
from cloud_agents.syntax import comment_mark
from cloud_agents.text import named, truncate

_MATCHES, _ROW_CHARS, _QUERY_CHARS = 50, 400, 500
_STATES = ("failed", "pending", "passed")
_MIN_RULE_CHARS = 5000


@dataclass
class ReviewTools:
    """Bound to one pull request at one commit. Results are limited to a share of a page."""

    head: MaskedHead
    pages: Sequence[DiffPage]
    page_chars: int
    store: DataStore | None
    background: Background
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
            self.list_folder,
            self.search_code,
        ]

    async def github_get_pr(self, first_file: int = 1) -> str:
        """The pull request's title, description, linked issue, CI state and changed files."""
        rows = self._file_rows[max(first_file, 1) - 1 :]
        listed = rows_that_fit(rows, self.page_chars // 3)
        if more := len(rows) - len(listed) + self.head.change.unlisted:
            listed.append(f"… and {more} more")
        return "\n".join([self._overview, "\n## Files", *listed])

    @cached_property
    def _overview(self) -> str:
        pull, issues = self.head.change.pull, self.background.issues
        share = self.page_chars // 10
        parts = [
            f"# Pull request {pull.number}: " + self.quoted(f"{pull.title}\n{pull.body}", share)
        ]
        for number, text in issues.items():
            quoted = self.quoted(text, share // len(issues))
            parts.append(f"## It says that it fixes issue {number}: {quoted}")
        if checks := self.background.checks:
            states = {state: [c.name for c in checks if c.state == state] for state in _STATES}
            said = "; ".join(f"{state}: {named(names)}" for state, names in states.items() if names)
            parts.append(f"CI {self.quoted(said, share // 4)}")
        return "\n\n".join(parts)

    def quoted(self, text: str, max_chars: int) -> str:
        """So that what people wrote cannot be mistaken for the rules or the diff."""
        self.head.mask.learn(credentials_in("", text := text[: self.page_chars]))
        return "\n> ".join(truncate(self.head.mask(text), max_chars).splitlines())

    @cached_property
    def _file_rows(self) -> list[str]:
        files = self.head.change.files.values()
        rows = [describe(f) + " not shown" * (not f.is_to_read) for f in files if not f.read_before]
        if before := [file.path for file in files if file.read_before]:
            tests_first = sorted(before, key=lambda path: "test" not in path.lower())
            rows.append(f"Reviewed before, and the same since: {json.dumps(named(tests_first))}")
        return rows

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
        max_chars = min(max(len(text) // 3, _MIN_RULE_CHARS), self.page_chars // 2)
        chosen = select_rules(rules, text, max_chars)
        self.shown |= {rule.id: rule for rule in chosen}
        rows = list(map(rule_row, chosen))
        if left_out := len(rules) - len(chosen):
            rows.append(f"… and {left_out} more, which retrieve_conventions can search")
        return self.head.mask("\n".join(rows))

    async def read_file(
        self, path: str, start_line: int = 1, end_line: int = 0, at_base: bool = False
    ) -> str:
        """Read lines of a file. With at_base, as it was before the change."""
        read = self.head.base_source if at_base else self.head.source
        try:
            source = await read(path.removeprefix("./"))
        except ForgeError as error:
            raise ToolError(str(error)) from error
        if source is None:
            raise ToolError(f"There is no file {path} at this commit.")
        rest = source.lines[max(start_line, 1) - 1 : end_line if end_line > 0 else None]
        rows = rows_that_fit(map(numbered, rest), self.page_chars // 3)
        if len(rows) < len(rest):
            rows.append(f"… goes on at line {rest[len(rows)].number}")
        return "\n".join(rows) or f"{path} has {len(source.lines)} lines."

    async def list_folder(self, path: str = "") -> str:
        """The files and folders in a folder."""
        prefix = "".join(f"{part}/" for part in path.split("/") if part not in ("", "."))
        paths = (await self.head.change.head.listing()).ids
        inside = (each.removeprefix(prefix) for each in paths if each.startswith(prefix))
        names = sorted({"".join(each.partition("/")[:2]) for each in inside})
        if not names:
            raise ToolError(f"There is no folder {path} at this commit.")
        rows = rows_that_fit(names, self.page_chars // 6)
        return "\n".join(rows + [f"… and {len(names) - len(rows)} more"] * (rows != names))

    async def search_code(self, text: str, glob: str = "*") -> str:
        """Find the lines that hold this exact text, in the files whose path fits the glob."""
        if not text.strip():
            raise ToolError("Give the text to look for.")
        paths, missed = await self.head.change.head.containing(
            text, lambda path: fnmatch(path, glob.replace("**/", "*"))
        )
        rows: list[str] = []
        for path in sorted(paths, key=_source_first):
            source = await self.head.source(path)
            hits = [line for line in source.lines if text in line.text] if source else []
            most = _MATCHES if len(paths) == 1 else max(_MATCHES // len(paths), 3)
            rows += [f"{path}:{numbered(line)}" for line in hits[:most]]
            rows += [f"{path}: … {len(hits) - most} more"] * (len(hits) > most)
            if len(rows) > _MATCHES:
                rows[_MATCHES:] = [f"… and more, in {len(paths)} files: narrow the search"]
                break
        if missed:
            rows.append("(Some files could not be searched: narrow the glob.)")
        return "\n".join(rows) or "No match."


def numbered(line: DiffLine) -> str:
    return f"{line.number}  {truncate(line.text, _ROW_CHARS)}"


def _source_first(path: str) -> tuple[bool, bool, str]:
    return not comment_mark(path), bool(re.search("test|doc|example", path.lower())), path


def rows_that_fit(rows: Iterable[str], max_chars: int) -> list[str]:
    kept = []
    for row in rows:
        if (max_chars := max_chars - len(row) - 1) < 0:
            break
        kept.append(row)
    return kept
