"""Try it on a running instance: nestor scheduler set examples/plugins/fair_share.py:FairShare"""

from collections import defaultdict

from nestor.scheduler_plugins import Running, Scheduler, View


class FairShare(Scheduler):
    """Whoever has used the fewest core-seconds goes first; others may pass but not delay them."""

    backfills = True

    def __init__(self) -> None:
        self.used: defaultdict[str, float] = defaultdict(float)

    def schedule(self, view: View) -> None:
        jobs = view.queue(key=lambda job: self.used[job.demand.user], by_demand=True)
        head = view.start_in_order(jobs)
        if head is not None:
            view.reserve(head)
            for job in view.candidates(by_demand=True):
                view.try_start(job)

    def finished(self, run: Running, now: float) -> None:
        self.used[run.job.demand.user] += run.allocation.totals()["core"] * (now - run.started_at)
