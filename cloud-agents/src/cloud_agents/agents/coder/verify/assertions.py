"""What a change does to the checks in old tests: it may empty a test, or take cases from it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cloud_agents.checkout.changes import FileChange
from cloud_agents.syntax import (
    FunctionNode,
    ParsedFile,
    is_number,
    is_string,
    parse,
    statements,
    text,
)
from cloud_agents.text import printable

if TYPE_CHECKING:
    from tree_sitter import Node

_ASSERTION = re.compile(
    r"(?i:assert|expect|should|verify)|\braises\b|\bthrow\b|\braise\b|\brequire\.|\bpanic\b"
    r"|\b[tb]\.(?!Run|Log|Parallel|Helper|Skip|log|end|pass|plan)\w+\(|\bfail\w*\(|[!=]=|>>> "
    r"|\b(\w*[eE]qual\w*|eq|ok|is|same|match|throws|check\w*|CHECK\w*|REQUIRE\w*|self\.\w+)\("
)
_ALWAYS_TRUE = re.compile(
    r"assert (True|1)( ?== ?(True|1))?$|assert\w*(\.\w+)?\((true|True|1)(, ?(true|True|1))?\)"
    r"|expect\((true|1)\)[.\w]+\((true|1)?\)",
    re.MULTILINE,
)
_SURELY_ASSERTS = re.compile(
    r"(?i:assert|\bexpect[(_]|\.should\b)|\braises\(|\b(t|require)\.(?!Run|Log|Helper|Skip|log)\w+\("
)
_RETURNS = re.compile(r"(if \(?(true|True|1)\)?:?\s*\{?\s*)?return( None)?;?\s*\}?")
_CALLED = re.compile(r"(\w+)\(")
_CHECKS = re.compile(
    r"(await )?(self\.)?(assert|expect\b|require\.|t\.(is|not|equal|deepEqual|same|ok|throws))"
    r"|with [\w.]*(raises|assertRaises)|if [^\n]*\{\s*t\.(Error|Fatal|Fail)"
)
_CHECKING_WORD = re.compile(r"assert.*|expect|to[A-Z].*|raises|(Error|Fatal)f?|.*Equal|ok|len")
_EXACT = re.compile(
    r"==|^if .*!=|Equal|\b(equal|eql?|is|toBe|assertIs)\b|_eq\b|[rR]aises|[tT]hrow|rejects"
)
_NEGATED = re.compile(r" (is|\.) not |[nN]ot\w*Equal|(Greater|Less)\w*Equal| or ")
_KEYWORDS = ("none", "null", "nil", "undefined", "true", "false")
_INNER_CALL = re.compile(r"\w+ \( [^()]+\)")
_VARIABLE = re.compile(r"[(\[,] (?!None|null|nil)[A-Za-z_]")
_TABLES = ("list", "array", "literal_value", "array_expression", "array_initializer")
_NO_CASES = re.compile(r"(?i:fail|skip|known|ignore|exclude|broken|todo)|__all__|^(expected|want)$")


@dataclass(frozen=True)
class _Case:
    """An assertion, or a row of a table."""

    owner: str
    """The function or the table that holds it."""
    code: str
    words: frozenset[str]
    """Its values, or else what it calls. Renaming, moving and parametrising keep them."""
    literals: frozenset[str]
    is_exact: bool
    """It allows one result only."""


def has_assertion(code: str) -> bool:
    return bool(_ASSERTION.search(_ALWAYS_TRUE.sub("", code)))


def emptied_tests(changes: Sequence[FileChange]) -> list[str]:
    """Tests that asserted something, and no longer do."""
    emptied: list[str] = []
    for path, before, after in _parsed(c for c in changes if c.after is not None):
        emptied += [
            f"{path}::{old.name}"
            for key, old in before.functions.items()
            if (new := after.functions.get(key))
            and old.tokens != new.tokens
            and _lost_assertions(_live_code(before, old), _live_code(after, new))
        ]
        if not before.functions and _lost_assertions(before.code(), after.code()):
            emptied.append(path)
    return emptied


def thinned_tests(changes: Sequence[FileChange]) -> list[str]:
    """Tests and tables that have fewer cases, where a case that went is nowhere else either."""
    files = [(p, a, b, list(_cases(a)), list(_cases(b))) for p, a, b in _parsed(changes)]
    missing = Counter(case.code for *_, old, _ in files for case in old)
    missing.subtract(case.code for *_, new in files for case in new)
    written = {word for _, before, after, *_ in files for word in _written_words(before, after)}
    thinned = []
    for path, _, _, old, new in files:
        fewer = Counter(case.owner for case in old) - Counter(case.owner for case in new)
        thinned += [
            f"{path}::{case.owner}" if case.owner else path
            for case in old
            if fewer[case.owner] and missing[case.code] > 0 and not case.words <= written
        ]
    return list(dict.fromkeys(map(printable, thinned)))


def weakened_tests(changes: Sequence[FileChange], issue: str, *, was_submitted: bool) -> list[str]:
    """Tests that no longer expect what the issue says, or, once submitted, any exact result."""
    weakened: list[str] = []
    for path, before, after in _parsed(c for c in changes if c.after is not None):
        old, new = ([case for case in _cases(s) if case.is_exact] for s in (before, after))
        was, now = _stated_calls(old, issue), _stated_calls(new, issue)
        owners = [case.owner for call, case in was.items() if call not in now]
        if was_submitted and len(new) < len(old):
            kept = {case.code for case in new}
            owners += [case.owner for case in old if case.code not in kept]
        weakened += [f"{path}::{owner}" if owner else path for owner in owners]
    return list(dict.fromkeys(map(printable, weakened)))


def checked_calls(
    path: str, data: bytes | None, functions: Collection[str]
) -> set[tuple[str, str]]:
    """Each test's name, with each call of these functions on plain values that it asserts on."""
    source = parse(path, data)
    return {
        (case.owner, _squeezed(call))
        for case in (_cases(source) if source else ())
        for call in _INNER_CALL.findall(case.code)
        if call.partition(" ")[0] in functions and not _VARIABLE.search(call)
    }


