"""One rule file, read: its text, its scope, and which of its passages are rules."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from cloud_agents.conventions.front_matter import FrontMatter, split_front_matter
from cloud_agents.conventions.locations import folder_of, is_contributing
from cloud_agents.conventions.markdown import parse_passages
from cloud_agents.conventions.not_rules import why_not_a_rule
from cloud_agents.conventions.rst import rst_to_markdown
from cloud_agents.conventions.rules import Rule
from cloud_agents.conventions.scope import Scope

MAX_FILE_BYTES = 256_000


@dataclass
class RuleFile:
    path: str
    text: str = ""
    """Without its front matter. Empty if the file could not be read."""
    front_matter: FrontMatter = field(default_factory=FrontMatter)
    scope: Scope = field(default_factory=Scope)
    background: bool = False
    """A guide, and not a file written as rules."""
    unused: str | None = None
    """Why none of it applies."""
    warning: str | None = None

    @classmethod
    def decode(cls, path: str, content: bytes) -> "RuleFile":
        if len(content) > MAX_FILE_BYTES:
            return cls(path, warning=f"{path} was not read: it is over {MAX_FILE_BYTES:,} bytes.")
        text = content.decode("utf-8-sig", errors="replace")
        if "\0" in text:
            return cls(path, warning=f"{path} was not read: save it as UTF-8.")
        matter, body = split_front_matter(text.replace("\r\n", "\n").replace("\r", "\n"))
        file = cls(path, body, matter, Scope.of(folder_of(path) or "", matter.globs))
        file.background = is_contributing(path) or matter.on_request
        if matter.on_request and not matter.description:
            file.unused = "applies only on request"
        if "\N{REPLACEMENT CHARACTER}" in text:
            file.warning = f"{path} has unreadable characters: save it as UTF-8."
        return file

    @cached_property
    def markdown(self) -> str:
        return rst_to_markdown(self.text) if self.path.lower().endswith(".rst") else self.text

    def passages(self) -> list[tuple[Rule, str | None]]:
        """Each passage, with the reason if it is not a rule."""
        is_guide = self.background and not self.front_matter.on_request
        return [
            (
                self._scoped(passage.rule),
                self.unused or why_not_a_rule(passage, background=is_guide),
            )
            for passage in parse_passages(self.markdown, self.path)
        ]

    def _scoped(self, rule: Rule) -> Rule:
        folder, patterns = self.scope.folder, self.scope.patterns
        return replace(rule, scope=folder, patterns=patterns, background=self.background)
