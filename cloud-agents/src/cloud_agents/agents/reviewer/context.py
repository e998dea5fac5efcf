"""Shows a change as a person would look at it: each hunk in its function, and the callers."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from cloud_agents import syntax
from cloud_agents.agents.reviewer.change import PullRequestChange
from cloud_agents.agents.reviewer.diff import DiffLine, FileDiff, Hunk, lines_of
from cloud_agents.agents.reviewer.locator import MaskedHead
from cloud_agents.forge.protocol import ForgeError

_MAX_FILES = 300
_MAX_FUNCTION_LINES = 60
_MAX_FUNCTION_CHARS = 3000
_MAX_NAMES, _MAX_FILES_PARSED, _CALLERS_EACH = 40, 80, 4
_CONSTRUCTORS = ("__init__", "constructor")
_HEADING = re.compile(r"[^\W\d]|\$")  # as git chooses one

Span = tuple[int, int]


async def add_context(change: PullRequestChange, head: MaskedHead) -> None:
    edited = [
        file
        for file in change.files.values()
        if file.is_to_read and file.shown and file.digest is None and file.change.status != "added"
    ]
    changed: dict[str, FileDiff] = {}
    # Context is a help, and a review goes on without what cannot be fetched.
    with suppress(ForgeError):
        for file in edited[:_MAX_FILES]:
            new = await change.head.read(file.path) if file.change.status != "removed" else None
            old_path = file.change.previous_path or file.path
            old = await change.start.read(old_path) if syntax.language_of(old_path) else None
            if new and await head.source(file.path):  # which learns its credentials, for the mask
                await asyncio.to_thread(_show_functions, file, new)
            names = await asyncio.to_thread(_changed_functions, file, old, new)
            changed = dict.fromkeys(names, file) | changed
        if changed:
            await _add_callers(dict(list(changed.items())[-_MAX_NAMES:]), head)


def _show_functions(file: FileDiff, content: bytes) -> None:
    lines = [line.removesuffix("\r") for line in lines_of(content)]
    parsed = syntax.parse(file.path, content)
    functions = {
        (each.node.start_point[0] + 1, each.node.end_point[0] + 1): name.strip("'")
        for name, each in (parsed.functions if parsed else {}).items()
    }
    old_side = {line.number: line.text for hunk in file.shown for line in hunk if line.sign != "-"}
    if any(lines[number - 1 : number] != [text] for number, text in old_side.items()):
        return  # a link, or an archive that attributes have rewritten
    wanted: set[int] = set()
    for hunk in file.shown:
        for first, last in _enclosing(hunk, list(functions)):
            size = sum(map(len, lines[first - 1 : last]))
            if last - first < _MAX_FUNCTION_LINES and size <= _MAX_FUNCTION_CHARS:
                wanted.update(range(first, min(last, len(lines)) + 1))
    added = [DiffLine(" ", number, lines[number - 1]) for number in wanted - old_side.keys()]
    file.shown = _regrouped([*(line for hunk in file.shown for line in hunk), *added])
    for hunk in file.shown:
        if span := next(iter(_enclosing(hunk, list(functions))), None):
            heading = f"in {functions[span]}"
            if span[0] < hunk[0].number:
                heading += f": {lines[span[0] - 1].strip()}"
        else:
            above = lines[max(hunk[0].number - 500, 0) : max(hunk[0].number - 1, 0)]
            heading = next(filter(_HEADING.match, reversed(above)), "")
        file.headings[hunk[0].number] = heading


def _enclosing(hunk: Hunk, functions: Sequence[Span]) -> list[Span]:
    """The innermost function around each changed line."""
    first, last = hunk[0].number, hunk[-1].number
    near = [span for span in functions if span[0] <= last and first <= span[1]]
    found = []
    for line in hunk:
        # A removed line has the number of the one after it, which may be past its function's end.
        number = line.number - (line.sign == "-" and line.text[:1].isspace())
        if line.sign != " " and (around := [s for s in near if s[0] <= number <= s[1]]):
            found.append(max(around))
    return list(dict.fromkeys(found))


def _regrouped(lines: list[DiffLine]) -> list[Hunk]:
    hunks: list[Hunk] = []
    for line in sorted(lines, key=lambda line: (line.number, line.sign != "-")):
        if not hunks or line.number > hunks[-1][-1].number + 1:
            hunks.append([])
        hunks[-1].append(line)
    return hunks


def _changed_functions(file: FileDiff, old: bytes | None, new: bytes | None) -> list[str]:
    """The names by which those that were edited or removed are called."""
    before = syntax.parse(file.change.previous_path or file.path, old)
    after = syntax.parse(file.path, new)
    names = []
    for scope, function in before.functions.items() if before and after else ():
        now = after and after.functions.get(scope)
        if not now or (now.signature, now.tokens) != (function.signature, function.tokens):
            is_constructor = function.name in _CONSTRUCTORS and "." in scope
            names.append(scope.split(".")[-2] if is_constructor else function.name.split(".")[-1])
    return [name for name in names if name.isidentifier() and name.isascii()]


async def _add_callers(changed: Mapping[str, FileDiff], head: MaskedHead) -> None:
    files = (await head.change.head.snapshot()).files
    found = await asyncio.to_thread(lambda: list(_calls(changed, files)))
    places = defaultdict(list)
    shown = {
        (file.path, line.number)
        for file in head.change.files.values()
        if file.is_to_read
        for hunk in file.shown
        for line in hunk
    }
    for name, path, number in dict.fromkeys(found):
        if (path, number) not in shown:
            places[name].append((path, number))
    for name, calls in places.items():
        for path, number in calls[:_CALLERS_EACH]:
            if source := await head.source(path):
                code = source.lines[number - 1].text.strip()[:200]
                changed[name].callers.append(f"{path}:{number}  {code}")
        if len(calls) > _CALLERS_EACH:
            changed[name].callers.append(f"… and more calls of {name}")


def _calls(
    changed: Mapping[str, FileDiff], files: Mapping[str, bytes]
) -> Iterator[tuple[str, str, int]]:
    """By name alone, so files that also name the changed module come first, and tests last."""
    names = re.compile(rb"\b(?:%b)\b" % "|".join(changed).encode())
    words = [name.encode() for name in changed]
    stems = {PurePosixPath(file.path).stem.encode(errors="replace") for file in changed.values()}
    own = {file.path for file in changed.values()}
    languages = set(map(syntax.language_of, own))
    languages |= {"c", "cpp"} if languages & {"c", "cpp"} else set()

    def rank(path: str) -> tuple[bool, bool, str]:
        related = path in own or any(stem in files[path] for stem in stems)
        return not related, "test" in path.lower(), path

    candidates = [
        path
        for path, content in files.items()
        if syntax.language_of(path) in languages and any(word in content for word in words)
    ]
    for path in sorted(candidates, key=rank)[:_MAX_FILES_PARSED]:
        yield from ((name, path, line) for name, line in syntax.calls(path, files[path], names))
