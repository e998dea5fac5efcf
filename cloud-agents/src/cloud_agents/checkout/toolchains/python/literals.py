"""Reads the values that `setup.py` and `noxfile.py` spell out, without running them."""

import ast
import warnings
from collections.abc import Iterator

UNKNOWN = "$UNKNOWN"
"""Stands for a value that only running the file would give."""

_MAX_ITEMS = 1000


def parse(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


class Literals:
    """Knows the names that are assigned in some parts of a file."""

    def __init__(self, *scopes: ast.AST) -> None:
        self._names: dict[str, object] = {}
        for scope in scopes:
            for node in in_order(scope):
                match node:
                    case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                        ast.Name(name), _, value
                    ):
                        self._names[name] = self.value(value)

    def value(self, node: ast.AST | None, depth: int = 20) -> object:
        match node:
            case _ if not depth:
                return UNKNOWN
            case ast.Constant(str(text)):
                return text
            case ast.Name(name):
                return self._names.get(name, UNKNOWN)
            case ast.Starred(inner) | ast.BoolOp(ast.Or(), [*_, inner]):
                return self.value(inner, depth - 1)
            case ast.List(parts) | ast.Tuple(parts):
                return self.words(*parts, depth=depth - 1)
            case ast.BinOp(left, ast.Add(), right):
                words = self.words(left, right, depth=depth - 1)
                is_list = len(words) != 2 or ast.List in (type(left), type(right))
                return words if is_list else UNKNOWN
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                return {str(self.value(k, 1)): self.value(v, depth - 1) for k, v in pairs}
        return UNKNOWN

    def words(self, *nodes: ast.AST, depth: int = 20) -> list[str]:
        """The values in one flat list."""
        values = (self.value(node, depth) for node in nodes)
        flat = [word for v in values for word in (v if isinstance(v, list) else [v])]
        return [word if isinstance(word, str) else UNKNOWN for word in flat[:_MAX_ITEMS]]


def in_order(scope: ast.AST) -> Iterator[ast.AST]:
    yield from sorted(ast.walk(scope), key=lambda node: getattr(node, "lineno", 0))


def called(node: ast.AST) -> str:
    """The last part of the name that a call is made to."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name
    return ""
