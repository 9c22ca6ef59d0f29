"""Tells users why a job waits, and when it is likely to start."""

from math import inf

from nestor.protocol.formats.hostlist import compress
from nestor.protocol.formats.quantities import format_duration
from nestor.resources.draft import first_fit
from nestor.resources.ledger import Ledger
from nestor.resources.need import Need
from nestor.resources.shortage import describe_shortage
from nestor.resources.timeline import Timeline
from nestor.scheduler_plugins.engine.plugin_set import PluginSet
from nestor.scheduler_plugins.jobs import Explanation, Waiting
from nestor.scheduler_plugins.queue import JobQueue
from nestor.scheduler_plugins.view import View

FORECAST_DEPTH = 64  # jobs further back get no expected start
FRESH_SECONDS = 1.0  # how long a forecast is reused while nothing changes


class Explainer:
    """Works each thing out once for one state of the queue and the ledger."""

    def __init__(self, ledger: Ledger, queue: JobQueue, view: View, plugins: PluginSet) -> None:
        self._ledger = ledger
        self._queue = queue
        self._view = view
        self._plugins = plugins
        self._state: object = None
        self._made_at = -inf
        self._head: Waiting | None = None
        self._shortages: dict[Need, str | None] = {}
        self._starts: dict[Waiting, float] = {}

    def explain(self, job: Waiting, need: Need) -> Explanation:
        self._refresh()
        if need not in self._shortages:
            self._shortages[need] = self._shortage(need)
        shortage = self._shortages[need]
        if shortage and not need.possible:
            return Explanation(shortage)
        limit, left = job.demand.time_limit or 0, self._view.time_left
        if left < 0:
            return Explanation("the instance has reached its end")
        if limit > left:
            return Explanation(
                f"its time limit of {format_duration(limit)} would pass the end of the instance"
            )
        head = self._head
        behind = f"behind job {head.id}" if head is not None and head.id != job.id else None
        reason = "; ".join(filter(None, [shortage, behind])) or "waiting for the scheduler"
        return Explanation(reason, self._starts.get(job))

    def _refresh(self) -> None:
        view, scheduler = self._view, self._plugins.scheduler
        head = view.first_refused
        state = self._queue.changes, self._ledger.changes, head, scheduler
        if state == self._state and abs(view.now - self._made_at) < FRESH_SECONDS:
            return
        if head is None or head.demand_class is None or not view.admits(head.demand_class):
            head = next(view.queue(), None)
        self._state, self._made_at, self._head = state, view.now, head
        self._shortages = {}
        self._starts = self._forecast(scheduler.backfills)

    def _shortage(self, need: Need) -> str | None:
        ledger = self._ledger
        if need.possible:
            fits = first_fit(need, ledger.free) is not None
            return None if fits else describe_shortage(need, ledger.free, idle=False)
        if refusal := ledger.refusal(need.shape):
            return refusal
        reason = describe_shortage(need, ledger.idle, idle=True)
        drained = [name for name in ledger.index.names if name in ledger.drained]
        return f"{reason} (drained: {compress(drained)})" if drained else reason

    def _forecast(self, backfills: bool) -> dict[Waiting, float]:
        """Starts if the first jobs go in order and every run takes as long as expected."""
        view, timeline = self._view, Timeline(self._ledger)
        timeline.reset(view.now)
        jobs = view.first(FORECAST_DEPTH)
        if self._head is not None:
            if self._head in jobs:
                jobs.remove(self._head)
            jobs.insert(0, self._head)
        starts: dict[Waiting, float] = {}
        not_before = -inf
        for job in jobs:
            if job.demand_class is not None:
                start = timeline.reserve(
                    job.demand_class.need, view.estimate(job), not_before=not_before
                )
                if start is None:
                    break
                starts.setdefault(job, start)
                not_before = -inf if backfills else start
        return starts
