"""The tests that a Rust source file holds beside its code, and in its documentation."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

_RUST = Language(tree_sitter_rust.language())
_TEST_ATTRIBUTE = re.compile(
    rb"#\[(cfg\((all\(([^()]*,)?)?test[,)]|(\w+::)*(test|rstest|test_case|quickcheck)[(\]])"
)
_EXAMPLE = re.compile(rb"```.*?(?:```|\Z)", re.DOTALL)
_MAX_DEPTH = 50


@dataclass
class _Module:
    end: int
    tests: dict[tuple[bytes, int], slice] = field(default_factory=dict)
    """Each item that only tests use, with its attributes, by its name and its turn."""
    modules: dict[bytes, "_Module"] = field(default_factory=dict)


def with_tests_from(code: bytes, tests: bytes) -> bytes | None:
    """None if neither has a test. A test that both have keeps its place, since macros need that."""
    ours, theirs = (Parser(_RUST).parse(data).root_node for data in (code, tests))
    edits = _edits(_read(ours, len(code), 0), _read(theirs, len(tests), 0), tests)
    old, new = _docs(ours), _docs(theirs)
    for item, comments in old.items():
        if _examples(comments) != _examples(others := new.get(item, [])):
            edits += _doc_edits(comments, others)
    if not (edits or any(map(_examples, [*old.values(), *new.values()]))):
        return None
    parts, done = [], 0
    for place, text in sorted(edits, key=lambda edit: edit[0].start):
        parts += [code[done : place.start], text]
        done = place.stop
    return b"".join([*parts, code[done:]])


def _read(body: Node, end: int, depth: int) -> _Module:
    module = _Module(end)
    for leading, node in _items(body):
        name = _text(node.child_by_field_name("name") or node)
        inside = node.child_by_field_name("body")
        if _is_for_tests(leading):
            turn = 0
            while (name, turn) in module.tests:
                turn += 1
            module.tests[name, turn] = slice(leading[0].start_byte, node.end_byte)
        elif node.type == "mod_item" and inside and depth < _MAX_DEPTH:
            module.modules[name] = _read(inside, inside.end_byte - 1, depth + 1)
    return module


def _items(body: Node) -> Iterator[tuple[list[Node], Node]]:
    """Each after its attributes and documentation."""
    leading: list[Node] = []
    for node in body.named_children:
        if node.type == "attribute_item" or node.child_by_field_name("outer"):
            leading.append(node)
        elif not node.type.endswith("comment"):
            yield leading, node
            leading = []


def _is_for_tests(leading: list[Node]) -> bool:
    return any(_TEST_ATTRIBUTE.match(b"".join(_text(node).split())) for node in leading)


def _docs(body: Node, path: tuple[bytes, ...] = ()) -> dict[tuple[bytes, ...], list[Node]]:
    """The comments that document the body and each item in it, by the item's path."""
    docs = {(*path, b"!"): [n for n in body.named_children if n.child_by_field_name("inner")]}
    for leading, node in _items(body):
        if _is_for_tests(leading):
            continue
        fields = ("trait", "type") if node.type == "impl_item" else ("name",)
        name = b" ".join(map(_text, filter(None, map(node.child_by_field_name, fields))))
        while (*path, name) in docs:
            name += b"'"
        if name or leading:
            docs[*path, name] = [n for n in leading if n.type != "attribute_item"]
        inside = node.child_by_field_name("body")
        if inside and node.type != "function_item" and len(path) < _MAX_DEPTH:
            docs |= _docs(inside, (*path, name))
    return docs


def _examples(comments: list[Node]) -> list[bytes]:
    return _EXAMPLE.findall(b" ".join(word for node in comments for word in _text(node).split()))


def _doc_edits(ours: list[Node], theirs: list[Node]) -> list[tuple[slice, bytes]]:
    """Some documentation always stays, since a crate may deny an item that has none."""
    if not ours:
        return []
    text = b"".join(_text(node).rstrip() + b"\n" for node in theirs)
    first = text or (b"//! -\n" if ours[0].child_by_field_name("inner") else b"/// -\n")
    return [(slice(*node.byte_range), first if node is ours[0] else b"") for node in ours]


def _text(node: Node) -> bytes:
    return node.text or b""


def _edits(ours: _Module, theirs: _Module, tests: bytes) -> list[tuple[slice, bytes]]:
    edits = [(at, tests[theirs.tests.get(key, slice(0))]) for key, at in ours.tests.items()]
    for name, module in ours.modules.items():
        edits += _edits(module, theirs.modules.get(name, _Module(0)), tests)
    if added := _missing(ours, theirs, tests):
        edits.append((slice(ours.end, ours.end), added))
    return edits


def _missing(ours: _Module, theirs: _Module, tests: bytes) -> bytes:
    added = [tests[at] for key, at in theirs.tests.items() if key not in ours.tests]
    for name, module in theirs.modules.items():
        if name not in ours.modules and (inside := _missing(_Module(0), module, tests)):
            added.append(b"#[cfg(test)]\nmod %s {%s}" % (name, inside))
    return b"".join(b"\n%s\n" % text for text in added)
