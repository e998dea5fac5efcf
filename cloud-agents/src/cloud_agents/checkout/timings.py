"""Where a task's time goes. Time in none of these phases is the Coder's own overhead."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Literal, get_args

TimedPhase = Literal["setup", "tests", "shell", "model"]


class Timings:
    def __init__(self) -> None:
        self.seconds: dict[TimedPhase, float] = dict.fromkeys(get_args(TimedPhase), 0.0)
        self._accounted = 0.0

    def add(self, phase: TimedPhase | None, seconds: float) -> None:
        self._accounted += seconds
        if phase:
            self.seconds[phase] = round(self.seconds[phase] + seconds, 4)

    @contextmanager
    def measure(self, phase: TimedPhase | None) -> Iterator[None]:
        """Time a block, excluding nested blocks. None only pauses the enclosing block."""
        started, accounted = perf_counter(), self._accounted
        try:
            yield
        finally:
            self.add(phase, perf_counter() - started - (self._accounted - accounted))
