"""Line charts with a line for each schedule: amounts over time, and the distribution of waits."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from math import log10
from typing import NamedTuple

from nestor.protocol.formats.quantities import format_duration
from nestor.report.html.axes import DAY, Axis, Frame, amount_axis, time_axis
from nestor.report.html.markup import Html, tag

POINTS = 160
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9")  # Okabe and Ito's
_DASHES = ("none", "7 3", "2 3")
_WAIT_TICKS = (0.01, 0.1, 1, 10, 60, 600, 3600, 6 * 3600, DAY, 7 * DAY, 30 * DAY, 365 * DAY)

Span = tuple[float, float, float]  # start, end, amount
_Line = list[tuple[float, float]]


class Bar(NamedTuple):
    """A job that ran. Times are seconds from the start of the run."""

    label: str
    start: float
    end: float
    cores: int
    wait: float


def amounts_chart(
    title: str, series: Mapping[str, Iterable[Span]], end: float, total: float | None = None
) -> Html:
    """The sum of the amounts from time 0 to `end`, as a share of `total` if that is given."""
    end = end or 1.0
    lines = {
        name: [
            (end * (slot + 0.5) / POINTS, mean / (total or 1))
            for slot, mean in enumerate(slot_means(spans, end, POINTS))
        ]
        for name, spans in series.items()
    }
    top = max([1.0, *(value for line in lines.values() for _, value in line)])
    up = amount_axis(top, "{:.0%}".format) if total else amount_axis(top, "{:,.0f}".format, 1)
    return _line_chart(title, Frame(time_axis(0, end), up, 190), lines)


def slot_means(spans: Iterable[Span], end: float, slots: int) -> list[float]:
    """The mean of the summed amounts in each of so many equal slots of time."""
    sums = SlotSums(end, slots)
    for span in spans:
        sums.add(*span)
    return sums.means()


class SlotSums:
    """Any number of spans, in the little memory that a chart of them needs."""

    def __init__(self, end: float, slots: int = POINTS) -> None:
        self._end, self._slots = end, slots
        self._steps = [0.0] * (slots + 2)  # differences, so that a span costs no loop

    def add(self, start: float, stop: float, amount: float) -> None:
        self.change(start, amount)
        self.change(stop, -amount)

    def change(self, time: float, amount: float) -> None:
        """From this time on."""
        if time < self._end:
            slot = int(place := time / self._end * self._slots)
            self._steps[slot] += amount * (slot + 1 - place)
            self._steps[slot + 1] += amount * (place - slot)

    def means(self) -> list[float]:
        return list(accumulate(self._steps[: self._slots]))

    def spans(self) -> list[Span]:
        """One for each slot. They give the same chart as those that were added."""
        width = self._end / self._slots
        return [(at * width, (at + 1) * width, max(0, x)) for at, x in enumerate(self.means())]


def waits_chart(title: str, series: Mapping[str, Iterable[float]]) -> Html:
    """The share of jobs that waited at most so long, on a logarithmic axis."""
    ordered = {name: sorted(waits) or [0] for name, waits in series.items()}
    longest = max(1.0, *(waits[-1] for waits in ordered.values()))
    low, high = log10(1 if longest > 100 else _WAIT_TICKS[0]), log10(longest * 1.1)
    ticks = [(log10(t), format_duration(t)) for t in _WAIT_TICKS if low <= log10(t) <= high]
    places = [low + (high - low) * point / POINTS for point in range(POINTS + 1)]
    lines = {
        name: [(place, bisect_right(waits, 10**place) / len(waits)) for place in places]
        for name, waits in ordered.items()
    }
    frame = Frame(Axis(low, high, ticks), amount_axis(1, "{:.0%}".format), 260)
    return _line_chart(title, frame, lines)


def legend(entries: Sequence[tuple[Html, str]]) -> Html:
    """Each entry is a mark of 22 by 10 pixels, and its meaning."""
    items = (tag("span", tag("svg", mark), meaning) for mark, meaning in entries)
    return tag("p", *items, class_="legend")


def _line_chart(title: str, frame: Frame, lines: Mapping[str, _Line]) -> Html:
    marks, entries = [], []
    for number, (name, line) in enumerate(lines.items()):
        dash, colour = divmod(number, len(_COLOURS))
        pen = {
            "fill": "none",
            "stroke": _COLOURS[colour],
            "stroke_width": "1.6",
            "stroke_dasharray": _DASHES[dash % len(_DASHES)],
        }
        points = " ".join(f"{frame.x(x):.1f},{frame.y(y):.1f}" for x, y in line)
        marks.append(tag("polyline", tag("title", name), points=points, **pen))
        entries.append((tag("path", d="M0 5H22", **pen), name))
    return tag("section", tag("h3", title), legend(entries), frame.draw(title, marks))
