"""Where a task's time goes. What is in none of these parts is the Coder's own overhead."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Literal, get_args

Part = Literal["setup", "tests", "shell", "model"]


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[Part, float] = dict.fromkeys(get_args(Part), 0.0)
        self._accounted = 0.0

    def add(self, part: Part | None, seconds: float) -> None:
        self._accounted += seconds
        if part:
            self.seconds[part] = round(self.seconds[part] + seconds, 4)

    @contextmanager
    def timing(self, part: Part | None) -> Iterator[None]:
        """Time a block, less the blocks inside it. With None, it only stops the outer one."""
        started, accounted = perf_counter(), self._accounted
        try:
            yield
        finally:
            self.add(part, perf_counter() - started - (self._accounted - accounted))
