"""When each job becomes ready: once it is submitted, its prerequisites are met, its `begin` has
come, and its array has a turn to spare."""

from collections import Counter, defaultdict
from heapq import heapify, heappop, heappush
from math import inf

from nestor.simulator.trace import After, Trace, TraceJob


class Arrivals:
    """Jobs are known by their position in the trace."""

    def __init__(self, trace: Trace) -> None:
        self._jobs = jobs = trace.jobs
        wanted = {after for job in jobs for after in job.after}
        # The starts or ends to come of each prerequisite. One that is not in the trace is met.
        self._outstanding = Counter(
            after
            for job in (jobs if wanted else ())
            for started in (False, True)
            for after in _prerequisites_of(job, started)
            if after in wanted
        )
        self._dependents: defaultdict[After, list[int]] = defaultdict(list)
        self._unmet: Counter[int] = Counter()
        self._due: list[tuple[float, int]] = []
        for position, job in enumerate(jobs):
            for after in job.after:
                if after in self._outstanding:
                    self._dependents[after].append(position)
                    self._unmet[position] += 1
            if position not in self._unmet:
                self._due.append((_earliest(job), position))
        heapify(self._due)
        self._turns = dict(trace.max_running)
        self._throttled: defaultdict[str, list[int]] = defaultdict(list)

    def next_time(self) -> float:
        return self._due[0][0] if self._due else inf

    def take(self, now: float) -> list[int]:
        """The jobs that have become ready by now."""
        ready, due = [], self._due
        while due and due[0][0] <= now:
            position = heappop(due)[1]
            if (array := self._jobs[position].array) in self._turns:
                if not self._turns[array]:
                    heappush(self._throttled[array], position)
                    continue
                self._turns[array] -= 1
            ready.append(position)
        return ready

    def note_first_start(self, job: TraceJob, now: float) -> None:
        if self._outstanding:
            self._meet(_prerequisites_of(job, started=True), now)

    def note_end(self, job: TraceJob, now: float) -> None:
        if job.array in self._turns:
            self._turns[job.array] += 1
            if throttled := self._throttled[job.array]:
                heappush(self._due, (now, heappop(throttled)))
        if self._outstanding:
            self._meet(_prerequisites_of(job, started=False), now)

    def _meet(self, prerequisites: list[After], now: float) -> None:
        for after in prerequisites:
            if after not in self._outstanding:
                continue
            self._outstanding[after] -= 1
            if self._outstanding[after] and not after.started:
                continue
            del self._outstanding[after]
            for position in self._dependents.pop(after):
                self._unmet[position] -= 1
                if not self._unmet[position]:
                    heappush(self._due, (max(now, _earliest(self._jobs[position])), position))


def _prerequisites_of(job: TraceJob, started: bool) -> list[After]:
    """Those that the start or the end of this job counts toward."""
    return [After(name, started) for name in (job.id, job.array) if name]


def _earliest(job: TraceJob) -> float:
    return job.submitted_at if job.begin is None else max(job.submitted_at, job.begin)
