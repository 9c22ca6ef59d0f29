"""What will be free at some later time, kept up to date as jobs start and end.

The head of a queue is reserved anew in every pass, usually for much the same time. Moving a
projection from where the last pass left it saves replaying every run that ends before then.
"""

from bisect import bisect_right
from math import inf, nextafter

from nestor.resources.free import Free
from nestor.resources.holding import Holding


class Projection:
    """`free` is what is free once all the holdings that are expected to end by `time` have."""

    def __init__(self, ends: list[tuple[float, int, Holding]], free_now: Free) -> None:
        self._ends = ends
        self.free = free_now.copy()
        self.time = -inf

    def next_end(self) -> float | None:
        position = self._position(self.time)
        return self._ends[position][0] if position < len(self._ends) else None

    def step_back(self) -> bool:
        """Move to before the latest end that is counted; say whether there was one."""
        position = self._position(self.time)
        if position:
            self.move_to(nextafter(self._ends[position - 1][0], -inf))
        return position > 0

    def move_to(self, time: float) -> None:
        old, new = self._position(self.time), self._position(time)
        for _, _, holding in self._ends[old:new]:
            self.free.give(holding.claim)
        for _, _, holding in self._ends[new:old]:
            self.free.take(holding.claim)
        self.time = time

    def _position(self, time: float) -> int:
        return bisect_right(self._ends, (time, inf))
