"""Removes from Markdown what a forge's page hides, so a model reads what people saw."""

import re

from markdown_it import MarkdownIt

_READ_CHARS = 200_000
_INVISIBLE = re.compile("[\U000e0000-\U000e007f]")
_HIDDEN = re.compile(
    r"(?P<span>(?<![`\\])(?P<ticks>`{1,9})[^`\n]+(?P=ticks)(?!`))"
    # One that starts inside a paragraph ends with it.
    r"|^(?P<indent>[ >*-]{0,8})<!--.*?-->|<!--(?:(?!\n\n).){0,20000}?-->"
    r"|^[ >]{0,8}\[[^\]^\n]{1,99}\]: *(?:#|<>) [^\n]*",
    re.DOTALL | re.MULTILINE,
)
# The title of a link's definition, and a processing instruction.
_NOT_SHOWN = re.compile(
    r"""(?P<link>^[ >]{0,8}\[[^\]^\n]{1,99}\]: *\S+) +["'(][^\n]*|^ {0,3}<\?(?!php|xml)[^\n]*""",
    re.MULTILINE,
)
_UNCLOSED = re.compile(r"^[ >*-]{0,8}<!--.*", re.DOTALL | re.MULTILINE)


def visible(markdown: str) -> str:
    """Without what the forge's page does not show. A comment inside code is shown, and stays."""
    lines = re.split(r"\r\n?|\n", _INVISIBLE.sub("", markdown[:_READ_CHARS]))
    if not any("<!--" in line or "]:" in line or "<?" in line for line in lines):
        return "\n".join(lines)
    blocks = MarkdownIt().disable("inline").parse("\n".join(lines))
    code = [block.map for block in blocks if block.type in ("fence", "code_block") and block.map]
    parts, done = [], 0
    for first, end in [*code, [len(lines), len(lines)]]:
        if done < first:
            parts.append(_visible_prose("\n".join(lines[done:first])))
        parts += lines[first:end]
        done = end
    return "\n".join(parts)


def _visible_prose(text: str) -> str:
    """A comment that never ends hides the rest if it starts a line, and else nothing."""
    end = text.rfind("-->") + 3 if "-->" in text else 0
    # Its start is disguised meanwhile, or each would cost a search to the end of the text.
    rest = _UNCLOSED.sub("", "." * bool(end) + text[end:])[bool(end) :]
    disguised = text[:end] + rest.replace("<!--", "<\0")
    shown = _HIDDEN.sub(lambda found: found["span"] or found["indent"] or "", disguised).replace(
        "<\0", "<!--"
    )
    return _NOT_SHOWN.sub(lambda found: found["link"] or "", shown)
