"""A source file as functions and tokens, without its comments and layout."""

import importlib
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from cloud_agents.lazy import require

if TYPE_CHECKING:
    from tree_sitter import Language, Node

Replacement = tuple[int, int, str]
"""Two offsets, and the text to put between them."""

_MAX_BYTES = 2**20
_SUFFIXES = {
    "python": ".py",
    "javascript": ".js .mjs .cjs .jsx",
    "typescript": ".ts .mts .cts",
    "tsx": ".tsx",
    "go": ".go",
    "rust": ".rs",
    "java": ".java",
    "c": ".c",
    "cpp": ".h .cc .cpp .cxx .hpp .hh",
}
_LANGUAGES = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
# Of the languages that have no parser here too.
_COMMENTED = {
    "#": ".py .pyi .pyx .pxd .sh .bash .zsh .bats .rb .pl .pm .t .r .jl .ex .exs .awk .tcl .nim",
    "//": ".kt .cs .swift .php .scala .dart .zig .groovy .m .mm .vue .svelte",
    "--": ".lua .hs",
}
_COMMENTS = dict.fromkeys(_LANGUAGES, "//") | {
    suffix: mark for mark, suffixes in _COMMENTED.items() for suffix in suffixes.split()
}
_FUNCTIONS = {
    "function_definition", "function_declaration", "function_expression", "function_item",
    "generator_function", "generator_function_declaration", "arrow_function", "method_definition",
    "method_declaration", "constructor_declaration",
}  # fmt: skip
_CALLS = {
    "call", "call_expression", "new_expression", "method_invocation", "object_creation_expression",
    "jsx_opening_element", "jsx_self_closing_element",
}  # fmt: skip
_STRING = re.compile(r"(template_|(raw_|interpreted_)?)string(_literal)?")
_NUMBER = re.compile(r"integer|float|number|(\w*(int|integer|float|number|point)_literal)")
_TEST_ATTRIBUTE = re.compile(r"#\[(cfg\(test\)|(\w+::)?test\b)")


class Token(NamedTuple):
    text: str
    depth: int
    """In the syntax tree, so that a change of Python's indentation is a change."""


@dataclass(eq=False)
class FunctionNode:
    name: str
    node: "Node"
    body: "Node"
    signature: list[Token] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    """Of its body, without the named functions inside it."""


class ParsedFile:
    def __init__(self, language: str, data: bytes, root: "Node") -> None:
        self.language, self.data, self.root = language, data, root
        self.functions: dict[str, FunctionNode] = {}
        """By a name that is qualified by what encloses it, and numbered if it repeats."""
        self.outside: list[Token] = []
        """What is in no function."""
        self.outside_nodes: list[Node] = []
        self.leaves: list[Node] = []
        self._read(root)
        self._offsets = [leaf.start_byte for leaf in self.leaves]

    def leaves_in(self, start: int, end: int) -> list["Node"]:
        return self.leaves[bisect_left(self._offsets, start) : bisect_left(self._offsets, end)]

    def code(self, start: int = 0, end: int | None = None) -> str:
        """The text between two offsets, with no comments."""
        end = len(self.data) if end is None else end
        parts, row = [], None
        for leaf in self.leaves_in(start, end):
            if row is not None and leaf.start_point[0] != row:
                parts.append("\n")
            elif self.data[leaf.start_byte - 1 : leaf.start_byte].isspace():
                parts.append(" ")
            parts.append(text(leaf))
            row = leaf.end_point[0]
        return "".join(parts)

    def _read(self, root: "Node") -> None:
        waiting: list[tuple[Node, str, FunctionNode | None, int]] = [(root, "", None, 0)]
        while waiting:
            node, scope, function, depth = waiting.pop()
            if is_comment(node) or _is_rust_test(node):
                continue
            if not node.child_count or is_string(node):
                self._add_leaf(node, function, depth)
                continue
            body = node.child_by_field_name("body")
            if body and node.type in _FUNCTIONS and ((name := _name(node)) or not function):
                scope = f"{scope}{_receiver(node)}{name}"
                while scope in self.functions:
                    scope += "'"
                self.functions[scope] = function = FunctionNode(name, node, body)
                scope, depth = f"{scope}.", 0
            elif body and (owner := _field(node, "name") or _field(node, "type")):
                scope = f"{scope}{owner}."
            waiting += [(child, scope, function, depth + 1) for child in reversed(node.children)]

    def _add_leaf(self, node: "Node", function: FunctionNode | None, depth: int) -> None:
        if not (token := Token(text(node), depth)).text.strip():
            return
        self.leaves.append(node)
        if function is None:
            self.outside.append(token)
            self.outside_nodes.append(node)
        elif node.start_byte < function.body.start_byte:
            function.signature.append(token)
        else:
            function.tokens.append(token)


@lru_cache(maxsize=8)
def parse(path: str, data: bytes | None) -> ParsedFile | None:
    """None for a language with no parser here, or a very large file. No file is an empty one."""
    root = _tree(path, data or b"")
    return root and ParsedFile(language_of(path), data or b"", root)


