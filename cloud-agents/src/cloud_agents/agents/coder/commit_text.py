"""Text from the model or from other people, cut to size and made safe for a commit."""

import re

from cloud_agents.forge.markers import DRAFT_PREFIX

_TITLE_CHARS = 200
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_CLOSING = re.compile(
    r"\b((?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)(?::\s*|\s+))"
    r"((?:#|GH-|[\w.-]{1,100}/[\w.-]{1,100}#|https?://\S{1,300}/(?:issues|pull)/)\d+)",
    re.IGNORECASE,
)
_SKIPS_CI = re.compile(r"\[((?:skip|no) ci|(?:ci|actions) skip|skip actions)\]", re.IGNORECASE)


def for_commit(text: str, own_issue: int | None = None) -> str:
    """The same words, except those by which a commit closes other issues or turns checks off."""

    def only_mention(closing: re.Match[str]) -> str:
        return closing[0] if closing[2] == f"#{own_issue}" else f"{closing[1]}issue {closing[2]}"

    text = _CLOSING.sub(only_mention, _CONTROL.sub("", text))
    return _SKIPS_CI.sub(r"(\1)", text).strip()


def as_title(text: str, own_issue: int | None) -> str:
    """One line, which becomes the subject of the squashed commit."""
    line = " ".join(text.split()).removeprefix(DRAFT_PREFIX)
    return for_commit(line[:_TITLE_CHARS], own_issue)
