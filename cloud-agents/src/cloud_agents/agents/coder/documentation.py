"""Tells from its paths whether a change is documentation only, and so needs no proof.

A file that a program may read is not documentation. Where a path leaves doubt, the answer is no.
"""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

_MARKUP = {".md", ".markdown", ".rst", ".adoc", ".asciidoc"}
_IMAGES = {".png", ".jpg", ".jpeg", ".gif", ".webp"}
_FOLDERS = {"doc", "docs", "documentation"}
_WELL_KNOWN = {
    "readme", "changelog", "changes", "history", "news", "authors", "contributors",
}  # fmt: skip
_TOP_LEVEL = {
    "architecture", "code_of_conduct", "faq", "guide", "install", "migration", "notes", "roadmap",
    "security", "support", "todo", "tutorial", "upgrading", "usage",
}  # fmt: skip
# Words in a path that suggest test data, or text that a program loads.
_DATA_WORDS = re.compile(
    r"tests?|testdata|testcases?|specs?|fixtures?|golden|goldens|snapshots?|expected|baselines?"
    r"|data|cases|corpus|templates?|prompts?|skills?|vendor|modules"
)
# Files that instruct a coding agent, the Reviewer included.
_RULE_WORDS = re.compile(
    r"agents?|claude|gemini|copilot|cursor|conventions?|contributing|instructions|rules"
    r"|style|styleguide|guidelines|standards"
)


def documentation_only(paths: Collection[str]) -> bool:
    """Give both paths of a renamed file."""
    return bool(paths) and all(_is_documentation(PurePosixPath(path.lower())) for path in paths)


def _is_documentation(path: PurePosixPath) -> bool:
    words = re.findall("[a-z]+", str(path))
    if any(part.startswith(".") for part in path.parts) or any(
        _DATA_WORDS.fullmatch(word) or _RULE_WORDS.fullmatch(word) for word in words
    ):
        return False
    at_top = len(path.parts) == 1
    if path.suffix in _MARKUP:
        name = path.name.partition(".")[0]  # README.ko.md is a README
        if name in _WELL_KNOWN or (at_top and name in _TOP_LEVEL):
            return True
    elif path.suffix in ("", ".txt"):
        return at_top and path.stem in _WELL_KNOWN
    return path.parts[0] in _FOLDERS and path.suffix in _MARKUP | _IMAGES
