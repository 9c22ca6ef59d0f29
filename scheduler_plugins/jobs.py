"""Jobs as scheduling sees them, and the decisions that it hands to whoever runs them."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from nestor.protocol.shape import Shape
from nestor.resources.holding import Holding
from nestor.resources.need import Need

_NO_NODES: frozenset[str] = frozenset()
_arrival = attrgetter("place", "id")
_COMPACT_AFTER = 64


class Demand(NamedTuple):
    """What a job asks for, and whose it is. Jobs of equal demand fit in the same places."""

    shape: Shape
    time_limit: float | None = None  # seconds
    priority: int = 0  # higher goes first
    deadline: float | None = None
    user: str = ""
    program: str = ""
    preemptible: bool = False


class Waiting:
    """A job, or an array with `count` elements that are ready to start.

    While it is in a queue, only the dispatcher may change it.
    """

    __slots__ = ("avoid", "count", "demand", "demand_class", "grows", "id", "place", "submitted_at")

    def __init__(self, id: int, demand: Demand, submitted_at: float, count: int = 1) -> None:
        self.id = id
        self.demand = demand
        self.submitted_at = submitted_at
        self.count = count
        self.place: float = id  # orders the jobs of one priority
        self.avoid = _NO_NODES  # used only if no others have room
        self.grows: Running | None = None  # if this is a request for more, the run that asks
        self.demand_class: DemandClass | None = None  # where it is queued


class DemandClass:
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


# A class behind the rank of its first job: minus the priority, place, id, and a tie-breaker.
Entry = tuple[int, float, int, int, DemandClass]


class Running(Holding):
    """A started job or element, with its `allocation` and the time that it likely `ends_at`."""

    __slots__ = ("job", "owner", "started_at", "time_limit")

    def __init__(self, job: Waiting, started_at: float) -> None:
        self.job = job
        self.started_at = started_at
        self.time_limit = job.demand.time_limit
        self.owner: Any = None  # for the dispatcher's caller


class Preempt(NamedTuple):
    """End these runs and release them; their resources are kept for `by`."""

    victims: list[Running]
    by: Waiting


class Denied(NamedTuple):
    """A request to grow was refused, and has left the queue."""

    job: Waiting
    reason: str


class Explanation(NamedTuple):
    reason: str
    expected_start: float | None = None


Decision = Running | Preempt | Denied
