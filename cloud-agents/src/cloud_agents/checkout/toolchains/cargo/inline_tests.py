"""The tests that a Rust source file holds beside its code."""

import re
from dataclasses import dataclass, field

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

_RUST = Language(tree_sitter_rust.language())
_TEST_ATTRIBUTE = re.compile(
    rb"#\[(cfg\((all\(([^()]*,)?)?test[,)]|(\w+::)*(test|rstest|test_case|quickcheck)[(\]])"
)
_MAX_DEPTH = 50


@dataclass
class _Module:
    end: int
    tests: dict[tuple[bytes, int], slice] = field(default_factory=dict)
    """Each item that only tests use, with its attributes, by its name and its turn."""
    modules: dict[bytes, "_Module"] = field(default_factory=dict)


def with_tests_from(code: bytes, tests: bytes) -> bytes | None:
    """None if neither has a test. A test that both have keeps its place, since macros need that."""
    ours, theirs = (
        _read(Parser(_RUST).parse(data).root_node, len(data), 0) for data in (code, tests)
    )
    if not (edits := _edits(ours, theirs, tests)):
        return None
    parts, done = [], 0
    for place, text in sorted(edits, key=lambda edit: edit[0].start):
        parts += [code[done : place.start], text]
        done = place.stop
    return b"".join([*parts, code[done:]])


def _read(body: Node, end: int, depth: int) -> _Module:
    module = _Module(end)
    leading: list[Node] = []
    for node in body.named_children:
        if node.type == "attribute_item" or node.child_by_field_name("outer"):
            leading.append(node)
        elif not node.type.endswith("comment"):
            name = (node.child_by_field_name("name") or node).text or b""
            inside = node.child_by_field_name("body")
            if any(_TEST_ATTRIBUTE.match(b"".join((n.text or b"").split())) for n in leading):
                turn = 0
                while (name, turn) in module.tests:
                    turn += 1
                module.tests[name, turn] = slice(leading[0].start_byte, node.end_byte)
            elif node.type == "mod_item" and inside and depth < _MAX_DEPTH:
                module.modules[name] = _read(inside, inside.end_byte - 1, depth + 1)
            leading = []
    return module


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
