"""The rules that apply to a change, highest priority first."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from cloud_agents.conventions.markdown import parse_rules
from cloud_agents.conventions.rule_file import RuleFile
from cloud_agents.conventions.rules import BUNDLED, Rule, bundled_text, digest
from cloud_agents.conventions.scope import Scope

_USUAL_COPIES = ("CLAUDE.md", "GEMINI.md")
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
    incomplete: bool = False
    """A file that exists was not read, or not all of it."""
    disabled: list[Rule] = field(default_factory=list)
    left_out: list[tuple[Rule, str]] = field(default_factory=list)
    """The passages that are not rules, each with the reason."""
    _turned_off: Collection[str] = ()
    _copies: dict[Rule, Rule] = field(default_factory=dict)
    """Each rule that repeats another file's, with the one that was kept."""

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "Rulebook":
        """From rule files by path. Their links are not followed."""
        return cls.of([RuleFile.decode(path, content) for path, content in files.items()])

    @classmethod
    def of(cls, files: Sequence[RuleFile], disabled: Collection[str] = ()) -> "Rulebook":
        """`disabled` holds ids and sources. Of files that are equally near, the first wins."""
        book = cls([], [], _turned_off=disabled)
        book.warnings = [file.warning for file in files if file.warning]
        book.incomplete = bool(book.warnings)
        passages = [passage for file in files for passage in file.passages()]
        first_in = {rule.text: rule.source for rule, reason in reversed(passages) if reason}
        book.left_out = [(r, why) for r, why in passages if why and first_in[r.text] == r.source]
        own = book._enabled([rule for rule, reason in passages if not reason])
        book.own = sorted(book._without_copies(own), key=lambda rule: rule.distance)
        book.bundled = book._enabled(_bundled_rules())
        return book

    @property
    def not_rules(self) -> dict[str, int]:
        """By file, how many passages were left out."""
        return dict(Counter(rule.source for rule, _ in self.left_out))

    @property
    def rules(self) -> list[Rule]:
        return [*self.own, *self.found, *self.bundled]

    def add_found(self, found: Iterable[Rule]) -> None:
        """Skips duplicates: a store that was synced from these rules returns them again."""
        seen = [*self.rules, *self.disabled]
        known = {key for rule in seen for key in (rule.id, digest(rule.text, 16))}
        for rule in self._enabled(list(found)):
            if known.isdisjoint(keys := {rule.id, digest(rule.text, 16)}):
                self.found.append(rule)
                known |= keys

    def applying_to(self, paths: Iterable[str]) -> list[Rule]:
        paths = list(paths)
        scopes = {rule.applies_to for rule in self.own}
        within = {Scope(), *(scope for scope in scopes if any(map(scope.matches, paths)))}
        return [rule for rule in self.rules if rule.applies_to in within]

    def cited(self, citation: str, path: str) -> Rule | None:
        """The rule, among those for the path, that an id or a bare `Rule 3` refers to."""
        copies = [rule for rule in self._copies if rule.applies_to.matches(path)]
        rule = _named(citation.strip(), [*self.applying_to([path]), *copies])
        return rule and self._copies.get(rule, rule)

    def _enabled(self, rules: Sequence[Rule]) -> list[Rule]:
        """Turning off a rule by its id turns off its copies in other files too."""
        named = [rule for rule in rules if rule.id in self._turned_off]
        enabled = []
        for rule in rules:
            if rule.source in self._turned_off or rule in named:
                if rule not in self.disabled:
                    self.disabled.append(rule)
            elif not any(_repeats(rule, other) for other in named):
                enabled.append(rule)
        return enabled

    def _without_copies(self, rules: Sequence[Rule]) -> list[Rule]:
        kept: dict[str, list[Rule]] = {}
        for rule in sorted(rules, key=lambda r: (r.background, r.source.endswith(_USUAL_COPIES))):
            alike = kept.setdefault(rule.text, [])
            if original := next((other for other in alike if _repeats(rule, other)), None):
                self._copies[rule] = original
            else:
                alike.append(rule)
        return [rule for rule in rules if rule not in self._copies]


def _repeats(rule: Rule, other: Rule) -> bool:
    same = rule.text == other.text and rule.source != other.source
    return same and other.applies_to.covers(rule.applies_to)


def _named(citation: str, rules: list[Rule]) -> Rule | None:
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
