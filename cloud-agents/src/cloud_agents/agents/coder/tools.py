"""The model's shell and file tools. Their docstrings are what the model reads."""

import asyncio

from cloud_agents.agents.coder.edits import replace_once, rewrite, shown
from cloud_agents.agents.coder.stopwatch import Stopwatch
from cloud_agents.checkout.testbed import Testbed
from cloud_agents.llm.model import ToolError
from cloud_agents.redact import MASK, Redactor
from cloud_agents.sandbox.files import FileMissing, FileRefused
from cloud_agents.tasks.skill import TaskContext

_READ_CHARS = 30_000


class Tools:
    def __init__(
        self, testbed: Testbed, context: TaskContext, watch: Stopwatch, redact: Redactor
    ) -> None:
        self._testbed = testbed
        self._context = context
        self._watch = watch
        self._redact = redact

    async def run_shell(self, command: str) -> str:
        """Run a shell command in the repository. Each starts afresh, with no input."""
        if "\0" in command:
            raise ToolError("A command cannot hold a NUL character.")
        self._context.progress(f"$ {command}")
        with self._watch.timing("shell"):
            outcome = await self._testbed.shell(command)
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
        if not (view := shown(data)):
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
            return await self._testbed.read(path)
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
            await self._testbed.write(path, data)
        except FileRefused as error:
            raise ToolError(str(error)) from error
