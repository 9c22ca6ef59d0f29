"""The scheduling core that the broker and the simulator both drive.

Jobs are offered, `schedule` says which of them start, and each run is released when it ends. All of
it is synchronous, and the time is always passed in.
"""

from collections.abc import Hashable, Iterable, Set
from math import inf

from nestor.protocol.errors import RefusedError
from nestor.protocol.replies import Load, Usage
from nestor.protocol.shape import Shape
from nestor.resources.allocation import Allocation
from nestor.resources.bitsets import members
from nestor.resources.draft import first_fit
from nestor.resources.graph import ResourceGraph
from nestor.resources.ledger import Ledger
from nestor.resources.need import Need
from nestor.resources.surplus import choose_surplus
from nestor.resources.usage import free_totals, load, usage
from nestor.scheduler_plugins.engine.explainer import Explainer
from nestor.scheduler_plugins.engine.plugin_set import PluginSet
from nestor.scheduler_plugins.engine.preemption import Preemption
from nestor.scheduler_plugins.interface import Deny, Grant, Placement, Predictor, Queue, Scheduler
from nestor.scheduler_plugins.jobs import (
    Decision,
    Demand,
    Denied,
    Explanation,
    Preempt,
    Running,
    Waiting,
)
from nestor.scheduler_plugins.queue import JobQueue
from nestor.scheduler_plugins.registry import absolute_spec, available
from nestor.scheduler_plugins.view import FAULTS, ProposalError, View

__all__ = [
    "Decision",
    "Demand",
    "Denied",
    "Dispatcher",
    "Explanation",
    "Preempt",
    "Running",
    "Waiting",
    "absolute_spec",
    "available",
]

OVERDUE_SECONDS = 1.0  # a run that has outlived its estimate is given at least this much more


