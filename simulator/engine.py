"""Drives the dispatcher that an instance uses, in simulated time. No policy lives here.

All the ends and arrivals of an instant are taken before the one pass that follows them.
"""

from collections.abc import Callable, Mapping, Sequence
from math import inf

from nestor.protocol.errors import RefusedError
from nestor.scheduler_plugins import Placement, Predictor, Running, Scheduler, Waiting
from nestor.scheduler_plugins.engine.dispatcher import Dispatcher, Preempt
from nestor.simulator.arrivals import Arrivals
from nestor.simulator.contention import Contention
from nestor.simulator.execution import Execution
from nestor.simulator.outcome import Outcome
from nestor.simulator.trace import Trace, TraceJob

EXACT = "exact"
PROGRESS_EVERY = 100  # jobs

Progress = Callable[[int], None]  # is told how many jobs have ended


class Exact(Predictor):
    """The true run time, which only a simulation can know."""

    per_job = True

    def __init__(self, jobs: Sequence[TraceJob]) -> None:
        self._jobs = jobs

    def predict(self, job: Waiting) -> float:
        return self._jobs[job.id].run_seconds


class Engine:
    """One replay of a trace. A job's id in the dispatcher is its position in the trace."""

    def __init__(
        self,
        trace: Trace,
        scheduler: str | Scheduler,
        placement: str | Placement,
        predictor: str | Predictor,
        io_aware: bool,
        places: Mapping[int, int],
    ) -> None:
        self._jobs = trace.jobs
        self._places = places  # in the queue, of the jobs for which that is not their position
        self._dispatcher = Dispatcher(
            trace.machine,
            scheduler=scheduler,
            placement=placement,
            predictor=Exact(trace.jobs) if predictor == EXACT else predictor,
            io_aware=io_aware,
        )
        self.plugins = self._dispatcher.plugins
        self.preemptions = 0
        self._arrivals = Arrivals(trace)
        self._execution = Execution(None if io_aware else Contention(trace.machine))
        self._ready_at: dict[int, float] = {}
        self._preempted: set[int] = set()
        self._outcomes: dict[int, Outcome] = {}
        self._holdings: dict[tuple[tuple[str, float], ...], dict[str, float]] = {}  # each once

    def run(self, progress: Progress | None = None) -> list[Outcome]:
        """The outcomes, in the order of the trace."""
        dispatcher, arrivals, execution = self._dispatcher, self._arrivals, self._execution
        jobs, outcomes = self._jobs, self._outcomes
        while len(outcomes) < len(jobs):
            now = min(arrivals.next_time(), execution.next_time(), dispatcher.wake_at or inf)
            if now == inf:
                raise self._stuck()
            for run in execution.take_ended(now):
                self._end(run, now)
                if progress and len(outcomes) % PROGRESS_EVERY == 0:
                    progress(len(outcomes))
            for position in arrivals.take(now):
                self._ready_at[position] = now
                self._offer(position)
            self._schedule(now)
            execution.share_bandwidth(now)
        return [outcomes[position] for position in range(len(jobs))]

    def _schedule(self, now: float) -> None:
        dispatcher, victims = self._dispatcher, []
        for decision in dispatcher.schedule(now):
            if isinstance(decision, Running):
                self._start(decision, now)
            elif isinstance(decision, Preempt):
                victims += decision.victims
        if dispatcher.faults:  # going on with the default would give the figures a false name
            raise RefusedError(f"{dispatcher.faults[0].rpartition('; ')[0]}; correct the plugin")
        if victims:
            self._preempt(victims, now)
            self._schedule(now)

    def _offer(self, position: int) -> None:
        job = self._jobs[position]
        waiting = Waiting(position, job.demand, job.submitted_at)
        waiting.place = self._places.get(position, position)
        self._dispatcher.offer(waiting, 1)

    def _start(self, run: Running, now: float) -> None:
        job = self._jobs[run.job.id]
        self._execution.start(run, job.run_seconds)
        if run.job.id not in self._preempted:
            self._arrivals.note_first_start(job, now)

    def _preempt(self, victims: list[Running], now: float) -> None:
        for run in victims:
            self._execution.stop(run)
            self._dispatcher.release(run, now, finished=False)
            self._preempted.add(run.job.id)
            self._offer(run.job.id)
        self.preemptions += len(victims)

    def _end(self, run: Running, now: float) -> None:
        position, allocation = run.job.id, run.allocation
        job, held = self._jobs[position], allocation.totals()
        held = self._holdings.setdefault(tuple(held.items()), held)
        ready_at = self._ready_at.pop(position)
        self._outcomes[position] = Outcome(
            job, ready_at, run.started_at, now, held, allocation.nodes
        )
        self._dispatcher.release(run, now)
        self._arrivals.note_end(job, now)

    def _stuck(self) -> RefusedError:
        left = len(self._jobs) - len(self._outcomes)
        if not self._ready_at:
            return RefusedError(f"{left:,} jobs wait for one another; correct their dependencies")
        return RefusedError(
            f"the scheduler {self.plugins['scheduler']} left job "
            f"{self._jobs[min(self._ready_at)].id!r} waiting on an idle machine; correct the plugin"
        )
