"""The model's shell and file tools. The model reads their docstrings.

An edit leaves every other byte of the file as it was.
"""

import asyncio
import difflib
import re
from collections.abc import Awaitable, Callable

from cloud_agents.checkout.shell import Shell
from cloud_agents.checkout.timings import Timings
from cloud_agents.llm.model import ToolError
from cloud_agents.redact import MASK, Redactor
from cloud_agents.sandbox.files import FileMissing, FileRefused
from cloud_agents.tasks.skill import TaskContext

_READ_CHARS = 30_000
_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"
_UNKNOWN = "\N{REPLACEMENT CHARACTER}"
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_FAILING_TESTS = re.compile(
    r"\b(FAIL(ED|URES?)?|not ok|[1-9]\d* fail(ed|ing)|fail [1-9])\b"
    r"|AssertionError|Assertion .* failed|\*\*\* .*test.* Error"
)
_COMPARED_CHARS = 200
_SHOWN_LINES = 30


class CodingTools:
    def __init__(
        self,
        shell: Shell,
        context: TaskContext,
        timings: Timings,
        redact: Redactor,
        on_failing_tests: Callable[[], Awaitable[None]],
    ) -> None:
        self._on_failing_tests = on_failing_tests
        self._shell = shell
        self._context = context
        self._timings = timings
        self._redact = redact

    async def run_shell(self, command: str) -> str:
        """Run a shell command in the repository. Each starts afresh, with no input."""
        if "\0" in command:
            raise ToolError("A command cannot hold a NUL character.")
        self._context.progress(f"$ {command}")
        with self._timings.measure("shell"):
            outcome = await self._shell.run(command)
        if _FAILING_TESTS.search(outcome.output):
            await self._on_failing_tests()
        ending = (
            f"stopped by the {outcome.limit}" if outcome.limit else f"exit code {outcome.exit_code}"
        )
        return f"{outcome.output.rstrip()}\n[{ending}]".lstrip("\n")

    async def read_file(self, path: str, start_line: int = 1, end_line: int = 0) -> str:
        """Read a text file, or the lines from start_line to end_line (0: to its end)."""
        self._context.progress(f"Reading {path}")
        data = await self._read(path)
        return await asyncio.to_thread(self._excerpt, data, max(start_line, 1), end_line)

    async def write_file(self, path: str, content: str) -> str:
        """Create a file, or replace all of one."""
        self._context.progress(f"Writing {path}")
        existing = await self._read(path, absent=b"")
        await self._write(path, existing, await asyncio.to_thread(rewrite, existing, content))
        return f"Wrote {path}."

    async def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace `old`, which must be in the file exactly once, with `new`."""
        self._context.progress(f"Editing {path}")
        existing = await self._read(path)
        await self._write(path, existing, await asyncio.to_thread(replace_once, existing, old, new))
        return f"Edited {path}."

    def _excerpt(self, data: bytes, first: int, last: int) -> str:
        if not (view := visible_text(data)):
            return "[empty file]"
        lines = view.removesuffix("\n").split("\n")
        last = min(last, len(lines)) if last > 0 else len(lines)
        if first > last:
            raise ToolError(f"There is no such range: the file has {len(lines)} lines.")
        # Redacted before it is cut, since half of a secret would not be recognised.
        text = self._redact("\n".join(lines[first - 1 : last]))
        if len(text) > _READ_CHARS:
            text = text[:_READ_CHARS].rpartition("\n")[0] or f"{text[:_READ_CHARS]}[… line cut]"
            last = first + text.count("\n")
        if (first, last) == (1, len(lines)):
            return text + "\n" * view.endswith("\n")
        return f"[lines {first}-{last} of {len(lines)}]\n{text}"

    async def _read(self, path: str, absent: bytes | None = None) -> bytes:
        try:
            return await self._shell.read(path)
        except FileRefused as error:
            if isinstance(error, FileMissing) and absent is not None:
                return absent
            raise ToolError(str(error)) from error

    async def _write(self, path: str, existing: bytes, data: bytes) -> None:
        mask = MASK.encode()
        if data.count(mask) > existing.count(mask):
            text = existing.decode(errors="replace")
            if self._redact(text) != text:
                raise ToolError(f"{MASK} stands for text that you are not shown: edit around it.")
        try:
            await self._shell.write(path, data)
        except FileRefused as error:
            raise ToolError(str(error)) from error


def visible_text(data: bytes) -> str:
    """A file as the model sees it: LF endings, no BOM, and U+FFFD for a byte that is not UTF-8."""
    if b"\0" in data:
        raise ToolError("This file is binary or UTF-16: use run_shell on it.")
    return _RAW_BYTE.sub(_UNKNOWN, _decode(data).removeprefix(_BOM).replace("\r\n", "\n"))


def replace_once(data: bytes, old: str, new: str) -> bytes:
    """Replace the single occurrence of `old` in the visible text."""
    view = visible_text(data)
    old, new = (text.removeprefix(_BOM).replace("\r\n", "\n") for text in (old, new))
    if not old:
        raise ToolError("`old` is empty: quote the text to replace, or use write_file.")
    if (start := view.find(old)) < 0:
        raise ToolError(f"`old` is not in the file.{_nearest_match(view, old)}")
    if (again := view.find(old, start + 1)) >= 0:
        first, second = (view.count("\n", 0, offset) + 1 for offset in (start, again))
        raise ToolError(
            f"`old` is in the file more than once, first at lines {first} and {second}: "
            "quote more of the lines around it."
        )
    return _splice(data, start, old, new)


def rewrite(data: bytes, content: str) -> bytes:
    """New content for a whole file, with that file's line endings and BOM."""
    if b"\0" in data or not data:
        return _encode(content)
    return _splice(data, 0, visible_text(data), content.removeprefix(_BOM).replace("\r\n", "\n"))


