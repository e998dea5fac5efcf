"""Tells whether a change is documentation only, and so needs no proof.

A file that a program may read is not documentation. Where there is doubt, the answer is no.
"""

import os
import re
from pathlib import PurePosixPath

from cloud_agents.checkout.changes import changed_paths, read_changes
from cloud_agents.checkout.clone import Clone, Entry
from cloud_agents.checkout.test_files import TestFiles
from cloud_agents.forge.git import GitError

_NO_MATCH = 1
_MARKUP = {".md", ".markdown", ".rst", ".adoc", ".asciidoc"}
_IMAGES = {".png", ".jpg", ".jpeg", ".gif", ".webp"}
_FOLDERS = {"doc", "docs", "documentation"}
_FOLDER_ENDS = ('"', "'", '/"', "/'")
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
_DOCTEST = re.compile(
    rb"^[ \t]*(?:>>>.*(?:\n[ \t]*[^\s`].*)*"
    rb"|\.\. test(?:code|output|setup)::.*(?:\n(?:[ \t].*|\r?$))*)",
    re.MULTILINE,
)
# These list a README to ship, lint or publish it.
_PACKAGING = re.compile(
    r"(.*/)?(setup\.py|conf\.py|package\.json|.*\.(toml|cfg|in|ya?ml|gemspec))|\..*"
)
_SHELL = re.compile(r".*(\.(sh|bash|bats|mk)|[Mm]akefile)")
_COMMENT = re.compile(r"\s*(#(?!!?\[)|//(?!go:embed)|/?\*)")
_URL = re.compile(r"https?://[^\s\"']+")
_RUNS_OR_EMBEDS = re.compile("(?<!la)test|go:embed")


async def documentation_only(clone: Clone, base: str, tree: str) -> bool:
    old, new = await clone.files(base), await clone.files(tree)
    paths = changed_paths(old, new)
    if not paths or not all(_is_documentation(PurePosixPath(path.lower())) for path in paths):
        return False
    if any(path in new and not _is_plain_file(new[path], old.get(path)) for path in paths):
        return False
    for change in await read_changes(clone, old, new):
        if _DOCTEST.findall(change.before or b"") != _DOCTEST.findall(change.after or b""):
            return False
    return not await _read_by_code(clone, base, list(map(PurePosixPath, paths)))


def _is_plain_file(entry: Entry, before: Entry | None) -> bool:
    """Not a link, a submodule, or newly executable."""
    return entry.mode == "100644" or (before is not None and entry.mode == before.mode == "100755")


async def _read_by_code(clone: Clone, base: str, paths: list[PurePosixPath]) -> bool:
    """Whether code names one of the files, or a test names their kind or their folder."""
    names = {path.name for path in paths}
    groups = {f"*{path.suffix}" for path in paths if path.suffix}
    groups |= {path.parts[0] + end for path in paths if path.parts[1:] for end in _FOLDER_ENDS}
    tests = TestFiles(await clone.files(base))
    for path, line in await _lines_with(clone, base, names | groups):
        if PurePosixPath(path).suffix in _MARKUP or _COMMENT.match(line):
            continue
        line = _URL.sub("", line)
        if tests.is_test(path) or _RUNS_OR_EMBEDS.search(line):
            wanted = names | groups
        elif _PACKAGING.fullmatch(path):
            continue
        elif _SHELL.fullmatch(path):
            wanted = names
        else:
            wanted = {name + quote for name in names for quote in "\"'"}
        if any(text in line for text in wanted):
            return True
    return False


async def _lines_with(clone: Clone, tree: str, texts: set[str]) -> list[tuple[str, str]]:
    patterns = os.fsencode("\n".join(texts))
    try:
        found = await clone.git.run("grep", "-IFz", "-f", "-", tree, "--", stdin=patterns)
    except GitError as error:
        if error.exit_code != _NO_MATCH:
            raise
        return []
    rows = (row.partition("\0") for row in os.fsdecode(found).split("\n")[:-1])
    return [(name.removeprefix(f"{tree}:"), line) for name, _, line in rows]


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
