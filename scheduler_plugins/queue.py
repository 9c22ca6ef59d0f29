"""The waiting jobs, in classes of equal demand.

If the first job of a class cannot start, neither can the rest, so a pass costs in proportion to the
number of classes and not of jobs. A job costs one pointer here.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from heapq import merge
from itertools import islice

from nestor.resources.need import Need
from nestor.scheduler_plugins.jobs import DemandClass, Entry, Waiting


def in_order(classes: Iterable[DemandClass]) -> Iterable[Waiting]:
    """Their jobs by priority and arrival."""
    return merge(*classes, key=lambda job: (-job.demand.priority, job.place, job.id))


class JobQueue:
    def __init__(self) -> None:
        self.classes: dict[Hashable, DemandClass] = {}
        self.order: list[Entry] = []  # sorted
        self.elements = 0  # the sum of all counts
        self.changes = 0

    def __iter__(self) -> Iterator[Waiting]:
        return (job for demand_class in self.classes.values() for job in demand_class)

    def first(self, count: int) -> list[Waiting]:
        return list(islice(in_order(entry[-1] for entry in self.order[:count]), count))

    def open_class(self, key: Hashable, need: Need, job: Waiting) -> None:
        job.demand_class = self.classes[key] = DemandClass(key, need, job)
        self.elements += job.count
        self._rank(job.demand_class)

    def join(self, demand_class: DemandClass, job: Waiting) -> None:
        job.demand_class = demand_class
        self.elements += job.count
        self.changes += 1
        demand_class.add(job)
        if demand_class.first is job:
            del self.order[bisect_left(self.order, demand_class.entry)]
            self._rank(demand_class)

    def recount(self, demand_class: DemandClass, job: Waiting, count: int) -> None:
        """Change the count of a queued job. At zero it leaves."""
        self.elements += count - job.count
        self.changes += 1
        job.count = count
        if count:
            return
        job.demand_class = None
        was_first = demand_class.first is job
        others_remain = demand_class.remove(job)
        if was_first:
            del self.order[bisect_left(self.order, demand_class.entry)]
            if others_remain:
                self._rank(demand_class)
            else:
                del self.classes[demand_class.key]
                del demand_class.entry  # it refers back to the class

    def _rank(self, demand_class: DemandClass) -> None:
        self.changes += 1
        demand_class.entry = (
            demand_class.entry[0],
            demand_class.first.place,
            demand_class.first.id,
            self.changes,
            demand_class,
        )
        insort(self.order, demand_class.entry)
