"""Where repositories keep their rules."""

import re
from collections.abc import Collection, Iterable

from cloud_agents.conventions.rules import folders_above

_FOLDER_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
_ROOT_FILES = (
    "CONVENTIONS.md",
    *_FOLDER_FILES,
    ".claude/CLAUDE.md",
    "CONTRIBUTING.md",
    ".gemini/styleguide.md",
    ".github/copilot-instructions.md",
    ".cursorrules",
    "CONTRIBUTING.rst",
    ".github/CONTRIBUTING.md",
    ".github/CONTRIBUTING.rst",
    "docs/CONTRIBUTING.md",
    "docs/CONTRIBUTING.rst",
)
_IN_ANY_FOLDER = re.compile(
    r"(?P<folder>(?:[^/]+/)*?)(?:(?:\.claude/|\.gemini/)?(?:AGENTS|CLAUDE|GEMINI)\.md"
    r"|\.cursorrules|\.cursor/rules(?:/.+\.mdc?)?|\.(?:claude|agents)/rules/.+\.mdc?)"
)
_AT_THE_ROOT = re.compile(
    r"\.github/instructions/.+\.instructions\.md|(?:agents|claude|gemini)\.md"
    r"|(?:\.github/|docs?/)?contributing(?:\.(?:md|markdown|rst|txt))?",
    re.IGNORECASE,
)


def folder_of(path: str) -> str | None:
    """The folder that a rule file governs, as `a/b/` or empty. None for any other file."""
    if path in _ROOT_FILES or _AT_THE_ROOT.fullmatch(path):
        return ""
    match = _IN_ANY_FOLDER.fullmatch(path)
    return match["folder"] if match else None


def is_contributing(path: str) -> bool:
    return path.rpartition("/")[2].lower().partition(".")[0] == "contributing"


def listed_rule_files(paths: Iterable[str]) -> dict[str, str]:
    """Each rule file among the paths, with the folder that it governs."""
    hints = (".md", ".mdc", ".markdown", ".rst", ".txt", "rules", "contributing")
    likely = (path for path in paths if path.lower().endswith(hints))
    return {path: folder for path in likely if (folder := folder_of(path)) is not None}


def rule_files_for(paths: Collection[str], changed: Iterable[str] | None) -> list[str]:
    """The files to try for the changed paths, or for all. Listed or not, the usual names are in."""
    listed = listed_rule_files(paths)
    folders = {"", *(listed.values() if changed is None else folders_above(changed))}
    usual = [folder + name for folder in sorted(folders - {""}) for name in _FOLDER_FILES]
    others = sorted(path for path, folder in listed.items() if folder in folders)
    return list(dict.fromkeys([*_ROOT_FILES, *usual, *others]))
