"""The frame of a chart: from data to pixels, and the labelled grid."""

from collections.abc import Callable, Iterable
from math import ceil, floor, log10
from typing import NamedTuple

from nestor.protocol.formats.quantities import format_duration
from nestor.report.html.markup import Html, tag

WIDTH = 1000
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 24, 10, 26
_MOST_TICKS = 10
_ROUND_DURATIONS = (2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200)
DAY = 86_400


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[tuple[float, str]]

    def share(self, value: float) -> float:
        return (value - self.low) / ((self.high - self.low) or 1)


def time_axis(start: float, end: float) -> Axis:
    """For times that count from the start of a run."""
    least = (end - start) / _MOST_TICKS
    if least <= 1:
        step = _round_up(least)
    else:
        step = next((s for s in _ROUND_DURATIONS if s >= least), 0) or DAY * _round_up(least / DAY)
    times = (step * n for n in range(ceil(start / step), floor(end / step) + 1))
    return Axis(start, end, [(time, format_duration(time) if time else "0") for time in times])


def amount_axis(high: float, label: Callable[[float], str], least_step: float = 0) -> Axis:
    step = max(_round_up(high / 5), least_step)
    return Axis(0, high, [(step * n, label(step * n)) for n in range(floor(high / step) + 1)])


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** floor(log10(value or 1))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)


class Frame(NamedTuple):
    across: Axis
    up: Axis
    height: int

    def x(self, value: float) -> float:
        return _LEFT + self.across.share(value) * (WIDTH - _LEFT - _RIGHT)

    def y(self, value: float) -> float:
        return _TOP + (1 - self.up.share(value)) * (self.height - _TOP - _BOTTOM)

    def draw(self, description: str, marks: Iterable[Html]) -> Html:
        grid, bottom = [], self.height - _BOTTOM
        for value, label in self.across.ticks:
            x = self.x(value)
            grid.append(tag("line", x1=x, x2=x, y1=_TOP, y2=bottom, class_="grid"))
            grid.append(tag("text", label, x=x, y=bottom + 17, text_anchor="middle"))
        for value, label in self.up.ticks:
            y = self.y(value)
            grid.append(tag("line", x1=_LEFT, x2=WIDTH - _RIGHT, y1=y, y2=y, class_="grid"))
            grid.append(tag("text", label, x=_LEFT - 8, y=y + 4, text_anchor="end"))
        box = f"0 0 {WIDTH} {self.height}"
        return tag(
            "svg", *grid, *marks, viewBox=box, class_="chart", role="img", aria_label=description
        )
