"""Writes a parsed value on one line, so that it cannot pass for another value or another line."""

import hashlib
import json
import re
from typing import Any

_PLAIN = re.compile(r"[!#-~]+")
_ENCODER = json.JSONEncoder(sort_keys=True, default=lambda value: {"unquoted": str(value)})


def as_json(value: Any) -> str:
    return _ENCODER.encode(value)


def word(value: Any) -> str:
    """In quotes, unless it is printable ASCII with no space."""
    text = as_json(value) if isinstance(value, dict | list) else str(value)
    return text if _PLAIN.fullmatch(text) else as_json(text)


def fingerprint(value: Any) -> str:
    return hashlib.sha256(as_json(value).encode()).hexdigest()[:16]
