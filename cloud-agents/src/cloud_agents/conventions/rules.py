"""A rule, and its id."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from pathlib import PurePosixPath

from cloud_agents.conventions.scope import Scope
from cloud_agents.text import truncate

BUNDLED = "bundled"

_TITLE_CHARS = 90
_FIRST_SENTENCE = re.compile(r".+?(?:(?<!e\.g)(?<!i\.e)[.!?](?=\s|$)|。|$)", re.MULTILINE)


@dataclass(frozen=True)
class Rule:
    source: str
    """A file's path, `bundled`, or `search:` and the document that it was found in."""
    key: str
    """The author's number, or a digest of the text: adding a rule changes no other key."""
    text: str
    topic: str = ""
    """The heading and lead-in above it, which a bullet may need for context."""
    scope: str = ""
    """The folder that it applies to, as `a/b/`."""
    patterns: tuple[str, ...] = ()
    """If there are any, it applies only to the files that match."""
    background: bool = False
    """It is from a guide such as CONTRIBUTING.md, and not from a file written as rules."""

    @property
    def applies_to(self) -> Scope:
        return Scope(self.scope, self.patterns)

    @property
    def distance(self) -> tuple[int, bool]:
        """Least for the deepest folder, and there for a rule with patterns."""
        return -self.scope.count("/"), not self.patterns

    @property
    def id(self) -> str:
        return f"{self.source}#{self.key}"

    @property
    def title(self) -> str:
        first = _FIRST_SENTENCE.match(self.text)
        return truncate(first[0].rstrip(".。") if first else "", _TITLE_CHARS)

    @property
    def label(self) -> str:
        return f"Rule {self.key}: {self.title} ({self.source})"


def digest(text: str, length: int = 6) -> str:
    """The same for the same words, however they are wrapped."""
    return sha256(" ".join(text.split()).encode(errors="replace")).hexdigest()[:length]


def bundled_text() -> str:
    return files("cloud_agents.conventions").joinpath("CONVENTIONS.md").read_text("utf-8")


def folders_above(paths: Iterable[str]) -> list[str]:
    """Every folder that holds one of the paths, at any depth, as `a/b/`; outermost first."""
    return sorted({f"{up}/" for path in paths for up in PurePosixPath(path).parents[:-1]})
