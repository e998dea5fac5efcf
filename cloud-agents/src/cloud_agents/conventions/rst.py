"""Turns as much of reStructuredText into Markdown as reading rules needs."""

import re
from textwrap import dedent

_TITLE = re.compile(
    r"^(?P<over>[=~^\"'*+#`-]{3,}\n)?[ ]*(?P<title>\S.*)\n(?P<mark>[=~^\"'*+#`-])(?P=mark){2,}$",
    re.MULTILINE,
)
_BODY = r"(?P<body>(?:\n+(?P=indent)[ ]+\S.*)*)"
_DIRECTIVE = re.compile(
    rf"^(?P<indent>[ ]*)\.\.(?:[ ]+(?:(?P<name>[\w-]+)::)?(?P<rest>.*))?${_BODY}", re.MULTILINE
)
_LITERAL = re.compile(
    r"^(?P<lead>(?P<indent>[ ]*(?:(?:[-*]|\d+\.)[ ]+)?)(?![ ]|\.\. ).*)::\n"
    r"(?=\n+(?P<deeper>[ ]+))(?P<body>(?:\n+(?P=deeper).*)+)",
    re.MULTILINE,
)
_NOTES = ("note", "warning", "important", "tip", "caution", "attention", "hint", "admonition")


def rst_to_markdown(text: str) -> str:
    levels: dict[tuple[bool, str], int] = {}

    def heading(match: re.Match[str]) -> str:
        level = levels.setdefault((bool(match["over"]), match["mark"]), len(levels) + 1)
        return f"{'#' * min(level, 6)} {match['title']}"

    text = "\n".join(line.rstrip() for line in text.expandtabs().split("\n"))
    text = re.sub(r"^( *)#\. ", r"\g<1>1. ", _TITLE.sub(heading, text), flags=re.MULTILINE)
    text = re.sub(r":doc:`(?:[^`<]*<)?([^`<>]+)>?`", r"[\1](\1.rst)", text)
    text = re.sub(r"`([^`<]+)<([^`<>]+)>`__?", lambda m: f"[{m[1].strip()}]({m[2]})", text)
    text = re.sub(r":\w+:(?=`)|(?<=`)__?(?!\w)", "", text)
    text = _LITERAL.sub(lambda m: f"{m['lead']}:\n{_fenced(m['body'], m['indent'])}", text)
    return _DIRECTIVE.sub(_directive, text)


def _directive(match: re.Match[str]) -> str:
    name, rest = match["name"], (match["rest"] or "").strip()
    if name in ("include", "mdinclude"):
        return f"@{rest}"
    if name in ("code", "code-block", "sourcecode"):
        return _fenced(match["body"], match["indent"])
    return match["indent"] + rest + match["body"] if name in _NOTES else ""


def _fenced(code: str, indent: str) -> str:
    lines = ["~~~~", *dedent(code).strip("\n").split("\n"), "~~~~"]
    return "\n".join(" " * len(indent) + line for line in lines)