def _stated_calls(cases: Iterable[_Case], issue: str) -> dict[str, _Case]:
    """The calls that the issue quotes, where all of the assertion's values are the issue's too."""
    quoted = _squeezed(issue)
    return {
        call: case
        for case in cases
        if all(re.search(rf"(?<!\w){re.escape(value)}(?!\w)", issue) for value in case.literals)
        for call in map(_squeezed, _INNER_CALL.findall(case.code))
        if call in quoted
    }


def _squeezed(code: str) -> str:
    return re.sub(r"""[\s"'`]""", "", code)


def merged_tests(changes: Sequence[FileChange], passed: Collection[str]) -> set[str]:
    """The names of tests that are gone, each case of which is in a function named in `passed`."""
    files = list(_parsed(changes))
    kept = {case.code for *_, after in files for case in _cases(after) if case.owner in passed}
    present = {function.name for *_, after in files for function in after.functions.values()}
    old = [case for _, before, _ in files for case in _cases(before) if case.owner not in present]
    return {case.owner for case in old} - {case.owner for case in old if case.code not in kept}


def _parsed(changes: Iterable[FileChange]) -> Iterator[tuple[str, ParsedFile, ParsedFile]]:
    for change in changes:
        before, after = parse(change.path, change.before), parse(change.path, change.after)
        if before and after:
            yield printable(change.path), before, after


def _lost_assertions(before: str, after: str) -> bool:
    """A call that is new may be to a helper that asserts."""
    calls = set(_CALLED.findall(_ALWAYS_TRUE.sub("", after))) - {*_CALLED.findall(before), "print"}
    return bool(_SURELY_ASSERTS.search(_ALWAYS_TRUE.sub("", before))) and not (
        has_assertion(after) or calls
    )


def _live_code(source: ParsedFile, function: FunctionNode) -> str:
    return source.code(function.body.start_byte, _live_end(function))


def _live_end(function: FunctionNode) -> int:
    """Where its body ends, or a `return` is always taken."""
    early = (s.start_byte for s in statements(function) if _RETURNS.fullmatch(text(s)))
    return next(early, function.body.end_byte)


def _cases(source: ParsedFile) -> Iterator[_Case]:
    functions = {function.node: function for function in source.functions.values()}
    waiting = [(source.root, "", len(source.data))]
    while waiting:
        node, owner, end = waiting.pop()
        if node.start_byte >= end:
            continue
        if function := functions.get(node.child_by_field_name("definition") or node):
            owner, end = function.name or owner, min(end, _live_end(function))
        elif re.search("assignment|declarator|var_spec|short_var", node.type):
            target = node.child_by_field_name("left") or node.child_by_field_name("name")
            if _NO_CASES.search(name := text(target) if target else ""):
                continue
            owner = owner or name
        elif node.type.endswith("statement") and _CHECKS.match(text(node)):
            yield _case(source, owner, node)
            continue
        elif node.type in _TABLES:
            rows = (row for row in node.named_children if not row.type.endswith("comment"))
            yield from (_case(source, owner, row) for row in rows)
            continue
        waiting += [(child, owner, end) for child in reversed(node.named_children)]


def _case(source: ParsedFile, owner: str, node: "Node") -> _Case:
    leaves = source.leaves_in(*node.byte_range)
    values = {_word(leaf) for leaf in leaves if is_string(leaf) or is_number(leaf)}
    code = " ".join(map(text, leaves))
    if node.type.endswith("statement"):  # a message need not be kept
        values = {value for value in values if " " not in value}
    called = _CALLED.findall(source.code(*node.byte_range))
    words = values or {name for name in called if not _CHECKING_WORD.fullmatch(name)}
    literals = values | {text(leaf) for leaf in leaves if leaf.type in _KEYWORDS}
    is_exact = bool(_EXACT.search(code)) and not _NEGATED.search(code)
    return _Case(owner, code, frozenset(words), frozenset(literals), is_exact)


def _written_words(before: ParsedFile, after: ParsedFile) -> Iterator[str]:
    """Those on new lines, and in the helpers that they name."""
    old, lines = set(before.data.splitlines()), after.data.split(b"\n")
    new = {_word(n) for n in after.leaves if lines[n.start_point[0]].rstrip(b"\r") not in old}
    yield from new
    for function in after.functions.values():
        if function.name in new:
            yield from map(_word, after.leaves_in(function.body.start_byte, _live_end(function)))


def _word(leaf: "Node") -> str:
    return text(leaf).strip("\"'`")
