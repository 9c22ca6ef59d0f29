"""The waiting jobs, in lanes of equal demand.

If the first job of a lane cannot start, neither can the rest, so a pass costs in proportion to the
number of lanes and not of jobs. A job costs one pointer here.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from heapq import merge
from itertools import islice
from operator import attrgetter

from nestor.resources.need import Need
from nestor.scheduler_plugins.jobs import Waiting

_arrival = attrgetter("place", "id")
_COMPACT_AFTER = 64


class Lane:
    """Jobs that are interchangeable but for their arrival, earliest first."""

    __slots__ = ("_jobs", "_skipped", "entry", "estimate", "first", "key", "need", "time_limit")

    def __init__(self, key: Hashable, need: Need, job: Waiting) -> None:
        self.key = key
        self.need = need
        self.first = job
        self.time_limit = job.demand.time_limit or 0.0
        self.estimate: float | None = None  # of the run time, once it has been asked for
        self.entry: Entry = (-job.demand.priority, job.place, job.id, 0, self)
        self._jobs = [job]
        self._skipped = 0  # leading slots that are out of use; deleting each would move the rest

    def __iter__(self) -> Iterator[Waiting]:
        return map(self._jobs.__getitem__, range(self._skipped, len(self._jobs)))

    def copy(self) -> list[Waiting]:
        return self._jobs[self._skipped :]

    @property
    def has_several(self) -> bool:
        return len(self._jobs) - self._skipped > 1

    def add(self, job: Waiting) -> None:
        jobs, arrival = self._jobs, (job.place, job.id)
        if arrival >= _arrival(jobs[-1]):
            jobs.append(job)
        elif self._skipped and arrival < _arrival(self.first):
            self._skipped -= 1
            jobs[self._skipped] = job
        else:
            insort(jobs, job, self._skipped, key=_arrival)
        self.first = jobs[self._skipped]

    def remove(self, job: Waiting) -> bool:
        """Take a job out, and say whether any are left."""
        jobs = self._jobs
        if job is not self.first:
            start = bisect_left(jobs, _arrival(job), self._skipped, key=_arrival)
            del jobs[jobs.index(job, start)]
            return True
        if self._skipped + 1 == len(jobs):
            return False
        jobs[self._skipped] = None  # type: ignore[call-overload]  # so that the job can be freed
        self._skipped += 1
        if self._skipped > _COMPACT_AFTER and 2 * self._skipped > len(jobs):
            del jobs[: self._skipped]
            self._skipped = 0
        self.first = jobs[self._skipped]
        return True


# A lane behind the rank of its first job: minus the priority, place, id, and a tie-breaker.
Entry = tuple[int, float, int, int, Lane]


def in_order(lanes: Iterable[Lane]) -> Iterable[Waiting]:
    """Their jobs by priority and arrival."""
    return merge(*lanes, key=lambda job: (-job.demand.priority, job.place, job.id))


class JobQueue:
    def __init__(self) -> None:
        self.lanes: dict[Hashable, Lane] = {}
        self.order: list[Entry] = []  # sorted
        self.elements = 0  # the sum of all counts
        self.changes = 0

    def __iter__(self) -> Iterator[Waiting]:
        return (job for lane in self.lanes.values() for job in lane)

    def first(self, count: int) -> list[Waiting]:
        return list(islice(in_order(entry[-1] for entry in self.order[:count]), count))

    def open_lane(self, key: Hashable, need: Need, job: Waiting) -> None:
        job.lane = self.lanes[key] = Lane(key, need, job)
        self.elements += job.count
        self._rank(job.lane)

    def join(self, lane: Lane, job: Waiting) -> None:
        job.lane = lane
        self.elements += job.count
        self.changes += 1
        lane.add(job)
        if lane.first is job:
            del self.order[bisect_left(self.order, lane.entry)]
            self._rank(lane)

    def recount(self, lane: Lane, job: Waiting, count: int) -> None:
        """Change the count of a queued job. At zero it leaves."""
        self.elements += count - job.count
        self.changes += 1
        job.count = count
        if count:
            return
        job.lane = None
        was_first = lane.first is job
        others_remain = lane.remove(job)
        if was_first:
            del self.order[bisect_left(self.order, lane.entry)]
            if others_remain:
                self._rank(lane)
            else:
                del self.lanes[lane.key], lane.entry  # the entry refers back to the lane

    def _rank(self, lane: Lane) -> None:
        self.changes += 1
        lane.entry = (lane.entry[0], lane.first.place, lane.first.id, self.changes, lane)
        insort(self.order, lane.entry)
