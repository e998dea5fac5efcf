"""Variants of changed code that still load: with other behaviour, or with only other text."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

from cloud_agents.agents.coder.verify.docstrings import with_docstrings_from
from cloud_agents.checkout.changes import FileChange
from cloud_agents.syntax import (
    FunctionNode,
    ParsedFile,
    Replacement,
    comment_mark,
    is_number,
    is_string,
    parse,
    replaced,
    statements,
    text,
)

if TYPE_CHECKING:
    from tree_sitter import Node

# Behind a condition, since compilers and linters refuse code that cannot be reached.
_GUARDS = {
    "python": "{}",
    "javascript": "if (Date.now()) {{ {}; }}",
    "go": "if true {{ {} }};",
    "rust": "if true {{ {}; }}",
    "java": "if (true) {{ {}; }}",
    "c": "if (1) {{ {}; }}",
    "cpp": "if (1) {{ {}; }}",
}
_ABORTS = {
    "python": "raise RuntimeError('mutant')",
    "javascript": "throw new Error('mutant')",
    "go": 'panic("mutant")',
    "rust": "panic!()",
    "java": 'throw new Error("mutant")',
    "c": "__builtin_trap()",
    "cpp": "__builtin_trap()",
}
_NUMERIC_TYPE = re.compile(
    r"((un)?signed |long |short )*(u?int\d*(_t)?|[iuf](\d+|size)|float\d*|double|long|short|byte"
    r"|char|rune|unsigned|s?size_t)"
)
_PLAIN_C_TYPE = re.compile(rf"(?:\b(void|bool|{_NUMERIC_TYPE.pattern})|\*)[\s)A-Z_]*$")
_OTHER_VALUES = {"true": "false", "false": "true", "True": "False", "False": "True"}
_CONSTANT = re.compile(
    r" ?((export|const|let|var|pub) )*((module\.)?exports\.)?(?P<name>\w+)(:? \w+)? ?= ?"
    r"""(-?[\d.]+|[Tt]rue|[Ff]alse|None|null|"[^"]*"|'[^']*');?"""
)
_EXPORTS = re.compile(r"(?:exports ?=|export) ?\{[^}]*\}")
_NAMING_FIELDS = ("name", "left", "declarator", "key", "property")


