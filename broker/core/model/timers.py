"""Actions that are due at some time, and can be cancelled until then."""

import heapq
from collections.abc import Callable
from itertools import count

_FEW = 64


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], object]) -> None:
        self.action: Callable[[], object] | None = action  # None once it has run or is cancelled


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._numbers = count()  # so that timers of one moment run in the order of their making
        self._cancelled = 0

    def __len__(self) -> int:
        return len(self._heap) - self._cancelled

    def at(self, moment: float, action: Callable[[], object]) -> Timer:
        timer = Timer(action)
        heapq.heappush(self._heap, (moment, next(self._numbers), timer))
        return timer

    def turn_at(self, moment: float) -> Timer:
        """Only have a turn happen, for a rule that each turn applies and that reads the clock."""
        return self.at(moment, lambda: None)

    def cancel(self, timer: Timer | None) -> None:
        if timer is None or timer.action is None:
            return
        timer.action = None
        self._cancelled += 1
        if self._cancelled > max(len(self._heap) // 2, _FEW):
            self._heap[:] = sorted(entry for entry in self._heap if entry[2].action)
            self._cancelled = 0

    def run(self, now: float) -> None:
        while self._heap and self._heap[0][0] <= now:
            timer = heapq.heappop(self._heap)[2]
            action, timer.action = timer.action, None
            if action:
                action()
            else:
                self._cancelled -= 1

    @property
    def next_moment(self) -> float | None:
        return self._heap[0][0] if self._heap else None
