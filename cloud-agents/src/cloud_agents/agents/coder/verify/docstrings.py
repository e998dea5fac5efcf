"""Python's docstrings are no part of the code, but may be tests, or be read by one."""

from typing import TYPE_CHECKING

from cloud_agents.syntax import ParsedFile, is_comment, parse, replaced, text

if TYPE_CHECKING:
    from tree_sitter import Node


def with_docstrings_from(
    path: str, code: bytes | None, other: bytes | None, *, holding: str = ""
) -> bytes | None:
    """One version's code with another's docstrings, where either holds that text."""
    source, donor = parse(path, code), parse(path, other)
    if code is None or not (source and donor and source.language == "python"):
        return None
    given, edits = _first_statements(donor), []
    for key, first in _first_statements(source).items():
        if key not in given:
            continue
        old, new = (text(node) if is_comment(node) else "" for node in (first, given[key]))
        indent = code[first.start_byte - first.start_point[1] : first.start_byte]
        if old == new or holding not in old + new or indent.strip():
            continue
        if old:
            edits.append((first.start_byte, first.end_byte, new or "''"))
        else:
            edits.append((first.start_byte, first.start_byte, f"{new}\n{indent.decode()}"))
    return replaced(source, edits)


def _first_statements(source: ParsedFile) -> dict[str, "Node"]:
    """Of the module, its classes and its functions."""
    bodies = {"": source.root} | {key: f.body for key, f in source.functions.items()}
    for node in source.root.named_children:
        inner = node.child_by_field_name("definition") or node
        name, body = inner.child_by_field_name("name"), inner.child_by_field_name("body")
        if inner.type == "class_definition" and name and body:
            bodies[text(name)] = body
    found = (
        (k, [n for n in body.named_children if n.type != "comment"]) for k, body in bodies.items()
    )
    return {key: nodes[0] for key, nodes in found if nodes}
