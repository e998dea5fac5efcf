"""The geometry of a chart of stacked bars, one for each day. `charts.html` draws it as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

_BAR_SHARE = 0.66
_LABELS = 4


class Series(NamedTuple):
    name: str
    tone: str
    values: Mapping[date, float]

    @property
    def total(self) -> float:
        return sum(self.values.values())


class Bar(NamedTuple):
    """In percent of the plot, from its top left corner."""

    x: float
    y: float
    width: float
    height: float
    tone: str
    title: str


@dataclass(frozen=True)
class Chart:
    days: Sequence[date]
    series: Sequence[Series]
    write: Callable[[float], str]
    smallest_step: float

    @property
    def total(self) -> float:
        return sum(series.total for series in self.series)

    @property
    def _step(self) -> float:
        """A round number, so that four steps reach the highest bar."""
        highest = max(sum(s.values.get(day, 0) for s in self.series) for day in self.days)
        least = max(highest / 4, self.smallest_step)
        unit = 10.0 ** math.floor(math.log10(least))
        return next(unit * times for times in (1, 2, 3, 4, 5, 6, 8, 10) if unit * times >= least)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(100 - 25 * n, self.write(n * self._step)) for n in range(5)]

    @property
    def labels(self) -> list[tuple[float, str]]:
        count = len(self.days)
        places = range(count - 1, -1, -math.ceil(count / _LABELS))
        return [(round(100 * (n + 0.5) / count, 2), day_name(self.days[n])) for n in places]

    @property
    def bars(self) -> list[Bar]:
        slot, top, bars = 100 / len(self.days), 4 * self._step, []
        for place, day in enumerate(self.days):
            x, y = slot * (place + (1 - _BAR_SHARE) / 2), 100.0
            for series in self.series:
                if value := series.values.get(day, 0):
                    y -= (height := max(100 * value / top, 1))
                    box = (round(each, 2) for each in (x, y, slot * _BAR_SHARE, height))
                    title = f"{day_name(day)}, {series.name.lower()}: {self.write(value)}"
                    bars.append(Bar._make((*box, series.tone, title)))
        return bars


def day_name(day: date) -> str:
    return f"{day:%b} {day.day}"
