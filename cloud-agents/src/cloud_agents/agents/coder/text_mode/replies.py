"""Reads edits out of a reply: rewritten functions, whole files, or search and replace."""

import ast
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from markdown_it import MarkdownIt

from cloud_agents.agents.coder.edits import replace_text
from cloud_agents.agents.coder.text_mode.functions import (
    Function,
    functions_in,
    indentation,
    parse_python,
)
from cloud_agents.agents.coder.text_mode.likely_code import SOURCE_SUFFIXES

_SEARCH = re.compile(
    r"^<{5,9} SEARCH *\n(.*?)^={5,9} *\n(.*?)^>{5,9} REPLACE *$", re.MULTILINE | re.DOTALL
)
_PATH_LINE = re.compile(
    r"[#/*` ]*(?:(?:file|path): *)?[*`]*([\w./-]+\.[a-z]+)[*`: ]*", re.IGNORECASE
)
_IN_DEFINITION = re.compile(r"^(?:(?:async def|def|class) \w+|[ \t@)])(.*)", re.MULTILINE)


def read_edits(reply: str, sources: Mapping[str, str], shown: Sequence[str]) -> dict[str, str]:
    """The new text of each file that the reply changes. `shown` are the paths in the prompt."""
    reply, texts = reply.replace("\r\n", "\n"), dict(sources)
    done = 0
    for block in _SEARCH.finditer(reply):
        named = _path_above(reply[done : block.start()])
        done = block.end()
        path = named or next((path for path in shown if block[1] in texts[path]), shown[0])
        if block[1] or path in texts:
            old = texts.get(path, "").encode()
            texts[path] = replace_text(old, block[1][:-1], block[2][:-1]).decode()
        else:
            texts[path] = block[2]
    for named, code in _code_blocks(_SEARCH.sub("", reply), bare=not done):
        is_new = named not in texts and not any(path.endswith(f"/{named}") for path in shown)
        if named and is_new and "/" in named:
            texts[named] = code
            continue
        for path in [named] if named in texts else shown:
            if code.strip() in sources.get(path, ""):  # the model quotes the code as it is
                break
            if merged := _merge(path, texts[path], code, whole=path == named):
                if not (path.endswith(".py") and _only_whitespace_differs(texts[path], merged)):
                    texts[path] = merged
                break
        else:  # only now, since a label such as `Cart.total` or `fixed.py` may head a function
            if named and is_new and named.endswith(SOURCE_SUFFIXES):
                texts[named] = code
    return {path: text for path, text in texts.items() if text != sources.get(path)}


def _only_whitespace_differs(old: str, new: str) -> bool:
    """A small model that finds no fix often gives the same Python back in its own style."""
    if "".join(old.split()) != "".join(new.split()):
        return False
    before, after = parse_python(old), parse_python(new)
    return bool(before and after and ast.dump(before) == ast.dump(after))


def _code_blocks(reply: str, *, bare: bool) -> Iterator[tuple[str | None, str]]:
    tokens = MarkdownIt().disable("html_block").parse(reply)  # a `<think>` would hide a fence
    fences = [token for token in tokens if token.type == "fence"]
    lines = reply.split("\n")
    for fence in fences:
        first, _, rest = fence.content.partition("\n")
        if first.startswith(("#", "//")) and (path := _path_above(first)):
            yield path, rest
        elif fence.content.strip():
            yield _path_above("\n".join(lines[: fence.map[0] if fence.map else 0])), fence.content
    if bare and not fences:
        yield None, reply


def _path_above(text: str) -> str | None:
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith("```")]
    match = _PATH_LINE.fullmatch(lines[-1][:300]) if lines else None
    return match[1].removeprefix("./") if match else None


def _merge(path: str, text: str, code: str, *, whole: bool) -> str | None:
    """The file with the code's functions in place of its own. None if the code is not for it."""
    code, is_python = textwrap.dedent(code).strip("\n") + "\n", path.endswith(".py")
    if is_python and code[0].isspace():  # a method with an unindented line
        code = f"if True:\n{code}"
    old, new = functions_in(path, text), functions_in(path, code)
    lines, code_lines = text.split("\n"), code.split("\n")
    pairs = [
        (own, given) for given in new if (own := _matching_function(given, old, lines, code_lines))
    ]
    if whole and not is_python and _is_whole_file(lines, code_lines, old, pairs):
        return code
    if not pairs and not whole:
        return code if is_python and _is_whole_module(text, code) else None

    swaps = {
        (own.start, own.end): _reindented(code_lines, given, lines[own.start])
        for own, given in pairs
    }
    if is_python:
        paired = {given for _, given in pairs}
        swaps |= _python_extras(text, code, [f for f in new if f not in paired], pairs)
    merged: list[str] = []
    done = 0
    for (start, end), replacement in sorted(swaps.items(), key=lambda swap: swap[0]):
        if start >= done:  # an inner function went with its outer one
            merged += lines[done:start] + replacement
            done = end
    text = "\n".join(merged + lines[done:])
    return code if is_python and _is_whole_module(text, code) else text


