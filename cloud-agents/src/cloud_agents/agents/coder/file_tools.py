"""The model's tools for reading and writing files. The model reads their docstrings."""

import ast
import asyncio
import json
import tomllib
from collections.abc import Callable
from pathlib import PurePosixPath

from cloud_agents.agents.coder.edits import replace_text, rewrite, visible_text
from cloud_agents.checkout.shell import Shell
from cloud_agents.checkout.worktree import Checkout
from cloud_agents.llm.model import ToolError
from cloud_agents.redact import MASK, Redactor
from cloud_agents.sandbox.files import FileMissing, FileRefused
from cloud_agents.sandbox.sandbox import HEAD_BYTES, TAIL_BYTES
from cloud_agents.syntax import first_error_line
from cloud_agents.tasks.skill import TaskContext
from cloud_agents.text import clip

_READ_CHARS = 30_000
_CONTEXT_LINES = 3
_RESULT_CHARS = 1500
_PARSED_BYTES = 1 << 20
_PARSERS: dict[str, Callable[[str], object]] = {
    ".py": ast.parse,
    ".json": json.loads,
    ".toml": tomllib.loads,
}


class FileTools:
    def __init__(
        self, shell: Shell, checkout: Checkout, context: TaskContext, redact: Redactor
    ) -> None:
        self._shell = shell
        self._checkout = checkout
        self._context = context
        self._redact = redact
        self._unread: dict[str | None, set[int]] = {}
        """For each file that the model has read, the lines that it was not shown."""

    async def read_file(self, path: str, start_line: int = 1, end_line: int = 0) -> str:
        """Read a text file, or the lines from start_line to end_line (0: to its end)."""
        self._context.progress(f"Reading {path}")
        data = await self._read(path)
        return await asyncio.to_thread(self._excerpt, path, data, max(start_line, 1), end_line)

    async def write_file(self, path: str, content: str) -> str:
        """Create a file, or replace all of one."""
        existing = await self._read(path, absent=b"")
        name = self._shell.in_repository(path)
        if name and existing and self._unread.get(name):
            raise ToolError(
                f"You have read only part of {path}, and the rest would be lost: use edit_file, or "
                f"read on from line {min(self._unread[name])}."
            )
        # No command's output can have shown all of a file that is this long.
        is_long = len(existing) > HEAD_BYTES + TAIL_BYTES
        if name and name not in self._unread and is_long and len(content) < 0.9 * len(existing):
            raise ToolError(
                f"You have not read {path}, and much of it would be lost: use edit_file."
            )
        notes = await self.replace(path, content)
        self._unread[name] = set()
        return f"Wrote {path}.{notes}"

    async def edit_file(self, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace `old` with `new`. It must be in the file exactly once, unless replace_all."""
        self._context.progress(f"Editing {path}")
        existing = await self._read(path)
        data = await asyncio.to_thread(replace_text, existing, old, new, every=replace_all)
        if data == existing:
            raise ToolError("`old` and `new` are the same, so nothing changed.")
        notes = await self._write(path, existing, data)
        count = visible_text(existing).count(old) if replace_all else 1
        places = f" in {count} places" if count > 1 else ""
        shown = await asyncio.to_thread(self._changed_lines, existing, data)
        return f"Edited {path}{places}. It now reads:\n{shown}{notes}"

    async def replace(self, path: str, content: str) -> str:
        """Write a whole file, for code that knows all of it. Returns what the model should know."""
        self._context.progress(f"Writing {path}")
        existing = await self._read(path, absent=b"")
        return await self._write(
            path, existing, await asyncio.to_thread(rewrite, existing, content)
        )

    async def if_ignored(self, path: str) -> str:
        name = self._shell.in_repository(path)
        if not (name and (reason := await self._checkout.ignoring(name))):
            return ""
        return f"\nWarning: git ignores {name}, since {reason}. It will not be committed or tested."

    def _excerpt(self, path: str, data: bytes, first: int, last: int) -> str:
        if not (view := visible_text(data)):
            return "[empty file]"
        lines = view.removesuffix("\n").split("\n")
        last = min(last, len(lines)) if last > 0 else len(lines)
        if first > last:
            raise ToolError(f"There is no such range: the file has {len(lines)} lines.")
        # Redacted before it is cut, since half of a secret would not be recognised.
        text = self._redact("\n".join(lines[first - 1 : last]))
        whole_lines = text if len(text) <= _READ_CHARS else text[:_READ_CHARS].rpartition("\n")[0]
        if whole_lines != text:
            text = whole_lines or f"{text[:_READ_CHARS]}[… line cut]"
            last = first + text.count("\n")
        name = self._shell.in_repository(path)
        unread = self._unread.setdefault(name, set(range(1, len(lines) + 1)))
        if whole_lines == text:
            unread.intersection_update(set(range(1, len(lines) + 1)) - set(range(first, last + 1)))
        if (first, last) == (1, len(lines)):
            return text + "\n" * view.endswith("\n")
        return f"[lines {first}-{last} of {len(lines)}]\n{text}"

    def _changed_lines(self, before: bytes, after: bytes) -> str:
        old, new = (visible_text(data).removesuffix("\n").split("\n") for data in (before, after))
        head = _equal_lines(old, new)
        tail = _equal_lines(old[head:][::-1], new[head:][::-1])
        first, end = max(head - _CONTEXT_LINES, 0), min(len(new) - tail + _CONTEXT_LINES, len(new))
        text = clip(self._redact("\n".join(new[first:end])), _RESULT_CHARS)
        return f"[lines {first + 1}-{end} of {len(new)}]\n{text}"

    async def _read(self, path: str, absent: bytes | None = None) -> bytes:
        try:
            return await self._shell.read(path)
        except FileMissing as error:
            if absent is not None:
                return absent
            files = await self._checkout.clone.files(self._checkout.start)
            name = PurePosixPath(path).name
            alike = [other for other in files if other != path and other.rpartition("/")[2] == name]
            raise ToolError(f"{error}.{f' There is {alike[0]}.' if alike else ''}") from error
        except FileRefused as error:
            raise ToolError(str(error)) from error

    async def _write(self, path: str, existing: bytes, data: bytes) -> str:
        mask = MASK.encode()
        if data.count(mask) > existing.count(mask):
            text = existing.decode(errors="replace")
            if self._redact(text) != text:
                raise ToolError(f"{MASK} stands for text that you are not shown: edit around it.")
        try:
            await self._shell.write(path, data)
        except FileRefused as error:
            raise ToolError(str(error)) from error
        fault = await asyncio.to_thread(_syntax_error, path, data)
        old_fault = await asyncio.to_thread(_syntax_error, path, existing) if fault else None
        is_new = fault and not (existing and old_fault)
        warning = f"\nWarning: it has a syntax error: {fault}." if is_new else ""
        return warning + await self.if_ignored(path)


def _equal_lines(one: list[str], other: list[str]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _syntax_error(path: str, data: bytes) -> str | None:
    if len(data) > _PARSED_BYTES:
        return None
    if not (parse := _PARSERS.get(PurePosixPath(path).suffix)):
        line = first_error_line(path, data)
        return f"near line {line}" if line else None
    try:
        parse(data.decode("utf-8-sig", "replace"))
    except SyntaxError as error:
        # Syntax that is newer than this interpreter is known to the other parser.
        is_real = isinstance(error, IndentationError) or first_error_line(path, data)
        return f"{error.msg}, at line {error.lineno}" if is_real else None
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error)
    return None
