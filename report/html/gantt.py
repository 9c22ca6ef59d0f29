"""A Gantt chart. Bars are stacked by their number of cores, and not by which cores they had."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush, nlargest

from nestor.protocol.formats.quantities import format_duration
from nestor.report.html.axes import DAY, Frame, amount_axis, time_axis
from nestor.report.html.charts import Bar, legend
from nestor.report.html.markup import Html, tag

MOST_BARS = 2500  # beyond these, the smallest are left out
_COLOURS = ("#9ecae1", "#4292c6", "#fdc070", "#f07d22", "#b3261e")  # by wait
_WAIT_STEPS = (0.01, 0.1, 1, 10, 60, 600, 3600, 6 * 3600, DAY, 7 * DAY, 30 * DAY)
_THINNEST = 0.6  # pixels

_Rows = tuple[int, int]  # from one core up to another


def gantt_chart(
    title: str, bars: Iterable[Bar], cores: int, start: float, end: float, longest_wait: float
) -> Html:
    """The bars between two times. Charts with the same `longest_wait` share their colours."""
    inside = [bar for bar in bars if bar.cores and bar.end >= start and bar.start <= end]
    shown = nlargest(MOST_BARS, inside, key=lambda bar: bar.cores * (bar.end - bar.start))
    stacked = list(stack(shown, cores))
    top = max([cores, *(rows[-1][1] for _, rows in stacked)])
    frame = Frame(time_axis(start, end), amount_axis(top, "{:,.0f}".format, 1), 280)
    steps = _wait_steps(longest_wait)

    def draw(bar: Bar, rows: list[_Rows]) -> Html:
        left, right = frame.x(max(bar.start, start)), frame.x(min(bar.end, end))
        width = max(right - left, _THINNEST)
        pieces = (
            tag("rect", x=left, y=frame.y(high), width=width, height=frame.y(low) - frame.y(high))
            for low, high in rows
        )
        about = (
            f"{bar.label}\ncores: {bar.cores:,}\nwaited {format_duration(bar.wait)}, "
            f"ran {format_duration(bar.end - bar.start)}"
        )
        colour = _COLOURS[bisect_right(steps, bar.wait)]
        return tag("g", tag("title", about), *pieces, fill=colour, class_="job")

    if len(shown) < len(inside):
        title += f" (the largest {len(shown):,} of {len(inside):,} jobs)"
    return tag("section", tag("h3", title), frame.draw(title, (draw(*each) for each in stacked)))


def gantt_legend(longest_wait: float) -> Html:
    steps = [format_duration(step) for step in _wait_steps(longest_wait)]
    meanings = [f"waited under {steps[0]}", *(f"under {step}" for step in steps[1:]), "longer"]
    swatches = (tag("rect", width=22, height=10, fill=colour) for colour in _COLOURS)
    return legend(list(zip(swatches, meanings, strict=True)))


def _wait_steps(longest_wait: float) -> tuple[float, ...]:
    count = len(_COLOURS) - 1
    return _WAIT_STEPS[: max(count, bisect_left(_WAIT_STEPS, longest_wait))][-count:]


def stack(bars: Iterable[Bar], cores: int) -> Iterator[tuple[Bar, list[_Rows]]]:
    """Each bar with rows that are free at its start: in one piece, if that fits below `cores`."""
    free: list[_Rows] = [(0, 2**62)]
    ends: list[tuple[float, list[_Rows]]] = []
    for bar in sorted(bars, key=lambda bar: (bar.start, bar.end > bar.start, -bar.end)):
        while ends and ends[0][0] <= bar.start:
            for rows in heappop(ends)[1]:
                _give_back(free, rows)
        taken, missing = [], bar.cores
        roomy = (at for at, (low, high) in enumerate(free) if min(high, cores) - low >= missing)
        gap = next(roomy, 0)
        while missing:
            low, high = free.pop(gap)
            if high - low > missing:
                free.insert(gap, (low + missing, high))
                high = low + missing
            taken.append((low, high))
            missing -= high - low
        heappush(ends, (bar.end, taken))
        yield bar, taken


def _give_back(free: list[_Rows], rows: _Rows) -> None:
    (low, high), position = rows, bisect_left(free, rows)
    if free[position][0] == high:
        high = free.pop(position)[1]
    if position and free[position - 1][1] == low:
        low = free.pop(position - 1)[0]
    insort(free, (low, high))
