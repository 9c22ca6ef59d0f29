"""A run over time: what was held, what waited, and the largest bars of its Gantt chart."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from heapq import heappush, heappushpop

from nestor.protocol.text import shortened
from nestor.report.distribution import Distribution
from nestor.report.html import Bar
from nestor.report.html.charts import SlotSums
from nestor.report.html.gantt import MOST_BARS
from nestor.report.records import Attempt, Job
from nestor.resources.allocation import CORE

LARGE_ARRAY = 500  # with more elements, an array is one bar


@dataclass
class _Block:
    start: float
    end: float = 0.0
    core_seconds: float = 0.0


class Timeline:
    """Its times count from `origin`, and never pass `seconds`: the clocks of nodes may differ."""

    def __init__(self, origin: float, seconds: float) -> None:
        self.origin, self.seconds = origin, seconds
        self.held: defaultdict[str, SlotSums] = defaultdict(partial(SlotSums, seconds))
        self.pool_seconds: defaultdict[str, float] = defaultdict(float)
        self.waiting = SlotSums(seconds)
        self.waits = Distribution()
        self.bar_count = 0
        self._largest: list[tuple[float, Bar]] = []  # a heap
        self._blocks: dict[Job, _Block] = {}

    def add_job(self, job: Job) -> None:
        """All its elements wait for as long as it lasts, until an attempt says otherwise."""
        row = job.row
        self.waiting.add(self._time(row.submitted_at), self._time(row.ended_at), row.size)

    def add_attempt(self, attempt: Attempt) -> None:
        job, run, held, _ = attempt
        start = self._time(run.started_at)
        end = max(self._time(run.ended_at), start)
        wait = max(run.started_at - job.row.submitted_at, 0)
        if run.number == 1:
            self.waits.add(wait)
            self.waiting.add(start, self._time(job.row.ended_at), -1)
        for pool, amount in held.items():
            self.held[pool].add(start, end, amount)
            self.pool_seconds[pool] += amount * (end - start)
        cores = int(held.get(CORE, 0))
        if job.row.size > LARGE_ARRAY:
            block = self._blocks.get(job) or self._blocks.setdefault(job, _Block(start))
            block.start, block.end = min(block.start, start), max(block.end, end)
            block.core_seconds += cores * (end - start)
        else:
            label = f"job {job.element(run.position)} {shortened(job.row.name)}, {run.state}"
            self._keep(Bar(label, start, end, cores, wait))

    def capacity(self, pool: str, last_total: float) -> float:
        """An instance that has shrunk, or was resumed on less, once had at least what was held."""
        return max(last_total, *self.held[pool].means())

    def bars(self) -> list[Bar]:
        while self._blocks:
            job, block = self._blocks.popitem()
            cores = max(round(block.core_seconds / ((block.end - block.start) or 1)), 1)
            label = f"array {job.id} {shortened(job.row.name)}, {job.row.size:,} elements"
            wait = max(block.start - self._time(job.row.submitted_at), 0)
            self._keep(Bar(label, block.start, block.end, cores, wait))
        return [bar for _, bar in self._largest]

    def _keep(self, bar: Bar) -> None:
        self.bar_count += 1
        keep = heappush if len(self._largest) < MOST_BARS else heappushpop
        keep(self._largest, (bar.cores * (bar.end - bar.start), bar))

    def _time(self, moment: float | None) -> float:
        return self.seconds if moment is None else min(max(moment - self.origin, 0), self.seconds)
