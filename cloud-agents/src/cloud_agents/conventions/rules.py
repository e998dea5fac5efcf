"""A rule, and the files that hold rules."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from pathlib import Path, PurePosixPath

from cloud_agents.errors import AgentError
from cloud_agents.text import truncate

BUNDLED = "bundled"
FOLDER_RULES = "AGENTS.md"
RULE_FILES = (
    "CONVENTIONS.md",
    FOLDER_RULES,
    "CONTRIBUTING.md",
    ".gemini/styleguide.md",
    ".github/copilot-instructions.md",
)
"""A repository's own rule files, highest priority first."""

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


def rule_files_for(paths: Iterable[str]) -> list[str]:
    """The files whose rules would apply to the paths. A nearer AGENTS.md takes priority."""
    nested = [folder + FOLDER_RULES for folder in reversed(folders_above(paths))]
    return [*nested, *RULE_FILES]


def scope_of(rule_file: str) -> str:
    """The folder that a file's rules apply to, as `a/b/`; empty for the whole repository."""
    return rule_file.removesuffix(FOLDER_RULES) if rule_file.endswith(f"/{FOLDER_RULES}") else ""


def read_rule_files(location: Path) -> dict[str, bytes]:
    """The rule files in a folder on disk, highest priority first; or the single named file."""
    try:
        if not location.is_dir():
            return {location.name: location.read_bytes()}
        nested = []
        for folder, inner, names in os.walk(location):
            inner[:] = [name for name in inner if name not in (".git", ".venv", "node_modules")]
            if FOLDER_RULES in names:
                nested.append(Path(folder, FOLDER_RULES).relative_to(location).as_posix())
        paths = [path for path in rule_files_for(nested) if (location / path).is_file()]
        return {path: (location / path).read_bytes() for path in paths}
    except OSError as error:
        raise AgentError(f"Cannot read {error.filename}: {error.strerror}") from error
