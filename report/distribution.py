"""Quantiles of any number of durations, in bounded memory."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from math import inf, log

_STEP = 1.02  # a quantile is off by at most half of this step
_SHORTEST_SECONDS = 1e-4


@dataclass(frozen=True)
class Spread:
    """In seconds. The median and the 95th percentile are right to within 1%."""

    mean: float
    median: float
    p95: float
    max: float


class Distribution:
    def __init__(self) -> None:
        self.count = 0
        self._sum, self._min, self._max = 0.0, inf, 0.0
        self._bins: Counter[int] = Counter()

    def add(self, seconds: float) -> None:
        self.count += 1
        self._sum += seconds
        self._min, self._max = min(self._min, seconds), max(self._max, seconds)
        self._bins[round(log(max(seconds, _SHORTEST_SECONDS), _STEP))] += 1

    def quantiles(self, shares: Iterable[float]) -> list[float]:
        bins = sorted(self._bins)
        below = list(accumulate(self._bins[each] for each in bins))
        middles = (_STEP ** bins[bisect_left(below, share * self.count)] for share in shares)
        return [min(max(middle, self._min), self._max) for middle in middles] if bins else []

    def spread(self) -> Spread | None:
        if not self.count:
            return None
        median, p95 = self.quantiles([0.5, 0.95])
        return Spread(self._sum / self.count, median, p95, self._max)