def _is_whole_file(
    lines: list[str], code_lines: list[str], own: list[Function], pairs: Sequence[object]
) -> bool:
    """It has every function of the file, and starts as the file does."""
    return len(pairs) == len(own) and (not own or code_lines[0].strip() == lines[0].strip())


def _is_whole_module(text: str, code: str) -> bool:
    """It has just the file's statements, and its comments and decorators: so every edit counts."""
    own, given = parse_python(text), parse_python(code)
    if not own or not given or Counter(_outline(own.body)) != Counter(_outline(given.body)):
        return False
    return all(mark.strip() in code for mark in re.findall(r"(?m)^ *@.*|#.*", text))


def _outline(body: list[ast.stmt], owner: str = "") -> Iterator[tuple[object, ...]]:
    for node in body:
        yield owner, type(node.value if isinstance(node, ast.Expr) else node), *_binds(node)
        if isinstance(node, ast.ClassDef):
            yield from _outline(node.body, node.name)
        elif isinstance(node, ast.If):
            yield from _outline(node.body + node.orelse, owner)


def _matching_function(
    given: Function, own: list[Function], lines: list[str], code_lines: list[str]
) -> Function | None:
    """Of several with one name, that of the same class, or else with the most lines in common."""
    if given.owner and all(function.owner != given.owner for function in own):
        return None
    written = {line.strip() for line in code_lines[given.start : given.end]}
    return max(
        (function for function in own if function.name == given.name),
        key=lambda f: (
            given.owner is not None and f.owner == given.owner,
            len(written.intersection(line.strip() for line in lines[f.start : f.end])),
        ),
        default=None,
    )


def _reindented(code_lines: list[str], given: Function, beside: str) -> list[str]:
    body, old = code_lines[given.start : given.end], indentation(code_lines[given.start])
    return [
        indentation(beside) + line[len(old) :] if line.strip() and line.startswith(old) else line
        for line in body
    ]


def _python_extras(
    text: str, code: str, unpaired: list[Function], pairs: list[tuple[Function, Function]]
) -> dict[tuple[int, int], list[str]]:
    """The imports, constants and definitions that the new code needs; not its examples of use."""
    module, given = parse_python(text), parse_python(code)
    if not module or not given:
        return {}
    lines, code_lines = text.split("\n"), code.split("\n")
    used = set(re.findall(r"\w+", "\n".join([*_IN_DEFINITION.findall(code), text])))
    bound = {name: node for node in module.body for name in _binds(node)}
    extras: dict[tuple[int, int], list[str]] = {}
    top = next((n for n in module.body if not isinstance(n, ast.Expr) and not _future(n)), None)
    first_code = next((n for n in module.body if not _is_header(n)), None)
    for node in given.body:
        if not isinstance(node, ast.Assign | ast.Import | ast.ImportFrom):
            continue
        written, names = code_lines[node.lineno - 1 : node.end_lineno], _binds(node)
        if isinstance(node, ast.Assign) and not names[0].isupper():
            continue
        if isinstance(node, ast.Assign) and isinstance(own := bound.get(names[0]), ast.Assign):
            extras[own.lineno - 1, own.end_lineno or own.lineno] = written
        elif any(name in used and name not in bound for name in names):
            if isinstance(node, ast.Import | ast.ImportFrom):
                extras.setdefault(_above(top, lines), []).extend(written)
            else:
                extras.setdefault(_above(first_code, lines), []).extend([*written, ""])
    classes = [n for n in given.body if isinstance(n, ast.ClassDef) and n.name not in bound]
    new = [Function(n.name, None, n.lineno - 1, n.end_lineno or n.lineno) for n in classes]
    new += [f for f in unpaired if all(f.owner != node.name for node in classes)]
    for part in new:
        if pairs and part.name in used:
            place, added = _insertion(part, code_lines, pairs[0][0], text)
            extras.setdefault((place, place), []).extend(added)
    return extras


def _insertion(
    new: Function, code_lines: list[str], rewritten: Function, text: str
) -> tuple[int, list[str]]:
    """A method goes below the one that was rewritten, and anything else at the end of the file."""
    lines = text.rstrip("\n").split("\n")
    is_method = rewritten.owner and (new.owner or "self" in code_lines[new.start])
    while new.start and code_lines[new.start - 1].lstrip().startswith("@"):
        new = replace(new, start=new.start - 1)
    if is_method:
        return rewritten.end, ["", *_reindented(code_lines, new, lines[rewritten.start])]
    return len(lines), ["", "", *_reindented(code_lines, new, "")]


def _binds(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [(alias.asname or alias.name).partition(".")[0] for alias in node.names]
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign):
        return [ast.unparse(target) for target in node.targets]
    return []


def _future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _is_header(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr | ast.Import | ast.ImportFrom)


def _above(node: ast.stmt | None, lines: list[str]) -> tuple[int, int]:
    starts = [part.lineno for part in (node, *getattr(node, "decorator_list", ())) if part]
    place = min(starts, default=len(lines)) - 1
    return place, place
