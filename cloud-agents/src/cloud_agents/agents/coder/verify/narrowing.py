"""Tells a file's new and edited tests from the others, so that only they need to run again."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from cloud_agents.checkout.changes import FileChange
from cloud_agents.syntax import FunctionNode, ParsedFile, parse, replaced, text

if TYPE_CHECKING:
    from tree_sitter import Node

_TEST_NAME = re.compile(r"[Tt]est(?!Main$).*|Example.*")
_PLAIN_TEST_NAME = re.compile(r"test_\w+|[Tt]est(?!Main$)[A-Z]\w*")
_PLAIN_TITLE = re.compile(r"[\w,.()-]+( [\w,.()-]+)*")
_TEST_CALL = re.compile(r"(it|test|describe)(\.\w+)*")
_IMPORT = re.compile(r"(import|from|use)\b|(const|let|var) [^=]+= ?require\([^()]+\)[\w.]*;?$")
_INSTRUCTION = re.compile(
    rb"(?:// ?(?:go:|\+build)|@(?:jest-|vitest-|ts-)).*|>>> .*(?:\n[ \t]*\S.*)*"
)
_MOCKS = re.compile(r"mock|stub|spyOn|patch", re.IGNORECASE)


def untouched_functions(change: FileChange) -> set[str]:
    """The names of those whose code is the same on both sides."""
    before, after = parse(change.path, change.before), parse(change.path, change.after)
    if not (before and after):
        return set()
    edited = {function.name for function in _edited(before, after)}
    return {function.name for function in after.functions.values()} - edited


def edited_functions(change: FileChange) -> set[str]:
    """The names of those that are new, or whose code differs."""
    before, after = parse(change.path, change.before), parse(change.path, change.after)
    return {function.name for function in _edited(before, after)} if before and after else set()


def added_tests(change: FileChange) -> set[str]:
    """New functions that are plainly tests, and whose names a runner would report as written."""
    before, after = parse(change.path, change.before), parse(change.path, change.after)
    if not (before and after and after.language in ("python", "javascript", "go")):
        return set()
    new = [f for key, f in after.functions.items() if key not in before.functions]
    if after.language == "javascript":
        calls = (f for f in new if (callee := _callee(f)) and text(callee) in ("it", "test"))
        return {f.name for f in calls if _PLAIN_TITLE.fullmatch(f.name)}
    uses = Counter(map(text, after.leaves))
    return {
        function.name
        for function in new
        if _PLAIN_TEST_NAME.fullmatch(function.name) and uses[function.name] == 1
        if "fixture" not in text(_definition(function, uses)).partition(function.name)[0]
        if not any(
            f is not function and _holds(f.node, function.node) for f in after.functions.values()
        )
    }


def loses_functions(change: FileChange) -> bool:
    """True too where that cannot be told."""
    before, after = parse(change.path, change.before), parse(change.path, change.after)
    return not (
        before and after and before.functions and before.functions.keys() <= after.functions.keys()
    )


def only_adds_tests(change: FileChange) -> bool:
    """Whether the file's old tests mean what they did: all that is new is tests and imports."""
    before, after = parse(change.path, change.before), parse(change.path, change.after)
    if not (before and after):
        return False
    if _instructions(before) != _instructions(after, like=before):
        return False
    known = set(map(text, before.leaves))
    new = (
        f for key, f in after.functions.items() if key not in before.functions and key[-1:] != "'"
    )
    added = [_definition(function, known) for function in new if _is_test(after, function)]
    if any(_MOCKS.search(text(node)) for node in added):
        return False
    old_imports, new_imports = _imports(before), _imports(after)
    if _code_without(after, [*added, *new_imports]) != _code_without(before, old_imports):
        return False
    # An import may gain names, as long as none of them hides one that the file already uses.
    was, now = _names(before, old_imports), _names(after, new_imports)
    gains = (names - next((old for old in was if old <= names), set()) for names in now)
    return all(any(old <= names for names in now) for old in was) and all(
        gained.isdisjoint(known) for gained in gains
    )


def without_tests(path: str, data: bytes, names: Collection[str]) -> bytes:
    """The file, with the tests of these names left for the runner to pass over."""
    if not (source := parse(path, data)):
        return data
    tests = [f for f in source.functions.values() if f.name in names and _is_test(source, f)]
    if source.language == "javascript":
        callees = (callee for callee in map(_callee, tests) if callee)
        ends = (callee.end_byte for callee in callees if text(callee) in ("it", "test"))
        return replaced(source, [(end, end, ".skip") for end in ends])
    titles = [title for test in tests if (title := test.node.child_by_field_name("name"))]
    defined = {function.node.child_by_field_name("name") for function in source.functions.values()}
    used = {text(leaf) for leaf in source.leaves if leaf not in defined}
    starts = (title.start_byte for title in titles if text(title) not in used)
    return replaced(source, [(start, start, "off_") for start in starts])


def _edited(before: ParsedFile, after: ParsedFile) -> Iterator[FunctionNode]:
    for key, new in after.functions.items():
        old = before.functions.get(key)
        if not old or (old.signature, old.tokens) != (new.signature, new.tokens):
            yield new


def _is_test(source: ParsedFile, function: FunctionNode) -> bool:
    if source.language != "javascript":
        return bool(_TEST_NAME.fullmatch(function.name))
    return bool((callee := _callee(function)) and _TEST_CALL.fullmatch(text(callee)))


def _holds(outer: "Node", inner: "Node") -> bool:
    return outer.start_byte <= inner.start_byte < outer.end_byte


def _callee(function: FunctionNode) -> "Node | None":
    """Of the call that the function is passed to."""
    arguments = function.node.parent
    call = arguments.parent if arguments and arguments.type == "arguments" else None
    return call and call.child_by_field_name("function")


def _definition(function: FunctionNode, known: Collection[str]) -> "Node":
    """With its decorators, the call that it is passed to, or its class if that is new."""
    node = function.node
    while parent := node.parent:
        owner = parent.parent if parent.type == "block" else None
        name = owner and owner.type == "class_definition" and owner.child_by_field_name("name")
        if owner and name and text(name) not in known:
            node = owner
        elif re.fullmatch(
            "decorated_.*|arguments|call_expression|expression_statement", parent.type
        ):
            node = parent
        else:
            break
    return node


def _instructions(source: ParsedFile, like: ParsedFile | None = None) -> list[bytes]:
    """The comments that a runner reads, but not those of functions that `like` lacks."""
    known = (like or source).functions
    old = (f for key, f in source.functions.items() if key in known and source.language == "go")
    examples = [f.body.text or b"" for f in old if f.name.startswith("Example")]
    return [*examples, *_INSTRUCTION.findall(source.data)]


def _imports(source: ParsedFile) -> list["Node"]:
    return [node for node in source.root.named_children if _IMPORT.match(text(node))]


def _names(source: ParsedFile, imports: list["Node"]) -> list[set[str]]:
    leaves = (source.leaves_in(*node.byte_range) for node in imports)
    return [{text(n) for n in each if n.is_named and text(n) != "require"} for each in leaves]


def _code_without(source: ParsedFile, nodes: list["Node"]) -> list[tuple[str, int]]:
    """Each token has its column, since indentation may be code."""
    inside = {leaf for node in nodes for leaf in source.leaves_in(*node.byte_range)}
    return [(text(leaf), leaf.start_point[1]) for leaf in source.leaves if leaf not in inside]
