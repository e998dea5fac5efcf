"""Text from a model or from other people: cut to size, and made safe to post on a forge."""

import os
import re
from collections.abc import Sequence

_BREAK = "\N{ZERO WIDTH SPACE}"
_COLOUR = re.compile(r"\x1b(\[[\d;]*[mK]|\(B)")
_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})\s*([\w+-]*)")
# A span is kept only where it starts a word: a bare URL would swallow its opening backtick. One
# with a pipe is not kept either, since a table would cut it in two and set its content free.
_SPAN = re.compile(r"(?<!\S)([(*_\"']{0,3}`[^`|]+`)(?!`)")
_MARKUP = re.compile(r"[\\`\[]|~(?=~~)")
_ENTITY = re.compile(r"&(?=#?\w+;)")
_REFERENCE = re.compile(
    r"(?<![a-z0-9])@(?=\S)|#(?=\d)|\bGH-(?=\d)"
    r"|\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)(?=:?\s+https?:)",
    re.IGNORECASE | re.ASCII,
)


def clip(text: str, limit: int) -> str:
    """The head and the tail."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half} characters left out …]\n{text[-half:]}"


def truncate(text: str, limit: int) -> str:
    """The head only, ending in an ellipsis if it was cut."""
    return text if len(text) <= limit else f"{text[: limit - 1].rstrip()}…"


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def printable(path: str) -> str:
    """A file's name need not be UTF-8, and what we report must be."""
    return os.fsencode(path).decode(errors="replace")


def named(names: Sequence[str], most: int = 10) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(printable, names[:most])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float | None) -> str:
    """Small amounts keep four places, since a model call often costs less than a cent."""
    if amount is None:
        return "unknown"
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def inert(text: str) -> str:
    """Markdown that pings nobody, closes no issue, embeds no image, and holds no HTML or mark.

    Emphasis, lists and code stay as they are, and a code block that was left open is closed.
    """
    lines = iter(re.split(r"\r\n?|\n", text))
    safe = []
    for line in lines:
        if not (opening := _FENCE.match(line)):
            pieces = enumerate(_SPAN.split(line))
            safe.append("".join(_unmarked(p) if odd % 2 else _prose(p) for odd, p in pieces))
            continue
        code = []
        for inner in lines:
            if inner.strip().startswith(opening[1]) and not inner.strip(f" \t{opening[1][0]}"):
                break
            code.append(inner)
        # Only code may offer a change to commit. The blank line ends whatever went before.
        language = "" if opening[2].lower() == "suggestion" else opening[2]
        safe.append("\n" + code_block("\n".join(code), language) + "\n")
    return "\n".join(safe)


def code_block(code: str, language: str = "") -> str:
    """A fenced block that its content cannot end. It must start a line."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    body = f"{code}\n" if code else ""
    if language != "suggestion":  # which is committed, so must stay exact
        body = _unmarked(body)
    return f"{fence}{language}\n{body}{fence}"


def _unmarked(code: str) -> str:
    return code.replace("<!--", f"<{_BREAK}!--")


def _prose(text: str) -> str:
    text = _REFERENCE.sub(rf"\g<0>{_BREAK}", _ENTITY.sub("&amp;", text))
    return _MARKUP.sub(r"\\\g<0>", text).replace("<", "&lt;")
