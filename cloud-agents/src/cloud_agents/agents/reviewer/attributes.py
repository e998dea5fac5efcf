"""The few things that a review needs from `.gitattributes`."""

import re
from collections.abc import Mapping

from pathspec import GitIgnoreSpec

ATTRIBUTES = ".gitattributes"

_ENTRY = re.compile(r'\s*(?:"([^"]+)"|([^#!\s]\S*))\s+(.+)')


def files_with(attribute: str, attribute_files: Mapping[str, bytes]) -> GitIgnoreSpec:
    """The paths that have the attribute set, given the attribute files outermost first."""
    patterns = []
    for path, content in attribute_files.items():
        folder = re.sub(r"[\\*?\[]", r"\\\g<0>", path.removesuffix(ATTRIBUTES))
        lines = content.decode("utf-8-sig", errors="replace").splitlines()
        for entry in filter(None, map(_ENTRY.match, lines)):
            glob = entry[1] or entry[2]
            glob = f"/{folder}{glob.lstrip('/')}" if "/" in glob else f"/{folder}**/{glob}"
            for word in entry[3].split():
                if word in (attribute, f"{attribute}=true"):
                    patterns.append(glob)
                elif word in (f"-{attribute}", f"!{attribute}", f"{attribute}=false"):
                    patterns.append(f"!{glob}")
    return GitIgnoreSpec.from_lines(pattern for pattern in patterns if _valid(pattern))


def _valid(pattern: str) -> bool:
    """git passes over a pattern that it cannot read."""
    try:
        GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        return False
    return True