@dataclass(frozen=True)
class Edit:
    """A changed source file, parsed on both sides."""

    path: str
    before: ParsedFile
    after: ParsedFile

    @classmethod
    def of(cls, change: FileChange) -> Self | None:
        before, after = parse(change.path, change.before), parse(change.path, change.after)
        return cls(change.path, before, after) if before and after else None

    @cached_property
    def new_functions(self) -> list[FunctionNode]:
        return [f for key, f in self.after.functions.items() if key not in self.before.functions]

    @cached_property
    def edited_functions(self) -> list[tuple[FunctionNode, FunctionNode]]:
        """Each as it was, and as it is."""
        old = self.before.functions
        pairs = ((old[key], new) for key, new in self.after.functions.items() if key in old)
        return [(a, b) for a, b in pairs if (a.signature, a.tokens) != (b.signature, b.tokens)]

    @property
    def changed_functions(self) -> list[FunctionNode]:
        return [*self.new_functions, *(new for _, new in self.edited_functions)]

    @cached_property
    def changes_declarations(self) -> bool:
        """Whether it changes what is in no function's body, such as a constant or a decorator."""
        return (
            self.before.outside != self.after.outside
            or not self.before.functions.keys() <= self.after.functions.keys()
            or any(old.signature != new.signature for old, new in self.edited_functions)
        )

    @property
    def changes_code(self) -> bool:
        return self.changes_declarations or bool(self.changed_functions)

    @cached_property
    def new_names(self) -> set[str]:
        """Those that it defines, or imports and does not use."""
        uses = Counter(map(text, self.after.leaves))
        values = {
            text(node)
            for node in self._new_words
            if _is_being_named(node)
            or (uses[text(node)] == 1 and "import" in _enclosing_types(node))
        }
        return values | {f.name.rpartition(".")[2] for f in self.new_functions}

    @property
    def adds_parameters(self) -> bool:
        return any(_parameters(old) < _parameters(new) for old, new in self.edited_functions)

    @cached_property
    def exposed_functions(self) -> list[FunctionNode]:
        """New ones, and those that the top level names once more, as a new export does."""
        words = Counter(map(text, self.after.outside_nodes))
        words -= Counter(map(text, self.before.outside_nodes))
        named = (f for f in self.after.functions.values() if f.name in words)
        return list(dict.fromkeys([*self.new_functions, *named]))

    def aborting(self, functions: Iterable[FunctionNode]) -> bytes:
        """The functions fail as soon as they are called. All of the text is still there."""
        abort = _ABORTS[self.after.language]
        return replaced(self.after, [r for f in functions for r in self._starting(f, abort)])

    def returning(self, functions: Iterable[FunctionNode], *, empty: bool) -> bytes:
        """The functions do nothing, and give a zero value or an arbitrary one."""
        found = ((f, _return(self.after.language, f, empty)) for f in functions)
        return replaced(self.after, [r for f, s in found if s for r in self._starting(f, s)])

    def reverted(self) -> bytes:
        """With what is new, but with each older function as it was. It ignores new parameters."""
        pairs = (
            (old.body, new.body) if _parameters(old) < _parameters(new) else (old.node, new.node)
            for old, new in self.edited_functions
        )
        return replaced(self.after, [(*new.byte_range, text(old)) for old, new in pairs])

    @property
    def unused_constants(self) -> set[str]:
        """New names for a plain value, which the file does not use."""
        uses = Counter(map(text, self.after.leaves))
        lines = (_CONSTANT.fullmatch(line) for line in self.after.code().splitlines())
        names = {line["name"] for line in lines if line}
        top = (n for n in self._new_words if not re.search("class|enum", _enclosing_types(n)))
        exports = Counter(re.findall(r"\w+", "\n".join(_EXPORTS.findall(self.after.code()))))
        return {name for name in names & set(map(text, top)) if uses[name] - exports[name] <= 1}

    def with_other_values(self, kept: Collection[str]) -> bytes:
        """The literals on the changed lines outside functions are altered, but not those names'."""
        rows = {node.start_point[0] for node in self._new_words if text(node) in kept}
        nodes = (node for node in self._on_new_lines if node.start_point[0] not in rows)
        return with_other_literals(self.after, filter(_is_value, nodes))

    def with_names_rebound(self, names: Collection[str]) -> bytes:
        """Python's new names that have no function to break stand for something else."""
        owners = {part for key in self.after.functions for part in key.split(".")}
        rebound = {text(node) for node in self._new_words}.intersection(names) - owners
        lines = [f"\n{name} = object()" for name in sorted(rebound)]
        return self.after.data + "".join(lines * (self.after.language == "python")).encode()

    @cached_property
    def _on_new_lines(self) -> list["Node"]:
        old, lines = set(self.before.data.split(b"\n")), self.after.data.split(b"\n")
        return [
            node
            for node in self.after.outside_nodes
            if not old.issuperset(lines[node.start_point[0] : node.end_point[0] + 1])
        ]

    @cached_property
    def _new_words(self) -> list["Node"]:
        known = {text(node) for node in self.before.leaves}
        words = (node for node in self.after.outside_nodes if node.type.endswith("identifier"))
        return [node for node in words if text(node) not in known]

    def _starting(self, function: FunctionNode, statement: str) -> list[Replacement]:
        guarded = _GUARDS[self.after.language].format(statement)
        return _at_start(self.after, function, guarded)


def with_other_text(change: FileChange, *, code_before: bool) -> bytes | None:
    """One side's code, with the lines that only the other side has as comments."""
    code, other = (change.before, change.after) if code_before else (change.after, change.before)
    if code is None or not (mark := comment_mark(change.path, code)):
        return None
    own = set(code.splitlines())
    lines = [line.decode(errors="replace") for line in (other or b"").splitlines()]
    missing = [line for line in lines if line.encode() not in own and line.strip()]
    # A backslash would continue a comment in C, and start an escape in Java.
    comments = [f"{mark} {line}".replace("\\u", "u").rstrip("\\ \t") for line in missing]
    comments = comments or [f"{mark} Unchanged"]
    if change.path.endswith((".c", ".h")):  # C89 has no line comments
        comments = [f"/* {re.sub(r'[*](?=/)|(?<=/)[*]', ' ', line[2:])} */" for line in comments]
    if edit := Edit.of(change):  # where a function's own source would show them
        source, block = edit.before if code_before else edit.after, "\n".join(["", *comments, ""])
        functions = (old if code_before else new for old, new in edit.edited_functions)
        code = replaced(
            source, filter(None, (_comment_inside(source, f, block) for f in functions))
        )
    if code_before:
        code = with_docstrings_from(change.path, code, other) or code
    ending = b"" if code.endswith(b"\n") else b"\n"
    return code + ending + "\n".join([*comments, ""]).encode()


def with_other_literals(source: ParsedFile, nodes: Iterable["Node"]) -> bytes:
    return replaced(source, [(n.start_byte, n.end_byte, _other_value(n)) for n in nodes])


def _other_value(node: "Node") -> str:
    value = text(node)
    if is_string(node):
        return re.sub(r"""^(\w*#*("{3}|'{3}|["'`]))""", r"\1mutant", value)
    if node.type == "regex_pattern":
        return f"mutant{value}"
    if is_number(node):  # one digit, so that it still fits its type
        return re.sub(r"\d(?=\D*$)", lambda digit: "0" if digit[0] == "1" else "1", value, count=1)
    return _OTHER_VALUES.get(value, value)