def _splice(data: bytes, start: int, old: str, new: str) -> bytes:
    # What `old` and `new` share at either end is not touched at all.
    head = _common_prefix(old, new)
    tail = _common_prefix(old[head:][::-1], new[head:][::-1])
    text = _decode(data)
    begin = _advance(text, int(text.startswith(_BOM)), start + head)
    end = _advance(text, begin, len(old) - head - tail)
    middle = new[head : len(new) - tail]

    line_end = text.find("\n", begin)
    line_end = line_end if line_end >= 0 else text.rfind("\n")
    if line_end > 0 and text[line_end - 1] == "\r":
        middle = middle.replace("\n", "\r\n")
    if _RAW_BYTE.search(text):
        middle = _with_raw_bytes(middle, _RAW_BYTE.findall(text, begin, end))
    return _encode(text[:begin] + middle + text[end:])


def _common_prefix(one: str, other: str) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _advance(text: str, offset: int, characters: int) -> int:
    """The offset that many visible characters further on. A CRLF counts as one."""
    end = offset + characters
    while (offset := text.find("\r\n", offset, end + 1)) >= 0:
        offset, end = offset + 2, end + 1
    return end


def _with_raw_bytes(middle: str, replaced: list[str]) -> str:
    pieces = middle.split(_UNKNOWN)
    if not "".join(pieces).isascii() or len(pieces) - 1 not in (0, len(replaced)):
        raise ToolError(
            f"This file is not UTF-8: write only ASCII in it, and edit around each {_UNKNOWN}."
        )
    return pieces[0] + "".join(map(str.__add__, replaced, pieces[1:]))


def _nearest_match(view: str, old: str) -> str:
    lines, wanted = view.split("\n"), old.strip("\n").split("\n")
    keys = [line.strip()[:_COMPARED_CHARS] for line in lines]
    wanted_keys = [line.strip()[:_COMPARED_CHARS] for line in wanted[:_SHOWN_LINES]]
    anchor = max(wanted_keys, key=len)
    close = set(difflib.get_close_matches(anchor, set(keys), cutoff=0.5))
    if not close:
        return " Nothing in it is close: read it again."

    def similarity(first: int) -> tuple[int, bool]:
        same = sum(map(str.__eq__, keys[first : first + len(wanted_keys)], wanted_keys))
        return same, keys[min(first + offset, len(keys) - 1)] == best

    offset, best = wanted_keys.index(anchor), difflib.get_close_matches(anchor, close, 1, 0)[0]
    first = max((max(n - offset, 0) for n, key in enumerate(keys) if key in close), key=similarity)
    nearest = "\n".join(line[:1000] for line in lines[first : first + len(wanted_keys)])
    return f" The nearest match starts at line {first + 1}:\n{nearest}"


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ToolError("The text holds half of a surrogate pair: write it as an escape.") from None