class Dispatcher:
    """A queue, a ledger, and the plugins that decide between them.

    Unless `io_aware`, bandwidth is charged but never checked, so edges can be overdrawn.
    """

    def __init__(
        self,
        graph: ResourceGraph,
        *,
        scheduler: str | Scheduler = "easy",
        placement: str | Placement = "pack",
        predictor: str | Predictor = "limit",
        io_aware: bool = True,
    ) -> None:
        self._plugins = PluginSet()
        self._plugins.choose(scheduler=scheduler, placement=placement, predictor=predictor)
        self.faults = self._plugins.faults  # messages about plugins, for the caller to drain
        self._ledger = Ledger(graph, io_aware)
        self._queue = JobQueue()
        self._view = View(self._ledger, self._queue, self._plugins)
        self._preemption = Preemption(self._ledger)
        self._grow_requests: dict[Waiting, None] = {}
        self._horizon: float | None = None
        self._stale = False  # whether anything has changed since the last pass
        self._explainer = Explainer(self._ledger, self._queue, self._view, self._plugins)
        self._other_ledger: Ledger | None = None

    # The queue

    def refusal(self, shape: Shape, graph: ResourceGraph | None = None) -> str | None:
        """Why a shape could never fit, on this instance's graph or on another."""
        if graph is None or graph is self.graph:
            return self._ledger.refusal(shape)
        if self._other_ledger is None or self._other_ledger.index.graph is not graph:
            self._other_ledger = Ledger(graph, self._ledger.io_aware)
        return self._other_ledger.refusal(shape)

    def offer(self, job: Waiting, count: int) -> None:
        """Set how many elements of a job are ready to start; 0 withdraws it."""
        self._stale = True
        queue = self._queue
        if job.demand_class is not None:
            queue.recount(job.demand_class, job, count)
            return
        job.count = count
        if not count:
            return
        key: Hashable = job.demand
        if job.grows is not None:
            key, self._grow_requests[job] = job, None
        elif self._plugins.predictor.per_job:
            key = job
        if (demand_class := queue.classes.get(key)) is not None:
            queue.join(demand_class, job)
        else:
            queue.open_class(key, self._need(job), job)

    @property
    def waiting(self) -> int:
        return self._queue.elements

    def first(self, count: int) -> list[Waiting]:
        """So many jobs from the front of the queue, by priority and arrival."""
        return self._queue.first(count)

    def head(self, now: float | None = None) -> Waiting | None:
        """The job that is certain to start next if an allocation of its shape is freed."""
        if now is not None:
            self._advance(now)
        if self._preemption.owed:
            return None
        try:
            job = self._plugins.scheduler.next_job(self._view)
            if job is None or job.demand_class is None or not self._view.admits(job.demand_class):
                return None
        except FAULTS as error:
            self._plugins.fall_back("scheduler", error)
            self._stale = True
            return None
        return None if job.grows is not None or job.avoid else job

    def blocked(self) -> Waiting | None:
        """The first job in the queue that lacks resources now, even one too large to ever fit."""
        free, time_left = self._ledger.free, self._view.time_left
        for *_, demand_class in self._queue.order:
            if demand_class.time_limit <= time_left and first_fit(demand_class.need, free) is None:
                return demand_class.first
        return None

    def startable(self, now: float) -> bool:
        """Whether some queued job could start before the horizon, once others have ended."""
        self._advance(now)
        return any(map(self._view.admits, self._queue.classes.values()))

    def could_ever_fit(self, job: Waiting) -> bool:
        """False if a queued job could not start even were nothing running.

        A request to grow is judged with the nodes of the run that asks. Drained nodes do not
        count. A job that is not queued is not judged.
        """
        return job.demand_class is None or job.demand_class.need.possible

    def explain(self, job: Waiting, now: float) -> Explanation:
        """Why a job waits, and when it is expected to start."""
        self._advance(now)
        if job in self._preemption.owed:
            return Explanation("waiting for preempted jobs to end")
        return self._explainer.explain(
            job, job.demand_class.need if job.demand_class else self._need(job)
        )

    # Passes

    def schedule(self, now: float) -> list[Decision]:
        """Start what the scheduler wants started, and say what was decided."""
        view = self._view
        if not self._stale and (view.wake_time is None or now < view.wake_time):
            return []
        self._stale = False
        view.wake_time = view.first_refused = None
        self._advance(now)
        if not self._queue.order and not self._preemption.owed:
            return []
        decisions = view.decisions = []
        view.may_start = True
        try:
            self._run_pass()
        except FAULTS as error:
            self._plugins.fall_back("scheduler", error)
            self._run_pass()
        view.may_start = False
        for run in decisions:
            if type(run) is Running and run.job.demand.preemptible:
                self._preemption.watch(run)
        self._wake_for_horizon()
        return decisions

    @property
    def wake_at(self) -> float | None:
        """When `schedule` should be called even if nothing has changed."""
        return self._view.wake_time

    def _run_pass(self) -> None:
        view, scheduler, preemption = self._view, self._plugins.scheduler, self._preemption
        if self._grow_requests:
            self._ask_consent()
        view.timeline.reset(view.now)
        if preemption.runs:
            preemption.plan(view, scheduler)
        if preemption.owed:
            preemption.serve(view)
        scheduler.schedule(view)

    def _ask_consent(self) -> None:
        view = self._view
        for request in list(self._grow_requests):
            if request.demand_class is None or request.grows is None:
                del self._grow_requests[request]
                continue
            request.demand_class.need = self._need(request)  # the run may have other nodes by now
            view.timeline.reset(view.now)
            answer = self._plugins.scheduler.consent(request, view)
            if isinstance(answer, Deny):
                self._queue.recount(request.demand_class, request, 0)
                view.decisions.append(Denied(request, str(answer.reason)))
            elif isinstance(answer, Grant):
                view.try_start(request)
            elif not isinstance(answer, Queue):
                raise ProposalError(f"its consent was {answer!r}, not Grant, Queue or Deny")
        view.first_refused = None

    def _wake_for_horizon(self) -> None:
        """A head that runs out of time stops blocking the queue, and no event marks that."""
        head = self._view.first_refused
        if self._horizon is not None and head is not None and head.demand.time_limit:
            self._view.wake_at(self._horizon - head.demand.time_limit + OVERDUE_SECONDS)

    def _advance(self, now: float) -> None:
        """Move to `now`, and correct the estimates that runs have outlived."""
        view, ends = self._view, self._ledger.ends
        view.now = now
        view.time_left = inf if self._horizon is None else self._horizon - now
        while ends and ends[0][0] <= now:
            run = ends[0][2]
            assert isinstance(run, Running)
            longer = min(2 * (now - run.started_at), run.time_limit or inf)
            self._ledger.retime(run, max(run.started_at + longer, now + OVERDUE_SECONDS))

    def _need(self, job: Waiting) -> Need:
        if job.grows is None:
            return self._ledger.need(job.demand.shape)
        return self._ledger.need_to_grow(job.demand.shape, job.grows.allocation)

    # Runs

    @property
    def running(self) -> Iterable[Running]:
        return self._view.running

    def release(self, running: Running, now: float, *, finished: bool = True) -> None:
        """Free a run's resources. It is `finished` unless it was cut short."""
        self._ledger.close(running)
        self._stale = True
        if self._preemption.runs:
            self._preemption.forget(running)
        if finished and running.job.grows is None:
            self._plugins.note_finish(running, now)

    def adopt(self, job: Waiting, allocation: Allocation, started_at: float) -> Running:
        """Charge a run that already exists. The job's count stays as it is."""
        run = Running(job, started_at)
        self._ledger.adopt(run, allocation, started_at + self._plugins.estimate(job))
        if job.demand.preemptible:
            self._preemption.watch(run)
        self._stale = True
        return run

    def hand_over(self, running: Running, job: Waiting, started_at: float) -> Running:
        """A run has finished, and `job` goes on with its allocation and the same `Running`."""
        preemption = self._preemption
        self._plugins.note_finish(running, started_at)
        running.job, running.started_at, running.time_limit = job, started_at, job.demand.time_limit
        self._ledger.renew(running, started_at + self._plugins.estimate(job))
        self._advance(max(started_at, self._view.now))
        if preemption.runs or preemption.owed or job.demand.preemptible:
            preemption.restart(running)
            self._stale = True
        return running

    def resize(self, running: Running, allocation: Allocation) -> None:
        self._ledger.resize(running, allocation)
        self._stale = True

    def merge(self, running: Running, extra: Running) -> None:
        """Fold a granted request to grow into the run that made it."""
        self.release(extra, extra.started_at, finished=False)
        self.resize(running, running.allocation + extra.allocation)

    def extend(self, running: Running, time_limit: float | None) -> None:
        """Give a run another time limit, counted from its start."""
        running.time_limit = time_limit
        self._ledger.retime(running, running.started_at + (time_limit or inf))
        self._stale = True

    # Resources

    @property
    def graph(self) -> ResourceGraph:
        return self._ledger.index.graph

    def reshape(self, graph: ResourceGraph) -> list[Running]:
        """Move to another graph, and return the runs that hold more than it has."""
        self._ledger.reshape(graph)
        self._renew_needs()
        return [run for run in self._view.running if self._ledger.overhangs(run)]

    def choose_surplus(
        self, shape: Shape, keep_node: str, idle_only: bool = False
    ) -> Allocation | None:
        """What to give back in order to shrink by `shape`; None if there is not that much."""
        return choose_surplus(self._ledger, shape, keep_node, idle_only)

    def idle_nodes(self) -> list[str]:
        return [self._ledger.index.names[node] for node in members(self._ledger.free.idle_nodes())]

    def usage(self) -> Usage:
        return usage(self._ledger)

    def load(self) -> Load:
        return load(self._ledger)

    def free(self) -> dict[str, float]:
        return free_totals(self._ledger)

    @property
    def horizon(self) -> float | None:
        """When the instance ends. No job starts whose time limit would pass it."""
        return self._horizon

    @horizon.setter
    def horizon(self, time: float | None) -> None:
        self._horizon, self._stale = time, True
        self._advance(self._view.now)

    @property
    def drained(self) -> Set[str]:
        return self._ledger.drained

    def drain(self, node: str) -> None:
        """Start nothing more on a node."""
        if node not in self._ledger.index.numbers:
            raise RefusedError(f"there is no node {node}; `nestor resources` lists the nodes")
        self._ledger.set_drained(node, True)
        self._renew_needs()

    def undrain(self, node: str) -> None:
        self._ledger.set_drained(node, False)
        self._renew_needs()

    def note_failure(self, node: str) -> None:
        self._view.failures[node] += 1

    def _renew_needs(self) -> None:
        for demand_class in self._queue.classes.values():
            demand_class.need = self._need(demand_class.first)
        self._stale = True

    # Plugins

    @property
    def plugins(self) -> dict[str, str]:
        return dict(self._plugins.specs)

    def set_plugins(
        self,
        scheduler: str | Scheduler | None = None,
        placement: str | Placement | None = None,
        predictor: str | Predictor | None = None,
    ) -> None:
        """Swap plugins. If any of them is refused, none is swapped."""
        self._plugins.choose(scheduler=scheduler, placement=placement, predictor=predictor)
        self._stale = True
        if predictor is not None:  # classes and their estimates depend on it
            counts = [(job, job.count) for job in self._queue]
            for job, _ in counts:
                self.offer(job, 0)
            for job, count in counts:
                self.offer(job, count)
