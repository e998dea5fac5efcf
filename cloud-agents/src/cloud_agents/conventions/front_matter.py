"""What the front matter of a Copilot, Cursor or Claude rule file says about where it applies.

It is not read as YAML, since `globs: *.py`, which Cursor itself writes, is not valid YAML.
"""

import re
from dataclasses import dataclass

_BLOCK = re.compile(
    r"\A\s*---[ \t]*\n((?:(?:#.*)?\n)*\w[\w-]*[ \t]*:.*\n(?:.*\n)*?)---[ \t]*(?:\n|\Z)"
)
_FIELD = re.compile(r"^(\w[\w-]*)[ \t]*:(.*(?:\n(?:[ \t#-].*)?$)*)", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|\s)#.*")
_ITEM = re.compile(r"(?:\{(?:[^{}\n]|\{[^{}\n]*\})*\}|[^,\n])+")


@dataclass(frozen=True)
class FrontMatter:
    globs: tuple[str, ...] = ()
    excluded_agents: tuple[str, ...] = ()
    description: str = ""
    on_request: bool = False
    """`alwaysApply: false`, with no globs."""


def split_front_matter(text: str) -> tuple[FrontMatter, str]:
    """The front matter and the rest, of text whose lines end in `\\n`."""
    if not (block := _BLOCK.match(text)):
        return FrontMatter(), text
    fields = {name.lower(): value for name, value in _FIELD.findall(block[1])}
    always = "".join(_items(fields.get("alwaysapply", ""))).lower()
    globs = [
        glob for name in ("applyto", "globs", "paths") for glob in _items(fields.get(name, ""))
    ]
    return FrontMatter(
        globs=() if always == "true" else tuple(globs),
        excluded_agents=tuple(_items(fields.get("excludeagent", "").lower())),
        description=" ".join(fields.get("description", "").split()).strip("\"'>|- "),
        on_request=always == "false" and not globs,
    ), text[block.end() :]


def _items(value: str) -> list[str]:
    """From a list in either YAML style, or a string with commas."""
    value = re.sub(r"\A[>|][+-]?\s", "", _COMMENT.sub("", value).strip())
    if value.startswith("[") and value.endswith("]"):
        value = value[1:-1]
    items = (item.strip().removeprefix("- ").strip(" \t\"'`") for item in _ITEM.findall(value))
    return [item for item in items if item not in ("", "-", "null", "~")]