def language_of(path: str) -> str:
    """Empty for one with no parser here. TypeScript counts as JavaScript."""
    language = _LANGUAGES.get(PurePosixPath(path).suffix, "")
    return "javascript" if language in ("typescript", "tsx") else language


def _tree(path: str, data: bytes) -> "Node | None":
    if not (language := _LANGUAGES.get(PurePosixPath(path).suffix)) or len(data) > _MAX_BYTES:
        return None
    grammar = _grammar(language)
    from tree_sitter import Parser

    return Parser(grammar).parse(data).root_node


def calls(path: str, data: bytes, names: re.Pattern[bytes]) -> Iterator[tuple[str, int]]:
    """Each call of one of the names, with its line. Not a comment, a string or a definition."""
    root = _tree(path, data)
    for match in names.finditer(data) if root else ():
        name = node = root and root.descendant_for_byte_range(*match.span())
        while name and node and (parent := node.parent) and name.type.endswith("identifier"):
            if parent.type in _CALLS and node.type not in ("argument_list", "arguments"):
                if parent.child_by_field_name("object") != node:
                    yield match[0].decode(), name.start_point[0] + 1
                break
            if parent.end_byte != name.end_byte:
                break
            node = parent


def is_malformed(path: str, data: bytes | None) -> bool:
    """Never for C, whose macros no parser can follow."""
    source = parse(path, data)
    return bool(source and source.language not in ("c", "cpp") and source.root.has_error)


def first_error_line(path: str, data: bytes) -> int | None:
    """Where a file stops parsing, counted from 1."""
    if not (is_malformed(path, data) and (source := parse(path, data))):
        return None
    node = source.root
    while broken := next((child for child in node.children if child.has_error), None):
        node = broken
    return node.start_point[0] + 1


def comment_mark(path: str, data: bytes | None = None) -> str | None:
    """What starts a line comment. None if the file is not source code."""
    if mark := _COMMENTS.get(PurePosixPath(path).suffix.lower()):
        return mark
    first_line = (data or b"")[:200].partition(b"\n")[0]
    return ("//" if b"node" in first_line else "#") if first_line.startswith(b"#!") else None


def code_of(path: str, data: bytes | None) -> str:
    """A file's text, without comments as far as its language is known."""
    if source := parse(path, data):
        return source.code()
    mark, lines = comment_mark(path, data), (data or b"").decode(errors="replace").splitlines()
    return "\n".join(x for x in lines if x.strip() and not (mark and x.lstrip().startswith(mark)))


def replaced(source: ParsedFile, replacements: Iterable[Replacement]) -> bytes:
    """One that lies inside an earlier one is left out."""
    parts, offset = [], 0
    for start, end, new in sorted(replacements):
        if start >= offset:
            parts += [source.data[offset:start], new.encode()]
            offset = end
    return b"".join([*parts, source.data[offset:]])


def text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def is_string(node: "Node") -> bool:
    return node.is_named and bool(_STRING.fullmatch(node.type))


def is_number(node: "Node") -> bool:
    return node.is_named and bool(_NUMBER.fullmatch(node.type))


def is_comment(node: "Node") -> bool:
    """A docstring is one too."""
    if node.type == "expression_statement" and node.child_count == 1:
        return node.children[0].type == "string"
    return node.type.endswith("comment")


def statements(function: FunctionNode) -> Iterator["Node"]:
    for child in function.body.named_children:
        inner = child.named_children if child.type == "statement_list" else [child]
        yield from (node for node in inner if not is_comment(node))


@cache
def _grammar(language: str) -> "Language":
    """Imported at the first use, since a server must start quickly."""
    is_typescript = language in ("typescript", "tsx")
    module = f"tree_sitter_{'typescript' if is_typescript else language}"
    require("tree_sitter")
    require(module)
    from tree_sitter import Language

    load = f"language_{language}" if is_typescript else "language"
    return Language(getattr(importlib.import_module(module), load)())


def _field(node: "Node", name: str) -> str:
    child = node.child_by_field_name(name)
    return text(child) if child else ""


def _name(function: "Node") -> str:
    """Its own, or that of what it is assigned to, or the title that it is passed with."""
    if name := _field(function, "name"):
        return name
    if declarator := _field(function, "declarator"):
        name = declarator.partition("(")[0].strip("*& ")
        return declarator if name.isupper() else name  # a macro, such as TEST(Group, Name)
    if not (parent := function.parent):
        return ""
    if parent.type == "arguments":
        title = parent.named_children[0]
        return text(title)[1:-1] if is_string(title) else ""
    return next(filter(None, (_field(parent, n) for n in ("name", "left", "key", "property"))), "")


def _receiver(function: "Node") -> str:
    words = re.findall(r"\w+", _field(function, "receiver"))
    return f"{words[-1]}." if words else ""


def _is_rust_test(node: "Node") -> bool:
    """Rust keeps tests beside the code, and they are no part of it."""
    if node.type not in ("attribute_item", "mod_item", "function_item"):
        return False
    attribute = node if node.type == "attribute_item" else node.prev_named_sibling
    while attribute and attribute.type == "attribute_item":
        if _TEST_ATTRIBUTE.match(text(attribute)):
            return True
        attribute = attribute.prev_named_sibling
    return False
