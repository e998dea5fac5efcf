"""Finds the functions in source text: Python's by parsing, other languages' by their shape."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

_OPENING = re.compile(
    r"""[ \t]*(?:(?:export|default|async|static|pub|public|private|protected)\s+)*(?:
        (?:function\*?|func|fn|def)\s+(?:\([^()]*\)\s*)?(?:self\.)?([\w$]+)
      | (?:(?:const|let|var)\s+)?([\w$.]+)\s*[=:]\s*(?:async\s*)?(?:function\b|\([^()]*\)\s*=>)
      | (?!(?:if|for|while|switch|catch|else|return|function)\b)
        (?:[\w<>\[\]*]+\s+)?([\w$]+)\s*\([^()]*\)[^(){};]*\{\s*$
    )""",
    re.VERBOSE,
)
_CLOSING = re.compile(r"\s*(?:[)\]}]|end\b)")
_LONGEST_OPENING = 300


@dataclass(frozen=True)
class Function:
    name: str
    owner: str | None
    """Its class, where that is known."""
    start: int
    end: int
    """Lines, as a slice."""


def functions_in(path: str, text: str) -> list[Function]:
    if not path.endswith(".py"):
        return list(_by_shape(text.split("\n")))
    module = parse_python(text)
    return list(_defined(module.body, None)) if module else []


def parse_python(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _defined(body: list[ast.stmt], owner: str | None) -> Iterator[Function]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _defined(node.body, node.name)
        elif isinstance(node, ast.If):
            yield from _defined(node.body + node.orelse, owner)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            # From the `def`, so that decorators survive a rewrite that forgets them.
            yield Function(node.name, owner, node.lineno - 1, node.end_lineno or node.lineno)


def _by_shape(lines: list[str]) -> Iterator[Function]:
    for start, line in enumerate(lines):
        if match := _OPENING.match(line[:_LONGEST_OPENING]):
            yield Function(match[match.lastindex or 0], None, start, _end(lines, start))


def _end(lines: list[str], start: int) -> int:
    depth, end = len(indentation(lines[start])), start + 1
    for number in range(start + 1, len(lines)):
        if not (line := lines[number].rstrip()):
            continue
        if len(indentation(line)) <= depth and line.lstrip() != "{":
            if not _CLOSING.match(line):
                break
            if not line.endswith("{"):  # which would only end a list of parameters
                return number + 1
        end = number + 1
    return end
