"""Chooses the rules that fit a prompt."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from cloud_agents.conventions.not_rules import reads_as_a_rule
from cloud_agents.conventions.rules import BUNDLED, Rule
from cloud_agents.text import truncate

_ROW_CHARS = 1_500
_SCOPE_CHARS = 120
_TOPIC_CHARS = 200


def rule_row(rule: Rule) -> str:
    """The rule's line in a prompt."""
    where = truncate(str(rule.applies_to), _SCOPE_CHARS)
    scope = f"(only in {where}) " if where else ""
    has_topic = rule.topic and rule.source != BUNDLED
    topic = f"({truncate(rule.topic, _TOPIC_CHARS)}) " if has_topic else ""
    return truncate(f"[{rule.id}] {scope}{topic}{rule.text}", _ROW_CHARS)


def select_rules(rules: Sequence[Rule], text: str, max_chars: int) -> list[Rule]:
    """Those whose rows, a line each, fit in `max_chars`; in the order given.

    The bundled rules get up to half of the space. Then come the nearest files, and guides last.
    Passages that only describe come after those that read as rules.
    The first group that does not fit whole leaves a quarter of its space to the rules, from any
    group, that share most words with the text, so that one long file cannot hide all the others.
    """
    sizes = {rule: len(rule_row(rule)) + 1 for rule in rules}
    if sum(sizes.values()) <= max_chars:
        return list(rules)
    wanted = _words(text)
    describing = {rule for rule in rules if rule.source != BUNDLED and not reads_as_a_rule(rule)}
    relevance = {
        rule: _relevance(rule, wanted) / (3 if rule in describing else 1) for rule in rules
    }
    ranked = sorted(rules, key=lambda rule: -relevance[rule])
    chosen: set[Rule] = set()

    def priority(rule: Rule) -> tuple[bool, bool, tuple[int, bool]]:
        return rule.background, rule in describing, rule.distance

    def take(group: Iterable[Rule], space: int) -> int:
        used = 0
        for rule in group:
            if rule not in chosen and used + sizes[rule] <= space:
                chosen.add(rule)
                used += sizes[rule]
        return used

    left = max_chars - take((rule for rule in ranked if rule.source == BUNDLED), max_chars // 2)
    by_priority = sorted((rule for rule in ranked if rule.source != BUNDLED), key=priority)
    for _, members in groupby(by_priority, key=priority):
        group = list(members)
        if sum(sizes[rule] for rule in group) > left:
            left -= take(group, left * 3 // 4)
            break
        left -= take(group, left)
    left -= take((rule for rule in ranked if relevance[rule]), left)
    take([*by_priority, *ranked], left)
    return [rule for rule in rules if rule in chosen]


def _relevance(rule: Rule, wanted: set[str]) -> float:
    words = _words(f"{rule.topic} {rule.text}")
    return float(len(words & wanted) / (len(words) + 1) ** 0.5) / (2 if rule.background else 1)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]{4,}", text.lower()))
