"""Cuts results down for callers and logs that have a size limit."""

import json
import re
from collections.abc import Mapping
from typing import Any

# Revka keeps this many characters of a task's text.
TEXT_LIMIT = 6000

_MIN_ITEM_CHARS = 400
_WORD = re.compile(r'[^\s"\\\x00-\x1f]{0,300}')
_dumps = json.JSONEncoder(ensure_ascii=False).encode


def short_scalars(result: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers, flags, names and URLs: what can go unescaped into a JSON template."""
    return {
        name: value
        for name, value in result.items()
        if isinstance(value, int | float) or (isinstance(value, str) and _WORD.fullmatch(value))
    }


def truncate(result: dict[str, Any]) -> str:
    """The result as JSON of under `TEXT_LIMIT` characters. `left_out` says what is missing."""
    text, room = _dumps(result), TEXT_LIMIT - 200
    while len(text) >= TEXT_LIMIT:
        if room <= 0:
            return _dumps({"left_out": {"": "everything: see the data part"}})
        left_out: dict[str, str] = {}
        text = _dumps({**_fit(result, room, "", left_out), "left_out": left_out})
        room -= len(text) - TEXT_LIMIT + 100
    return text


def _fit(value: Any, room: int, path: str, left_out: dict[str, str]) -> Any:
    """Cuts a value down to `room` characters of JSON."""
    if isinstance(value, dict):
        return _fit_fields(value, room, path, left_out)
    if isinstance(value, list):
        return _fit_items(value, room, path, left_out)
    if not isinstance(value, str):
        return value
    kept = value[: max(room - 3, 0)]
    while kept and (size := len(_dumps(kept)) + 1) > room:
        kept = kept[: len(kept) * room // size]
    left_out[path] = f"{len(value) - len(kept)} of {len(value)} characters"
    return kept + "…"


def _fit_fields(
    fields: dict[str, Any], room: int, path: str, left_out: dict[str, str]
) -> dict[str, Any]:
    """The smallest fields go first and stay whole, and the large ones share what is left."""
    room -= len(_dumps(dict.fromkeys(fields, 0)))
    fitted: dict[str, Any] = {}
    for size, name in sorted((len(_dumps(value)), name) for name, value in fields.items()):
        share, value = room // (len(fields) - len(fitted)), fields[name]
        if size > share:
            value = _fit(value, share, f"{path}.{name}".lstrip("."), left_out)
            size = len(_dumps(value))
        fitted[name] = value
        room -= size
    return {name: fitted[name] for name in fields}


def _fit_items(items: list[Any], room: int, path: str, left_out: dict[str, str]) -> list[Any]:
    """Keeps the first items, each long enough to be of invocation."""
    share = max(room // max(len(items), 1) - 2, _MIN_ITEM_CHARS)
    kept: list[Any] = []
    cut = 0
    for item in items:
        fitted = _fit(item, share, path, {}) if len(_dumps(item)) > share else item
        if (room := room - len(_dumps(fitted)) - 2) < 0:
            break
        kept.append(fitted)
        cut += fitted is not item
    ends = f", and the ends of {cut}" if cut else ""
    left_out[path] = f"{len(items) - len(kept)} of {len(items)} items{ends}"
    return kept
