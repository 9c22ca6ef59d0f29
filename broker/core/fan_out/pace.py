"""How fast a child of a fan-out is, and so how much it borrows and how often it reports."""

MIN_PERIOD_SECONDS, MAX_PERIOD_SECONDS = 0.25, 10.0
SLOWDOWN = 8  # a child whose rate falls by this factor returns its spare elements at once
_SMOOTHING_SECONDS = 1.0  # as a child's own children report in bursts


class Pace:
    def __init__(self, now: float) -> None:
        self.rate = 0.0  # elements a second
        self.period = MIN_PERIOD_SECONDS  # until the next report
        self._began = self._measured_at = now
        self._working_seconds = 0.0  # since the first result

    @property
    def is_fast(self) -> bool:
        """Whether so many elements end in the shortest period that a slowdown shows at once."""
        return self.rate * MIN_PERIOD_SECONDS >= SLOWDOWN

    @property
    def spare(self) -> int:
        """The elements that last for one period."""
        return int(self.rate * self.period)

    @property
    def least_chunk(self) -> int:
        """The elements that are not worth dividing further, if they are short."""
        return int(self.rate * MIN_PERIOD_SECONDS) if self.is_fast else 0

    def measure(self, now: float, finished: int, *, has_slowed: bool) -> None:
        elapsed, self._measured_at = max(now - self._measured_at, 1e-3), now
        if has_slowed:
            self.rate = 0.0
        elif finished or self._working_seconds:
            self._working_seconds += elapsed
            memory = min(self.period, self._working_seconds, _SMOOTHING_SECONDS)
            self.rate += min(elapsed / memory, 1) * (finished / elapsed - self.rate)
        # The past vouches for as long a future only if a change would be noticed.
        foreseen = (now - self._began) / (1 if self.is_fast else 4)
        self.period = min(max(foreseen, MIN_PERIOD_SECONDS), MAX_PERIOD_SECONDS)