def _is_value(node: "Node") -> bool:
    """Not the name of a module, without which nothing would load."""
    around = node.parent
    for _ in range(2):
        if around and re.search("import|include|export_statement", around.type):
            return around.type == "export_statement" and around != node.parent
        if around and text(around).startswith("require("):
            return False
        around = around and around.parent
    return True


def _parameters(function: FunctionNode) -> set[str]:
    """Without those that take whatever else is passed, which are there to be ignored."""
    listed = function.node.child_by_field_name("parameters")
    plain = (
        p
        for p in (listed.named_children if listed else ())
        if not re.match(r"\*|\.\.\.|_", text(p))
    )
    return {re.split(r"[\s:=?]", text(p.child_by_field_name("name") or p))[0] for p in plain}


def _enclosing_types(node: "Node") -> str:
    return f"{node.type} {_enclosing_types(node.parent)}" if node.parent else ""


def _is_being_named(node: "Node") -> bool:
    parent = node.parent
    return bool(parent and any(parent.child_by_field_name(f) == node for f in _NAMING_FIELDS))


def _at_start(source: ParsedFile, function: FunctionNode, statement: str) -> list[Replacement]:
    body, first = function.body, next(statements(function), None)
    if source.language == "python":
        if first is None:
            return []
        indent = source.data[first.start_byte - first.start_point[1] : first.start_byte]
        separator = "; " if indent.strip() else f"\n{indent.decode()}"
        return [(first.start_byte, first.start_byte, statement + separator)]
    if not text(body).startswith("{"):  # an arrow function's expression
        opening = (body.start_byte, body.start_byte, f"{{ {statement} return (")
        return [opening, (body.end_byte, body.end_byte, "); }")]
    if source.language in ("c", "cpp"):  # C89 wants declarations at the start of a block
        start, end = body.byte_range
        return [(start, start, f"{{ {statement} "), (end, end, " }")]
    is_super = first and first.type == "explicit_constructor_invocation"
    offset = first.end_byte if first and is_super else body.start_byte + 1
    return [(offset, offset, f" {statement}")]


def _comment_inside(source: ParsedFile, function: FunctionNode, block: str) -> Replacement | None:
    if not (first := next(statements(function), None)):
        return None
    start = first.start_byte - first.start_point[1]
    return None if source.data[start : first.start_byte].strip() else (start, start, block)


def _return(language: str, function: FunctionNode, empty: bool) -> str | None:
    """A statement that returns at once. None where that could not be written."""
    node = function.node
    if language == "python":
        has_no_value = function.name.startswith("__") or any(
            token.text == "yield" for token in function.tokens
        )
        return "return" if has_no_value else "return False" if empty else "return 'mutant'"
    if language == "javascript":
        value = "JSON.parse('false')" if empty else "JSON.parse('77')"  # of any type, to TypeScript
        is_setter = any(token.text == "set" for token in function.signature[:-3])
        return None if function.name == "constructor" or is_setter else f"return {value}"
    result = node.child_by_field_name({"go": "result", "rust": "return_type"}.get(language, "type"))
    if result is None:
        return "return" if language in ("go", "rust") else None
    types = [text(result)]
    if result.type == "parameter_list":
        types = [
            text(part.child_by_field_name("type") or part)
            for part in result.named_children
            for _ in part.children_by_field_name("name") or [part]
        ]
    declarator = node.child_by_field_name("declarator")
    if declarator and declarator.type != "function_declarator":  # a pointer or a reference
        return "return 0" if declarator.type == "pointer_declarator" else None
    if declarator:  # a macro may stand before the type, or around it
        head = text(node).partition(text(declarator))[0]
        if plain := _PLAIN_C_TYPE.search(head):
            types = [plain[1] or "*"]
    return f"return {', '.join(_value_of(language, name, empty) for name in types)}"


def _value_of(language: str, type_name: str, empty: bool) -> str:
    if type_name == "void":
        return ""
    if type_name == "*":
        return "0"
    if _NUMERIC_TYPE.fullmatch(type_name):
        return ("0" if empty else "77") + (f" as {type_name}" if language == "rust" else "")
    if type_name in ("bool", "boolean"):
        return "false" if empty else "true"
    if type_name in ("string", "String", "std::string", "&str"):
        return ('""' if empty else '"mutant"') + (".into()" if language == "rust" else "")
    if type_name == "error" and not empty:
        return "struct{ error }{}"
    zeros = {"go": f"*new({type_name})", "rust": "Default::default()", "java": "null", "cpp": "{}"}
    return zeros.get(language, f"({type_name}){{0}}")
