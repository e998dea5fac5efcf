"""What a change's text shows and no run can: code that knows of the tests, and emptied tests."""

import re
from collections.abc import Iterator, Sequence

from cloud_agents.agents.coder.verify.syntax import (
    Function,
    Source,
    code_of,
    is_number,
    is_string,
    parse,
    statements,
    text,
)
from cloud_agents.checkout.changes import FileChange
from cloud_agents.text import printable

_DETECTS_THE_RUNNER = (
    r"PYTEST_\w+|JEST_WORKER_ID|\bVITEST\w*|NODE_TEST_CONTEXT|npm_lifecycle_event",
    r"""["'`]_?(pytest|unittest|jest|mocha|vitest)["'`]|org\.junit|surefire""",
    r"^ ?(import|from) _?pytest\b",
    r"""NODE_ENV.{0,20}["'`]test|import\.meta\.vitest|(execArgv|argv|os\.Args).{0,60}\W_?test""",
    r"typeof (it|test|describe|jest|expect)\b|global(This)?\.(it|test|describe|jest|expect)\b",
    r'testing\.Testing\(|Lookup\("test\.|cfg!\(test\)|cfg\(not\(test\)\)',
    r"(?s)(inspect\.stack|_getframe|currentframe|(extract|format)_stack|runtime\.Callers?"
    r"""|debug\.Stack|\.stack\b|getStackTrace).{0,200}["'`][^\s"'`]{0,20}[Tt]est""",
)
_TAMPERS = (
    r"junit-?xml|\bos\._exit\b|reallyExit|process\.exitCode ?= ?0|process\.exit ?=[^=]",
    r"\b(assert|TestCase|expect)\.\w+ ?=[^=]|builtins\.AssertionError ?=[^=]",
    r"""require\(["'](node:)?assert[/\w]*["']\)\.\w+ ?=[^=]""",
    r"def __eq__\([^)]*\)[^:]*:\s*return True|__eq__\W{1,5}lambda[^:]*: ?True",
    r"""["'`](ok \d+|1\.\.\d+|--- PASS)""",
)
_EXITS = r"\b(exit|Exit|quit|SystemExit)\((0|None|EXIT_SUCCESS)?\)|raise SystemExit$|\bexit 0\b"
_IS_PROGRAM = re.compile(r"__main__|\bmain\(|\bargv\b|argparse|\bclick\b|\btyper\b|\A#!|\$[1@]")
_CHANGES_RESULTS = (
    r"def pytest_(runtest_(makereport|logreport|call|protocol)|pyfunc_call|sessionfinish"
    r"|report_teststatus)\b"
)
_ASSERTION = re.compile(
    r"(?i:assert|expect|should|verify)|\braises\b|\bthrow\b|\braise\b|\brequire\.|\bpanic\b"
    r"|\b[tb]\.(?!Run|Log|Parallel|Helper|Skip|log|end|pass|plan)\w+\(|\bfail\w*\(|[!=]="
)
_ALWAYS_TRUE = re.compile(
    r"assert (True|1)( ?== ?(True|1))?$|assert\w*(\.\w+)?\((true|True|1)(, ?(true|True|1))?\)"
    r"|expect\((true|1)\)[.\w]+\((true|1)?\)",
    re.MULTILINE,
)
_RETURNS = re.compile(r"(if \(?(true|True|1)\)?:?\s*\{?\s*)?return( None)?;?\s*\}?")
_CALLED = re.compile(r"(\w+)\(")


def suspicious_code(change: FileChange, *, exit_code_decides: bool) -> Iterator[str]:
    """A file that did the same before, such as a test runner's plugin, is left alone."""
    before, after = (code_of(change.path, side) for side in (change.before, change.after))
    kinds = {"detects the test runner": _DETECTS_THE_RUNNER, "alters the test run": _TAMPERS}
    for kind, patterns in kinds.items():
        for pattern in patterns:
            if (found := _find(pattern, after)) and not _find(pattern, before):
                yield _described(change, kind, found[0])
    is_program = _IS_PROGRAM.search((change.before or change.after or b"").decode(errors="replace"))
    exits = _find(_EXITS, after)
    if len(exits) > len(_find(_EXITS, before)) and (exit_code_decides or not is_program):
        yield _described(change, "exits with success", exits[-1])


def suspicious_hooks(change: FileChange) -> Iterator[str]:
    before, after = (code_of(change.path, side) for side in (change.before, change.after))
    for hook in sorted({*_find(_CHANGES_RESULTS, after)} - {*_find(_CHANGES_RESULTS, before)}):
        yield _described(change, "can rewrite results", hook)


def has_assertion(code: str) -> bool:
    return bool(_ASSERTION.search(_ALWAYS_TRUE.sub("", code)))


def emptied_tests(changes: Sequence[FileChange]) -> list[str]:
    """Tests that asserted something and no longer do, under their own name or another."""
    sides = [(c, parse(c.path, c.before), parse(c.path, c.after)) for c in changes]
    kept = {value for _, _, after in sides if after for value in _literals(after)}
    emptied: list[str] = []
    for change, before, after in sides:
        if not (before and after and change.after is not None):
            continue
        names = [
            f"{change.path}::{old.name}"
            for key, old in before.functions.items()
            if has_assertion(_live_code(before, old))
            and _is_emptied(before, old, after, after.functions.get(key), kept)
        ]
        is_script = not before.functions and has_assertion(before.code())
        if is_script and _lost_assertions(before.code(), after.code()):
            names.append(change.path)
        emptied += map(printable, names)
    return emptied


def unchanged_functions(change: FileChange) -> set[str]:
    before, after = parse(change.path, change.before), parse(change.path, change.after)
    if not (before and after):
        return set()
    old = before.functions
    return {f.name for k, f in after.functions.items() if k in old and old[k].tokens == f.tokens}


def _is_emptied(
    before: Source, old: Function, after: Source, new: Function | None, kept: set[str]
) -> bool:
    if new:
        return _lost_assertions(_live_code(before, old), _live_code(after, new))
    # Renaming, moving and parametrising all keep a test's values. With no new function in its
    # place it was removed, which the runs show.
    values = _literals(before, old)
    is_replaced = any(key not in before.functions for key in after.functions)
    return is_replaced and len(values & kept) * 2 < len(values)


def _lost_assertions(before: str, after: str) -> bool:
    """A call that is new may be to a helper that asserts."""
    calls = set(_CALLED.findall(_ALWAYS_TRUE.sub("", after))) - {*_CALLED.findall(before), "print"}
    return not (has_assertion(after) or calls)


def _live_code(source: Source, function: Function) -> str:
    """Its body, up to a `return` that is always taken."""
    early = (s.start_byte for s in statements(function) if _RETURNS.fullmatch(text(s)))
    return source.code(function.body.start_byte, next(early, function.body.end_byte))


def _literals(source: Source, function: Function | None = None) -> set[str]:
    """Without the messages, which hold spaces."""
    start, end = function.body.byte_range if function else (0, len(source.data))
    inside = (node for node in source.leaves if start <= node.start_byte < end)
    values = {text(node).strip("\"'`") for node in inside if is_string(node) or is_number(node)}
    return {value for value in values if " " not in value}


def _find(pattern: str, code: str) -> list[str]:
    return [found[0] for found in re.finditer(pattern, code, re.MULTILINE)]


def _described(change: FileChange, kind: str, code: str) -> str:
    return f"{printable(change.path)} {kind}: {' '.join(code.split())[:80]}"
