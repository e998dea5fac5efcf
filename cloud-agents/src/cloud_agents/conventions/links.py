"""The other documents that a rule file tells its reader to follow."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

DOCUMENTS = (".md", ".mdc", ".markdown", ".rst", ".txt")

_Form = Literal["import", "link", "mention"]

_NEAR = 160
_IMPORT = re.compile(r"(?<![^\s(])@([\w./-]*\w)")
_BARE_PATH = re.compile(r"(?<![^\s(\"'])[\w./-]+\.(?:mdc?|rst)\b", re.ASCII)
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?;]\s")
_RULES = re.compile(
    r"(?<![a-z])(?:rules?|conventions?|(?:code|coding)?style(?:guide)?s?|guidelines?|guidance"
    r"|standards|practices|principles|checklist|topic guides)(?![a-z])",
    re.IGNORECASE,
)
_OBEY = re.compile(
    r"\b(?:follow(?:s|ed)?|enforced?|obey|adhere|comply|conform|abide|^apply|respect"
    r"|honou?r|stick to|as laid out|(?:is|are) (?:binding|mandatory)|also appl(?:y|ies)"
    r"|(?:must|always) read|(?:review|check|judge)\w* (?:\w+ ){0,3}against)\b",
    re.IGNORECASE,
)
_READ = re.compile(
    r"\b(?:read|consult|review(?:ing)?|instructions|polic(?:y|ies)|requirements|patterns)\b",
    re.IGNORECASE,
)
_IGNORE = re.compile(
    r"\b(?:(?:not|never|don.t|no need to|no longer) (?:follow|read|apply|use|enforce|load)"
    r"|ignore|obsolete|outdated)\b[^,]*$",
    re.IGNORECASE,
)
_ENGLISH = re.compile(
    r"\b(?:the|and|to|of|is|are|for|see|with|this|in|at|on|from|by|or|if|when|use|update"
    r"|an|as|it|its|that|which|you|we|can|has|have|be|not|more|about|into|via|lists|describes)\b",
    re.IGNORECASE,
)
_NEVER_RULES = re.compile(
    r"(?:^|/)(?:change(?:log|s)|history|licen[cs]e|code.of.conduct|authors|cla|dco|skill"
    r"|\w+_template|requirements[\w-]*(?=\.txt)|cmakelists|llms[\w-]*)[./]|^security\.",
    re.IGNORECASE,
)
_SET_UP = re.compile(r"install|set-?up|releas|getting.started|quick.?start", re.IGNORECASE)


@dataclass(frozen=True)
class Link:
    target: str
    form: _Form
    to_rules: bool
    """It is said to hold rules, and is not only background to read."""
    named_as_rules: bool

    def candidates(self, source: str) -> list[str]:
        """The paths that it may mean: beside the file that has it, then from the root."""
        beside = "" if self.target.startswith("/") else posixpath.dirname(source)
        paths = (posixpath.join(base, self.target.lstrip("/")) for base in (beside, ""))
        inside = (p for p in map(posixpath.normpath, paths) if p.split("/")[0] not in (".", ".."))
        return list(dict.fromkeys(inside))


def links_to_follow(markdown: str) -> list[Link]:
    tokens = MarkdownIt("commonmark").enable("table").disable("code").parse(markdown)
    links: list[Link] = []
    heading = lead_in = ""
    for before, token in pairwise(tokens):
        if token.type != "inline":
            continue
        text, targets = _flatten(token)
        if before.type == "heading_open":
            heading, lead_in = (text if before.tag != "h1" else ""), ""
        # A heading or lead-in speaks for a link that starts its passage, not for one in passing.
        context = f"{heading} {lead_in}" if before.level else heading
        for position, target, form in targets:
            before_it = _SENTENCE_END.split(text[max(0, position - _NEAR) : position])[-1]
            sentence = before_it + _SENTENCE_END.split(text[position : position + _NEAR])[0]
            if not _IGNORE.search(before_it):
                alone = markdown.strip() == token.content and len(text.split()) == 1
                above = context if len(before_it.split()) <= 8 else ""
                links += _judge(target, "import" if alone else form, sentence, above)
        if before.type == "paragraph_open" and not before.level:
            lead_in = _SENTENCE_END.split(text)[-1]
    return list(dict.fromkeys(links))


def _flatten(inline: Token) -> tuple[str, list[tuple[int, str, _Form]]]:
    """A passage's text, and each path in it with its position."""
    text, href, in_link = "", "", False
    targets: list[tuple[int, str, _Form]] = []
    for child in inline.children or []:
        if child.type in ("link_open", "link_close"):
            if in_link := child.type == "link_open":
                href = unquote(re.split("[#?]", str(child.attrs["href"]))[0])
                # Cursor writes its links as `mdc:path/from/the/root`.
                targets.append((len(text), re.sub("^mdc:", "/", href), "link"))
        elif in_link and "://" in href:
            continue  # another site's title says nothing about the links beside it
        elif child.type == "code_inline" and not in_link:
            targets.append((len(text), child.content.lstrip("@").partition("#")[0], "mention"))
        elif child.type == "text" and not in_link:
            imports, paths = _IMPORT.finditer(child.content), _BARE_PATH.finditer(child.content)
            targets += [(len(text) + found.start(), found[1], "import") for found in imports]
            targets += [(len(text) + found.start(), found[0], "mention") for found in paths]
        text += " " if child.type.endswith("break") else child.content
    return text, targets


def _judge(target: str, form: _Form, sentence: str, context: str) -> Iterator[Link]:
    is_folder = target.endswith("/")
    if not (is_folder or target.lower().endswith(DOCUMENTS)) or re.search(r"[:*<{~$]|^//", target):
        return
    if _NEVER_RULES.search(target):
        return
    words = f"{context} {sentence}".replace(target, " ")
    named_as_rules = bool(_RULES.search(target))
    said_to_be_rules = bool(_OBEY.search(words) or _RULES.search(words))
    if form == "import":
        yield Link(target, form, True, named_as_rules)
    elif is_folder:
        if _OBEY.search(sentence) and _RULES.search(sentence):
            yield Link(target, "mention", True, named_as_rules)
    elif _SET_UP.search(posixpath.basename(target)) and not named_as_rules:
        return
    elif named_as_rules or said_to_be_rules or _is_foreign(sentence.replace(target, " ")):
        yield Link(target, form, True, named_as_rules)
    elif _READ.search(words):
        yield Link(target, form, False, named_as_rules)


def _is_foreign(sentence: str) -> bool:
    """We cannot tell what such a sentence asks, so its link is followed."""
    if sum(letter.isalpha() and not letter.isascii() for letter in sentence) >= 2:
        return True
    is_label = re.search(r":| [-\u2013\u2014] |^\s*[(]", sentence)
    is_prose = len(re.findall(r"(?<!\S)[a-z]+(?!\S)", sentence)) >= 3 and not is_label
    return is_prose and not _ENGLISH.search(sentence)
