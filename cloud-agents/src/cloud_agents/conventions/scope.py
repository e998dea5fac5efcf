"""The files that a rule applies to."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from pathspec import GitIgnoreSpec

_MAX_EXPANSIONS = 200
_BRACES = re.compile(r"\{([^{}]*)\}|@\(([^()]*)\)")
_EVERYTHING = {"*", "**", "**/*", "**/**", "*.*", "**/*.*"}


@dataclass(frozen=True)
class Scope:
    folder: str = ""
    """As `a/b/`; empty for the whole repository."""
    patterns: tuple[str, ...] = ()
    """As in a `.gitignore` at the root, with braces. With none, every file in the folder."""

    @classmethod
    def of(cls, folder: str, globs: Iterable[str]) -> "Scope":
        """From globs as a file in the folder writes them."""
        globs = [re.sub(r"^(!?)\./", r"\1/", glob) for glob in globs]
        if all(glob.startswith("!") for glob in globs):
            globs.insert(0, "**")
        if not _EVERYTHING.isdisjoint(globs) and not any(g.startswith("!") for g in globs):
            return cls(folder)
        return cls(folder, tuple(_from_root(folder, glob) for glob in globs))

    def __str__(self) -> str:
        return ", ".join(self.patterns) or self.folder

    def matches(self, path: str) -> bool:
        return path.startswith(self.folder) and (
            not self.patterns or _compile(self.patterns).match_file(path)
        )

    def covers(self, other: "Scope") -> bool:
        """False where that cannot be told without the files."""
        if not self.patterns:
            return other.folder.startswith(self.folder)
        return set(other._as_patterns()) <= set(self.patterns) or self == other

    def union(self, other: "Scope") -> "Scope":
        if self.covers(other) or other.covers(self):
            return self if self.covers(other) else other
        shared = posixpath.commonpath([self.folder, other.folder])
        both = dict.fromkeys([*self._as_patterns(), *other._as_patterns()])
        # One side's exception must not take files away from the other.
        return Scope(shared and f"{shared}/", tuple(p for p in both if p[0] != "!"))

    def _as_patterns(self) -> tuple[str, ...]:
        return self.patterns or (f"{self.folder}**",)


def _from_root(folder: str, glob: str) -> str:
    sign, glob = ("!", glob[1:]) if glob.startswith("!") else ("", glob)
    if not folder or glob.lstrip("/").startswith(folder):
        return sign + glob
    anywhere = "" if "/" in glob.rstrip("/") else "**/"
    return f"{sign}{folder}{anywhere}{glob.lstrip('/')}"


@lru_cache(maxsize=256)
def _compile(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    spec = GitIgnoreSpec.from_lines([])
    for glob in (glob for pattern in patterns for glob in _expand(pattern)):
        glob = re.sub(r"(^!?|/)\*\*(?=\.)", r"\1**/*", glob)  # `**.py` means at any depth
        # `app/[id]/**` is more often a folder's name than a set of characters.
        for line in dict.fromkeys([glob, re.sub(r"[\[\]]", r"\\\g<0>", glob)]):
            with suppress(ValueError, re.error):
                spec += GitIgnoreSpec.from_lines([line])
    return spec


def _expand(pattern: str) -> list[str]:
    done, waiting = [], [pattern]
    while waiting:
        glob = waiting.pop()
        if not (group := _BRACES.search(glob)):
            done.append(glob)
            continue
        choices = re.split("[,|]", group[1] or group[2] or "")
        if len(done) + len(waiting) + len(choices) > _MAX_EXPANSIONS:
            choices = ["*"]
        waiting += [glob[: group.start()] + c.strip() + glob[group.end() :] for c in choices]
    return done
