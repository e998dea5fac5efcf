"""Reads the issue or pull request that a person has typed or pasted."""

import re
from typing import NamedTuple

_TARGET = re.compile(r"([^\s#]{1,400}?)(?: ?#|/(?:issues|pulls?)/)([0-9]{1,9})(?:[/?#]\S*)?")


class Target(NamedTuple):
    repository: str
    """Its name or its URL, not yet checked."""
    number: int


def read_target(text: str) -> Target | None:
    """From `acme/api#42`, or from the URL of an issue or a pull request."""
    found = _TARGET.fullmatch(text)
    return Target(found[1], int(found[2])) if found and int(found[2]) else None
