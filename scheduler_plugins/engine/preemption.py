"""Evicts preemptible runs for jobs of higher priority, and keeps what they free for those jobs."""

from collections import Counter
from collections.abc import Iterator
from typing import cast

from nestor.resources.draft import first_fit
from nestor.resources.free import Free
from nestor.resources.ledger import Ledger
from nestor.resources.need import Need
from nestor.resources.timeline import make_room
from nestor.scheduler_plugins.interface import Scheduler
from nestor.scheduler_plugins.jobs import Preempt, Running, Waiting
from nestor.scheduler_plugins.view import View

JOBS_PER_PASS = 256  # how far into the queue evictions are planned at once


class Preemption:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.runs: dict[Running, int] = {}  # those that could be evicted, with their priorities
        self.owed: dict[Waiting, list[Running]] = {}  # victims, by the job that they end for
        self._priorities: Counter[int] = Counter()

    def watch(self, run: Running) -> None:
        priority = self.runs[run] = run.job.demand.priority
        self._priorities[priority] += 1

    def forget(self, run: Running) -> None:
        if run in self.runs:
            priority = self.runs.pop(run)
            self._priorities[priority] -= 1
            if not self._priorities[priority]:
                del self._priorities[priority]

    def restart(self, run: Running) -> None:
        """Another job has taken the run over, so a sentence on the last one has lapsed."""
        self.forget(run)
        for victims in self.owed.values():
            if run in victims:
                victims.remove(run)
        if run.job.demand.preemptible:
            self.watch(run)

    def threatens(self, job: Waiting) -> bool:
        return bool(self.runs) and job.demand.priority > min(self._priorities)

    def plan(self, view: View, scheduler: Scheduler) -> None:
        """Name the victims that the first jobs in the queue need, beyond those already dying."""
        head = next(view.queue(), None)
        if head is None or not self.threatens(head):
            return
        free = self._ledger.free.copy()
        for dying in self.owed.values():
            for run in self._alive(dying):
                free.give(run.claim)
        for job in view.first(JOBS_PER_PASS):
            if job.demand_class is None or job.grows is not None or not self.threatens(job):
                return
            if claim := first_fit(job.demand_class.need, free):
                free.take(claim)
                continue
            eligible = [
                run
                for run, priority in self.runs.items()
                if priority < job.demand.priority and scheduler.may_preempt(job, run)
            ]
            if not (victims := _fewest_victims(job.demand_class.need, free, eligible)):
                return
            for run in victims:
                self.forget(run)
            self.owed.setdefault(job, []).extend(victims)
            view.decisions.append(Preempt(victims, job))

    def serve(self, view: View) -> None:
        """Start the jobs whose victims have gone, and hold on to what the others will need."""
        for job, victims in list(self.owed.items()):
            while view.try_start(job):
                pass
            victims[:] = self._alive(victims)
            if not victims:
                del self.owed[job]
            elif job.demand_class is not None:
                view.timeline.hold(job.demand_class.need, victims)

    def _alive(self, runs: list[Running]) -> Iterator[Running]:
        return (run for run in runs if run in self._ledger.holdings)


def _fewest_victims(need: Need, free: Free, runs: list[Running]) -> list[Running] | None:
    """One run if one will do, else the largest. Of equals, the least important and the youngest."""
    runs.sort(key=lambda run: (run.job.demand.priority, run.claim.cores, -run.started_at))
    for run in runs:
        if free.total_cores + run.claim.cores >= need.cores:
            free.give(run.claim)
            if claim := first_fit(need, free):
                free.take(claim)
                return [run]
            free.take(run.claim)
    runs.sort(key=lambda run: (-len(run.claim.gpus) if need.gpus else 0, -run.claim.cores))
    return cast("list[Running] | None", make_room(need, free, runs))
