"""How fast elements have been ending lately, from one glance to the next."""

from collections import deque
from collections.abc import Iterator

from nestor.api._requests.glance import Glance
from nestor.protocol.states import COMPLETED, FAILED, TIMEOUT

WINDOW_SECONDS = 30.0
_FEWEST_CHANGES = 5  # slow elements get a longer window

_Sample = tuple[float, int]  # a time, and how many had run to their end


class Throughput:
    """Keys are the ids of arrays, and for whole instances their prefixes: "" or "12/"."""

    def __init__(self) -> None:
        self._samples: dict[str, deque[_Sample]] = {}
        self._rates: dict[str, float] = {}

    def note(self, glance: Glance) -> None:
        earlier, self._samples, self._rates = self._samples, {}, {}
        for key, began, now, counts in _progress(glance, ""):
            ended = counts[COMPLETED] + counts[FAILED] + counts[TIMEOUT]
            # An array's average since its start does until there is something newer.
            samples = earlier.get(key) or deque([(began, 0)] if began else [])
            if samples and ended < samples[-1][1]:  # after `retry`
                samples.clear()
            if not samples or ended != samples[-1][1]:
                samples.append((now, ended))
            while len(samples) > _FEWEST_CHANGES and samples[1][0] < now - WINDOW_SECONDS:
                samples.popleft()
            self._samples[key] = samples
            since, ended_then = samples[0]
            if now > since and counts["running"]:
                self._rates[key] = (ended - ended_then) / (now - since)

    def of(self, key: str) -> float | None:
        """Elements a second; None if that is not known yet, or nothing runs."""
        return self._rates.get(key)


def _progress(
    glance: Glance, prefix: str
) -> Iterator[tuple[str, float | None, float, dict[str, int]]]:
    yield prefix, None, glance.at, glance.elements
    for job in glance.running:
        if job.counts:
            yield job.id, job.started_at, glance.at, job.counts
        elif job.child:
            yield from _progress(job.child, f"{job.id}/")
