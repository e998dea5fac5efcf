"""Where a task's time goes. Time in none of these phases is the Coder's own overhead."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import Literal, get_args

TimedPhase = Literal["setup", "tests", "lint", "shell", "model"]

_nested: ContextVar[list[float] | None] = ContextVar("nested", default=None)
"""The seconds of each block inside the current one. Each concurrent attempt has its own."""


class Timings:
    def __init__(self) -> None:
        self.seconds: dict[TimedPhase, float] = dict.fromkeys(get_args(TimedPhase), 0.0)

    @contextmanager
    def measure(self, phase: TimedPhase | None) -> Iterator[None]:
        """Time a block, excluding nested blocks. None only pauses the enclosing block."""
        started, outer = perf_counter(), _nested.get()
        inner: list[float] = []
        token = _nested.set(inner)
        try:
            yield
        finally:
            _nested.reset(token)
            seconds = perf_counter() - started
            if outer is not None:
                outer.append(seconds)
            if phase:
                self.seconds[phase] = round(self.seconds[phase] + seconds - sum(inner), 4)
