"""Reads rules from Markdown as people write it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from textwrap import dedent

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node

from cloud_agents.conventions.rules import Rule, digest

_FRONT_MATTER = re.compile(r"\A---\n\w[\w-]*:.*?\n---\n", re.DOTALL)
_HTML = re.compile(r"<!--.*?(?:-->|\Z)|</?\w[^<>]*>", re.DOTALL)
_TYPED_BULLET = re.compile(r"[•·▪◦・\u2013\u2014]\s*")
_CHECKBOX = re.compile(r"\A\[[ xX]\] ")
_ODD_SPACES = str.maketrans(dict.fromkeys("\u00a0\u202f\u3000", " ") | {"\u200b": "", "\ufeff": ""})
_LISTS = ("bullet_list", "ordered_list")
_NUMBERED = re.compile(
    r"[(\[]?(?:(?P<code>[A-Z]{1,8}-?)|(?P<word>[^\W\d_]{1,20}|§) ?(?:#|№ ?|No\. ?)?)?"
    r"(?P<number>\d{1,4}(?:\.\d{1,3}){0,3})(?!\.?\d)"
    r"(?P<end>[条條조]:?| ?[.:)\]\uff1a\uff09\uff0e、]| ?[\u2013\u2014]| -(?= )|(?= )|$)"
    r"[\s:\uff1a]*(?P<rest>.*)"
)
_RULE_WORDS = (
    "rule convention guideline § regel règle regla regra regola reguła zasada pravidlo kural "
    "aturan правило 규칙 제 规则 規則 ルール 第"
)


@dataclass(frozen=True)
class Passage:
    """What may be a rule, with the context that tells whether it is one."""

    rule: Rule
    headings: tuple[str, ...]
    """Those above it, outermost first. The document's title counts only until the next one."""
    lead_in: str
    prose: str
    """Its text, without the blocks of code that follow it."""
    numbered: bool


def parse_rules(markdown: str, source: str) -> list[Rule]:
    return [passage.rule for passage in parse_passages(markdown, source)]


def parse_passages(markdown: str, source: str) -> list[Passage]:
    """One for each numbered heading, list item, table row and paragraph."""
    text = _FRONT_MATTER.sub("", re.sub(r"\r\n?", "\n", markdown.translate(_ODD_SPACES)))
    # Indentation is far more often a pasted list than a block of code.
    parser = MarkdownIt("commonmark").enable("table").disable("code")
    document = Node(parser.parse(dedent(text)))
    blocks = list(_blocks(document))
    prose = [node for node in document.walk() if node.type in ("heading", "paragraph")]
    reader = _RuleReader(_Numbering(line for block in prose for line in _lines(block)))
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        reader.read(block, following)
    return list(_keyed([draft for draft in reader.drafts if any(draft.lines)], source))


class _Numbering:
    """Tells `Rule 3: …`, in any language, from a sentence that starts `Python 3: …`."""

    def __init__(self, lines: Iterable[str]) -> None:
        # We cannot know the word for "rule" in every language, but it repeats in a file.
        matches = filter(None, map(_NUMBERED.match, lines))
        used = Counter(_prefix(match) for match in matches if match["end"])
        self._repeated = {word for word, times in used.items() if times > 1}

    def split(self, line: str, *, heading: bool = False) -> tuple[str, str] | None:
        """The number that the line starts with, and the rest of it."""
        if not (match := _NUMBERED.match(line)):
            return None
        prefix, number = _prefix(match), match["number"]
        if prefix in _RULE_WORDS.split() or not prefix:
            punctuation_optional = heading and (prefix or "." in number)
            return (number, match["rest"]) if match["end"] or punctuation_optional else None
        if not (match["end"] and prefix in self._repeated):
            return None
        # A word that we do not know may be part of the meaning, so it stays.
        return (match["code"] + number, match["rest"]) if match["code"] else (number, line)


@dataclass
class _RuleDraft:
    number: str | None
    topic: str
    lines: list[str]
    headings: tuple[str, ...]
    lead_in: str
    code: set[str] = field(default_factory=set)


