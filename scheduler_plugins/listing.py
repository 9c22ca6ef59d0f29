"""Lists the waiting jobs for a scheduler that may tell jobs of equal demand apart.

The view's own loops look only at the first job of each class. These look at every job, so they cost
in proportion to the queue. The scheduler starts jobs between one item and the next.
"""

from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heapreplace, merge
from typing import Any

from nestor.scheduler_plugins.jobs import DemandClass, Waiting

Key = Callable[[Waiting], Any]

# Minus the priority, the key, the place, the id, and the class's own number. Jobs may share a place
# and an id, so the number keeps a tie from reaching the job.
_Ranked = tuple[int, Any, float, int, int, Waiting]


class Listing:
    """Jobs by priority, key and arrival. An array comes again for as long as it is started."""

    def __init__(self, classes: Iterable[DemandClass], key: Key | None) -> None:
        self._hidden: set[DemandClass] = set()
        self._ranked = merge(*[self._rank(demand_class, key) for demand_class in classes])

    def __iter__(self) -> Iterator[tuple[DemandClass, Waiting]]:
        for *_, job in self._ranked:
            if job.demand_class is not None and job.demand_class not in self._hidden:
                yield job.demand_class, job

    def hide(self, demand_class: DemandClass) -> None:
        """Leave out the rest of a class."""
        self._hidden.add(demand_class)

    def _rank(self, demand_class: DemandClass, key: Key | None) -> Iterator[_Ranked]:
        priority, _, _, number, _ = demand_class.entry
        for value, job in _by_arrival(demand_class) if key is None else _by_key(demand_class, key):
            yield priority, value, job.place, job.id, number, job
            if demand_class in self._hidden:
                return


def _by_arrival(demand_class: DemandClass) -> Iterator[tuple[Any, Waiting]]:
    for job in demand_class.copy():
        count = None
        while job.demand_class is demand_class and job.count != count:
            count = job.count
            yield 0, job


def _by_key(demand_class: DemandClass, key: Key) -> Iterator[tuple[Any, Waiting]]:
    """A start may change keys, as under fair share, so from then on the next job's is read anew."""
    heap = [(key(job), arrival, job) for arrival, job in enumerate(demand_class.copy())]
    heapify(heap)
    has_started = False
    while heap:
        value, arrival, job = heappop(heap)
        while job.demand_class is demand_class:
            count = job.count
            yield key(job) if has_started else value, job
            if job.count == count:
                break
            has_started = True
            while heap and heap[0][2].demand_class is not demand_class:
                heappop(heap)
            if job.count and heap and (key(heap[0][2]), heap[0][1]) < (key(job), arrival):
                value, arrival, job = heapreplace(heap, (key(job), arrival, job))
