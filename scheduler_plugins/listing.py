"""Lists the waiting jobs for a scheduler that may tell jobs of equal demand apart.

The view's own loops look only at the first job of each lane. These look at every job, so they cost
in proportion to the queue. The scheduler starts jobs between one item and the next.
"""

from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heapreplace, merge
from typing import Any

from nestor.scheduler_plugins.jobs import Waiting
from nestor.scheduler_plugins.queue import Lane

Key = Callable[[Waiting], Any]

# Minus the priority, the key, the place, the id, and the lane's own number. Jobs may share a place
# and an id, so the number keeps a tie from reaching the job.
_Ranked = tuple[int, Any, float, int, int, Waiting]


class Listing:
    """Jobs by priority, key and arrival. An array comes again for as long as it is started."""

    def __init__(self, lanes: Iterable[Lane], key: Key | None) -> None:
        self._hidden: set[Lane] = set()
        self._ranked = merge(*[self._rank(lane, key) for lane in lanes])

    def __iter__(self) -> Iterator[tuple[Lane, Waiting]]:
        for *_, job in self._ranked:
            if job.lane is not None and job.lane not in self._hidden:
                yield job.lane, job

    def hide(self, lane: Lane) -> None:
        """Leave out the rest of a lane."""
        self._hidden.add(lane)

    def _rank(self, lane: Lane, key: Key | None) -> Iterator[_Ranked]:
        priority, _, _, number, _ = lane.entry
        for value, job in _by_arrival(lane) if key is None else _by_key(lane, key):
            yield priority, value, job.place, job.id, number, job
            if lane in self._hidden:
                return


def _by_arrival(lane: Lane) -> Iterator[tuple[Any, Waiting]]:
    for job in lane.copy():
        count = None
        while job.lane is lane and job.count != count:
            count = job.count
            yield 0, job


def _by_key(lane: Lane, key: Key) -> Iterator[tuple[Any, Waiting]]:
    """A start may change keys, as under fair share, so from then on the next job's is read anew."""
    heap = [(key(job), arrival, job) for arrival, job in enumerate(lane.copy())]
    heapify(heap)
    has_started = False
    while heap:
        value, arrival, job = heappop(heap)
        while job.lane is lane:
            count = job.count
            yield key(job) if has_started else value, job
            if job.count == count:
                break
            has_started = True
            while heap and heap[0][2].lane is not lane:
                heappop(heap)
            if job.count and heap and (key(heap[0][2]), heap[0][1]) < (key(job), arrival):
                value, arrival, job = heapreplace(heap, (key(job), arrival, job))
