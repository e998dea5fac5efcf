"""The rules that apply to a change, highest priority first."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from cloud_agents.conventions.markdown import parse_rules
from cloud_agents.conventions.rules import BUNDLED, Rule, bundled_text, digest

MAX_FILE_BYTES = 256_000

_CITATION = re.compile(
    r"\[?(?:(?P<source>[^#\[\]]+)#|rule\s*#?|#)?\s*(?P<key>\w+(?:[.-]\w+)*)", re.I
)


@dataclass
class Rulebook:
    own: list[Rule]
    bundled: list[Rule]
    found: list[Rule] = field(default_factory=list)
    """What searches of the data store have returned."""
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "Rulebook":
        """The repository's rule files by path, highest priority first."""
        book = cls([], list(_bundled_rules()))
        for path, content in files.items():
            text = content.decode("utf-8-sig", errors="replace")
            if len(content) > MAX_FILE_BYTES:
                book.warnings.append(f"{path} was not read: it is over {MAX_FILE_BYTES:,} bytes.")
            elif "\0" in text:
                book.warnings.append(f"{path} was not read: save it as UTF-8.")
            else:
                if "\N{REPLACEMENT CHARACTER}" in text:
                    book.warnings.append(f"{path} has unreadable characters: save it as UTF-8.")
                book.own += parse_rules(text, path)
        return book

    @property
    def rules(self) -> list[Rule]:
        return [*self.own, *self.found, *self.bundled]

    def add_found(self, found: Iterable[Rule]) -> None:
        """Skips duplicates: a store that was synced from these rules returns them again."""
        known = {key for rule in self.rules for key in (rule.id, digest(rule.text, 16))}
        for rule in found:
            if known.isdisjoint(keys := {rule.id, digest(rule.text, 16)}):
                self.found.append(rule)
                known |= keys

    def applying_to(self, paths: Iterable[str]) -> list[Rule]:
        paths = list(paths)
        scopes = {rule.scope for rule in self.own}
        within = {"", *(s for s in scopes if any(path.startswith(s) for path in paths))}
        return [rule for rule in self.rules if rule.scope in within]

    def cited(self, citation: str, path: str) -> Rule | None:
        """The rule, among those for the path, that an id or a bare `Rule 3` refers to."""
        rules, citation = self.applying_to([path]), citation.strip()
        named = (rule for rule in rules if citation.strip("[]") in (rule.id, rule.label))
        if exact := next(named, None):
            return exact
        if not (match := _CITATION.match(citation)):
            return None
        source = (match["source"] or "").strip().lower()
        if source not in ("", "rule"):
            rules = [rule for rule in rules if rule.source.lower() == source]
        return next((rule for rule in rules if rule.key == match["key"]), None)


@cache
def _bundled_rules() -> tuple[Rule, ...]:
    return tuple(parse_rules(bundled_text(), BUNDLED))
