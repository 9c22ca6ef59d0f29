"""The rules that hold for every kind of trace, applied as its jobs are read."""

from collections.abc import Mapping
from operator import attrgetter

from nestor.protocol.errors import RefusedError
from nestor.protocol.shape import Shape
from nestor.resources.graph import ResourceGraph
from nestor.resources.ledger import Ledger
from nestor.scheduler_plugins import Demand
from nestor.simulator.trace import Trace, TraceJob

LARGEST_NUMBER = 1e18  # a time or an amount beyond this is damage


class TraceBuilder:
    def __init__(self, name: str, machine: ResourceGraph) -> None:
        self._trace = Trace(name, machine, [])
        self._ledger = Ledger(machine)
        self._demands: dict[Demand, tuple[Demand, str | None]] = {}  # equal ones are kept once
        self._refusals: dict[Shape, str | None] = {}
        self.skip = self._trace.skipped.add
        self.note = self._trace.notes.add

    def add(self, job: TraceJob, place: str) -> None:
        """Take a job that was found at `place` in the file, unless it could never start."""
        demand, refusal = self._demands.get(job.demand) or self._admit(job.demand)
        if refusal is not None:
            cause = "too much for the machine"
            self.skip(cause, place if cause in self._trace.skipped else f"{place} {refusal}")
            return
        seconds = job.run_seconds
        if demand.time_limit is not None and seconds > demand.time_limit:
            seconds = demand.time_limit
            self.note("ended at the time limit, which the recorded run passed", place)
        self._trace.jobs.append(TraceJob(job.id, job.submitted_at, seconds, demand, *job[4:]))

    def finish(self, max_running: Mapping[str, int] | None = None) -> Trace:
        trace = self._trace
        if not trace.jobs:
            why = "; ".join(trace.remarks()) or "give a trace with jobs that have run"
            raise RefusedError(f"holds no job to simulate; {why}")
        trace.jobs.sort(key=attrgetter("submitted_at"))
        trace.max_running = max_running or {}
        return trace

    def _admit(self, demand: Demand) -> tuple[Demand, str | None]:
        if demand.shape not in self._refusals:
            self._refusals[demand.shape] = self._ledger.refusal(demand.shape)
        entry = self._demands[demand] = demand, self._refusals[demand.shape]
        return entry
