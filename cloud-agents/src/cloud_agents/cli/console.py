"""What the commands share: the settings, standard input, the two consoles and live progress."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from rich.cells import cell_len
from rich.console import Console

from cloud_agents.cli import ENV_FILE, printable
from cloud_agents.errors import AgentError
from cloud_agents.logs import configure_logging
from cloud_agents.settings import Settings
from cloud_agents.settings.loading import read_settings

# Markup is off because these print untrusted text. Only a terminal's lines are wrapped.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=not os.isatty(1))
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=not os.isatty(2), stderr=True)


_Result = TypeVar("_Result")


def load_settings(**overrides: Any) -> Settings:
    file = os.environ.get(ENV_FILE)
    settings = read_settings(Path(file) if file else None, **overrides)
    configure_logging(settings.redactor, level="WARNING", as_json=False)
    return settings


def load_server_settings(**overrides: Any) -> Settings:
    settings = load_settings(**overrides)
    configure_logging(settings.redactor, level=settings.log_level, as_json=True)
    return settings


def say(text: str) -> None:
    err.print(printable(text), style="yellow")


def until_interrupted(work: Awaitable[_Result], note: str = "") -> _Result:
    """SIGTERM cancels the work as Ctrl-C does, leaving no process or task folder behind.

    `note` says what was stopped and what remains, where the work does not say so itself.
    """

    async def main() -> _Result:
        task = asyncio.ensure_future(work)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        try:
            return await task
        except asyncio.CancelledError:
            if note:
                say(note)
            raise

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise SystemExit(128 + signal.SIGTERM) from None


def text_or_stdin(text: str) -> str:
    if text != "-":
        return text
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise AgentError("standard input is not UTF-8: save the text as UTF-8") from None


def print_columns(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    # Callers choose some of this text: `repr` escapes control characters.
    lines = [[c if c.isprintable() else repr(c) for c in row] for row in (headings, *rows)]
    widths = [min(max(map(cell_len, column)), 48) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (c + " " * (width - cell_len(c)) for c, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())


class StepProgress:
    """A line for each step, and on a terminal a spinner below the last."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._spinner = err.status("")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.pause()

    def begin(self, title: str) -> None:
        err.print(f"\n{printable(title)}", style="bold")
        if err.is_terminal:
            self._spinner.start()

    async def step(self, step: str) -> None:
        self.line(step)

    def line(self, step: str) -> None:
        err.print(f"{time.monotonic() - self._started:6.1f} s  {printable(step)}", style="dim")

    def pause(self) -> None:
        """Hide the spinner until the next `begin`."""
        self._spinner.stop()
