"""The running jobs of a simulation, and when each really ends."""

from heapq import heappop, heappush
from itertools import count
from math import inf

from nestor.scheduler_plugins import Running
from nestor.simulator.contention import Contention

SLOWEST = 1e-6  # so that a job behind an edge of no bandwidth still ends

_End = tuple[float, int, Running]


class Execution:
    def __init__(self, contention: Contention | None) -> None:
        self._contention = contention
        self._ends: dict[Running, _End] = {}
        self._heap: list[_End] = []  # also holds ends that have since been moved
        self._speeds: dict[Running, float] = {}  # 1 for any that is not here
        self._serials = count()

    def start(self, run: Running, seconds: float) -> None:
        self._set_end(run, run.started_at + seconds)
        if self._contention:
            self._contention.add(run)

    def stop(self, run: Running) -> None:
        del self._ends[run]
        if self._contention:
            self._contention.remove(run)

    def next_time(self) -> float:
        heap = self._heap
        while heap and self._ends.get(heap[0][2]) is not heap[0]:
            heappop(heap)
        return heap[0][0] if heap else inf

    def take_ended(self, now: float) -> list[Running]:
        ended = []
        while self.next_time() <= now:
            ended.append(heappop(self._heap)[2])
            self.stop(ended[-1])
        return ended

    def share_bandwidth(self, now: float) -> None:
        """Move the ends of the runs whose share has changed with the latest starts and stops."""
        if not self._contention:
            return
        speeds = {run: max(speed, SLOWEST) for run, speed in self._contention.speeds().items()}
        for run in self._speeds | speeds:
            old, new = self._speeds.get(run, 1.0), speeds.get(run, 1.0)
            if old != new and run in self._ends:
                self._set_end(run, now + (self._ends[run][0] - now) * old / new)
        self._speeds = speeds

    def _set_end(self, run: Running, time: float) -> None:
        self._ends[run] = end = time, next(self._serials), run
        heappush(self._heap, end)