@dataclass
class _RuleReader:
    numbering: _Numbering
    drafts: list[_RuleDraft] = field(default_factory=list)
    heading: str = ""
    outline: dict[int, str] = field(default_factory=dict)
    """The headings above, by level."""
    headings_read: int = 0
    lead_in: str = ""
    open_level: int | None = None
    """The level of the numbered heading whose body is being read."""

    def read(self, block: Node, following: Node | None) -> None:
        if block.type == "heading":
            self._heading(block, following)
        elif self.open_level or (block.type == "fence" and self.drafts):
            self.drafts[-1].lines.append(_text(block))
        elif block.type in _LISTS:
            self._list(block)
        elif block.type == "table":
            self._table(block)
        elif block.type == "paragraph":
            self._paragraph(block, following)
        else:
            self._add(None, _text(block))
        if block.type == "fence":
            self.drafts[-1].code.add(_text(block))

    def _add(self, number: str | None, text: str) -> None:
        topic = ": ".join(filter(None, (self.heading, self.lead_in)))
        self.drafts.append(
            _RuleDraft(number, topic, [text], tuple(self.outline.values()), self.lead_in)
        )

    def _heading(self, block: Node, following: Node | None) -> None:
        title, level = _text(block), int(block.tag[1])
        self.lead_in = ""
        is_title = list(self.outline) == [1] and self.headings_read == 1
        above = {n: text for n, text in self.outline.items() if n < level and not is_title}
        self.outline, self.headings_read = above | {level: title}, self.headings_read + 1
        if numbered := self.numbering.split(title, heading=True):
            if self.open_level and level > self.open_level and len(self.drafts[-1].lines) == 1:
                self.heading = self.drafts.pop().lines[0]  # it only grouped its sub-rules
            self._add(*numbered)
            self.open_level = level
        elif self.open_level and level > self.open_level:
            self.drafts[-1].lines.append(title)
        else:
            self.open_level, self.heading = None, ""
            no_body = not following or (following.type == "heading" and following.tag <= block.tag)
            if no_body and level > 1:
                self._add(None, title)
            self.heading = title

    def _list(self, block: Node) -> None:
        written = [item.info for item in block.children]
        # `1.` before every item is numbered by the renderer, and that is what readers cite.
        counted = len(set(written)) == 1
        for index, item in enumerate(block.children):
            text = _CHECKBOX.sub("", _text(item))
            if _only_links(item):
                continue
            if block.type == "ordered_list":
                self._add(str(int(item.info) + (index if counted else 0)), text)
            elif numbered := self.numbering.split(text):
                self._add(numbered[0], numbered[1] + text[len(text.partition("\n")[0]) :])
            else:
                self._add(None, text)
        self.lead_in = ""

    def _table(self, block: Node) -> None:
        for row in (row for part in block.children[1:] for row in part.children):
            cells = [text for cell in row.children if (text := _text(cell))]
            numbered = self.numbering.split(f"{cells[0].rstrip('.')}.") if cells else None
            if numbered and not numbered[1]:
                self._add(numbered[0], " | ".join(cells[1:]))
            else:
                self._add(None, " | ".join(cells))

    def _paragraph(self, block: Node, following: Node | None) -> None:
        if _only_links(block):
            return
        first = len(self.drafts)
        for line in _lines(block):
            if numbered := self.numbering.split(line):
                self._add(*numbered)
            elif bullet := _TYPED_BULLET.match(line):
                self._add(None, line[bullet.end() :])
            elif len(self.drafts) == first:
                self._add(None, line)
            else:
                self.drafts[-1].lines[-1] += f" {line}"
        last = self.drafts[-1]
        if following is None or following.type not in _LISTS:
            return
        if last.number:
            last.lines.append(_text(following))
            following.children = []  # read here, as part of this rule
        elif last.lines[-1].endswith((":", "\uff1a")):
            self.lead_in = self.drafts.pop().lines[-1][:-1]


def _keyed(drafts: list[_RuleDraft], source: str) -> Iterator[Passage]:
    """Where numbering starts again under each heading, the heading tells the numbers apart."""
    numbers = Counter(draft.number for draft in drafts)
    taken = set()
    for draft in drafts:
        text = "\n".join(filter(None, draft.lines)).strip()
        key = draft.number or digest(text)
        if draft.number and numbers[draft.number] > 1 and draft.topic:
            key = "-".join([*re.findall(r"\w+", draft.topic.lower())[:3], key])
        if key in taken:
            key = f"{key}-{digest(draft.topic + text)}"
        if key not in taken:
            taken.add(key)
            prose = "\n".join(line for line in draft.lines if line not in draft.code).strip()
            rule = Rule(source, key, text, draft.topic)
            yield Passage(rule, draft.headings, draft.lead_in, prose, draft.number is not None)


def _blocks(parent: Node) -> Iterator[Node]:
    for block in parent.children:
        if block.type == "blockquote":
            yield from _blocks(block)
        elif block.type != "hr" and (block.type != "html_block" or _text(block)):
            yield block


def _only_links(block: Node) -> bool:
    """A row of badges, or an entry in a table of contents."""
    inlines = [node for node in block.walk() if node.type == "inline"]
    return all(
        node.type == "image"
        or (node.type == "link" and (str(node.attrs["href"]).startswith("#") or not _inline(node)))
        or not _inline(node).strip()
        for inline in inlines
        for node in inline.children
    )


def _lines(block: Node) -> list[str]:
    return [" ".join(line.split()) for line in _inline(block).split("\n")]


def _text(block: Node) -> str:
    match block.type:
        case "fence":
            return block.content.rstrip()
        case "html_block":
            return " ".join(_HTML.sub(" ", block.content).split())
        case "heading" | "paragraph" | "td" | "th":
            return " ".join(_inline(block).split())
        case "tr":
            return " | ".join(map(_text, block.children))
        case "bullet_list" | "ordered_list":
            return "\n".join(f"- {_text(item)}" for item in block.children)
    return "\n".join(filter(None, map(_text, block.children)))


def _inline(node: Node) -> str:
    match node.type:
        case "text":
            return node.content
        case "code_inline":
            return f"`{node.content}`"
        case "softbreak" | "hardbreak":
            return "\n"
        case "html_inline":  # more often `List<T>` than a tag
            return "" if node.content.startswith("<!--") else node.content
        case "image":
            return ""
    return "".join(map(_inline, node.children))


def _prefix(match: re.Match[str]) -> str:
    return (match["code"] or match["word"] or "").lower()
