"""Hooks for `json.loads`, for JSON that others wrote."""

from collections import Counter
from typing import Any


class RepeatedKey(ValueError):
    """Refused, since parsers disagree on which of its values counts."""


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise RepeatedKey(f'the key "{ascii(key[:80])[1:-1]}" is repeated: send each field once')
    return members


def whole_if_possible(digits: str) -> float:
    """Protocol buffers have only floats, and turn the 57 of a data part into 57.0."""
    number = float(digits)
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number
